//! Sorts a reply's text into pieces. It goes by characters, so it does not matter how the text is cut.
//!
//! A grammar keeps the calls well-formed, so the parser only has to find their names and arguments.

use std::mem::take;
use std::sync::Arc;

use serde_json::Value;

use super::literal::Literal;
use super::tagged::Tagged;
use super::{CallForm, CallJudge, Fit, Notation, Thinking, TriggerScan, Triggers};
use crate::Tool;

/// What ends the header of a message.
const MESSAGE: &str = "<|message|>";

/// A part of a reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    /// More thinking.
    Reasoning(String),
    /// More of the answer.
    Text(String),
    /// The call with this index begins, of the tool with this name.
    Call(usize, String),
    /// More of the arguments of the call with this index.
    Arguments(usize, String),
}

#[derive(Clone)]
enum State {
    /// Thinking may yet begin.
    Start,
    /// In the header of a message, which says what the message is.
    Header,
    /// In the white space after a tag of the thinking.
    AfterTag {
        thinking: bool,
    },
    Thinking,
    /// In calls within the thinking or within code, which count only if the reply ends with them.
    Tentative {
        is_thinking: bool,
        /// The length at which they were last checked.
        checked: usize,
    },
    Text,
    /// Before a call's name, or after the last call.
    Frame,
    /// Between a name and its arguments.
    Named,
    Json {
        depth: usize,
        quoted: bool,
        escaped: bool,
    },
    Literal(Literal),
    Tagged(Tagged),
}

/// Parses one reply. White space next to a tag of the thinking, or before the calls, is left out.
#[derive(Clone)]
pub struct ReplyParser {
    state: State,
    thinking: Option<Thinking>,
    form: Option<&'static CallForm>,
    /// Where calls begin, while they still may.
    triggers: Option<Triggers>,
    scan: TriggerScan,
    judge: Option<Arc<dyn CallJudge>>,
    /// Each way to begin a call, with the tool's name and schema.
    heads: Vec<(String, String, Arc<Value>)>,
    after_text: bool,
    calls: usize,
    /// Text whose meaning depends on what follows.
    held: String,
    pieces: Vec<Piece>,
}

impl ReplyParser {
    /// Parses a reply that makes no calls.
    pub fn new(thinking: Option<Thinking>) -> Self {
        let state = match thinking {
            Some(Thinking { is_open: true, .. }) => State::AfterTag { thinking: true },
            Some(Thinking { answer_header: "", .. }) => State::Start,
            Some(_) => State::Header,
            None => State::Text,
        };
        Self {
            state,
            thinking,
            form: None,
            triggers: None,
            scan: TriggerScan::default(),
            judge: None,
            heads: Vec::new(),
            after_text: true,
            calls: 0,
            held: String::new(),
            pieces: Vec::new(),
        }
    }

    /// Also finds calls of these tools. Unless `after_text`, calls count only in place of an answer.
    #[must_use]
    pub fn with_calls(self, form: &'static CallForm, tools: &[Tool], after_text: bool) -> Self {
        let mut heads = Vec::new();
        for Tool { name, parameters, .. } in tools {
            let schema = Arc::new(serde_json::from_str(parameters.trim_start_matches('\u{FEFF}')).unwrap_or_default());
            heads.extend(form.heads(name).map(|head| (head, name.clone(), Arc::clone(&schema))));
        }
        let names = Vec::from_iter(tools.iter().map(|tool| tool.name.as_str()));
        // In place of an answer, calls begin as the model was trained to begin them, so that no answer is taken for one.
        let triggers = Triggers::of_calls(form, &names, after_text || form.bare == Some(""));
        Self { form: Some(form), triggers: Some(triggers), heads, after_text, ..self }
    }

    /// With a judge, valid calls that end a reply count even if its thinking or a block of code was never closed, and an
    /// argument between tags is given a type under which it is valid.
    #[must_use]
    pub fn with_judge(self, judge: Option<Arc<dyn CallJudge>>) -> Self {
        Self { judge, ..self }
    }

