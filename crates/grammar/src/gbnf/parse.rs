//! Reads GBNF into flat rules. A group, and whatever a repeat applies to, becomes a rule without a name.

use std::collections::HashMap;

use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

use crate::error::Error;
use crate::source::{MAX_DEPTH, MAX_REPEAT};

pub const WHAT: &str = "grammar";

pub enum Term {
    Text(String),
    Class(ClassUnicode),
    /// An index into [`Syntax::tokens`].
    Token(usize),
    /// From `min` to `max` matches of a rule. A plain reference is exactly one.
    Rule {
        rule: usize,
        min: u32,
        max: Option<u32>,
    },
}

pub struct Rule {
    /// Empty for a group or the body of a repeat.
    pub name: String,
    /// Where it is defined, or until then where it is first used.
    pub offset: usize,
    /// Empty until it is defined.
    pub alternatives: Vec<Vec<Term>>,
}

/// `<think>` or `<[12]>`, or with `!` any other token.
#[derive(Debug)]
pub struct TokenTerm {
    pub spelling: String,
    pub id: Option<u32>,
    pub negated: bool,
    pub offset: usize,
}

pub struct Syntax {
    pub rules: Vec<Rule>,
    pub tokens: Vec<TokenTerm>,
    pub root: usize,
}

pub fn parse(text: &str) -> Result<Syntax, Error> {
    let mut parser = Parser { text, at: 0, rules: Vec::new(), tokens: Vec::new(), names: HashMap::new() };
    let mut definitions = HashMap::new();
    parser.skip_space(true);
    while parser.peek().is_some() {
        parser.definition(&mut definitions)?;
        parser.skip_space(true);
    }
    if let Some(rule) = parser.rules.iter().find(|rule| rule.alternatives.is_empty()) {
        return parser.fail(rule.offset, format!("the rule `{}` is not defined", rule.name));
    }
    let Some(&root) = parser.names.get("root") else {
        return parser.fail(0, "there is no rule named `root`, where matching starts");
    };
    Ok(Syntax { rules: parser.rules, tokens: parser.tokens, root })
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    rules: Vec<Rule>,
    tokens: Vec<TokenTerm>,
    names: HashMap<&'a str, usize>,
}

fn in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '-' || c == '_'
}

