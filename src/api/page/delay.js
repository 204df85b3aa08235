// Where a reply's delay went. The server starts work during the pause that ends a turn, so the pause is drawn under
// the stages, on the same time axis.

import { element } from "./dom.js";

/**
 * When each step was reached, in ms from the caller's last word, or from a typed message.
 * @typedef {Partial<Record<"pause_ms" | "transcription_ms" | "first_token_ms" | "first_audio_ms", number>>} Timings
 */

const STAGES = /** @type {const} */ ([
  ["transcription_ms", "hearing", "Hearing", "Until your words were transcribed"],
  ["first_token_ms", "thinking", "Thinking", "Then until the reply’s first token"],
  ["first_audio_ms", "voicing", "Voicing", "Then until its first audio was sent, which waits for the pause to end"],
]);

/** @param {number} ms */
function duration(ms) {
  return ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(2)} s`;
}

/**
 * @param {Timings} timings
 * @returns {HTMLElement | ""} Nothing for a reply that never began.
 */
export function delayBar(timings) {
  const delayMs = timings.first_audio_ms ?? timings.first_token_ms;
  if (delayMs === undefined) return "";
  const axisMs = Math.max(delayMs, timings.pause_ms ?? 0, 1);
  const [work, legend] = [element("div", "lane"), element("ul", "")];
  const lanes = element("div", "lanes", work);

  /** @type {(lane: HTMLElement, ms: number, kind: string, label: string, meaning: string) => void} */
  const draw = (lane, ms, kind, label, meaning) => {
    const span = element("span", kind);
    const entry = element("li", kind, `${label} `, element("span", "", duration(ms)));
    span.style.width = `${(100 * ms) / axisMs}%`;
    span.title = entry.title = meaning;
    lane.append(span);
    legend.append(entry);
  };

  let reachedMs = 0;
  for (const [milestone, kind, label, meaning] of STAGES) {
    const atMs = timings[milestone];
    if (atMs === undefined) continue;
    draw(work, Math.max(0, atMs - reachedMs), kind, label, meaning);
    reachedMs = Math.max(reachedMs, atMs);
  }
  if (timings.pause_ms !== undefined) {
    const lane = lanes.appendChild(element("div", "lane"));
    draw(lane, timings.pause_ms, "pause", "Your pause", "The silence that ended your turn. Work starts during it");
  }
  const total = element("p", "", "Answered in ", element("strong", "", duration(axisMs)));
  return element("div", "delay", total, lanes, legend);
}
