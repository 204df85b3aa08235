// One turn of the conversation, as it is shown and as it is saved.

import { delayBar } from "./delay.js";
import { element } from "./dom.js";

/** @import { Timings } from "./delay.js" */
/** @typedef {"user" | "assistant"} Role */
/** @typedef {"interrupted" | "cut off" | "too long"} Remark Ended by the caller, a fault or the limit on tokens. */
/** @typedef {{role: Role, text: string, unheard: string, remark?: Remark, timings?: Timings}} SavedLine */

const SPEAKERS = { user: "You", assistant: "Antiphon" };

export class Line {
  /** @type {SavedLine} */
  #content;
  #open = true;
  /** @type {string | undefined} All its words, once it has been cut. */
  #written;
  #onChange;
  #heard = element("span", "");
  #unheard = element("s", "");
  #remark = element("span", "remark");

  /**
   * @param {string} id Its item's, in a call.
   * @param {Role} role
   * @param {() => void} onChange
   */
  constructor(id, role, onChange) {
    this.id = id;
    this.#content = { role, text: "", unheard: "" };
    this.#onChange = onChange;
    this.#unheard.title = "Written, but not played";
    const words = element("p", "words", this.#heard, " ", this.#unheard);
    words.dir = "auto";
    this.element = element("li", role, element("p", "speaker", SPEAKERS[role], this.#remark), words);
    // Screen readers wait for the whole line.
    this.element.ariaBusy = "true";
  }

  get role() {
    return this.#content.role;
  }

  /** Its words, less any that were not heard. */
  get text() {
    return this.#content.text;
  }

  get remark() {
    return this.#content.remark;
  }

  /** Whether more words may come. */
  get open() {
    return this.#open;
  }

  /** Whether it has no words, heard or not. */
  get empty() {
    return !this.text && !this.#content.unheard;
  }

  /** @returns {SavedLine} An open line is saved as it would stand if the browser died now. */
  saved() {
    if (!this.#open) return this.#content;
    const unheard = this.role === "assistant" && { text: "", unheard: this.text };
    return { ...this.#content, ...unheard, remark: "cut off" };
  }

  /** @param {SavedLine} saved */
  restore({ timings, ...content }) {
    if (timings) this.time(timings);
    this.#close(content);
  }

  /** @param {string} words */
  append(words) {
    this.#update({ text: (this.text + words).trimStart() });
  }

  /** @param {Timings} timings */
  time(timings) {
    this.element.append(delayBar(timings));
    this.#update({ timings });
  }

  /** @param {Remark} remark */
  mark(remark) {
    this.#update({ remark });
  }

  finish(text = this.text) {
    this.#close({ text: text.trim() });
  }

  /**
   * Ends the line early, or corrects where it ended.
   * @param {string} heard
   */
  cut(heard, remark = this.remark) {
    const [written, text] = [(this.#written ??= this.text), heard.trim()];
    this.#close({ text, unheard: written.startsWith(text) ? written.slice(text.length).trim() : "", remark });
  }

  /** @param {Partial<SavedLine>} changes */
  #close(changes) {
    this.#open = false;
    this.element.ariaBusy = "false";
    this.#update(changes);
  }

  /** @param {Partial<SavedLine>} changes */
  #update(changes) {
    this.#content = { ...this.#content, ...changes };
    this.#heard.textContent = this.text;
    this.#unheard.textContent = this.#content.unheard;
    this.#remark.textContent = this.remark ?? "";
    this.#remark.classList.toggle("fault", this.remark !== "interrupted");
    this.#onChange();
  }
}
