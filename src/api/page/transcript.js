// The conversation as it is shown, which is also what is saved, and what a new connection is told about the past.

import { byId } from "./dom.js";
import { Line } from "./line.js";

/** @import { Role, SavedLine } from "./line.js" */

/** How near the end the reader must be for the view to follow new words. */
const FOLLOW_PX = 60;

export class Transcript {
  /** Called when what `saved` gives may have changed. */
  onChange = () => {};
  #scroller = byId("scroller", HTMLElement);
  #list = byId("transcript", HTMLOListElement);
  /** @type {Map<string, Line>} By id, oldest first. */
  #lines = new Map();
  #following = true;
  #ownIds = 0;

  constructor() {
    const scroller = this.#scroller;
    let lastTop = 0;
    scroller.onscroll = () => {
      const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < FOLLOW_PX;
      this.#following = atEnd || (this.#following && scroller.scrollTop >= lastTop);
      lastTop = scroller.scrollTop;
    };
    const resized = new ResizeObserver(() => this.#following && this.#follow());
    resized.observe(this.#list);
    resized.observe(scroller);
  }

  /** Whether the last question has had no reply, or only one that a fault cut off. */
  get awaitsAnswer() {
    const last = [...this.#lines.values()].findLast((line) => !line.empty);
    return last?.role === "user" || last?.remark === "cut off";
  }

  /** @param {Line} question */
  isAnswered(question) {
    const lines = this.history();
    return lines.findLastIndex(({ role }) => role === "assistant") > lines.indexOf(question);
  }

  /** @param {string} [id] */
  find(id = "") {
    return this.#lines.get(id);
  }

  /**
   * The line of an item, which is added if it is new.
   * @param {string} id
   * @param {Role} role
   */
  line(id, role) {
    const known = this.#lines.get(id);
    if (known) return known;
    const line = this.#add(role, id);
    // Someone who speaks wants to see it, wherever they had scrolled to.
    if (role === "user") this.#follow();
    return line;
  }

  /** @param {string} text */
  type(text) {
    const line = this.#add("user");
    line.finish(text);
    this.#follow();
    return line;
  }

  /** @param {Line} line */
  remove(line) {
    this.#lines.delete(line.id);
    line.element.remove();
    this.onChange();
  }

  /** Ends the lines that were being transcribed, when no more words can come. */
  stopListening() {
    for (const line of this.#lines.values()) if (line.open && line.role === "user") line.cut(line.text, "cut off");
  }

  /** What was said and heard so far. */
  history() {
    return [...this.#lines.values()].filter(({ text }) => text);
  }

  /** @returns {SavedLine[]} */
  saved() {
    return [...this.#lines.values()].filter((line) => !line.empty).map((line) => line.saved());
  }

  /** @param {SavedLine[]} lines What to show in place of everything. */
  restore(lines) {
    const { onChange } = this;
    // Half a conversation must never be saved over the whole.
    this.onChange = () => {};
    this.#lines.clear();
    this.#list.replaceChildren();
    for (const saved of lines) this.#add(saved.role).restore(saved);
    this.onChange = onChange;
    this.#follow();
  }

  /** @param {Role} role */
  #add(role, id = `line_${this.#ownIds++}`) {
    // One that ends with no words, such as a cough's, goes away.
    const line = new Line(id, role, () => (line.empty && !line.open ? this.remove(line) : this.onChange()));
    this.#lines.set(id, line);
    this.#list.append(line.element);
    return line;
  }

  #follow() {
    this.#following = true;
    this.#scroller.scrollTop = this.#lines.size > 0 ? this.#scroller.scrollHeight : 0;
  }
}
