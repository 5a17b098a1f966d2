// The column of messages, which follows a growing reply until the reader scrolls back.

import { arrange, byId } from "./dom.js";
import { MessageView } from "./message.js";

/** @import { Turn } from "./chats.js" */
/** @import { Actions } from "./message.js" */
/** @import { Message } from "./store.js" */

const NEAR_PIXELS = 32;

const scroller = byId("scroller", HTMLElement);
const column = byId("transcript", HTMLElement);
const latest = byId("latest", HTMLButtonElement);

/** @type {Map<string, MessageView>} */
let views = new Map();
let following = true;
let lastTop = 0;

function track() {
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_PIXELS;
  if (atEnd) following = true;
  else if (scroller.scrollTop < lastTop) following = false;
  lastTop = scroller.scrollTop;
  latest.hidden = atEnd;
}

function release() {
  following = false;
  track();
}

export function scrollToEnd() {
  scroller.scrollTop = scroller.scrollHeight;
  track();
}

/**
 * @param {Turn[]} turns
 * @param {Message | undefined} inProgress
 * @param {Actions} actions
 */
export function showTranscript(turns, inProgress, actions) {
  track();
  const before = views;
  views = new Map();
  for (const turn of turns) {
    const view = before.get(turn.message.id) ?? new MessageView(turn, actions);
    view.update(turn, inProgress);
    views.set(turn.message.id, view);
  }
  arrange(
    column,
    Array.from(views.values(), (view) => view.node),
  );
  if (following) scrollToEnd();
}

/**
 * @param {Message} message
 * @param {string} icon
 */
export function focusButton(message, icon) {
  const button = views.get(message.id)?.node.querySelector(`footer [data-icon=${icon}]`);
  if (button instanceof HTMLElement) button.focus();
}

scroller.addEventListener("scroll", track);
// Whoever opens the thinking wants to read it from the start.
column.addEventListener("toggle", release, { capture: true });
latest.addEventListener("click", scrollToEnd);
// A phone's keyboard, or a growing draft, takes room from the column.
new ResizeObserver(() => following && scrollToEnd()).observe(scroller);
