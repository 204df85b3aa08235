// The microphone, as a track and as packets at the wire's rate.

import { RATE_HZ } from "./pcm.js";
import { Problem, microphoneProblem } from "./problems.js";

const PACKET_S = 0.02;
/** Above what the recogniser hears, and below what would fold back into it. */
const CUTOFF_HZ = 9000;

/**
 * Asks for the microphone, and throws a `Problem` if it cannot be had.
 * @param {(samples: Float32Array) => void} onPacket
 * @param {(problem: Problem) => void} onLost
 * @returns {Promise<{track: MediaStreamTrack | null, release: () => void}>}
 */
export async function openMicrophone(onPacket, onLost) {
  if (!isSecureContext) throw new Problem("insecure");
  // At the device's own rate, since Firefox joins a microphone to no other.
  const context = new AudioContext();
  /** @type {MediaStreamTrack[]} */
  let tracks = [];
  try {
    await context.audioWorklet.addModule(new URL("capture.js", import.meta.url));
    // Without echo cancellation, the assistant would interrupt itself through the loudspeaker.
    const stream = await navigator.mediaDevices.getUserMedia({ audio: { echoCancellation: true, channelCount: 1 } });
    tracks = stream.getTracks();
    // Safari suspends a context that was made after the click, and allows it once the microphone is on.
    void context.resume();
    for (const track of tracks) track.onended = () => onLost(new Problem("unplugged"));

    const capture = new AudioWorkletNode(context, "capture", {
      channelCount: 1,
      channelCountMode: "explicit",
      processorOptions: { rateHz: RATE_HZ, packetSamples: RATE_HZ * PACKET_S },
    });
    capture.port.onmessage = ({ data }) => onPacket(data);
    const frequency = Math.min(CUTOFF_HZ, context.sampleRate / 2);
    const lowPass = () => new BiquadFilterNode(context, { type: "lowpass", frequency, Q: -3 });
    context.createMediaStreamSource(stream).connect(lowPass()).connect(lowPass()).connect(capture);
    // The worklet writes nothing, but only nodes that lead to the destination are sure to run.
    capture.connect(context.destination);
    return {
      track: tracks[0] ?? null,
      release() {
        capture.port.onmessage = null;
        release();
      },
    };
  } catch (error) {
    release();
    throw microphoneProblem(error);
  }

  function release() {
    for (const track of tracks) track.stop();
    void context.close();
  }
}
