// A block of code with its copy button. Colours come from one rough lexer for all languages.

import { copy } from "./clipboard.js";
import { element } from "./dom.js";
import { iconButton } from "./icons.js";

const KEYWORDS = new Set(
  `as async await break case catch class const continue def defer do done elif else enum esac except export extends
  false False fi finally fn for from func function if impl import in interface is lambda let loop match mod mut new nil
  None not null package private pub public raise return self static struct switch then this throw trait true True try
  type use var void where while with yield`.split(/\s+/),
);

const DOUBLE_QUOTED = /"""[\s\S]*?(?:"""|$)|"(?:\\.|[^"\\\n])*"?/.source;
const SINGLE_QUOTED = /'(?:\\.|[^'\\\n])*'?/.source;
const SLASHES = /\/\/.*|\/\*[\s\S]*?(?:\*\/|$)/.source;

/**
 * @param {string} comment
 * @param {string} quoted
 */
function lexer(comment, quoted) {
  const rest = /(?<number>\b\d[\w.]*)|[A-Za-z_]\w*(?<call>(?=\())?/.source;
  return new RegExp(`(?<comment>${comment})|(?<string>${DOUBLE_QUOTED}|${quoted})|${rest}`, "g");
}

/** @type {[RegExp, RegExp][]} */
const LEXERS = [
  [/^(py(thon)?|(ba|z)?sh|shell|r(uby)?|perl|toml|ya?ml)$/i, lexer("(?<!\\S)#.*", SINGLE_QUOTED)],
  [/^(c(pp|\+\+|s|sharp|#)?|go|java|kotlin|swift|php|json|[jt]sx?|(java|type)script)$/i, lexer(SLASHES, SINGLE_QUOTED)],
  // A lone quote is a lifetime.
  [/^(rs|rust)$/i, lexer(SLASHES, /'\\?.'/.source)],
  [/^(sql|lua|haskell)$/i, lexer("--.*", SINGLE_QUOTED)],
];

/**
 * @param {string} code
 * @param {string} language
 */
function* coloured(code, language) {
  const pattern = LEXERS.find(([names]) => names.test(language))?.[1];
  let position = 0;
  for (const match of pattern ? code.matchAll(pattern) : []) {
    const group = Object.entries(match.groups ?? {}).find(([, text]) => text !== undefined);
    const kind = KEYWORDS.has(match[0]) ? "keyword" : group?.[0];
    if (!kind) continue;
    yield code.slice(position, match.index);
    yield element("span", { class: kind }, [match[0]]);
    position = match.index + match[0].length;
  }
  yield code.slice(position);
}

/**
 * @param {string} code
 * @param {string} label What followed the opening fence. Its first word is the language.
 */
export function codeBlock(code, label) {
  // The button outlives this version of the code, so it reads the block that it is in.
  const button = iconButton("copy", "Copy code", () => {
    void copy(button.closest(".code")?.querySelector("code")?.textContent ?? "", button);
  });
  return element("div", { class: "code" }, [
    element("div", {}, [element("span", {}, [label]), button]),
    element("pre", { tabindex: "0" }, [element("code", {}, coloured(code, label.split(" ")[0] ?? ""))]),
  ]);
}
