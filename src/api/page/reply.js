// A reply on its way to the listener, and which of its words have been heard. The server knows that better, but
// cannot be asked once the connection is gone.

/** @import { Line } from "./line.js" */

/** A little slower than the voices speak, so that a word in doubt counts as not heard. */
const MS_PER_CHARACTER = 70;
const WORDS = new Intl.Segmenter(undefined, { granularity: "word" });

export class Reply {
  /** How much audio has come, unless it comes on a track. */
  audioMs = 0;
  /** Whether that is all of it. */
  arrived = false;
  /** Whether a track has begun to play it. */
  isOnTrack = false;
  /** @type {{text: string, startMs: number}[]} The server sends a phrase's words just before its audio. */
  #phrases = [];

  /** @param {Line} line */
  constructor(line) {
    this.line = line;
  }

  get isSpoken() {
    return this.#phrases.length > 0;
  }

  /** @param {string} text Words whose audio comes next. */
  announce(text) {
    const last = this.#phrases.at(-1);
    if (last?.startMs === this.audioMs) last.text += text;
    else this.#phrases.push({ text, startMs: this.audioMs });
    this.line.append(text);
  }

  /**
   * The whole words in the first `playedMs`, taking each phrase to be spoken at an even pace.
   * @param {number} playedMs
   */
  heard(playedMs) {
    // A reply that has no voice is read as it is written.
    if (!this.isSpoken) return this.line.text;
    let characters = 0;
    for (const [index, { text, startMs }] of this.#phrases.entries()) {
      const likelyEndMs = this.arrived && this.audioMs > 0 ? 0 : startMs + MS_PER_CHARACTER * text.length;
      const endMs = this.#phrases[index + 1]?.startMs ?? Math.max(this.audioMs, likelyEndMs);
      if (playedMs > startMs) characters += text.length * Math.min(1, (playedMs - startMs) / (endMs - startMs));
    }
    const written = this.#phrases.map(({ text }) => text).join("");
    return written.slice(0, WORDS.segment(written).containing(Math.floor(characters))?.index);
  }
}
