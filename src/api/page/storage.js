// What this browser remembers. What it will not store, being blocked or full, is held until the page closes.

const PREFIX = "antiphon.";

/** @type {Map<string, string>} */
const unsaved = new Map();
/** @type {(anyUnsaved: boolean) => void} */
let onSave = () => {};

/**
 * @template T
 * @param {() => T} use
 * @returns {T | undefined} Nothing if the browser refuses.
 */
function attempt(use) {
  try {
    return use();
  } catch {
    return undefined;
  }
}

/**
 * @param {string} name
 * @returns {string} Empty if nothing is kept.
 */
export function recall(name) {
  return unsaved.get(name) ?? attempt(() => localStorage.getItem(PREFIX + name)) ?? "";
}

/**
 * @param {string} name
 * @param {string} value An empty one forgets.
 */
export function keep(name, value) {
  if (value) {
    unsaved.set(name, value);
  } else {
    unsaved.delete(name);
    attempt(() => localStorage.removeItem(PREFIX + name));
  }
  // All of them, since there may be room by now for what failed before.
  for (const [waiting, text] of unsaved) {
    attempt(() => {
      localStorage.setItem(PREFIX + waiting, text);
      unsaved.delete(waiting);
    });
  }
  onSave(unsaved.size > 0);
}

/** @returns {string[]} The name of everything that is kept. */
export function names() {
  const stored = (attempt(() => Object.keys(localStorage)) ?? []).filter((key) => key.startsWith(PREFIX));
  return [...new Set([...stored.map((key) => key.slice(PREFIX.length)), ...unsaved.keys()])];
}

/**
 * This tab's own value, or in a new tab the last that any tab kept.
 * @param {string} name
 */
export function recallForTab(name) {
  return attempt(() => sessionStorage.getItem(PREFIX + name)) ?? recall(name);
}

/**
 * @param {string} name
 * @param {string} value
 */
export function keepForTab(name, value) {
  attempt(() => sessionStorage.setItem(PREFIX + name, value));
  keep(name, value);
}

/**
 * While closing the page would lose something, shows `warning` and has the browser ask first.
 * @param {HTMLElement} warning
 */
export function guardUnsaved(warning) {
  onSave = (anyUnsaved) => {
    warning.hidden = !anyUnsaved;
    window.onbeforeunload = anyUnsaved ? (event) => event.preventDefault() : null;
  };
}
