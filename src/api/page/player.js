// Plays a reply's chunks back to back, and knows how much of it is still to be heard. Over WebRTC the server does that,
// and this only plays its track.

import { RATE_HZ, loudness } from "./pcm.js";

/** Time for a first chunk to reach the audio thread before it is due. */
const LEAD_S = 0.02;

export class Player {
  // At the wire's rate, so that the stream is resampled as a whole, with no seams between chunks.
  #context = new AudioContext({ sampleRate: RATE_HZ });
  #analyser = new AnalyserNode(this.#context, { fftSize: 1024 });
  /** @type {Set<AudioBufferSourceNode>} */
  #queued = new Set();
  /** When the queue began to play without a gap, and when it runs out. */
  #startsAtS = 0;
  #endsAtS = 0;
  #onDrained;
  /** A browser cancels the echo of a track only if an element plays it. */
  #speaker = new Audio();
  /** @type {MediaStreamAudioSourceNode | undefined} */
  #trackSource;
  /** @type {number | undefined} When the reply on the track began. */
  #trackStartedMs;

  /** @param {() => void} onDrained */
  constructor(onDrained) {
    this.#onDrained = onDrained;
  }

  /** Browsers allow sound only after this was called during a click or a key press. */
  wake() {
    void this.#context.resume();
  }

  get playing() {
    return this.#queued.size > 0 || this.#trackStartedMs !== undefined;
  }

  get level() {
    if (!this.playing) return 0;
    const samples = new Float32Array(this.#analyser.fftSize);
    this.#analyser.getFloatTimeDomainData(samples);
    return loudness(samples);
  }

  /** @param {Float32Array<ArrayBuffer>} samples */
  play(samples) {
    if (samples.length === 0) return;
    const buffer = new AudioBuffer({ length: samples.length, sampleRate: RATE_HZ });
    buffer.copyToChannel(samples, 0);
    const source = new AudioBufferSourceNode(this.#context, { buffer });
    source.connect(this.#analyser);
    source.connect(this.#context.destination);
    source.onended = () => {
      if (this.#queued.delete(source) && !this.playing) this.#onDrained();
    };
    const now = this.#context.currentTime;
    if (this.#endsAtS <= now) this.#startsAtS = this.#endsAtS = now + LEAD_S;
    source.start(this.#endsAtS);
    this.#queued.add(source);
    this.#endsAtS += buffer.duration;
  }

  /** @param {MediaStreamTrack | undefined} track */
  useTrack(track) {
    const stream = track ? new MediaStream([track]) : null;
    this.#speaker.autoplay = true;
    this.#speaker.srcObject = stream;
    this.#trackSource?.disconnect();
    this.#trackSource = undefined;
    // A context with a rate of its own may not take a stream in Firefox, which then shows no level.
    try {
      if (stream) (this.#trackSource = this.#context.createMediaStreamSource(stream)).connect(this.#analyser);
    } catch (error) {
      if (!(error instanceof DOMException)) throw error;
    }
  }

  /** @param {boolean} playing Whether the server says that a reply is on the track. */
  followTrack(playing) {
    this.#trackStartedMs = playing ? performance.now() : undefined;
    if (!playing) this.#onDrained();
  }

  /**
   * Falls silent, and tells how many milliseconds of the reply were played.
   * @param {number} queuedMs How much of it was given to `play`.
   */
  stop(queuedMs) {
    const onTrackMs = this.#trackStartedMs && performance.now() - this.#trackStartedMs;
    this.#trackStartedMs = undefined;
    const unplayedS = Math.max(0, this.#endsAtS - Math.max(this.#startsAtS, this.#context.currentTime));
    for (const source of this.#queued) source.stop();
    this.#queued.clear();
    this.#endsAtS = 0;
    return onTrackMs ?? queuedMs - 1000 * unplayedS;
  }
}
