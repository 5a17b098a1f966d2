// The server's routes. Every failure is an Error whose message can be shown as it is.

import { askForKey, setting } from "./settings.js";

/**
 * @typedef {object} Chunk
 * @property {{ delta?: { content?: string, reasoning_content?: string }, finish_reason?: string }[]} [choices]
 * @property {{ completion_tokens: number }} [usage]
 * @property {{ predicted_per_second?: number }} [timings]
 * @property {{ message?: string }} [error]
 */

/** @param {Response} response */
async function refusal(response) {
  // A proxy's refusal need not be JSON.
  const body = await response.json().catch(() => null);
  const reason = body?.error?.message ?? `The server answered ${response.status} ${response.statusText}`.trim();
  const seconds = Number(response.headers.get("Retry-After"));
  return new Error(seconds ? `${reason} (Try again in ${seconds} s.)` : reason);
}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function request(path, options) {
  for (;;) {
    const key = setting("key").trim();
    const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
    const response = await fetch(path, { ...options, headers }).catch((cause) => {
      throw new Error("The server cannot be reached. Check that ingle serve is running.", { cause });
    });
    if (response.ok) return response;
    if (response.status !== 401 || !(await askForKey())) throw await refusal(response);
  }
}

export async function listModels() {
  /** @type {{ data: { id: string, input?: string }[] }} */
  const list = await (await request("v1/models", {})).json();
  return list.data;
}

/** Whether a model takes images. */
export async function hasVision(/** @type {string} */ model) {
  /** @type {{ modalities: { vision: boolean } }} */
  const props = await (await request(`props?${new URLSearchParams(model ? { model } : {})}`, {})).json();
  return props.modalities.vision;
}

/**
 * @param {Blob} sound
 * @param {AbortSignal} signal
 */
export async function transcribe(sound, signal) {
  const body = new FormData();
  body.append("file", sound);
  body.append("suppress_nst", "true");
  /** @type {{ text: string }} */
  const transcript = await (await request("v1/audio/transcriptions", { method: "POST", body, signal })).json();
  return transcript.text;
}

/**
 * The whole lines of a body, up to its end or the loss of the connection.
 * @param {Response} response
 */
async function* lines(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const piece = await reader?.read().catch(() => null);
    if (!piece || piece.done) return;
    const whole = (rest + piece.value).split("\n");
    rest = whole.pop() ?? "";
    yield* whole;
  }
}

/**
 * @param {object} fields
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Chunk>}
 */
export async function* streamChat(fields, signal) {
  const body = JSON.stringify({ ...fields, stream: true, stream_options: { include_usage: true } });
  const headers = { "Content-Type": "application/json" };
  for await (const line of lines(await request("v1/chat/completions", { method: "POST", headers, body, signal }))) {
    if (!line.startsWith("data:")) continue;
    const data = line.slice("data:".length).trim();
    if (data === "[DONE]") return;
    /** @type {Chunk} */
    let chunk;
    try {
      chunk = JSON.parse(data);
    } catch (cause) {
      throw new Error(`The server sent something that is not JSON: ${data.slice(0, 80)}`, { cause });
    }
    if (chunk.error) throw new Error(chunk.error.message ?? "The server gave up on the reply.");
    yield chunk;
  }
  throw new Error("The connection closed before the reply was finished.");
}
