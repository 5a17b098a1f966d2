//! Where a reply's reasoning goes, and how it is carried through a client that is not shown it.

use std::str::FromStr;

use base64::{Engine, prelude::BASE64_STANDARD};
use ingle::{Ending, Event};
use serde::Deserialize;

/// Where a reply has the model's reasoning. It is parsed from llama-server's names.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(try_from = "String")]
pub enum ReasoningFormat {
    /// In the API's own field, item or block: `auto` or `deepseek`.
    #[default]
    Separate,
    /// In the text, between `<think>` and `</think>`: `none`.
    Inline,
    /// In both places: `deepseek-legacy`.
    Both,
}

impl ReasoningFormat {
    /// Each format by llama-server's names for it.
    pub(crate) const NAMES: [(&str, Self); 4] = [
        ("auto", Self::Separate),
        ("deepseek", Self::Separate),
        ("deepseek-legacy", Self::Both),
        ("none", Self::Inline),
    ];
}

impl FromStr for ReasoningFormat {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match Self::NAMES.into_iter().find(|(known, _)| *known == name) {
            Some((_, format)) => Ok(format),
            None => Err("it must be auto, deepseek, deepseek-legacy or none"),
        }
    }
}

impl TryFrom<String> for ReasoningFormat {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        name.parse()
    }
}

/// Rewrites one reply's events for a [`ReasoningFormat`].
#[derive(Clone)]
pub struct ReasoningWriter {
    format: ReasoningFormat,
    /// The reasoning since `<think>` was written, until `</think>` is.
    open: Option<String>,
}

impl ReasoningWriter {
    pub fn new(format: ReasoningFormat) -> Self {
        Self { format, open: None }
    }

    /// The events that take the place of `event`.
    pub fn write(&mut self, event: Event) -> Vec<Event> {
        let mut events = Vec::new();
        match event {
            _ if self.format == ReasoningFormat::Separate => events.push(event),
            Event::Reasoning(text) => {
                let tag = if self.open.is_none() { "<think>\n" } else { "" };
                self.open.get_or_insert_default().push_str(&text);
                events.push(if self.format == ReasoningFormat::Both {
                    Event::Reasoning(text)
                } else {
                    Event::Text(format!("{tag}{text}"))
                });
            }
            Event::Text(_) | Event::ToolCall { .. } | Event::End(_) => {
                // Reasoning that was cut short stays open, as the model left it.
                let is_cut = matches!(event, Event::End(ending) if ending != Ending::Finished);
                let tag = if is_cut { "" } else { "\n</think>\n\n" };
                match self.open.take() {
                    // The copy comes whole, so that an API with blocks has one block of each kind.
                    Some(thought) if self.format == ReasoningFormat::Both => {
                        events.push(Event::Text(format!("<think>\n{thought}{tag}")));
                    }
                    Some(_) if !is_cut => events.push(Event::Text(tag.into())),
                    _ => {}
                }
                events.push(event);
            }
            _ => events.push(event),
        }
        events
    }
}

/// Tells our opaque fields from those that another server wrote.
const ENVELOPE: &str = "ingle reasoning 1\n";

/// Reasoning as the value of a field that clients send back unread. It is encoded, and neither encrypted nor signed.
pub fn encode(reasoning: &str) -> String {
    BASE64_STANDARD.encode([ENVELOPE, reasoning].concat())
}

/// The reasoning in such a field, if [`encode`] wrote it.
pub fn decode(opaque: &str) -> Option<String> {
    let text = String::from_utf8(BASE64_STANDARD.decode(opaque).ok()?).ok()?;
    text.strip_prefix(ENVELOPE).map(String::from)
}
