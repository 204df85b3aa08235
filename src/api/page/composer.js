// The message box and the suggestions. What is in the box stays there, even over a reload, until it is sent.

import { byId } from "./dom.js";
import { keepForTab, recallForTab } from "./storage.js";

const form = byId("composer", HTMLFormElement);
const box = byId("message", HTMLTextAreaElement);

/** @param {(text: string) => void} send */
export function watchComposer(send) {
  box.value ||= recallForTab("draft");
  box.oninput = keepDraft;
  // Another tab may have kept its own since.
  addEventListener("pagehide", () => box.value && keepDraft());
  box.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    const text = box.value.trim();
    if (!text) return;
    box.value = "";
    keepDraft();
    send(text);
  };
  for (const suggestion of byId("suggestions", HTMLElement).querySelectorAll("button")) {
    suggestion.onclick = () => {
      // The suggestions are about to be hidden.
      byId("talk", HTMLButtonElement).focus();
      send(suggestion.textContent);
    };
  }
}

/**
 * Puts a message back in the box, ahead of anything that was typed since.
 * @param {string} text
 */
export function giveBack(text) {
  box.value = box.value ? `${text}\n${box.value}` : text;
  keepDraft();
}

function keepDraft() {
  keepForTab("draft", box.value);
}
