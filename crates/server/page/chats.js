// Chats as trees of messages. Editing or regenerating adds a branch, and the page shows one path through the tree.

import { messages } from "./store.js";

/** @import { Message } from "./store.js" */
/** @typedef {{ message: Message, versions: Message[] }} Turn */
/** @typedef {{ id: string, title: string, updated: number }} Summary */

const TITLE_LENGTH = 80;

/** `crypto.randomUUID` is missing on plain HTTP. */
export function newId() {
  return Array.from(crypto.getRandomValues(new Uint32Array(3)), (word) => word.toString(36).padStart(7, "0")).join("");
}

/**
 * @param {Pick<Message, "chat" | "parent" | "role" | "content">} fields
 * @returns {Message}
 */
export function newMessage({ chat, parent, role, content }) {
  // Later than its parent, even within one tick of the clock.
  const created = Math.max(Date.now(), (messages.get(parent ?? "")?.created ?? 0) + 1);
  return { version: 1, id: newId(), chat, parent, created, role, content };
}

/** @param {Iterable<Message>} some */
function oldestFirst(some) {
  return [...some].sort((one, other) => one.created - other.created);
}

/**
 * The messages that lead to `last`, and itself.
 * @param {Message | undefined} last
 */
export function pathTo(last) {
  /** @type {Set<Message>} */
  const path = new Set();
  for (let next = last; next && !path.has(next); next = messages.get(next.parent ?? "")) path.add(next);
  return [...path].reverse();
}

/**
 * The path to the newest message that follows from the one `through`, or to the newest of all.
 * @param {string} chat
 * @param {string | null} through
 * @returns {Turn[]}
 */
export function turns(chat, through) {
  const all = oldestFirst([...messages.values()].filter((message) => message.chat === chat));
  const following = new Set([through]);
  let last = all.at(-1);
  for (const message of all) {
    if (message.id !== through && !following.has(message.parent)) continue;
    following.add(message.id);
    last = message;
  }
  const children = Map.groupBy(all, (message) => message.parent);
  return pathTo(last).map((message) => ({ message, versions: children.get(message.parent) ?? [] }));
}

/**
 * Every chat, the latest first.
 * @returns {Summary[]}
 */
export function summaries() {
  const chats = Map.groupBy(oldestFirst(messages.values()), (message) => message.chat);
  return Array.from(chats, ([id, all]) => {
    const first = all.findLast((message) => message.parent === null);
    const opening = first?.content.trim() || (first?.images ? "An image" : "");
    const title = [...opening.slice(0, 2 * TITLE_LENGTH).replace(/\s+/g, " ")].slice(0, TITLE_LENGTH).join("");
    return { id, title, updated: all.at(-1)?.created ?? 0 };
  })
    .filter((chat) => chat.title)
    .sort((one, other) => other.updated - one.updated);
}
