// Joins the parts: which chat is open, and what each action does. The address's fragment names the chat.

import { newId, newMessage, summaries, turns } from "./chats.js";
import { focusComposer, showComposer, startComposer } from "./composer.js";
import { byId } from "./dom.js";
import { drawIcons } from "./icons.js";
import { startImages } from "./images.js";
import { chosenModel, loadMissingModels } from "./models.js";
import { answer, growth, replyInProgress, stopReply } from "./replies.js";
import { applyTheme, editSettings } from "./settings.js";
import { showSidebar } from "./sidebar.js";
import { changes, load, messages, save } from "./store.js";
import { focusButton, scrollToEnd, showTranscript } from "./transcript.js";

/** @import { Actions } from "./message.js" */
/** @import { Message } from "./store.js" */

let chat = "";
/** A message on the branch that is shown. @type {string | null} */
let through = null;
let drawing = false;

/** @type {Actions} */
const actions = {
  edit: (message, text) => say(text, message.images ?? [], message.parent),
  regenerate(reply) {
    const question = messages.get(reply.parent ?? "");
    if (question) request(question);
  },
  choose(message, button) {
    through = message.id;
    draw();
    focusButton(message, button);
  },
};

function draw() {
  const path = turns(chat, through);
  // Stay on this branch when another tab adds to a different one.
  through = path.at(-1)?.message.id ?? null;
  showTranscript(path, replyInProgress(chat), actions);
  showComposer(replyInProgress(chat) !== undefined);
}

/** Draws once for any number of tokens, and rests in proportion to the work, so that a long reply leaves time to type. */
function drawSoon() {
  if (drawing) return;
  drawing = true;
  requestAnimationFrame(() => {
    const began = performance.now();
    draw();
    const shown = replyInProgress(chat)?.tokens;
    setTimeout(
      () => {
        drawing = false;
        if (replyInProgress(chat)?.tokens !== shown) drawSoon();
      },
      30 + 4 * (performance.now() - began),
    );
  });
}

function drawAll() {
  const chats = summaries();
  const title = chats.find(({ id }) => id === chat)?.title;
  document.title = title ? `${title} · ingle` : "ingle";
  byId("title", HTMLElement).textContent = title ?? "New chat";
  showSidebar(chats, chat);
  draw();
}

function openChat() {
  chat = location.hash.slice(1);
  through = null;
  drawAll();
  scrollToEnd();
  focusComposer();
}

/** @param {Message} question */
function request(question) {
  void answer(question, chosenModel()).then(async ({ error }) => {
    if (!error) await loadMissingModels();
  });
  through = question.id;
  draw();
  scrollToEnd();
  focusComposer();
}

/**
 * @param {string} content
 * @param {string[]} images
 * @param {string | null} parent
 */
function say(content, images, parent) {
  if (through === null) {
    chat = newId();
    history.replaceState(null, "", `#${chat}`);
  }
  const question = newMessage({ chat, parent, role: "user", content });
  if (images.length > 0) question.images = images;
  save(question);
  request(question);
}

applyTheme();
drawIcons();
startComposer({ send: (text, images) => say(text, images, through), stop: () => stopReply(chat) });
startImages(chosenModel);
changes.addEventListener("change", drawAll);
growth.addEventListener("progress", drawSoon);
addEventListener("hashchange", openChat);
addEventListener("storage", applyTheme);
byId("new-chat", HTMLElement).addEventListener("click", () => {
  if (chat) history.pushState(null, "", location.pathname);
  openChat();
});
byId("open-settings", HTMLElement).addEventListener("click", () => void editSettings().then(loadMissingModels));
openChat();
await Promise.all([load(), loadMissingModels()]);
