// A WebRTC call, with as much of a WebSocket's shape as a connection uses. Its audio travels on tracks.

import { postOffer } from "./server.js";

export class Peer {
  // The server's answer has all its addresses, so no STUN server is asked.
  #connection = new RTCPeerConnection();
  #audio = this.#connection.addTransceiver("audio");
  #channel = this.#connection.createDataChannel("oai-events");
  /** @type {((event: MessageEvent) => void) | null} */
  onmessage = null;
  /** @type {(() => void) | null} */
  onclose = null;

  constructor() {
    this.#channel.onmessage = (event) => this.onmessage?.(event);
    this.#channel.onclose = () => this.onclose?.();
    this.#negotiate().catch(() => this.onclose?.());
  }

  get readyState() {
    return this.#channel.readyState === "open" ? WebSocket.OPEN : WebSocket.CLOSED;
  }

  /** The assistant's voice. */
  get voice() {
    return this.#audio.receiver.track;
  }

  /** @param {MediaStreamTrack | null} track */
  set microphone(track) {
    // It fails only once the call has closed.
    this.#audio.sender.replaceTrack(track).catch(() => {});
  }

  /** @param {string} json */
  send(json) {
    this.#channel.send(json);
  }

  close() {
    this.#connection.close();
  }

  async #negotiate() {
    await this.#connection.setLocalDescription();
    const sdp = await postOffer(this.#connection.localDescription?.sdp ?? "");
    await this.#connection.setRemoteDescription({ type: "answer", sdp });
  }
}
