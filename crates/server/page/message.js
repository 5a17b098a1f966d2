// One message on the page: its text, thinking, figures and buttons, and the form that edits it.

import { copy } from "./clipboard.js";
import { element, patch } from "./dom.js";
import { iconButton } from "./icons.js";
import { thumbnail } from "./images.js";
import { markdown } from "./markdown.js";
import { composing, fit, submitOnEnter } from "./typing.js";

/** @import { Turn } from "./chats.js" */
/** @import { Message } from "./store.js" */

/**
 * @typedef {object} Actions
 * @property {(message: Message, text: string) => void} edit
 * @property {(message: Message) => void} regenerate
 * @property {(message: Message, button: string) => void} choose Shows a version, and focuses its button of that icon.
 */

const ENDINGS = new Map([
  [undefined, "Unfinished"],
  ["stopped", "Stopped"],
  ["length", "Cut off at the token limit"],
]);

/**
 * @param {Message} reply
 * @param {boolean} live
 */
function figures({ ending, tokens, tokensPerSecond, model }, live) {
  const parts = [
    !live && ENDINGS.get(ending),
    tokensPerSecond && `${tokensPerSecond.toFixed(1)} tokens/s`,
    tokens && `${tokens} ${tokens === 1 ? "token" : "tokens"}`,
    model,
  ];
  return parts.filter(Boolean).join(" · ");
}

export class MessageView {
  #thoughts = element("div", { class: "prose" });
  #summary = element("summary");
  #thinking = element("details", {}, [this.#summary, this.#thoughts]);
  #body = element("div");
  #problem = element("p", { class: "problem" });
  #figures = element("span", { class: "figures" });
  #place = element("span");
  #earlier = iconButton("left", "Previous version", () => this.#step(-1, "left"));
  #later = iconButton("right", "Next version", () => this.#step(1, "right"));
  #versions = element("span", { class: "versions" }, [this.#earlier, this.#place, this.#later]);
  #copy = iconButton("copy", "Copy message", () => void copy(this.#turn.message.content, this.#copy));
  #shown = { content: "", reasoning: "" };
  #redo;
  #turn;
  #actions;

  /**
   * @param {Turn} turn
   * @param {Actions} actions
   */
  constructor(turn, actions) {
    this.#turn = turn;
    this.#actions = actions;
    const mine = turn.message.role === "user";
    this.#redo = mine
      ? iconButton("edit", "Edit", () => this.#edit())
      : iconButton("again", "Regenerate", () => actions.regenerate(this.#turn.message));
    this.#body.className = mine ? "bubble" : "prose";
    this.#body.dir = "auto";
    const { images, content } = turn.message;
    this.#body.hidden = mine && !content;
    this.node = element("article", { class: mine ? "user" : "assistant" }, [
      element("h2", { class: "unseen" }, [mine ? "You" : "Reply"]),
      ...(images ? [element("div", { class: "images" }, images.map(thumbnail))] : []),
      ...(mine ? [this.#body] : [this.#thinking, this.#body, this.#problem]),
      element("footer", {}, [this.#versions, this.#copy, this.#redo, this.#figures]),
    ]);
  }

  /**
   * @param {Turn} turn
   * @param {Message | undefined} inProgress The reply that is being written in this chat.
   */
  update(turn, inProgress) {
    this.#turn = turn;
    const { message, versions } = turn;
    const { content, reasoning = "" } = message;
    const live = message === inProgress;
    const index = versions.indexOf(message);
    this.node.ariaBusy = String(live);
    this.#versions.hidden = versions.length < 2;
    this.#place.textContent = `${index + 1} / ${versions.length}`;
    this.#earlier.ariaDisabled = String(index === 0);
    this.#later.ariaDisabled = String(index === versions.length - 1);
    this.#copy.hidden = !content;
    this.#redo.disabled = inProgress !== undefined;
    if (content !== this.#shown.content) {
      patch(this.#body, message.role === "user" ? [new Text(content)] : markdown(content));
    }
    if (reasoning !== this.#shown.reasoning) patch(this.#thoughts, markdown(reasoning));
    this.#shown = { content, reasoning };
    if (message.role === "user") return;
    this.#thinking.hidden = !reasoning.trim();
    patch(this.#summary, [new Text(live && !content ? "Thinking…" : "Thinking")]);
    patch(this.#problem, message.error ? [new Text(message.error)] : []);
    patch(this.#figures, [new Text(figures(message, live))]);
  }

  /**
   * @param {number} by
   * @param {string} button
   */
  #step(by, button) {
    const { message, versions } = this.#turn;
    const other = versions[versions.indexOf(message) + by];
    if (other) this.#actions.choose(other, button);
  }

  #edit() {
    const box = element("textarea", { rows: "1", dir: "auto", "aria-label": "Edited message" });
    const cancel = element("button", { type: "button", class: "outlined" }, ["Cancel"]);
    const resend = element("button", { class: "filled" }, ["Send again"]);
    const form = element("form", {}, [box, element("div", {}, [cancel, resend])]);
    const close = () => {
      form.remove();
      this.#redo.focus();
    };
    cancel.addEventListener("click", close);
    form.addEventListener("keydown", (event) => {
      if (event.key !== "Escape" || composing(event)) return;
      event.preventDefault();
      close();
    });
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      if (!box.value.trim() || this.#redo.disabled) return;
      close();
      this.#actions.edit(this.#turn.message, box.value);
    });
    box.value = this.#turn.message.content;
    this.node.append(form);
    submitOnEnter(box);
    fit(box);
    box.focus();
  }
}
