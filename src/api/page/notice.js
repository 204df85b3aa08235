// The notice above the dock. Trouble with the server stands for as long as it lasts, in front of any other problem.

import { byId } from "./dom.js";
import { Problem } from "./problems.js";

const notice = byId("problem", HTMLElement);
const retryButton = byId("retry", HTMLButtonElement);
const dismissButton = byId("dismiss", HTMLButtonElement);
const keyForm = byId("key-form", HTMLFormElement);
const keyBox = byId("key", HTMLInputElement);

/** @type {Problem | undefined} */
let trouble;
/** @type {{problem: Problem, retry?: () => void} | undefined} */
let latest;

/**
 * @param {object} listener
 * @param {(key: string) => Promise<boolean>} listener.onKey Tells whether the server is still locked.
 * @param {() => void} listener.onClear The problem was dismissed, or is being tried again.
 */
export function watchNotice({ onKey, onClear }) {
  dismissButton.onclick = () => {
    clearProblem();
    onClear();
  };
  retryButton.onclick = () => {
    const retry = latest?.retry;
    clearProblem();
    onClear();
    retry?.();
  };
  keyBox.oninput = () => (keyBox.ariaInvalid = null);
  keyForm.onsubmit = async (event) => {
    event.preventDefault();
    // So that a second wrong key is seen and announced like the first.
    keyBox.ariaInvalid = null;
    showTrouble(new Problem("locked"));
    if (!(await onKey(keyBox.value))) return keyForm.reset();
    showTrouble(new Problem("wrongKey"));
    keyBox.ariaInvalid = "true";
    keyBox.select();
  };
}

/** @param {Problem | undefined} problem What is wrong with the server now. */
export function showTrouble(problem) {
  trouble = problem;
  render();
  if (!keyForm.hidden) keyBox.focus();
}

/**
 * @param {Problem} problem
 * @param {() => void} [retry]
 */
export function showProblem(problem, retry) {
  latest = { problem, retry };
  render();
}

export function clearProblem() {
  latest = undefined;
  render();
}

/** The kind of the last problem, until it is cleared. */
export function problemKind() {
  return latest?.problem.kind;
}

function render() {
  const [problem, focused] = [trouble ?? latest?.problem, document.activeElement];
  byId("problem-title", HTMLElement).textContent = problem?.message ?? "";
  byId("problem-advice", HTMLElement).textContent = problem?.advice ?? "";
  retryButton.hidden = Boolean(trouble) || !latest?.retry;
  dismissButton.hidden = Boolean(trouble);
  keyForm.hidden = problem?.kind !== "locked" && problem?.kind !== "wrongKey";
  notice.hidden = !problem;
  // Hiding the focused button would send a keyboard user back to the top of the page.
  if (notice.contains(focused) && focused?.closest("[hidden]")) byId("talk", HTMLButtonElement).focus();
}
