// A Realtime connection, over a WebSocket or WebRTC, that notices when nobody is at the other end. A frozen server or a
// broken network closes nothing.

import { Peer } from "./peer.js";
import { BASE_URL } from "./server.js";
import { wantsWebRtc } from "./settings.js";

/** @import { RealtimeClientEvent, RealtimeServerEvent } from "openai/resources/realtime/realtime" */

/** How long the server may be quiet before it is asked for a sign of life, and how long it then has to give one. */
const QUIET_MS = 3000;
const PATIENCE_MS = 8000;
/** @type {RealtimeClientEvent} A page cannot send a ping. This leaves every setting as it is, and is answered. */
const PING = { type: "session.update", session: { type: "realtime" } };

export class Connection {
  #socket;
  #onDrop;
  #timer = 0;
  #greeted = false;
  /** @type {(greeted: boolean) => void} */
  #settle = () => {};
  /** @type {Promise<boolean>} Whether the server's first event came before the connection ended. */
  opened = new Promise((resolve) => (this.#settle = resolve));

  /**
   * @param {string[]} subprotocols
   * @param {(event: RealtimeServerEvent) => void} onEvent
   * @param {(how: "refused" | "lost") => void} onDrop Called if it ends in any way but by `close`.
   */
  constructor(subprotocols, onEvent, onDrop) {
    this.#onDrop = onDrop;
    const url = `${BASE_URL.replace(/^http/, "ws")}/realtime`;
    this.#socket = wantsWebRtc() ? new Peer() : new WebSocket(url, subprotocols);
    this.#socket.onmessage = (/** @type {MessageEvent} */ { data }) => {
      this.#greeted = true;
      this.#settle(true);
      this.#watch();
      onEvent(JSON.parse(data));
    };
    this.#socket.onclose = () => this.#drop();
    this.#watch();
  }

  /** Present if it is over WebRTC. */
  get peer() {
    return this.#socket instanceof Peer ? this.#socket : undefined;
  }

  get greeted() {
    return this.#greeted;
  }

  /** @param {RealtimeClientEvent} event */
  send(event) {
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify(event));
  }

  close() {
    clearTimeout(this.#timer);
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
    this.#settle(false);
  }

  #watch() {
    clearTimeout(this.#timer);
    this.#timer = window.setTimeout(() => {
      this.send(PING);
      this.#timer = window.setTimeout(() => this.#drop(), PATIENCE_MS);
    }, QUIET_MS);
  }

  #drop() {
    this.close();
    this.#onDrop(this.#greeted ? "lost" : "refused");
  }
}
