// The user's settings and their dialogs. Each is stored under a key of its own, so tabs never undo each other.

import { ask, byId } from "./dom.js";
import { describe, warn } from "./notices.js";

const PREFIX = "ingle.v1.";
const SAMPLING = ["temperature", "top_p", "top_k", "min_p", "repeat_penalty", "seed", "max_tokens"];

/** Values that the browser would not store. @type {Map<string, string>} */
const unsaved = new Map();

/**
 * A setting's value, which is empty for the default.
 * @param {string} name
 */
export function setting(name) {
  try {
    return unsaved.get(name) ?? localStorage.getItem(PREFIX + name) ?? "";
  } catch {
    // The browser blocks storage, so nothing was ever stored.
    return "";
  }
}

/**
 * @param {string} name
 * @param {string} value
 */
export function changeSetting(name, value) {
  try {
    localStorage.setItem(PREFIX + name, value);
    unsaved.delete(name);
  } catch (error) {
    unsaved.set(name, value);
    warn("settings", `Your settings will last only while this tab is open. ${describe(error)}`);
  }
}

/** The request fields that the user has set. */
export function sampling() {
  return Object.fromEntries(SAMPLING.filter(setting).map((name) => [name, Number(setting(name))]));
}

export function applyTheme() {
  document.documentElement.setAttribute("data-theme", setting("theme"));
}

export async function editSettings() {
  const dialog = byId("settings", HTMLDialogElement);
  const fields = /** @type {NodeListOf<HTMLInputElement>} */ (dialog.querySelectorAll("[name]"));
  const before = new Map([...fields].map((field) => [field, setting(field.name)]));
  for (const [field, value] of before) field.value = value;
  if (!(await ask(dialog))) return;
  for (const [field, value] of before) if (field.value !== value) changeSetting(field.name, field.value);
  applyTheme();
}

async function promptForKey() {
  const field = byId("unlock-key", HTMLInputElement);
  field.value = "";
  byId("unlock-reason", HTMLElement).textContent = setting("key")
    ? "The server did not accept that key. Enter the one given to --api-key."
    : "Enter the key given to --api-key. It will be kept in this browser.";
  const given = await ask(byId("unlock", HTMLDialogElement));
  if (given) changeSetting("key", field.value);
  return given;
}

/** @type {Promise<boolean> | undefined} */
let asking;

/** Asks for the API key, once for all the requests that wait on it, and tells whether one was given. */
export function askForKey() {
  asking ??= promptForKey().finally(() => {
    asking = undefined;
  });
  return asking;
}