impl<'a> Parser<'a> {
    fn fail<T>(&self, offset: usize, cause: impl Into<String>) -> Result<T, Error> {
        Err(Error::at(WHAT, self.text, offset, cause))
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn peek(&self) -> Option<char> {
        self.rest().chars().next()
    }

    fn eat(&mut self, expected: &str) -> bool {
        let found = self.rest().starts_with(expected);
        self.at += if found { expected.len() } else { 0 };
        found
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let taken = &rest[..rest.find(|c| !wanted(c)).unwrap_or(rest.len())];
        self.at += taken.len();
        taken
    }

    /// Skips blanks and comments, and line ends too if `lines`.
    fn skip_space(&mut self, lines: bool) {
        loop {
            self.take_while(|c| c.is_whitespace() && (lines || c != '\n'));
            if !self.eat("#") {
                return;
            }
            self.take_while(|c| c != '\n');
        }
    }

    /// Whether `name ::=` comes next. Whatever is still open there was never closed.
    fn at_definition(&self) -> bool {
        let after = self.rest().trim_start_matches([' ', '\t']).trim_start_matches(in_name);
        after.trim_start_matches([' ', '\t']).starts_with("::=")
    }

    fn add_rule(&mut self, name: &str, offset: usize, alternatives: Vec<Vec<Term>>) -> usize {
        self.rules.push(Rule { name: name.to_owned(), offset, alternatives });
        self.rules.len() - 1
    }

    fn named_rule(&mut self) -> usize {
        let offset = self.at;
        let name = self.take_while(in_name);
        let rule = self.names.get(name).copied().unwrap_or_else(|| self.add_rule(name, offset, Vec::new()));
        self.names.insert(name, rule);
        rule
    }

    /// Reads `name ::= …`. Generated grammars repeat definitions, so only a different one is a fault.
    fn definition(&mut self, definitions: &mut HashMap<usize, &'a str>) -> Result<(), Error> {
        let offset = self.at;
        let rule = self.peek().is_some_and(in_name).then(|| self.named_rule());
        self.skip_space(false);
        let (Some(rule), true) = (rule, self.eat("::=")) else {
            let advice = "To continue a rule on the next line, put it in parentheses";
            return self.fail(self.at, format!("expected a rule of the form `name ::= …`. {advice}"));
        };
        self.skip_space(true);
        let start = self.at;
        let alternatives = self.alternatives(0)?;
        if self.peek() == Some(')') {
            return self.fail(self.at, "this `)` closes no group");
        }
        let body = self.text[start..self.at].trim();
        if definitions.insert(rule, body).is_some_and(|earlier| earlier != body) {
            return self.fail(offset, format!("the rule `{}` is already defined", self.rules[rule].name));
        }
        (self.rules[rule].offset, self.rules[rule].alternatives) = (offset, alternatives);
        Ok(())
    }

    fn alternatives(&mut self, depth: u32) -> Result<Vec<Vec<Term>>, Error> {
        let mut alternatives = Vec::new();
        loop {
            alternatives.push(self.sequence(depth)?);
            let end = self.at;
            self.skip_space(true);
            if !self.eat("|") {
                self.at = end;
                return Ok(alternatives);
            }
            self.skip_space(true);
        }
    }

    fn sequence(&mut self, depth: u32) -> Result<Vec<Term>, Error> {
        let mut terms = Vec::new();
        while let Some(c) = self.peek().filter(|c| !"|)\n".contains(*c) && !self.at_definition()) {
            let offset = self.at;
            let term = match c {
                '"' => self.string()?,
                '[' => self.class()?,
                '(' => self.group(depth + 1)?,
                '<' | '!' => self.token()?,
                '.' => {
                    self.at += 1;
                    Term::Class(ClassUnicode::new([ClassUnicodeRange::new('\0', char::MAX)]))
                }
                '*' | '+' | '?' | '{' => {
                    let rule = match terms.pop() {
                        None => return self.fail(offset, format!("`{c}` has nothing before it to repeat")),
                        Some(Term::Rule { rule, min: 1, max: Some(1) }) => rule,
                        Some(term) => self.add_rule("", offset, vec![vec![term]]),
                    };
                    let (min, max) = self.counts()?;
                    Term::Rule { rule, min, max }
                }
                '\'' => return self.fail(offset, "a string takes double quotes"),
                _ if in_name(c) => Term::Rule { rule: self.named_rule(), min: 1, max: Some(1) },
                _ => return self.fail(offset, format!("unexpected {c:?}")),
            };
            terms.push(term);
            self.skip_space(depth > 0);
        }
        Ok(terms)
    }

    fn group(&mut self, depth: u32) -> Result<Term, Error> {
        let offset = self.at;
        if depth > MAX_DEPTH {
            return self.fail(offset, format!("groups nest deeper than the limit of {MAX_DEPTH}"));
        }
        self.at += 1;
        self.skip_space(true);
        let alternatives = self.alternatives(depth)?;
        if !self.eat(")") {
            return self.fail(offset, "this group has no closing `)`");
        }
        Ok(Term::Rule { rule: self.add_rule("", offset, alternatives), min: 1, max: Some(1) })
    }

    fn counts(&mut self) -> Result<(u32, Option<u32>), Error> {
        let offset = self.at;
        self.at += 1;
        match self.text.as_bytes()[offset] {
            b'*' => return Ok((0, None)),
            b'+' => return Ok((1, None)),
            b'?' => return Ok((0, Some(1))),
            _ => {}
        }
        let min = self.count()?;
        let max = if self.eat(",") { self.count()? } else { min };
        if min.or(max).is_none() || !self.eat("}") {
            return self.fail(offset, "a repeat is written `{3}`, `{3,}` or `{3,5}`");
        }
        match (min.unwrap_or(0), max) {
            (min, Some(max)) if min > max => self.fail(offset, format!("a repeat cannot run from {min} down to {max}")),
            counts => Ok(counts),
        }
    }

    fn count(&mut self) -> Result<Option<u32>, Error> {
        self.skip_space(true);
        let offset = self.at;
        let digits = self.take_while(|c| c.is_ascii_digit());
        self.skip_space(true);
        match digits.parse() {
            Ok(count) if count <= MAX_REPEAT => Ok(Some(count)),
            _ if digits.is_empty() => Ok(None),
            _ => self.fail(offset, format!("the repeat count is over the limit of {MAX_REPEAT}")),
        }
    }

    fn token(&mut self) -> Result<Term, Error> {
        let offset = self.at;
        let negated = self.eat("!");
        let start = self.at;
        let opened = self.eat("<");
        let inside = self.take_while(|c| c != '>' && c != '\n');
        if !opened || !self.eat(">") {
            return self.fail(offset, "a token is written `<name>` or `<[id]>`");
        }
        let id = inside.strip_prefix('[').map(|id| id.strip_suffix(']').and_then(|digits| digits.parse().ok()));
        if id == Some(None) {
            return self.fail(offset, "a token's id is a number, as in `<[12]>`");
        }
        let spelling = self.text[start..self.at].to_owned();
        self.tokens.push(TokenTerm { spelling, id: id.flatten(), negated, offset });
        Ok(Term::Token(self.tokens.len() - 1))
    }

    fn string(&mut self) -> Result<Term, Error> {
        let unclosed = (self.at, "this string has no closing `\"`");
        self.at += 1;
        let mut text = String::new();
        while !self.eat("\"") {
            let offset = self.at;
            let Some(c) = char::from_u32(self.code_point(unclosed)?) else {
                return self.fail(offset, "this escape is no Unicode character. Past U+FFFF, write `\\U0001F600`");
            };
            text.push(c);
        }
        Ok(Term::Text(text))
    }

    fn class(&mut self) -> Result<Term, Error> {
        let unclosed = (self.at, "this range has no closing `]`");
        self.at += 1;
        let negated = self.eat("^");
        let mut ranges = Vec::new();
        let mut backwards = None;
        while !self.eat("]") {
            let offset = self.at;
            let low = self.code_point(unclosed)?;
            let high = if !self.rest().starts_with("-]") && self.eat("-") { self.code_point(unclosed)? } else { low };
            backwards = backwards.or((low > high).then_some(offset));
            // A range may span the surrogates or run past the last character.
            for (first, last) in [(0, 0xD7FF), (0xE000, char::MAX.into())] {
                let ends = char::from_u32(low.max(first)).zip(char::from_u32(high.min(last)));
                ranges.extend(ends.filter(|(a, b)| a <= b).map(|(a, b)| ClassUnicodeRange::new(a, b)));
            }
        }
        if let Some(offset) = backwards {
            return self.fail(offset, "this range runs backwards. For a plain `-`, put it last");
        }
        let mut class = ClassUnicode::new(ranges);
        if negated {
            class = complement(&class);
        }
        if class.ranges().is_empty() {
            return self.fail(unclosed.0, "this range holds no character");
        }
        Ok(Term::Class(class))
    }

    /// One character or escape of a string or range. `unclosed` is the fault if that has ended.
    fn code_point(&mut self, unclosed: (usize, &str)) -> Result<u32, Error> {
        let offset = self.at;
        let escaped = self.eat("\\");
        let Some(c) = self.peek() else { return self.fail(unclosed.0, unclosed.1) };
        self.at += c.len_utf8();
        let digits = match c {
            '\n' if self.at_definition() => return self.fail(unclosed.0, unclosed.1),
            _ if !escaped || c.is_ascii_punctuation() => return Ok(c.into()),
            'n' => return Ok('\n'.into()),
            'r' => return Ok('\r'.into()),
            't' => return Ok('\t'.into()),
            'x' => 2,
            'u' => 4,
            'U' => 8,
            _ => return self.fail(offset, format!("`\\{}` is not an escape", c.escape_debug())),
        };
        let hex = self.rest().get(..digits).filter(|hex| hex.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let Some(code) = hex.and_then(|hex| u32::from_str_radix(hex, 16).ok()) else {
            return self.fail(offset, format!("`\\{c}` takes {digits} hexadecimal digits"));
        };
        self.at += digits;
        Ok(code)
    }
}

/// `ClassUnicode::negate` misreads the gap between U+D7FF and U+E000 as holding both.
fn complement(class: &ClassUnicode) -> ClassUnicode {
    let halves = [('\0', '\u{D7FF}'), ('\u{E000}', char::MAX)];
    let mut all = ClassUnicode::new(halves.map(|(first, last)| ClassUnicodeRange::new(first, last)));
    all.difference(class);
    all
}
