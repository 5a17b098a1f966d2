// The box for the next message, with its send and stop buttons.

import { byId } from "./dom.js";
import { attached, clearAttached } from "./images.js";
import { composing, fit, submitOnEnter } from "./typing.js";

const DRAFT = "ingle.v1.draft";

const draft = byId("draft", HTMLTextAreaElement);
const sendButton = byId("send", HTMLButtonElement);
const stopButton = byId("stop", HTMLButtonElement);

/** Puts the cursor in the box, unless that would raise a keyboard over the page. */
export function focusComposer() {
  if (!matchMedia("(pointer: coarse)").matches) draft.focus();
}

/** @param {boolean} replying */
export function showComposer(replying) {
  if (document.activeElement === (replying ? sendButton : stopButton)) focusComposer();
  sendButton.hidden = replying;
  stopButton.hidden = !replying;
}

/** Puts text at the cursor, with a space between it and its neighbours. */
export function insertIntoDraft(/** @type {string} */ text) {
  const { value, selectionStart, selectionEnd } = draft;
  const [before, after] = [value[selectionStart - 1], value[selectionEnd]].map((next) => (next?.trim() ? " " : ""));
  draft.setRangeText(`${before}${text}${after}`, selectionStart, selectionEnd, "end");
  fit(draft);
  focusComposer();
}

/** Carries unsent text over a reload. */
function keepDraft() {
  try {
    draft.value ||= sessionStorage.getItem(DRAFT) ?? "";
    addEventListener("pagehide", () => sessionStorage.setItem(DRAFT, draft.value));
  } catch {
    // The browser blocks storage, which the history reports.
  }
}

/** @param {{ send: (text: string, images: string[]) => void, stop: () => void }} actions */
export function startComposer({ send, stop }) {
  keepDraft();
  fit(draft);
  submitOnEnter(draft);
  byId("composer", HTMLFormElement).addEventListener("submit", (event) => {
    event.preventDefault();
    const images = attached();
    if (sendButton.hidden || !(draft.value.trim() || images.length > 0)) return;
    send(draft.value, images);
    clearAttached();
    draft.value = "";
    fit(draft);
  });
  // Stop takes the place of Send, so the second half of a double click lands on it.
  stopButton.addEventListener("click", (event) => event.detail > 1 || stop());
  addEventListener("keydown", (event) => {
    const taken = event.defaultPrevented || document.querySelector("dialog[open], :popover-open");
    if (event.key === "Escape" && !composing(event) && !taken) stop();
  });
}
