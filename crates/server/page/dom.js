// Builds, finds and updates elements. Strings only ever become text nodes.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {Iterable<Node | string>} children
 */
export function element(tag, attributes = {}, children = []) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  // Neighbouring strings share a node. `normalize` would see to that, but in quadratic time.
  let text = "";
  for (const child of children) {
    if (typeof child === "string") text += child;
    else {
      made.append(...(text ? [text, child] : [child]));
      text = "";
    }
  }
  if (text) made.append(text);
  return made;
}

/**
 * @template {Element} Kind
 * @param {string} id
 * @param {new () => Kind} kind
 */
export function byId(id, kind) {
  const found = document.getElementById(id);
  if (!(found instanceof kind)) throw new Error(`The page has no ${kind.name} #${id}.`);
  return found;
}

/**
 * Makes `children` those of `parent`, leaving alone the ones in place, which so keep their focus and scrolling.
 * @param {Element} parent
 * @param {Element[]} children
 */
export function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = child.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

/**
 * Gives `parent` the content of `wanted` with few changes, so that a selection or a click survives streaming.
 * @param {Node} parent
 * @param {Node[]} wanted
 */
export function patch(parent, wanted) {
  const present = [...parent.childNodes];
  for (const extra of present.slice(wanted.length)) extra.remove();
  for (const [index, node] of wanted.entries()) {
    const old = present[index];
    if (!old) parent.appendChild(node);
    else if (old.isEqualNode(node)) continue;
    else if (old instanceof Text && node instanceof Text && node.data.startsWith(old.data)) {
      old.appendData(node.data.slice(old.length));
    } else if (old.cloneNode().isEqualNode(node.cloneNode())) patch(old, [...node.childNodes]);
    else old.replaceWith(node);
  }
}

/**
 * Shows a dialog, and tells whether its form was submitted.
 * @param {HTMLDialogElement} dialog
 * @returns {Promise<boolean>}
 */
export function ask(dialog) {
  const cancel = dialog.querySelector("[value=cancel]");
  if (cancel instanceof HTMLElement) cancel.onclick = () => dialog.close();
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    // `close` comes a frame after `submit`, which is late enough for the next action to miss the answer.
    dialog.onsubmit = () => {
      dialog.close("yes");
      resolve(true);
    };
    dialog.onclose = () => dialog.open || resolve(false);
  });
}
