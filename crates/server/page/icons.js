// The icons, as strokes on a 20 × 20 grid, and buttons that show one.

import { element } from "./dom.js";

const SVG = "http://www.w3.org/2000/svg";

/** @type {Record<string, string>} */
const STROKES = {
  again: "M16 10a6 6 0 1 1-2-4.5L16 7.5M16 3.5v4h-4",
  copy: "M9 7h6a2 2 0 0 1 2 2v6a2 2 0 0 1-2 2H9a2 2 0 0 1-2-2V9a2 2 0 0 1 2-2zM4 12.7A2 2 0 0 1 3 11V5a2 2 0 0 1 2-2h6a2 2 0 0 1 1.7 1",
  cross: "M5 5l10 10M15 5 5 15",
  down: "M10 4v12M5 11l5 5 5-5",
  edit: "M3.5 16.5l1-4 9-9 3 3-9 9zM11.5 5.5l3 3",
  image: "M5 4h10a2 2 0 0 1 2 2v8a2 2 0 0 1-2 2H5a2 2 0 0 1-2-2V6a2 2 0 0 1 2-2zM3 13.5l4-4 6.5 6.5M13 8h.1",
  left: "M12 5l-5 5 5 5",
  menu: "M3 5.5h14M3 10h14M3 14.5h9",
  microphone: "M7.5 5a2.5 2.5 0 0 1 5 0v4.5a2.5 2.5 0 0 1-5 0zM4.5 9.5a5.5 5.5 0 0 0 11 0M10 15v2.5",
  plus: "M10 4v12M4 10h12",
  right: "M8 5l5 5-5 5",
  sliders: "M3 6h7m4 0h3M3 14h3m4 0h7M10 6a2 2 0 1 0 4 0 2 2 0 1 0-4 0M6 14a2 2 0 1 0 4 0 2 2 0 1 0-4 0",
  stop: "M6 6h8v8H6z",
  trash: "M3.5 6h13M8 6V3.5h4V6M5 6l.8 10.5h8.4L15 6",
  up: "M10 16V4M5 9l5-5 5 5",
};

/** @param {string} name */
export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", "0 0 20 20");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", STROKES[name] ?? "");
  return svg;
}

/**
 * @param {string} name
 * @param {string} label
 * @param {() => void} action
 */
export function iconButton(name, label, action) {
  const attributes = { type: "button", "data-icon": name, "aria-label": label, title: label };
  const button = element("button", attributes, [icon(name)]);
  button.addEventListener("click", action);
  return button;
}

/** Draws the icons that index.html asks for. */
export function drawIcons() {
  for (const button of document.querySelectorAll("[data-icon]:not(:has(svg))")) {
    button.prepend(icon(button.getAttribute("data-icon") ?? ""));
  }
}
