// One conversation over the Realtime protocol. The socket is opened when there is something to send, and each new
// one is told the transcript, so a conversation outlives its connections.

import { delayBar } from "./delay.js";
import { RATE_HZ, decode, encode } from "./pcm.js";
import { Player } from "./player.js";
import { Problem } from "./problems.js";
import { BASE_URL } from "./server.js";
import { choices } from "./settings.js";

/** @import { RealtimeClientEvent, RealtimeServerEvent } from "openai/resources/realtime/realtime" */
/** @import { Transcript } from "./transcript.js" */

/** An open socket counts against the server's limit on calls, so a forgotten tab closes it. */
const IDLE_MS = 120_000;
/** Longer than either kind of turn detection waits, and the size of the packets that fill it. */
const LONGEST_PAUSE_MS = 5000;
const SILENCE_MS = 50;
/** Marks requests that may find their work already done, whose errors mean nothing. */
const BEST_EFFORT = "best_effort";

export class Call {
  #transcript;
  #listener;
  #player = new Player(() => this.#listener.onChange());
  /** @type {WebSocket | undefined} */
  #socket;
  /** @type {Promise<void> | undefined} */
  #opened;
  #serverInstructions = "";
  #hearing = false;
  /** @type {{itemId: string, done: boolean, silenced: boolean} | undefined} The latest reply. */
  #reply;
  #idleTimer = 0;
  #silenceTimer = 0;
  #typed = 0;

  /**
   * @param {Transcript} transcript
   * @param {{onChange: () => void, onProblem: (problem: Problem) => void}} listener
   */
  constructor(transcript, listener) {
    this.#transcript = transcript;
    this.#listener = listener;
  }

