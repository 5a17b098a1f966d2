//! Turns a Lark grammar without recursion into a regular expression, which a schema can hold a string to.

use std::{cell::Cell, collections::HashMap};

/// The most bytes of rules that are read in all. Rules are inlined wherever they are used, which can take exponential
/// time.
const MAX_BYTES: usize = 1 << 14;
/// The deepest nesting of rules and brackets. A recursive grammar reaches it.
const MAX_DEPTH: usize = 32;

/// The terminals that `%import common.NAME` defines.
const COMMON: [(&str, &str); 17] = [
    ("DIGIT", "/[0-9]/"),
    ("HEXDIGIT", "/[0-9a-fA-F]/"),
    ("INT", "/[0-9]+/"),
    ("SIGNED_INT", "/[+-]?[0-9]+/"),
    ("DECIMAL", r"/[0-9]+\.[0-9]*|\.[0-9]+/"),
    ("NUMBER", r"/(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?/"),
    ("SIGNED_NUMBER", r"/[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?/"),
    ("LCASE_LETTER", "/[a-z]/"),
    ("UCASE_LETTER", "/[A-Z]/"),
    ("LETTER", "/[a-zA-Z]/"),
    ("WORD", "/[a-zA-Z]+/"),
    ("CNAME", "/[_a-zA-Z][_a-zA-Z0-9]*/"),
    ("WS_INLINE", r"/[ \t]+/"),
    ("WS", r"/[ \t\f\r\n]+/"),
    ("CR", r"/\r/"),
    ("LF", r"/\n/"),
    ("NEWLINE", r"/(?:\r?\n)+/"),
];

struct Rules<'a> {
    /// The definition of each rule and terminal, by name.
    definitions: HashMap<&'a str, String>,
    /// How many more bytes of definitions may be read.
    budget: Cell<usize>,
}

/// The expression for the rule `start`. There is none for a grammar with recursion, or a directive such as `%ignore`.
pub fn to_regex(grammar: &str) -> Option<String> {
    let mut rules: HashMap<&str, String> = HashMap::new();
    let mut latest = "";
    for line in grammar.lines().map(str::trim).filter(|line| !line.is_empty() && !is_comment(line)) {
        if let Some(names) = line.strip_prefix("%import common") {
            for name in names.split(['.', '(', ',', ')', ' ']).filter(|name| !name.is_empty()) {
                rules.insert(name, COMMON.iter().find(|(known, _)| *known == name)?.1.into());
            }
        } else if line.starts_with('|') {
            rules.get_mut(latest)?.extend(["\n", line]);
        } else if line.starts_with('%') {
            return None;
        } else {
            let (head, definition) = line.split_once(':')?;
            // The marks before a name shape the parse tree, and a priority after it settles ambiguities.
            latest = head.trim_start_matches(['?', '!']).split('.').next()?.trim();
            rules.insert(latest, definition.into());
        }
    }
    rule(&Rules { definitions: rules, budget: Cell::new(MAX_BYTES) }, "start", 0)
}

fn is_comment(text: &str) -> bool {
    text.starts_with("//") || text.starts_with('#')
}

fn rule(rules: &Rules, name: &str, depth: usize) -> Option<String> {
    let definition = rules.definitions.get(name)?;
    rules.budget.set(rules.budget.get().checked_sub(definition.len())?);
    let mut parser = Parser { rules, rest: definition };
    let regex = parser.alternatives(depth)?;
    if parser.rest.is_empty() { Some(regex) } else { None }
}

struct Parser<'a> {
    rules: &'a Rules<'a>,
    rest: &'a str,
}

impl<'a> Parser<'a> {
    /// Reads up to a closing bracket or the end. The result can stand in a sequence.
    fn alternatives(&mut self, depth: usize) -> Option<String> {
        if depth > MAX_DEPTH {
            return None;
        }
        let mut regex = String::new();
        let mut has_choice = false;
        loop {
            self.skip_blanks();
            if self.rest.is_empty() || self.rest.starts_with([')', ']']) {
                return Some(if has_choice { format!("(?:{regex})") } else { regex });
            } else if self.take("|") {
                regex.push('|');
                has_choice = true;
            } else if self.take("->") {
                self.word();
            } else {
                let atom = self.atom(depth)?;
                regex += &match self.repetition()? {
                    repetition if repetition.is_empty() => atom,
                    repetition => format!("(?:{atom}){repetition}"),
                };
            }
        }
    }