    /// The texts that mean something here, of which a model may write parts as control tokens.
    pub(super) fn markers(&self) -> impl Iterator<Item = &'static str> {
        let tags = self.thinking.into_iter().flat_map(|thinking| [thinking.open, thinking.close]);
        tags.chain(self.form.into_iter().flat_map(|form| form.markers).copied())
    }

    /// The pieces that `text` settles.
    pub fn push(&mut self, text: &str) -> Vec<Piece> {
        text.chars().for_each(|c| self.step(c));
        take(&mut self.pieces)
    }

    /// Ends the reply. What was held back comes out, and so does a call that was cut before its name was whole.
    ///
    /// `is_whole` says that the model ended its turn, and was not cut short.
    pub fn finish(&mut self, is_whole: bool) -> Vec<Piece> {
        while let State::Tentative { is_thinking, .. } = self.state {
            if is_whole && self.fit_of_held_calls() == Fit::Whole {
                let calls = take(&mut self.held);
                self.enter(State::Text);
                calls.chars().for_each(|c| self.step(c));
            } else {
                self.release_held_calls(is_thinking);
            }
        }
        let held = take(&mut self.held);
        match (&self.state, self.form) {
            (State::Header, _) => {}
            (State::Thinking, _) => self.emit(Piece::Reasoning(held)),
            (State::Frame, Some(form)) if self.calls > 0 => {
                let start = held.find(form.openers[0]).or_else(|| held.find('{')).or_else(|| {
                    let mut starts = held.match_indices(['>', ',', ' ', '\n']).map(|(before, _)| before + 1);
                    starts.find(|&start| self.heads.iter().any(|(head, ..)| head.starts_with(&held[start..])))
                });
                self.emit(Piece::Text(held[start.unwrap_or(held.len())..].into()));
            }
            _ => self.emit(Piece::Text(held)),
        }
        take(&mut self.pieces)
    }

    fn step(&mut self, c: char) {
        let Thinking { open, close, .. } = self.thinking.unwrap_or(Thinking::THINK);
        match self.state {
            State::Start => {
                self.held.push(c);
                if self.held.trim_ascii_start() == open {
                    self.enter(State::AfterTag { thinking: true });
                } else if !open.starts_with(self.held.trim_ascii_start()) {
                    self.state = State::Text;
                    take(&mut self.held).chars().for_each(|c| self.step(c));
                }
            }
            State::Header => self.header(c),
            State::AfterTag { .. } if c.is_ascii_whitespace() => {}
            State::AfterTag { thinking } => {
                self.state = if thinking { State::Thinking } else { State::Text };
                self.step(c);
            }
            State::Thinking => {
                let is_triggered = self.after_text && message_end(self.thinking).is_none() && self.scan(c);
                self.held.push(c);
                let (text, is_closed) = release(&mut self.held, Some(close), self.scan.held.len());
                self.emit(Piece::Reasoning(text));
                if is_closed {
                    let has_headers = message_end(self.thinking).is_some();
                    self.enter(if has_headers { State::Header } else { State::AfterTag { thinking: false } });
                } else if is_triggered {
                    self.state = State::Tentative { is_thinking: true, checked: self.held.len() };
                }
            }
            State::Tentative { is_thinking, checked } => {
                self.held.push(c);
                // Checking at each doubling takes linear time, and holds text back for at most the calls' length.
                let is_due = self.held.len() >= 2 * checked;
                if is_thinking && self.held.ends_with(close) || is_due && self.fit_of_held_calls() == Fit::No {
                    self.release_held_calls(is_thinking);
                } else if is_due {
                    self.state = State::Tentative { is_thinking, checked: self.held.len() };
                }
            }
            State::Text => self.text(c),
            State::Frame => {
                self.held.push(c);
                self.find_name();
            }
            State::Named if c != '{' => {}
            State::Named => self.argument(c, 0, false, false),
            State::Json { depth, quoted, escaped } => self.argument(c, depth, quoted, escaped),
            State::Literal(_) | State::Tagged(_) => self.translate(c),
        }
    }

    /// Whether `c` completes the start of a call.
    fn scan(&mut self, c: char) -> bool {
        let Some(triggers) = &self.triggers else { return false };
        c.encode_utf8(&mut [0; 4]).bytes().any(|byte| triggers.push(&mut self.scan, byte))
    }

    fn text(&mut self, c: char) {
        let message_end = message_end(self.thinking);
        if self.triggers.is_none() && message_end.is_none() {
            return self.emit(Piece::Text(c.into()));
        }
        let is_triggered = self.scan(c);
        self.held.push(c);
        let (text, is_over) = release(&mut self.held, message_end, self.scan.held.len());
        let is_answer = !text.is_empty() && !self.after_text;
        self.emit(Piece::Text(text));
        if is_over {
            self.enter(State::Header);
        } else if is_answer {
            self.triggers = None;
            self.scan = TriggerScan::default();
            let rest = take(&mut self.held);
            self.emit(Piece::Text(rest));
        } else if is_triggered && self.scan.is_in_code() {
            self.state = State::Tentative { is_thinking: false, checked: self.held.len() };
        } else if is_triggered {
            self.state = State::Frame;
            self.find_name();
        }
    }

    fn fit_of_held_calls(&self) -> Fit {
        self.judge.as_ref().map_or(Fit::No, |judge| judge.fit(self.held.trim_ascii()))
    }

    /// Takes the start of the held calls for reasoning or text, and reads the rest again.
    fn release_held_calls(&mut self, is_thinking: bool) {
        let mut held = take(&mut self.held);
        let start = held.len() - held.trim_ascii_start().len();
        let rest = held.split_off(held.ceil_char_boundary(start + 1));
        self.emit(if is_thinking { Piece::Reasoning(held) } else { Piece::Text(held) });
        self.state = if is_thinking { State::Thinking } else { State::Text };
        self.scan.held.clear();
        rest.chars().for_each(|c| self.step(c));
    }

    /// A message to the channel `analysis`, or to anyone but a tool that was offered, is thinking.
    fn header(&mut self, c: char) {
        self.held.push(c);
        let header = self.held.trim_ascii_start();
        if self.form.is_some_and(|form| form.openers.iter().any(|opener| header.ends_with(opener))) {
            self.state = State::Frame;
        } else if header.ends_with(MESSAGE) {
            self.enter(State::AfterTag { thinking: header.contains("analysis") || header.contains("to=") });
        } else if !["<|", "to="].iter().any(|start| header.starts_with(start) || start.starts_with(header)) {
            self.state = State::Text;
            take(&mut self.held).chars().for_each(|c| self.step(c));
        }
    }

    fn enter(&mut self, state: State) {
        self.state = state;
        self.held.clear();
        self.scan = TriggerScan::default();
    }

    fn find_name(&mut self) {
        let heads = self.heads.iter().filter(|(head, ..)| self.held.ends_with(head));
        let (Some((head, name, schema)), Some(form)) = (heads.max_by_key(|(head, ..)| head.len()), self.form) else {
            return;
        };
        self.pieces.push(Piece::Call(self.calls, name.clone()));
        self.calls += 1;
        let name_end = head.chars().next_back();
        let schema = schema.clone();
        self.enter(match form.notation {
            Notation::Json => State::Named,
            Notation::Tagged(tags) => State::Tagged(Tagged::new(tags, schema, self.judge.clone())),
            notation => State::Literal(Literal::new(notation)),
        });
        // What ends the name may begin the arguments.
        name_end.into_iter().for_each(|c| self.step(c));
    }

    fn translate(&mut self, c: char) {
        let mut json = String::new();
        let is_over = match &mut self.state {
            State::Literal(literal) => literal.push(c, &mut json),
            State::Tagged(tagged) => tagged.push(c, &mut json),
            _ => false,
        };
        self.emit(Piece::Arguments(self.calls - 1, json));
        if is_over {
            self.state = State::Frame;
        }
    }

    fn argument(&mut self, c: char, depth: usize, quoted: bool, escaped: bool) {
        self.emit(Piece::Arguments(self.calls - 1, c.into()));
        let depth = depth + usize::from(c == '{' && !quoted) - usize::from(c == '}' && !quoted);
        let quoted = quoted != (c == '"' && !escaped);
        let escaped = c == '\\' && !escaped;
        self.state = if depth == 0 { State::Frame } else { State::Json { depth, quoted, escaped } };
    }

    fn emit(&mut self, piece: Piece) {
        match (self.pieces.last_mut(), piece) {
            (_, Piece::Reasoning(more) | Piece::Text(more) | Piece::Arguments(_, more)) if more.is_empty() => {}
            (Some(Piece::Reasoning(text)), Piece::Reasoning(more))
            | (Some(Piece::Text(text)), Piece::Text(more))
            | (Some(Piece::Arguments(_, text)), Piece::Arguments(_, more)) => text.push_str(&more),
            (_, piece) => self.pieces.push(piece),
        }
    }
}

/// What stands between two messages, if a reply is a series of them.
fn message_end(thinking: Option<Thinking>) -> Option<&'static str> {
    thinking.filter(|tags| !tags.answer_header.is_empty()).map(|tags| tags.close)
}

/// Takes from `held` all but its last `kept` bytes, an end that is or may become `tag`, and the white space before those.
/// Also tells whether the tag is whole.
fn release(held: &mut String, tag: Option<&str>, kept: usize) -> (String, bool) {
    let is_whole = tag.is_some_and(|tag| held.ends_with(tag));
    let earliest = held.len().saturating_sub(tag.map_or(0, str::len));
    let begins_tag = |&start: &usize| tag.is_some_and(|tag| tag.as_bytes().starts_with(&held.as_bytes()[start..]));
    let mut start = (earliest..held.len()).find(begins_tag).unwrap_or(held.len());
    if !is_whole {
        start = start.min(held.floor_char_boundary(held.len().saturating_sub(kept)));
    }
    let free = held[..start].trim_ascii_end().len();
    (held.drain(..free).collect(), is_whole)
}
