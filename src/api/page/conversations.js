// Which conversation is open, and the ways back to the others: Undo, and the list beside the settings.

import { all, blank, load, revise, store } from "./archive.js";
import { byId, element } from "./dom.js";
import { closeSheet } from "./sheet.js";
import { keepForTab, recallForTab } from "./storage.js";

/** @import { Conversation } from "./archive.js" */
/** @import { Transcript } from "./transcript.js" */

const TITLE_LENGTH = 80;
const WHEN = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

const list = byId("earlier-list", HTMLUListElement);
const undoBar = byId("undo-bar", HTMLElement);

export class Conversations {
  #transcript;
  #listener;
  #open = load(recallForTab("open")) ?? blank();
  /** @type {Map<string, Conversation>} Held so that they can be restored. */
  #deleted = new Map();

  /**
   * @param {Transcript} transcript
   * @param {{onLeave: () => void, onEnter: () => void}} listener Told before and after the transcript is replaced.
   */
  constructor(transcript, listener) {
    this.#transcript = transcript;
    this.#listener = listener;
    transcript.restore(this.#open.lines);
    transcript.onChange = () => this.#save();
    byId("restart", HTMLButtonElement).onclick = () => this.#restart();
    addEventListener("storage", () => this.#showList());
    this.#showList();
  }

  #save() {
    const [{ id }, lines] = [this.#open, this.#transcript.saved()];
    if (JSON.stringify(lines) === JSON.stringify(this.#open.lines)) return;
    this.#open = revise(this.#open, lines);
    keepForTab("open", this.#open.id);
    undoBar.hidden = true;
    if (this.#open.id !== id) this.#showList();
  }

  #restart() {
    if (this.#open.lines.length === 0) return;
    const left = this.#enter(blank());
    undoBar.hidden = false;
    byId("undo", HTMLButtonElement).onclick = () => this.#reopen(left);
  }

  /** @param {Conversation} conversation */
  #reopen(conversation) {
    if (!load(conversation.id)) store(conversation);
    this.#deleted.delete(conversation.id);
    this.#enter(load(conversation.id) ?? conversation);
    closeSheet();
    // The button that was pressed is gone.
    byId("talk", HTMLButtonElement).focus();
  }

  /**
   * @param {Conversation} conversation
   * @returns {Conversation} The one that was open.
   */
  #enter(conversation) {
    this.#listener.onLeave();
    const left = this.#open;
    // Another tab may have deleted it.
    if (!load(left.id)) store(left);
    this.#open = conversation;
    keepForTab("open", conversation.id);
    this.#transcript.restore(conversation.lines);
    undoBar.hidden = true;
    this.#showList();
    this.#listener.onEnter();
    return left;
  }

  #showList() {
    const kept = all().filter(({ id }) => id !== this.#open.id && !this.#deleted.has(id));
    const others = [...kept, ...this.#deleted.values()].sort((a, b) => b.savedAt - a.savedAt);
    list.replaceChildren(...others.map((conversation) => this.#row(conversation)));
    byId("earlier", HTMLElement).hidden = others.length === 0;
  }

  /** @param {Conversation} conversation */
  #row(conversation) {
    const { id, savedAt, lines } = conversation;
    const title = element("span", "title", lines[0]?.text.slice(0, TITLE_LENGTH) ?? "");
    title.dir = "auto";
    const reopen = element("button", "reopen", title, element("span", "when", WHEN.format(savedAt)));
    reopen.onclick = () => this.#reopen(conversation);
    // One button for both, so that the focus stays on it.
    const toggle = element("button", "toggle");
    const show = () => {
      reopen.toggleAttribute("disabled", this.#deleted.has(id));
      toggle.textContent = this.#deleted.has(id) ? "Restore" : "Delete";
      toggle.ariaLabel = `${toggle.textContent} “${title.textContent}”`;
    };
    toggle.onclick = () => {
      if (this.#deleted.delete(id)) {
        store(conversation);
      } else {
        this.#deleted.set(id, conversation);
        store({ ...conversation, lines: [] });
      }
      show();
    };
    show();
    return element("li", "", reopen, toggle);
  }
}
