// Tells the user things: problems in a banner, and progress to a screen reader.

import { byId, element } from "./dom.js";
import { iconButton } from "./icons.js";

/** @type {Map<string, HTMLElement>} */
const shown = new Map();

/** @param {unknown} error */
export function describe(error) {
  return error instanceof Error ? error.message || error.name : String(error);
}

/**
 * Shows a problem, in place of any other on the same topic.
 * @param {string} topic
 * @param {string} text
 * @param {() => void} [retry]
 */
export function warn(topic, text, retry) {
  if (shown.get(topic)?.textContent === text) return;
  dismiss(topic);
  const notice = element("div", { class: "problem" }, [element("p", {}, [text])]);
  if (retry) notice.append(iconButton("again", "Try again", retry));
  notice.append(iconButton("cross", "Dismiss", () => dismiss(topic)));
  shown.set(topic, notice);
  byId("notices", HTMLElement).append(notice);
}

/** @param {string} topic */
export function dismiss(topic) {
  shown.get(topic)?.remove();
  shown.delete(topic);
}

/** @param {string} text */
export function announce(text) {
  byId("announcer", HTMLElement).textContent = text;
}
