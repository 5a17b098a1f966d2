// The list of chats, by age. On a narrow screen it is a drawer.

import { focusComposer } from "./composer.js";
import { ask, byId, element, patch } from "./dom.js";
import { iconButton } from "./icons.js";
import { deleteChat } from "./store.js";

/** @import { Summary } from "./chats.js" */

const DAY_MS = 86_400_000;

const sidebar = byId("sidebar", HTMLElement);

/** @param {Summary} chat */
function age({ updated }) {
  const days = Math.ceil((new Date().setHours(0, 0, 0, 0) - updated) / DAY_MS);
  if (days <= 0) return "Today";
  if (days === 1) return "Yesterday";
  return days <= 7 ? "Past week" : "Earlier";
}

/** @param {Summary} chat */
async function confirmDeletion({ id, title }) {
  byId("deletion-name", HTMLElement).textContent = title;
  if (!(await ask(byId("deletion", HTMLDialogElement)))) return;
  await deleteChat(id);
  focusComposer();
}

/**
 * @param {Summary} chat
 * @param {string} current
 */
function row(chat, current) {
  const link = element("a", { href: `#${chat.id}`, dir: "auto", "aria-current": String(chat.id === current) });
  link.append(chat.title);
  const remove = iconButton("trash", `Delete “${chat.title}”`, () => void confirmDeletion(chat));
  // The id keeps `patch` from giving this row, and so its button, to another chat of the same title.
  return element("li", { "data-chat": chat.id }, [link, remove]);
}

/**
 * @param {Summary[]} chats
 * @param {string} current
 */
export function showSidebar(chats, current) {
  const groups = [...Map.groupBy(chats, age)].flatMap(([name, some]) => {
    const rows = some.map((chat) => row(chat, current));
    return [element("h2", {}, [name]), element("ul", {}, rows)];
  });
  patch(byId("chats", HTMLElement), groups);
}

sidebar.addEventListener("click", ({ target }) => {
  if (target instanceof Element && target.closest("a, #new-chat")) sidebar.togglePopover(false);
});
addEventListener("resize", () => byId("menu", HTMLElement).checkVisibility() || sidebar.togglePopover(false));
