// Copies text, and shows on the button that it did.

import { announce, describe, warn } from "./notices.js";

/**
 * Browsers keep `navigator.clipboard` from plain HTTP, which is how a phone reaches a server on its network.
 * @param {string} text
 */
function copyByCommand(text) {
  /** @param {ClipboardEvent} event */
  const supply = (event) => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", supply);
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", supply);
  if (!copied) throw new Error("The browser refused.");
}

/**
 * @param {string} text
 * @param {Element} button
 */
export async function copy(text, button) {
  try {
    if (navigator.clipboard) await navigator.clipboard.writeText(text);
    else copyByCommand(text);
    announce("Copied.");
    button.classList.add("copied");
    setTimeout(() => button.classList.remove("copied"), 1500);
  } catch (error) {
    warn("clipboard", `The text was not copied. ${describe(error)}`);
  }
}
