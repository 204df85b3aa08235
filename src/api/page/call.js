// One conversation over the Realtime protocol. The socket is opened when there is something to send, and each new
// one is told the transcript, so a conversation outlives its connections.

import { Connection } from "./connection.js";
import { RATE_HZ, decode, encode } from "./pcm.js";
import { Player } from "./player.js";
import { Problem } from "./problems.js";
import { Reply } from "./reply.js";
import { choices } from "./settings.js";

/** @import { RealtimeClientEvent, RealtimeResponse, RealtimeServerEvent } from "openai/resources/realtime/realtime" */
/** @import { Timings } from "./delay.js" */
/** @import { Line, Remark } from "./line.js" */
/** @import { Transcript } from "./transcript.js" */

/** An open socket counts against the server's limit on calls, so a forgotten tab closes it. */
const IDLE_MS = 120_000;
/** Longer than either kind of turn detection waits, and the size of the packets that fill it. */
const LONGEST_PAUSE_MS = 5000;
const SILENCE_MS = 50;
/** Marks requests that may find their work already done, whose errors mean nothing. */
const BEST_EFFORT = "best_effort";
/** Marks a request for a reply, whose error means that none will come. */
const ANSWER = "answer";

/**
 * @typedef {object} Listener
 * @property {() => void} onChange
 * @property {(problem: Problem) => void} onProblem
 * @property {(how: "refused" | "lost") => void} onDrop
 * @property {(text: string) => void} onRejected A message that the server would not take has left the transcript.
 */

