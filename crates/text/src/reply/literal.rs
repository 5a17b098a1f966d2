//! Turns one value into JSON as it arrives, from JSON itself or from Python's or Gemma's notation.

use std::mem::take;
use std::sync::LazyLock;

use serde_json::Value;

use super::Notation;

static GEMMA_ENDS: LazyLock<Vec<String>> = LazyLock::new(|| {
    Notation::GEMMA_FOLLOWERS.chars().map(|mark| format!("{}{mark}", Notation::GEMMA_QUOTE)).collect()
});

#[derive(Clone, Copy, Debug, PartialEq)]
enum Within {
    List,
    /// An object whose keys are quoted.
    Object,
    /// An object whose keys are not, and end at this character.
    Bare(char),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum State {
    #[default]
    Between,
    /// In a key that is not quoted, and ends at this character.
    Key(char),
    Quoted {
        quote: char,
        escaped: bool,
    },
    /// In Python's escape of a code point, with this many hexadecimal digits.
    Hex {
        quote: char,
        digits: usize,
    },
    /// Between Gemma's quotes.
    Raw,
}

#[derive(Clone, Debug, Default)]
pub struct Literal {
    is_gemma: bool,
    /// Whether the outermost brackets are those of a call in Python.
    is_call: bool,
    stack: Vec<Within>,
    state: State,
    /// A word, a key, or what may be the start of Gemma's quote.
    held: String,
}

impl Literal {
    pub fn new(notation: Notation) -> Self {
        Self { is_gemma: notation == Notation::Gemma, is_call: notation == Notation::Python, ..Self::default() }
    }

    /// `text` as JSON, if it is in JSON or Python's notation.
    pub fn translate(text: &str) -> String {
        let mut literal = Self::default();
        let mut json = String::new();
        text.chars().chain([' ']).for_each(|c| _ = literal.push(c, &mut json));
        json.trim().into()
    }

    /// Appends what `c` settles to `json`, and tells whether it closes the outermost brackets.
    pub fn push(&mut self, c: char, json: &mut String) -> bool {
        match self.state {
            State::Between => return self.between(c, json),
            State::Key(_) if self.held.is_empty() && (c.is_whitespace() || "})".contains(c)) => {
                return self.between(c, json);
            }
            State::Key(end) if c == end => {
                json.extend([&Value::from(take(&mut self.held)).to_string(), ": "]);
                self.state = State::Between;
            }
            State::Key(_) => self.held.push(c),
            State::Quoted { quote, escaped: true } if c == 'x' => self.state = State::Hex { quote, digits: 2 },
            State::Quoted { quote, escaped: true } if c == 'U' => self.state = State::Hex { quote, digits: 8 },
            State::Hex { quote, digits } => {
                self.held.push(c);
                if self.held.len() >= digits {
                    let point = u32::from_str_radix(&take(&mut self.held), 16).ok().and_then(char::from_u32);
                    escape(point.unwrap_or(char::REPLACEMENT_CHARACTER).encode_utf8(&mut [0; 4]), json);
                    self.state = State::Quoted { quote, escaped: false };
                }
            }
            State::Quoted { quote, escaped: true } => {
                match c {
                    '\'' => json.push(c),
                    '"' | '\\' | '/' | 'b' | 'f' | 'n' | 'r' | 't' | 'u' => json.extend(['\\', c]),
                    _ => escape(&format!("\\{c}"), json),
                }
                self.state = State::Quoted { quote, escaped: false };
            }
            State::Quoted { quote, .. } if c == '\\' => self.state = State::Quoted { quote, escaped: true },
            State::Quoted { quote, .. } if c == quote => self.toggle(State::Between, json),
            State::Quoted { .. } => escape(c.encode_utf8(&mut [0; 4]), json),
            State::Raw => {
                self.held.push(c);
                if stream(&mut self.held, &GEMMA_ENDS, json) {
                    self.toggle(State::Between, json);
                    return self.between(c, json);
                }
            }
        }
        false
    }

    fn between(&mut self, c: char, json: &mut String) -> bool {
        if c.is_whitespace() || ",:]})".contains(c) {
            // What is no JSON must not turn into it, as two words would if they were joined.
            let is_after_word = c.is_whitespace() && !self.held.is_empty();
            *json += match &*take(&mut self.held) {
                "True" => "true",
                "False" => "false",
                "None" => "null",
                word => word,
            };
            json.extend(is_after_word.then_some(' '));
        }
        match c {
            '[' => self.stack.push(Within::List),
            '{' => self.stack.push(if self.is_gemma { Within::Bare(':') } else { Within::Object }),
            '(' if self.is_call => self.stack.push(Within::Bare('=')),
            ']' | '}' | ')' => {
                json.push(if self.stack.pop() == Some(Within::Bare('=')) { '}' } else { c });
                self.state = State::Between;
                return self.stack.is_empty();
            }
            ',' | ':' => json.extend([c, ' ']),
            '"' | '\'' if !self.is_gemma => self.toggle(State::Quoted { quote: c, escaped: false }, json),
            _ if c.is_whitespace() => {}
            _ => self.held.push(c),
        }
        if "[{".contains(c) || c == '(' && self.is_call {
            json.push(if c == '[' { '[' } else { '{' });
        }
        match self.stack.last() {
            Some(&Within::Bare(end)) if "{(,".contains(c) => self.state = State::Key(end),
            _ if self.is_gemma && self.held == Notation::GEMMA_QUOTE => self.toggle(State::Raw, json),
            _ => {}
        }
        false
    }

    /// Opens or closes a string.
    fn toggle(&mut self, state: State, json: &mut String) {
        json.push('"');
        self.held.clear();
        self.state = state;
    }
}

/// Appends `text` as the inside of a JSON string.
fn escape(text: &str, json: &mut String) {
    let quoted = Value::from(text).to_string();
    *json += &quoted[1..quoted.len() - 1];
}

/// Moves `held` into a JSON string, all but an end that is or may become one of `closers`. Tells whether one is whole.
pub fn stream(held: &mut String, closers: &[String], json: &mut String) -> bool {
    let begins = |start: &usize| closers.iter().any(|closer| closer.starts_with(&held[*start..]));
    let free = held.char_indices().map(|(start, _)| start).find(begins).unwrap_or(held.len());
    escape(held.drain(..free).as_str(), json);
    closers.contains(held)
}
