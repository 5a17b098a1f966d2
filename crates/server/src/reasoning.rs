//! Where a reply's reasoning goes, and how it is carried through a client that is not shown it.

use std::str::FromStr;

use base64::{Engine, prelude::BASE64_STANDARD};
use ingle::{Ending, Event};
use serde::Deserialize;
use utoipa::ToSchema;

/// Where a reply has the model's reasoning. It is parsed from llama-server's names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReasoningFormat {
    /// In the API's own field, item or block: `auto` or `deepseek`.
    #[default]
    Separate,
    /// In the text, between `<think>` and `</think>`: `none`.
    Inline,
    /// In both places: `deepseek-legacy`.
    Both,
}

/// Where a reply has the model's reasoning. `auto` and `deepseek` keep it apart, `none` leaves it in the text, and
/// `deepseek-legacy` does both.
#[derive(Clone, Copy, Debug, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = ReasoningFormat)]
pub enum FormatName {
    Auto,
    Deepseek,
    DeepseekLegacy,
    None,
}

impl From<FormatName> for ReasoningFormat {
    fn from(name: FormatName) -> Self {
        match name {
            FormatName::Auto | FormatName::Deepseek => Self::Separate,
            FormatName::DeepseekLegacy => Self::Both,
            FormatName::None => Self::Inline,
        }
    }
}

impl FromStr for ReasoningFormat {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match serde_json::from_value::<FormatName>(name.into()) {
            Ok(name) => Ok(name.into()),
            Err(_) => Err("it must be auto, deepseek, deepseek-legacy or none"),
        }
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