    fn atom(&mut self, depth: usize) -> Option<String> {
        if self.take("(") {
            let group = self.alternatives(depth + 1)?;
            if self.take(")") { Some(group) } else { None }
        } else if self.take("[") {
            let group = self.alternatives(depth + 1)?;
            if self.take("]") { Some(format!("(?:{group})?")) } else { None }
        } else if self.take("/") {
            let regex = self.until('/')?;
            let flags = self.leading(|c| "ims".contains(c));
            Some(format!("(?{flags}:{regex})"))
        } else if self.take("\"") {
            let text = self.literal()?;
            if self.leading(|c| c == 'i') == "i" {
                Some(format!("(?i:{text})"))
            } else if self.take("..") && self.take("\"") {
                Some(format!("[{text}-{}]", self.literal()?))
            } else {
                Some(text)
            }
        } else {
            rule(self.rules, self.word(), depth + 1)
        }
    }

    /// The operator after an atom, which may be empty.
    fn repetition(&mut self) -> Option<String> {
        if self.take("~") {
            let least: u32 = self.word().parse().ok()?;
            let most: u32 = if self.take("..") { self.word().parse().ok()? } else { least };
            Some(format!("{{{least},{most}}}"))
        } else if self.take("{") {
            Some(format!("{{{}}}", self.until('}')?.replace(' ', "")))
        } else {
            Some(["?", "*", "+"].into_iter().find(|operator| self.take(operator)).unwrap_or_default().into())
        }
    }

    /// The rest of a string in quotes, as the expression that matches it.
    fn literal(&mut self) -> Option<String> {
        let text: String = serde_json::from_str(&format!("\"{}\"", self.until('"')?)).ok()?;
        Some(regex_syntax::escape(&text).replace('\n', r"\n"))
    }

    /// Reads through the first `close` that has no backslash, and gives what is before it.
    fn until(&mut self, close: char) -> Option<&'a str> {
        let mut characters = self.rest.char_indices();
        loop {
            match characters.next()? {
                (_, '\\') => _ = characters.next(),
                (end, c) if c == close => {
                    let inside = &self.rest[..end];
                    self.rest = characters.as_str();
                    return Some(inside);
                }
                _ => {}
            }
        }
    }

    fn word(&mut self) -> &'a str {
        self.skip_blanks();
        self.leading(|c| c.is_ascii_alphanumeric() || c == '_')
    }

    fn leading(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let (run, rest) = self.rest.split_at(self.rest.find(|c| !belongs(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        run
    }

    /// Reads `sign` if it comes next.
    fn take(&mut self, sign: &str) -> bool {
        self.skip_blanks();
        let Some(rest) = self.rest.strip_prefix(sign) else { return false };
        self.rest = rest;
        true
    }

    fn skip_blanks(&mut self) {
        self.rest = self.rest.trim_start();
        while is_comment(self.rest) {
            self.leading(|c| c != '\n');
            self.rest = self.rest.trim_start();
        }
    }
}

#[test]
fn a_grammar_without_recursion_becomes_the_expression_for_its_texts() {
    let grammar = r#"
        // A comment: "x"
        ?start: head item+ [tail] -> alias
            | "no"i  # another
        head.2: "a.\"" LF
        item: ("x".."z" | /b\/c/s) ~ 1..3
        tail: INT{2,}
        %import common (LF, INT)
    "#;
    let expected = r#"(?:a\."(?:\n)(?:(?:(?:[x-z]|(?s:b\/c))){1,3})+(?:(?:(?:[0-9]+)){2,})?|(?i:no))"#;
    assert_eq!(to_regex(grammar).unwrap(), expected);
}

#[test]
fn other_grammars_have_no_expression() {
    let doubling = String::from_iter((0..30).map(|level| format!("r{level}: r{0} r{0}\n", level + 1)));
    for grammar in [
        r#"start: "(" start ")" | "x""#,
        "start: \"x\"\n%ignore \" \"",
        "start: missing",
        "start: (\"x\"",
        &format!("start: r0\n{doubling}r30:"),
    ] {
        assert_eq!(to_regex(grammar), None, "{grammar}");
    }
}
