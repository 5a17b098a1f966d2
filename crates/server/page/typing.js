// How the boxes for writing a message behave.

/**
 * Grows `box` to its text, up to the height that the style sheet allows.
 * @param {HTMLTextAreaElement} box
 */
export function fit(box) {
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight}px`;
}

/**
 * Whether a key belongs to an input method. Safari ends the composition before its last key, which it numbers 229.
 * @param {KeyboardEvent} event
 */
export function composing(event) {
  return event.isComposing || event.keyCode === 229;
}

/**
 * Makes Enter submit the box's form. A touch keyboard has no Shift+Enter, so there Enter adds a line.
 * @param {HTMLTextAreaElement} box
 */
export function submitOnEnter(box) {
  box.addEventListener("input", () => fit(box));
  box.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || composing(event)) return;
    if (matchMedia("(pointer: coarse)").matches && !event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    box.form?.requestSubmit();
  });
}
