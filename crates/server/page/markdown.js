// Markdown's blocks as DOM nodes. Any beginning of a document is a document, so a reply renders as it streams.

import { codeBlock } from "./code.js";
import { element } from "./dom.js";
import { inline } from "./inline.js";

/** @typedef {{ node: HTMLElement, end: number }} Block An element, and the index of the line after it. */
/** @typedef {(lines: string[], start: number, depth: number) => Block} Reader */

const FENCE = /^( *)(`{3,}(?=[^`]*$)|~{3,})(.*)$/s;
const HEADING = /^ {0,3}(#{1,6}) (.*)$/s;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)([-*+]|\d{1,9}[.)])(?: +|$)/;
/** Quotes and lists nested deeper than this are shown as they were written. */
const MAX_DEPTH = 12;

/** @param {string} line */
const indentOf = (line) => line.search(/[^ ]|$/);

/**
 * Removes up to `width` columns of indentation. Tabs past those stay, since code may depend on them.
 * @param {string} line
 * @param {number} width
 */
const outdent = (line, width) => line.slice(width && line[0] === "\t" ? 1 : Math.min(width, indentOf(line)));

/**
 * The index of the first line from `start` on that passes `test`, or else the number of lines.
 * @param {string[]} lines
 * @param {number} start
 * @param {(line: string, index: number) => boolean} test
 */
function until(lines, start, test) {
  let end = start;
  while (end < lines.length && !test(lines[end] ?? "", end)) end += 1;
  return end;
}

/** @type {Reader} */
function fenced(lines, start) {
  const [, indent = "", fence = "", info = ""] = FENCE.exec(lines[start] ?? "") ?? [];
  const end = until(lines, start + 1, (line) => line.trim().startsWith(fence) && /^(`+|~+)$/.test(line.trim()));
  const code = lines.slice(start + 1, end).map((line) => outdent(line, indent.length));
  return { node: codeBlock(code.join("\n"), info.trim()), end: end + 1 };
}

/** @type {Reader} */
function heading(lines, start) {
  const [, marks = "", text = ""] = HEADING.exec(lines[start] ?? "") ?? [];
  // The page and each message have the first two levels.
  const tag = /** @type {const} */ (["h3", "h4", "h5"])[marks.length - 1] ?? "h6";
  return { node: element(tag, { dir: "auto" }, inline(text)), end: start + 1 };
}

/** @type {Reader} */
function quote(lines, start, depth) {
  const end = until(lines, start, (line) => !QUOTE.test(line));
  const inner = lines.slice(start, end).map((line) => line.replace(QUOTE, ""));
  return { node: element("blockquote", {}, blocks(inner, depth + 1)), end };
}

/**
 * An item holds the lines that are indented past its marker. Models often indent less than CommonMark asks.
 * @type {Reader}
 */
function item(lines, start, depth) {
  const first = lines[start] ?? "";
  const width = ITEM.exec(first)?.[0].length ?? 0;
  const end = until(lines, start + 1, (line) => /^ *\S/.test(line) && indentOf(line) < indentOf(first) + 2);
  const text = first
    .slice(width)
    .replace(/^\[ \] /, "☐ ")
    .replace(/^\[x\] /i, "☑ ");
  const rest = lines.slice(start + 1, end);
  const margin = rest.reduce((least, line) => (/^ +\S/.test(line) ? Math.min(least, indentOf(line)) : least), width);
  return { node: element("li", {}, blocks([text, ...rest.map((line) => outdent(line, margin))], depth + 1)), end };
}

/** @type {Reader} */
function list(lines, start, depth) {
  /** @param {number} index */
  const marker = (index) => (RULE.test(lines[index] ?? "") ? "" : (ITEM.exec(lines[index] ?? "")?.[2] ?? ""));
  const number = Number.parseInt(marker(start), 10);
  const node = Number.isNaN(number) ? element("ul") : element("ol", { start: String(number) });
  let end = start;
  while (marker(end).at(-1) === marker(start).at(-1)) {
    const next = item(lines, end, depth);
    node.append(next.node);
    end = next.end;
  }
  return { node, end };
}

/** @param {string} line */
function cells(line) {
  const inner = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  return inner.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

/** @type {Reader} */
function table(lines, start) {
  const sides = cells(lines[start + 1] ?? "").map((rule) => {
    if (!rule.endsWith(":")) return "start";
    return rule.startsWith(":") ? "center" : "end";
  });
  /** @type {(tag: "th" | "td", line: string) => HTMLElement} */
  const row = (tag, line) => {
    const made = cells(line).map((text, column) => element(tag, { class: sides[column] ?? "start" }, inline(text)));
    return element("tr", {}, made);
  };
  const end = until(lines, start + 2, (line) => !line.includes("|"));
  const body = lines.slice(start + 2, end).map((line) => row("td", line));
  const parts = [element("thead", {}, [row("th", lines[start] ?? "")]), element("tbody", {}, body)];
  return { node: element("div", { class: "table", tabindex: "0" }, [element("table", {}, parts)]), end };
}

/** @type {Reader} */
function paragraph(lines, start, depth) {
  const end = until(lines, start + 1, (line, index) => !line.trim() || readerAt(lines, index, depth) !== paragraph);
  return { node: element("p", { dir: "auto" }, inline(lines.slice(start, end).join("\n"))), end };
}

/** @type {(lines: string[], index: number, depth: number) => Reader} */
function readerAt(lines, index, depth) {
  const line = lines[index] ?? "";
  const next = lines[index + 1] ?? "";
  if (FENCE.test(line)) return fenced;
  if (HEADING.test(line)) return heading;
  if (RULE.test(line)) return () => ({ node: element("hr"), end: index + 1 });
  if (depth < MAX_DEPTH && QUOTE.test(line)) return quote;
  if (depth < MAX_DEPTH && ITEM.test(line)) return list;
  if (line.includes("|") && next.includes("|") && cells(next).every((rule) => /^:?-+:?$/.test(rule))) return table;
  return paragraph;
}

/**
 * @param {string[]} lines
 * @param {number} depth
 */
function blocks(lines, depth) {
  /** @param {number} start */
  const skipBlank = (start) => until(lines, start, (line) => line.trim() !== "");
  const nodes = [];
  for (let start = skipBlank(0); start < lines.length; ) {
    const { node, end } = readerAt(lines, start, depth)(lines, start, depth);
    nodes.push(node);
    start = skipBlank(end);
  }
  return nodes;
}

/** @param {string} text */
export function markdown(text) {
  return blocks(text.replace(/^\uFEFF/, "").split(/\r\n?|\n/), 0);
}