  /** @returns {"connecting" | "hearing" | "speaking" | "thinking" | undefined} */
  get activity() {
    if (this.#socket?.readyState === WebSocket.CONNECTING) return "connecting";
    if (this.#hearing) return "hearing";
    if (this.#player.playing) return "speaking";
    return this.#reply && !this.#reply.done ? "thinking" : undefined;
  }

  get level() {
    return this.#player.level;
  }

  /**
   * Call it during a click or a key press. Rejects with a `Problem`.
   * @param {string[]} subprotocols
   */
  open(subprotocols) {
    this.#player.wake();
    this.#opened ??= new Promise((resolve, reject) => {
      const socket = new WebSocket(`${BASE_URL.replace(/^http/, "ws")}/realtime`, subprotocols);
      let greeted = false;
      socket.onmessage = ({ data }) => {
        this.#receive(JSON.parse(data));
        greeted = true;
        resolve();
        this.#listener.onChange();
      };
      socket.onclose = () => {
        if (!greeted) reject(new Problem("refused"));
        if (socket !== this.#socket) return;
        this.close();
        if (greeted) this.#listener.onProblem(new Problem("lost"));
      };
      this.#socket = socket;
    });
    this.#listener.onChange();
    return this.#opened;
  }

  close() {
    if (this.#socket) this.#socket.onmessage = null;
    this.#socket?.close();
    this.#socket = this.#opened = this.#reply = undefined;
    this.#hearing = false;
    this.#player.stop();
    this.#transcript.finish();
    this.#listener.onChange();
  }

  /** Sends the settings as they are now. */
  configure() {
    const { voice, instructions, turns } = choices();
    this.#send({
      type: "session.update",
      session: {
        type: "realtime",
        instructions: instructions || this.#serverInstructions,
        audio: {
          // That name asks for words while they are being spoken.
          input: { transcription: { model: "gpt-live-transcribe" }, turn_detection: { type: turns } },
          output: voice ? { voice } : {},
        },
      },
    });
  }

  /** @param {Float32Array} samples */
  hear(samples) {
    clearTimeout(this.#silenceTimer);
    this.#send({ type: "input_audio_buffer.append", audio: encode(samples) });
  }

  /** Stands in for a muted microphone for a while, since only silence ends a turn. */
  hearSilence(remainingMs = LONGEST_PAUSE_MS) {
    if (remainingMs <= 0) return;
    this.hear(new Float32Array((RATE_HZ * SILENCE_MS) / 1000));
    this.#silenceTimer = window.setTimeout(() => this.hearSilence(remainingMs - SILENCE_MS), SILENCE_MS);
  }

  /** @param {string} text */
  type(text) {
    this.interrupt();
    this.#transcript.line(`typed_${this.#typed++}`, "user").finish(text);
    this.#tell("user", text);
    this.#send({ type: "response.create" });
  }

  interrupt() {
    this.#send({ type: "response.cancel", event_id: BEST_EFFORT });
    this.#silence();
    this.#listener.onChange();
  }

  /** Stops playing, and tells the server how much was heard, so that it remembers no more than that. */
  #silence() {
    const reply = this.#reply;
    if (!reply || reply.silenced || (reply.done && !this.#player.playing)) return;
    reply.silenced = true;
    const { itemId, playedMs } = this.#player.stop();
    const about = { item_id: reply.itemId, event_id: BEST_EFFORT };
    const audio_end_ms = itemId === reply.itemId ? playedMs : 0;
    this.#send({ type: "conversation.item.truncate", content_index: 0, audio_end_ms, ...about });
    this.#send({ type: "conversation.item.retrieve", ...about });
  }

  /** @param {RealtimeServerEvent} event */
  #receive(event) {
    const transcript = this.#transcript;
    switch (event.type) {
      case "session.created":
        if (event.session.type === "realtime") this.#serverInstructions = event.session.instructions ?? "";
        this.configure();
        for (const { role, text } of transcript.history()) this.#tell(role, text);
        break;
      case "input_audio_buffer.speech_started":
        this.#hearing = true;
        this.#silence();
        transcript.line(event.item_id, "user");
        break;
      case "input_audio_buffer.speech_stopped":
        this.#hearing = false;
        break;
      case "conversation.item.input_audio_transcription.delta":
        transcript.line(event.item_id, "user").append(event.delta ?? "");
        break;
      case "conversation.item.input_audio_transcription.completed":
        transcript.line(event.item_id, "user").finish(event.transcript);
        break;
      case "conversation.item.input_audio_transcription.failed":
        transcript.line(event.item_id, "user").finish();
        this.#fail(event.error);
        break;
      case "response.output_item.added":
        this.#reply = { itemId: event.item.id ?? "", done: false, silenced: false };
        transcript.line(this.#reply.itemId, "assistant");
        break;
      case "response.output_audio_transcript.delta":
      case "response.output_text.delta":
        if (!this.#reply?.silenced) transcript.line(event.item_id, "assistant").append(event.delta);
        break;
      case "response.output_audio.delta":
        if (!this.#reply?.silenced) this.#player.play(event.item_id, decode(event.delta));
        break;
      case "response.done":
        if (event.response.status === "failed") this.#fail(event.response.status_details?.error);
        if (this.#reply && !this.#reply.done) {
          this.#reply.done = true;
          const line = transcript.line(this.#reply.itemId, "assistant");
          line.finish();
          line.element.append(delayBar(event.response));
        }
        break;
      case "conversation.item.retrieved":
        if (event.item.type === "message" && event.item.role === "assistant") {
          const [part] = event.item.content;
          transcript.line(event.item.id ?? "", "assistant").cut(part?.transcript ?? part?.text ?? "");
        }
        break;
      case "error":
        if (event.error.event_id !== BEST_EFFORT) this.#fail(event.error);
        break;
    }
  }

  /** @param {{message?: string, type?: string} | undefined} error */
  #fail(error) {
    this.#listener.onProblem(new Problem("failed", error?.message));
  }

  /**
   * @param {"user" | "assistant"} role
   * @param {string} text
   */
  #tell(role, text) {
    this.#send({
      type: "conversation.item.create",
      item:
        role === "user"
          ? { type: "message", role, content: [{ type: "input_text", text }] }
          : { type: "message", role, content: [{ type: "output_text", text }] },
    });
  }

  /** @param {RealtimeClientEvent} event */
  #send(event) {
    if (this.#socket?.readyState !== WebSocket.OPEN) return;
    this.#socket.send(JSON.stringify(event));
    this.#closeWhenIdle();
  }

  #closeWhenIdle() {
    clearTimeout(this.#idleTimer);
    this.#idleTimer = window.setTimeout(() => (this.activity ? this.#closeWhenIdle() : this.close()), IDLE_MS);
  }
}
