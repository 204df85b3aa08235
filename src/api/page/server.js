// What the page asks the server outside a call. URLs are relative, so that it works under a proxy's prefix.

export const BASE_URL = new URL("v1", document.baseURI).href;
/** None of these routes waits for a model, so a server that takes longer is not responding. */
const PATIENCE_MS = 4000;
const SECRET_LIFE_S = 3600;

/** Held only by this page, and only until it is closed. */
let key = "";
let secret = { value: "", goodUntil: 0 };

/**
 * @param {string} path
 * @param {string} [body] Makes it a POST.
 */
function ask(path, body) {
  /** @type {Record<string, string>} */
  const headers = key ? { authorization: `Bearer ${key}` } : {};
  const method = body ? "POST" : "GET";
  return fetch(path, { method, headers, body, cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MS) });
}

/** @param {string} given */
export function useKey(given) {
  // What a header cannot hold is in no key, so it only has to be refused.
  key = given.trim().replace(/[^!-~]/g, "?");
  secret = { value: "", goodUntil: 0 };
}

/** A WebSocket has no headers, and a subprotocol cannot hold every key, so a client secret stands in for it. */
export async function subprotocols() {
  if (key && Date.now() > secret.goodUntil) {
    const request = JSON.stringify({ expires_after: { seconds: SECRET_LIFE_S } });
    const minted = ask(`${BASE_URL}/realtime/client_secrets`, request).then((response) => response.json());
    const { value = "" } = await minted.catch(() => ({}));
    secret = { value, goodUntil: value ? Date.now() + (1000 * SECRET_LIFE_S) / 2 : 0 };
  }
  return secret.value ? ["realtime", `openai-insecure-api-key.${secret.value}`] : ["realtime"];
}

/**
 * Starts a WebRTC call, or throws.
 * @param {string} offer
 * @returns {Promise<string>} The answer.
 */
export async function postOffer(offer) {
  const response = await ask(`${BASE_URL}/realtime/calls`, offer);
  if (!response.ok) throw new Error(response.statusText);
  return response.text();
}

/** @typedef {"ready" | "loading" | "draining" | "frozen" | "offline"} Readiness */

/** @type {Record<string, Readiness>} By error code. A proxy with nothing behind it answers 503 too, but with none. */
const NOT_READY = { not_ready: "loading", server_draining: "draining" };

/** @param {unknown} error Why a request got no answer. */
function unanswered(error) {
  return error instanceof DOMException && error.name === "TimeoutError" ? "frozen" : "offline";
}

/** @returns {Promise<Readiness>} */
export async function readiness() {
  try {
    const { status, error } = await (await ask("readyz")).json();
    return status === "ready" ? "ready" : (NOT_READY[error.code] ?? "offline");
  } catch (error) {
    return unanswered(error);
  }
}

/** @typedef {{voices: string[], defaultVoice: string, models: string[]}} Catalogue */

/**
 * The voices and models on offer. A call needs neither list, so one that is refused for anything but the key is empty.
 * @returns {Promise<Catalogue | "locked" | "frozen" | "offline">}
 */
export async function catalogue() {
  /** @type {(response: Response) => Promise<{voices?: string[], default?: string, data?: {id: string}[]}>} */
  const read = async (response) => (response.ok ? response.json() : {});
  try {
    const [voices, models] = await Promise.all([ask(`${BASE_URL}/audio/voices`), ask(`${BASE_URL}/models`)]);
    if (models.status === 401) return "locked";
    const [speech, { data = [] }] = await Promise.all([read(voices), read(models)]);
    return { voices: speech.voices ?? [], defaultVoice: speech.default ?? "", models: data.map(({ id }) => id) };
  } catch (error) {
    return unanswered(error);
  }
}
