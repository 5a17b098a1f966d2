// Markdown within a block: code, emphasis and links. The rest, HTML included, stays text.

import { element } from "./dom.js";

/** @typedef {{ mark: string, at: number }} Opener A mark that may yet be closed, and its index among the nodes. */

const TOKEN = /\\[!-/:-@[-`{-~]|`+|\*+|_+|~+|!?\[|\]|<(?:https?|mailto):[^\s<>]+>|\bhttps?:\/\/[^\s<>`*"[\]]+/g;
const DESTINATION = /\(((?:[^\s()]|\([^\s()]*\))*)(?: "[^"\n]{0,256}")?\)/y;
const SAFE_ADDRESS = /^(?:https?:\/\/|mailto:)/i;
const WORD = /[\p{L}\p{N}]/u;
/** Bounds the depth of the result, and the search for a mark's partner. */
const MAX_OPENERS = 16;

/** @type {Record<string, (keyof HTMLElementTagNameMap)[]>} */
const EMPHASIS = {
  "*": ["em"],
  "**": ["strong"],
  "***": ["strong", "em"],
  _: ["em"],
  __: ["strong"],
  ___: ["strong", "em"],
  "~~": ["del"],
};

/**
 * @param {string} address
 * @param {(Node | string)[]} label
 */
function link(address, label) {
  return element("a", { href: address, title: address, target: "_blank", rel: "noopener noreferrer" }, label);
}

/**
 * A bare address, less the punctuation of the sentence around it.
 * @param {string} token
 */
function bareAddress(token) {
  const punctuation = token.includes("(") ? ".,;:!?'_~" : ".,;:!?'_~)";
  let end = token.length;
  while (punctuation.includes(token.charAt(end - 1))) end -= 1;
  return token.slice(0, end);
}

class Parser {
  /** @type {(Node | string)[]} */
  nodes = [];
  /** @type {Opener[]} */
  openers = [];
  /** Runs of backticks that are known to have no partner further on. @type {Set<string>} */
  unpaired = new Set();
  position = 0;

  /** @param {string} text */
  constructor(text) {
    this.text = text;
  }

  parse() {
    for (;;) {
      TOKEN.lastIndex = this.position;
      const match = TOKEN.exec(this.text);
      this.nodes.push(this.text.slice(this.position, match?.index));
      if (!match) return this.nodes;
      this.position = TOKEN.lastIndex;
      this.take(match[0]);
    }
  }

  /** @param {string} token */
  take(token) {
    // Before a bracket, a backslash is far more often LaTeX than an escape.
    if (token.startsWith("\\")) this.nodes.push(/[()[\]]/.test(token) ? token : token.slice(1));
    else if (token.startsWith("`")) this.code(token);
    else if (token.startsWith("<")) this.nodes.push(link(token.slice(1, -1), [token.slice(1, -1)]));
    else if (token.startsWith("h")) {
      const address = bareAddress(token);
      this.position -= token.length - address.length;
      this.nodes.push(link(address, [address]));
    } else if (token.endsWith("[")) this.open(token);
    else if (token === "]") this.bracket();
    else this.emphasis(token);
  }

  /** @param {string} mark */
  open(mark) {
    if (this.openers.length === MAX_OPENERS) this.openers.shift();
    this.openers.push({ mark, at: this.nodes.length });
    this.nodes.push(mark);
  }

  /**
   * Removes an opener and all that followed it, and returns the latter.
   * @param {Opener} opener
   */
  close(opener) {
    this.openers.length = this.openers.indexOf(opener);
    return this.nodes.splice(opener.at).slice(1);
  }

  /** @param {string} ticks */
  code(ticks) {
    const runs = /`+/g;
    runs.lastIndex = this.position;
    let run = this.unpaired.has(ticks) ? null : runs.exec(this.text);
    while (run && run[0] !== ticks) run = runs.exec(this.text);
    if (run) {
      this.nodes.push(element("code", {}, [this.text.slice(this.position, run.index).replace(/^ (.+) $/s, "$1")]));
      this.position = runs.lastIndex;
    } else {
      this.unpaired.add(ticks);
      this.nodes.push(ticks);
    }
  }

  /** An image becomes a link too, since loading it would tell its host what the model wrote. */
  bracket() {
    const opener = this.openers.findLast(({ mark }) => mark.endsWith("["));
    DESTINATION.lastIndex = this.position;
    const address = opener && DESTINATION.exec(this.text)?.[1];
    if (opener && address && SAFE_ADDRESS.test(address)) {
      this.position = DESTINATION.lastIndex;
      const label = this.close(opener).map((node) => (node instanceof HTMLAnchorElement ? node.text : node));
      this.nodes.push(link(address, label.some(Boolean) ? label : [address]));
    } else {
      this.openers = this.openers.filter((other) => other !== opener);
      this.nodes.push("]");
    }
  }

  /** @param {string} mark */
  emphasis(mark) {
    const before = this.text[this.position - mark.length - 1] ?? " ";
    const after = this.text[this.position] ?? " ";
    // In snake_case and 2*3*4 the marks are not emphasis.
    const inWord = mark.startsWith("**") ? false : WORD.test(before) && WORD.test(after);
    let rest = mark;
    if (EMPHASIS[mark] && !inWord && /\S/.test(before)) rest = this.closeEmphasis(mark);
    if (EMPHASIS[rest] && !inWord && /\S/.test(after)) this.open(rest);
    else this.nodes.push(rest);
  }

  /**
   * Closes what `mark` can, and returns what is left of it. Three marks pair with one and with two.
   * @param {string} mark
   * @returns {string}
   */
  closeEmphasis(mark) {
    const opener = this.openers.findLast((other) => other.mark[0] === mark[0] && other.mark.length + mark.length !== 3);
    if (!opener) return mark;
    const used = opener.mark.length < mark.length ? opener.mark : mark;
    let content = this.close(opener);
    for (const tag of EMPHASIS[used] ?? []) content = [element(tag, {}, content)];
    if (opener.mark.length > used.length) this.open(opener.mark.slice(used.length));
    this.nodes.push(...content);
    return this.closeEmphasis(mark.slice(used.length));
  }
}

/**
 * @param {string} text
 * @returns {(Node | string)[]}
 */
export function inline(text) {
  return new Parser(text).parse();
}
