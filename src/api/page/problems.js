// What can go wrong, in words that say what to do about it.

const WORDING = /** @type {const} */ ({
  insecure: [
    "The microphone needs a secure address.",
    "Browsers offer it only over https or on localhost. Use TLS or an SSH tunnel, or type instead.",
  ],
  denied: [
    "The microphone is blocked.",
    "Allow it in this site’s settings, next to the address bar, and try again. You can also type instead.",
  ],
  missing: ["No microphone was found.", "Connect one and try again, or type instead."],
  unusable: ["The microphone could not be started.", "Another program may be using it."],
  unplugged: ["The microphone was disconnected.", "Connect it and try again."],
  loading: [
    "The server is still loading its models.",
    "A first start also downloads them, which can take minutes. This page will notice when it is ready.",
  ],
  locked: ["This server needs a key.", "The page keeps it only while it is open."],
  wrongKey: ["That key was not accepted.", "Check it and enter it again."],
  draining: ["The server is shutting down.", "This page will notice when it is back."],
  frozen: ["The server is not responding.", "It may be overloaded or stopped. This page keeps trying."],
  offline: ["The server cannot be reached.", "Check that it is running. This page keeps trying."],
  refused: [
    "The server did not take the call.",
    "It may be at its limit of calls, need this address in --allowed-origins, " +
      "or be behind a proxy that does not pass WebSockets. WebRTC also needs its UDP port to be reachable.",
  ],
  lost: ["The connection was lost.", "The conversation is kept, and goes on from here when you try again."],
  waiting: ["The last question is still waiting for its answer.", ""],
  unanswered: ["The reply failed.", ""],
  rejected: ["The server did not take that message, so it is back in the box.", ""],
  failed: ["The server reported an error:", ""],
});

export class Problem extends Error {
  /**
   * @param {keyof typeof WORDING} kind
   * @param {string} [detail] The cause, in the server's or the browser's words.
   */
  constructor(kind, detail = "") {
    const [title, advice] = WORDING[kind];
    super(title);
    this.kind = kind;
    this.advice = `${advice} ${detail}`.trim();
  }
}

/** @param {unknown} error What the browser threw when asked for the microphone. */
export function microphoneProblem(error) {
  const name = error instanceof Error ? error.name : "";
  if (name === "NotAllowedError" || name === "SecurityError") return new Problem("denied");
  if (name === "NotFoundError") return new Problem("missing");
  return new Problem("unusable", `(${String(error)})`);
}