export class Call {
  #transcript;
  #listener;
  #player = new Player(() => {
    this.#finishIfPlayed();
    this.#listener.onChange();
  });
  /** @type {Connection | undefined} */
  #connection;
  /** @type {MediaStreamTrack | null} */
  #microphone = null;
  #serverInstructions = "";
  #hearing = false;
  /** @type {Map<string, Line>} Lines that were sent, by id, until the server takes or rejects them. */
  #unconfirmed = new Map();
  /** @type {"wanted" | "running" | undefined} A response is only asked for once every line is confirmed. */
  #response;
  /** @type {Reply | undefined} Until it has been played or cut. */
  #reply;
  #idleTimer = 0;
  #silenceTimer = 0;

  /**
   * @param {Transcript} transcript
   * @param {Listener} listener
   */
  constructor(transcript, listener) {
    this.#transcript = transcript;
    this.#listener = listener;
  }

  get connected() {
    return this.#connection?.greeted ?? false;
  }

  get isOverWebRtc() {
    return Boolean(this.#connection?.peer);
  }

  /** @returns {"connecting" | "hearing" | "speaking" | "thinking" | undefined} */
  get activity() {
    if (this.#connection && !this.connected) return "connecting";
    if (this.#hearing) return "hearing";
    if (this.#player.playing) return "speaking";
    return this.#response && "thinking";
  }

  get level() {
    return this.#player.level;
  }

  /** Call it during a click or a key press, or the browser may refuse to play replies. */
  wake() {
    this.#player.wake();
  }

  /**
   * @param {string[]} subprotocols
   * @returns {Promise<boolean>} Whether it opened.
   */
  open(subprotocols) {
    // A reply that outlived its connection must end before the next is told how much of it was heard.
    if (!this.#connection) this.#cut("interrupted");
    this.#connection ??= new Connection(
      subprotocols,
      (event) => {
        this.#receive(event);
        this.#listener.onChange();
      },
      (how) => {
        // A reply that has all arrived needs no socket to play to its end.
        if (!this.#reply?.arrived || this.isOverWebRtc) this.#cut("cut off");
        this.#disconnect();
        this.#listener.onDrop(how);
      },
    );
    this.#listener.onChange();
    return this.#connection.opened;
  }

  /** @param {Remark} remark For a reply that this cuts. */
  close(remark = "interrupted") {
    this.#cut(remark);
    this.#disconnect();
    this.#listener.onChange();
  }

  #disconnect() {
    this.#connection?.close();
    if (this.isOverWebRtc) this.#player.followTrack(false);
    this.#connection = this.#response = undefined;
    this.#hearing = false;
    this.#unconfirmed.clear();
    this.#transcript.stopListening();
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

  /** @param {MediaStreamTrack | null} track What WebRTC sends, in place of what `hear` is given. */
  useMicrophone(track) {
    this.#microphone = track;
    if (this.#connection?.peer) this.#connection.peer.microphone = track;
  }

  /** @param {Float32Array} samples */
  hear(samples) {
    clearTimeout(this.#silenceTimer);
    if (this.isOverWebRtc) this.#closeWhenIdle();
    else this.#send({ type: "input_audio_buffer.append", audio: encode(samples) });
  }

  /** Stands in for a muted microphone for a while, since only silence ends a turn. */
  hearSilence(remainingMs = LONGEST_PAUSE_MS) {
    if (remainingMs <= 0) return;
    this.hear(new Float32Array((RATE_HZ * SILENCE_MS) / 1000));
    this.#silenceTimer = window.setTimeout(() => this.hearSilence(remainingMs - SILENCE_MS), SILENCE_MS);
  }

  /**
   * Adds a message to the conversation, whether or not the call is open.
   * @param {string} text
   */
  type(text) {
    this.interrupt();
    const line = this.#transcript.type(text);
    if (this.connected) this.#tell(line);
  }

  /** Has the open call answer the last question, if it is still waiting. */
  answer() {
    this.#response ??= "wanted";
    this.#respondIfDue();
    this.#listener.onChange();
  }

  interrupt() {
    this.#send({ type: "response.cancel", event_id: BEST_EFFORT });
    if (this.isOverWebRtc) this.#send({ type: "output_audio_buffer.clear" });
    this.#response = undefined;
    this.#cut("interrupted");
    this.#listener.onChange();
  }

  #respondIfDue() {
    if (this.#response !== "wanted" || this.#unconfirmed.size > 0) return;
    this.#response = this.connected && this.#transcript.awaitsAnswer ? "running" : undefined;
    if (this.#response) this.#send({ type: "response.create", event_id: ANSWER });
  }

  /**
   * Stops playing, and keeps no more of the reply than was heard, here or on the server.
   * @param {Remark} remark
   */
  #cut(remark) {
    const reply = this.#reply;
    if (!reply) return;
    this.#reply = undefined;
    const playedMs = Math.max(0, Math.round(this.#player.stop(reply.audioMs)));
    reply.line.cut(reply.heard(playedMs), remark);
    const about = { item_id: reply.line.id, event_id: BEST_EFFORT };
    // On a track the server is the player, and truncates by itself.
    if (!this.isOverWebRtc) {
      this.#send({ type: "conversation.item.truncate", content_index: 0, audio_end_ms: playedMs, ...about });
    }
    // The server knows when each word is spoken, so its account replaces the estimate.
    this.#send({ type: "conversation.item.retrieve", ...about });
  }

  #finishIfPlayed() {
    if (!this.#reply?.arrived || this.#player.playing) return;
    // A short reply is done before the track has begun it.
    if (this.isOverWebRtc && this.#reply.isSpoken && !this.#reply.isOnTrack) return;
    this.#reply.line.finish();
    this.#reply = undefined;
  }

  /** @param {RealtimeServerEvent} event */
  #receive(event) {
    const transcript = this.#transcript;
    switch (event.type) {
      case "session.created":
        if (event.session.type === "realtime") this.#serverInstructions = event.session.instructions ?? "";
        this.#player.useTrack(this.#connection?.peer?.voice);
        this.useMicrophone(this.#microphone);
        this.configure();
        for (const line of transcript.history()) this.#tell(line);
        break;
      case "conversation.item.added":
        this.#unconfirmed.delete(event.item.id ?? "");
        this.#respondIfDue();
        break;
      case "input_audio_buffer.speech_started":
        this.#hearing = true;
        this.#cut("interrupted");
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
        this.#listener.onProblem(new Problem("failed", event.error.message));
        break;
      case "response.created":
        this.#response ??= "running";
        break;
      case "response.output_item.added":
        // Its audio is queued behind whatever is left of the last.
        this.#reply?.line.finish();
        this.#reply = new Reply(transcript.line(event.item.id ?? "", "assistant"));
        break;
      case "response.output_audio_transcript.delta":
        this.#reply?.announce(event.delta);
        break;
      case "response.output_text.delta":
        this.#reply?.line.append(event.delta);
        break;
      case "response.output_audio.delta":
        if (this.#reply) {
          const samples = decode(event.delta);
          this.#reply.audioMs += (1000 * samples.length) / RATE_HZ;
          this.#player.play(samples);
        }
        break;
      case "output_audio_buffer.started":
        if (this.#reply) this.#reply.isOnTrack = true;
        this.#player.followTrack(true);
        break;
      case "output_audio_buffer.stopped":
        this.#player.followTrack(false);
        break;
      case "output_audio_buffer.cleared":
        this.#cut("interrupted");
        this.#player.followTrack(false);
        break;
      case "response.done":
        this.#conclude(event.response);
        break;
      case "conversation.item.retrieved":
        if (event.item.type === "message" && event.item.role === "assistant") {
          const [part] = event.item.content;
          transcript.find(event.item.id)?.cut(part?.transcript ?? part?.text ?? "");
        }
        break;
      case "error":
        this.#explain(event.error.event_id ?? "", event.error.message);
        break;
    }
  }

  /** @param {RealtimeResponse & {timings?: Timings}} response */
  #conclude({ status, status_details, output, timings }) {
    if (this.#response === "running") this.#response = undefined;
    if (timings) this.#transcript.find(output?.[0]?.id)?.time(timings);
    const tooLong = status_details?.reason === "max_output_tokens";
    if (status === "cancelled") {
      this.#cut("interrupted");
    } else if (status !== "completed" && !tooLong) {
      this.#cut("cut off");
      /** @type {{message?: string, code?: string} | undefined} */
      const error = status_details?.error;
      this.#listener.onProblem(new Problem("unanswered", error?.message));
    } else if (this.#reply) {
      if (tooLong) this.#reply.line.mark("too long");
      this.#reply.arrived = true;
      this.#finishIfPlayed();
    }
  }

  /**
   * @param {string} eventId Of the event that the server refused.
   * @param {string} reason
   */
  #explain(eventId, reason) {
    if (eventId === BEST_EFFORT) return;
    const line = this.#unconfirmed.get(eventId);
    this.#unconfirmed.delete(eventId);
    // An old question that a new connection refuses still belongs with its reply.
    if (line?.role === "user" && !this.#transcript.isAnswered(line)) {
      this.#transcript.remove(line);
      this.#listener.onRejected(line.text);
      this.#listener.onProblem(new Problem("rejected", reason));
    } else {
      if (eventId === ANSWER) this.#response = undefined;
      this.#listener.onProblem(new Problem(eventId === ANSWER ? "unanswered" : "failed", reason));
    }
    this.#respondIfDue();
  }

  /** @param {Line} line */
  #tell(line) {
    const { id, role, text } = line;
    this.#unconfirmed.set(id, line);
    this.#send({
      type: "conversation.item.create",
      event_id: id,
      item:
        role === "user"
          ? { type: "message", id, role, content: [{ type: "input_text", text }] }
          : { type: "message", id, role, content: [{ type: "output_text", text }] },
    });
  }

  /** @param {RealtimeClientEvent} event */
  #send(event) {
    if (!this.connected) return;
    this.#connection?.send(event);
    this.#closeWhenIdle();
  }

  #closeWhenIdle() {
    clearTimeout(this.#idleTimer);
    this.#idleTimer = window.setTimeout(() => (this.activity ? this.#closeWhenIdle() : this.close()), IDLE_MS);
  }
}
