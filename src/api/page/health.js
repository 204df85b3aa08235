// How the server is. It is asked for as long as the page is open, since nothing else tells of one that dies or hangs.

import { catalogue, readiness } from "./server.js";

/** @import { Catalogue, Readiness } from "./server.js" */
/** @typedef {Readiness | "connecting" | "locked"} ServerState */

const POLL_MS = 2000;

export class Health {
  /** @type {ServerState} */
  #state = "connecting";
  #listener;
  #timer = 0;
  #latestCheck = 0;
  /** @type {(() => void)[]} */
  #waiting = [];

  /** @param {{onChange: (state: ServerState) => void, onCatalogue: (catalogue: Catalogue) => void}} listener */
  constructor(listener) {
    this.#listener = listener;
    // A hidden tab's timers may have slept for a minute.
    document.addEventListener("visibilitychange", () => {
      if (!document.hidden) void this.#check(true);
    });
  }

  get state() {
    return this.#state;
  }

  /** @returns {Promise<void>} */
  async untilReady() {
    if (this.#state !== "ready") await new Promise((resolve) => this.#waiting.push(() => resolve(undefined)));
  }

  /**
   * Asks now, and tries the key too. Until the answer comes, the server does not count as ready.
   * @returns {Promise<ServerState>}
   */
  recheck() {
    if (this.#state === "ready") this.#enter("connecting");
    return this.#check(true);
  }

  /**
   * @param {boolean} withKey Trying the key writes to the server's log, so a routine check leaves it out.
   * @returns {Promise<ServerState>}
   */
  async #check(withKey = this.#state !== "ready" && this.#state !== "locked") {
    clearTimeout(this.#timer);
    const check = ++this.#latestCheck;
    /** @type {ServerState} */
    let state = await readiness();
    const offered = state === "ready" && withKey ? await catalogue() : undefined;
    if (typeof offered === "string") state = offered;
    else if (state === "ready" && !withKey) state = this.#state;
    if (check === this.#latestCheck) {
      if (typeof offered === "object") this.#listener.onCatalogue(offered);
      this.#enter(state);
      this.#timer = window.setTimeout(() => this.#check(), POLL_MS);
    }
    return state;
  }

  /** @param {ServerState} state */
  #enter(state) {
    if (state === this.#state) return;
    this.#state = state;
    this.#listener.onChange(state);
    if (state === "ready") for (const resume of this.#waiting.splice(0)) resume();
  }
}
