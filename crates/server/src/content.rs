//! A message's content as the APIs send it, in which one part that cannot be read does not spoil the others.

use std::marker::PhantomData;

use ingle::{Message, Part};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{ApiError, field, history};

/// The types of content that is not text, in any API.
const MEDIA: [&str; 8] =
    ["image", "image_url", "input_image", "audio", "input_audio", "input_file", "document", "search_result"];

/// A text, or a list of parts.
#[derive(Deserialize, ToSchema)]
#[serde(untagged, bound = "")]
pub enum Content<P> {
    Text(String),
    #[schema(value_type = Vec<P>)]
    Parts(Vec<Entry<P>>),
    /// Any other JSON, which a tool's result or an earlier message may hold.
    #[serde(skip_serializing)]
    Other(Value),
}

impl<P> Content<P> {
    /// A text as it is, and anything else as JSON.
    pub fn to_text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Parts(entries) => Value::from_iter(entries.iter().map(|entry| entry.json.clone())).to_string(),
            Self::Other(json) => history::text_of(json),
        }
    }

    /// Whether a tool's result is a list of parts, rather than the tool's own data.
    pub fn has_parts(&self) -> bool {
        matches!(self, Self::Parts(entries) if entries.iter().any(Entry::is_part))
    }
}

/// An entry of a list in a conversation. It is read as a `T` only once it is known whether it may be refused.
#[derive(Deserialize)]
#[serde(transparent, bound = "")]
pub struct Entry<T> {
    json: Value,
    #[serde(skip)]
    target: PhantomData<T>,
}

impl<T> Entry<T> {
    pub fn read(&self, path: &str) -> Result<T, ApiError>
    where
        T: DeserializeOwned,
    {
        field::read(path, &self.json)
    }

    /// The entry's `type`, or nothing if it has none.
    pub fn kind(&self) -> &str {
        self.json["type"].as_str().unwrap_or_default()
    }

    /// What the model reads in place of a part that was refused with `error`.
    pub fn stand_in(&self, error: &ApiError) -> String {
        if self.is_part() { history::note(&error.message) } else { history::text_of(&self.json) }
    }

    /// Whether it is a part of an API's content, rather than a tool's own data.
    fn is_part(&self) -> bool {
        match self.kind() {
            "text" | "input_text" | "output_text" => self.json["text"].is_string(),
            "tool_reference" => self.json["tool_name"].is_string(),
            "file" => self.json["file"].is_object(),
            kind => MEDIA.contains(&kind),
        }
    }
}

/// Adds `more` to a text, after a blank line.
pub fn join_paragraph(text: &mut String, more: &str) {
    if !text.is_empty() && !more.is_empty() {
        text.push_str("\n\n");
    }
    text.push_str(more);
}

/// Adds `parts` to a message, after a blank line if both have text.
pub fn push_paragraph(message: &mut Message, parts: Vec<Part>) {
    let has_text = |parts: &[Part]| parts.iter().any(|part| matches!(part, Part::Text(text) if !text.is_empty()));
    if has_text(&message.content) && has_text(&parts) {
        message.push_text("\n\n");
    }
    for part in parts {
        match part {
            Part::Text(text) => message.push_text(&text),
            other => message.content.push(other),
        }
    }
}
