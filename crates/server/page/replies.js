// Asks the model for replies, and saves them as they grow. Each chat may have one in progress.

import { streamChat } from "./api.js";
import { newMessage, pathTo } from "./chats.js";
import { announce, describe } from "./notices.js";
import { sampling, setting } from "./settings.js";
import { changes, messages, save } from "./store.js";

/** @import { Chunk } from "./api.js" */
/** @import { Message } from "./store.js" */

const SAVE_EVERY_MS = 1000;

/** By chat. @type {Map<string, { reply: Message, controller: AbortController }>} */
const running = new Map();
/** Fires `progress` when a reply grows. */
export const growth = new EventTarget();

/** @param {string} chat */
export function replyInProgress(chat) {
  return running.get(chat)?.reply;
}

/** @param {string} chat */
export function stopReply(chat) {
  running.get(chat)?.controller.abort();
}

/**
 * What the model is shown. Empty replies are left out and their neighbours joined, as some templates need turns.
 * @param {Message} question
 */
function prompt(question) {
  const system = setting("system");
  /** @type {{ role: string, text: string, images: string[] }[]} */
  const shown = system.trim() ? [{ role: "system", text: system, images: [] }] : [];
  for (const { role, content, images = [] } of pathTo(question)) {
    const last = shown.at(-1);
    if (last?.role === role) {
      last.text = [last.text, content].filter(Boolean).join("\n\n");
      last.images.push(...images);
    } else if (content || images.length > 0) shown.push({ role, text: content, images: [...images] });
  }
  return shown.map(({ role, text, images }) => {
    const parts = images.map((url) => ({ type: "image_url", image_url: { url } }));
    return { role, content: parts.length > 0 ? [...parts, { type: "text", text }] : text };
  });
}

/**
 * @param {Message} reply
 * @param {AsyncIterable<Chunk>} chunks
 */
async function receive(reply, chunks) {
  let ending = "stop";
  let first = 0;
  for await (const { choices, usage, timings } of chunks) {
    const { delta, finish_reason } = choices?.[0] ?? {};
    if (delta?.content || delta?.reasoning_content) {
      reply.content += delta.content ?? "";
      if (delta.reasoning_content) reply.reasoning = (reply.reasoning ?? "") + delta.reasoning_content;
      // Until the server gives its own figures, a chunk counts as a token.
      reply.tokens = (reply.tokens ?? 0) + 1;
      first ||= performance.now();
      const elapsed = performance.now() - first;
      if (elapsed > 250) reply.tokensPerSecond = (1000 * (reply.tokens - 1)) / elapsed;
    }
    if (usage) reply.tokens = Number(usage.completion_tokens);
    if (timings?.predicted_per_second) reply.tokensPerSecond = Number(timings.predicted_per_second);
    ending = finish_reason ?? ending;
    growth.dispatchEvent(new Event("progress"));
  }
  return ending;
}

/**
 * @param {Message} question
 * @param {string} model
 */
export async function answer(question, model) {
  const reply = newMessage({ chat: question.chat, parent: question.id, role: "assistant", content: "" });
  reply.model = model;
  const controller = new AbortController();
  running.set(reply.chat, { reply, controller });
  save(reply);
  announce("Replying.");
  const saving = setInterval(() => save(reply), SAVE_EVERY_MS);
  try {
    const fields = { ...(model && { model }), messages: prompt(question), ...sampling() };
    reply.ending = await receive(reply, streamChat(fields, controller.signal));
  } catch (error) {
    reply.ending = controller.signal.aborted ? "stopped" : "error";
    if (!controller.signal.aborted) reply.error = describe(error);
  }
  // After an error the server may still be writing.
  controller.abort();
  clearInterval(saving);
  running.delete(reply.chat);
  save(reply);
  announce(reply.error ?? (reply.ending === "stopped" ? "Stopped." : `The reply: ${reply.content}`));
  return reply;
}

changes.addEventListener("change", () => {
  for (const [chat, { reply }] of running) if (!messages.has(reply.id)) stopReply(chat);
});

addEventListener("pagehide", () => {
  for (const { reply } of running.values()) save(reply);
});
