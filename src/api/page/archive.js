// The conversations that this browser keeps, each under a name of its own so that tabs do not overwrite each other.

import { keep, names, recall } from "./storage.js";

/** @import { SavedLine } from "./line.js" */
/** @typedef {{id: string, savedAt: number, lines: SavedLine[]}} Conversation */

const PREFIX = "conversation.";

/** @returns {Conversation} One that is not kept until it has lines. */
export function blank() {
  // Not `randomUUID`, which an insecure origin lacks.
  return { id: crypto.getRandomValues(new Uint32Array(2)).join("-"), savedAt: 0, lines: [] };
}

/**
 * @param {string} id
 * @returns {Conversation | undefined} Nothing if it is gone or cannot be read.
 */
export function load(id) {
  try {
    /** @type {Conversation} */
    const { savedAt, lines } = JSON.parse(recall(PREFIX + id));
    const readable = Number.isFinite(savedAt) && lines.every(({ text }) => typeof text === "string");
    return readable ? { id, savedAt, lines } : undefined;
  } catch {
    return undefined;
  }
}

/** @param {Conversation} conversation One with no lines is removed. */
export function store({ id, savedAt, lines }) {
  keep(PREFIX + id, lines.length > 0 ? JSON.stringify({ savedAt, lines }) : "");
}

/**
 * Stores new lines. If another tab has gone on with the conversation meanwhile, they become a second one.
 * @param {Conversation} conversation As this tab last saw it.
 * @param {SavedLine[]} lines
 * @returns {Conversation}
 */
export function revise(conversation, lines) {
  const stored = load(conversation.id);
  const { id } = stored && stored.savedAt !== conversation.savedAt ? blank() : conversation;
  const revised = { id, savedAt: Date.now(), lines };
  store(revised);
  return revised;
}

/** @returns {Conversation[]} */
export function all() {
  return names().flatMap((name) => (name.startsWith(PREFIX) && load(name.slice(PREFIX.length))) || []);
}
