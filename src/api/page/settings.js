// The settings panel. Choices are remembered by this browser.

import { byId, element } from "./dom.js";
import { BASE_URL } from "./server.js";
import { keep, recall } from "./storage.js";

/** @typedef {{voice: string, instructions: string, turns: "server_vad" | "semantic_vad"}} Choices */

/** How long typing must rest before the call is told, which may have the model read its prompt again. */
const REST_MS = 500;

const voice = byId("voice", HTMLSelectElement);
const instructions = byId("instructions", HTMLTextAreaElement);
const turns = byId("turns", HTMLSelectElement);
const transport = byId("transport", HTMLSelectElement);

/** @returns {Choices} An empty voice or instructions mean the server's own. */
export function choices() {
  const detector = /** @type {Choices["turns"]} */ (turns.value);
  return { voice: voice.value, instructions: instructions.value.trim(), turns: detector };
}

export function wantsWebRtc() {
  return transport.value === "webrtc";
}

/** @param {() => void} onChange */
export function watchSettings(onChange) {
  let timer = 0;
  const tell = () => {
    clearTimeout(timer);
    onChange();
  };
  const tellSoon = () => {
    clearTimeout(timer);
    timer = window.setTimeout(tell, REST_MS);
  };
  for (const control of [voice, instructions, turns, transport]) {
    restore(control);
    control.addEventListener("input", () => {
      keep(control.id, control.value);
      tellSoon();
    });
    control.addEventListener("change", tell);
    // Or else an edit here would write a stale copy over another tab's.
    addEventListener("storage", () => {
      const before = control.value;
      restore(control);
      if (control.value !== before) tellSoon();
    });
  }
}

/** @param {import("./server.js").Catalogue} catalogue */
export function showCatalogue({ voices, defaultVoice, models }) {
  voice.replaceChildren(...voices.map((name) => new Option(name, name, false, name === defaultVoice)));
  voice.disabled = voices.length === 0;
  restore(voice);
  // The server's list has the first voice's model alone. The speakers of one model are named MODEL:SPEAKER.
  const voiceModels = new Set(voices.map((name) => name.split(":")[0]));
  const entries = voiceModels.size > 1 ? [...models, `Voices: ${[...voiceModels].join(", ")}`] : models;
  byId("models", HTMLElement).replaceChildren(...entries.map((entry) => element("li", "", entry)));
  byId("base-url", HTMLElement).textContent = BASE_URL;
  byId("about", HTMLElement).hidden = false;
}

/** @param {HTMLSelectElement | HTMLTextAreaElement} control */
function restore(control) {
  const value = recall(control.id);
  // The remembered option may be missing from this server. It stays remembered, for when it is back.
  const offered = control instanceof HTMLTextAreaElement || [...control.options].some((one) => one.value === value);
  if (offered && control.value !== value) control.value = value;
}
