// Plays a reply's chunks back to back, and knows how much of it is still to be heard.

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

  /** @param {() => void} onDrained */
  constructor(onDrained) {
    this.#onDrained = onDrained;
    this.#analyser.connect(this.#context.destination);
  }

  /** Browsers allow sound only after this was called during a click or a key press. */
  wake() {
    void this.#context.resume();
  }

  get playing() {
    return this.#queued.size > 0;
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
    source.onended = () => {
      if (this.#queued.delete(source) && !this.playing) this.#onDrained();
    };
    const now = this.#context.currentTime;
    if (this.#endsAtS <= now) this.#startsAtS = this.#endsAtS = now + LEAD_S;
    source.start(this.#endsAtS);
    this.#queued.add(source);
    this.#endsAtS += buffer.duration;
  }

  /** Falls silent, and tells how many milliseconds were left to play. */
  stop() {
    const unplayedS = Math.max(0, this.#endsAtS - Math.max(this.#startsAtS, this.#context.currentTime));
    for (const source of this.#queued) source.stop();
    this.#queued.clear();
    this.#endsAtS = 0;
    return 1000 * unplayedS;
  }
}
