//! Keeps what a conversation has already passed from blocking it.
//!
//! A client sends its whole history with each request, so refusing a part of that would refuse every later turn too.
//! What the user has just sent is refused if it cannot be read. Anything older, and any tool's result, gives way to a
//! note that tells the model what is missing.

use ingle::{Conversation, Message, ToolCall};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{ApiError, body};

/// The types of content that is not text, in any API.
const MEDIA: [&str; 8] =
    ["image", "image_url", "input_image", "audio", "input_audio", "input_file", "document", "search_result"];

/// Whether an entry of a tool's result is a part of an API's content, rather than the tool's own data.
fn is_part(entry: &Value) -> bool {
    match entry["type"].as_str() {
        Some("text" | "input_text" | "output_text") => entry["text"].is_string(),
        Some("tool_reference") => entry["tool_name"].is_string(),
        Some("file") => entry["file"].is_object(),
        Some(kind) => MEDIA.contains(&kind),
        None => false,
    }
}

/// Whether a tool's result is a list of content parts.
pub fn has_parts(result: &Value) -> bool {
    result.as_array().is_some_and(|entries| entries.iter().any(is_part))
}

/// A string as it is, nothing for null, and any other value as JSON.
pub fn text_of(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// A string. Any other JSON is read as its text, and null as nothing.
#[derive(Default, ToSchema)]
pub struct LenientText(pub String);

impl<'de> Deserialize<'de> for LenientText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(text_of(&Value::deserialize(deserializer)?)))
    }
}

/// Reads an object into a struct whose fields take any JSON. What is no object counts as an empty one.
pub fn read_object<'a, T: Default + Deserialize<'a>>(value: &'a Value) -> T {
    if value.is_object() { T::deserialize(value).unwrap_or_default() } else { T::default() }
}

/// What the model reads in place of a `part` that was refused with `error`.
pub fn stand_in(part: &Value, error: &ApiError) -> String {
    if is_part(part) { note(&error.message) } else { text_of(part) }
}

fn note(cause: &str) -> String {
    format!("[An attachment is left out here. {cause}]")
}

/// An earlier call. The APIs give arguments as an object or as the text of one, and apps mix those up.
pub fn call(id: &str, name: String, arguments: &Value) -> ToolCall {
    let arguments = text_of(arguments);
    let arguments = if arguments.is_empty() { "{}".into() } else { body::replace_lone_surrogates(&arguments) };
    ToolCall::new(id, name, arguments)
}

/// The index of what the user has just sent: the last message but for the system's, unless it comes with a tool's
/// result. Clients put a result's attachments in such a message where the API has no other place for them.
pub fn newest<'a>(roles: impl IntoIterator<Item = &'a str>) -> Option<usize> {
    let spoken = roles.into_iter().enumerate().filter(|(_, role)| !matches!(*role, "system" | "developer"));
    match Vec::from_iter(spoken)[..] {
        [.., (_, "tool"), (_, "user")] => None,
        [.., (index, "user")] => Some(index),
        _ => None,
    }
}

fn newest_message(conversation: &Conversation) -> Option<usize> {
    newest(conversation.messages.iter().map(|message| message.role.as_str()))
}

/// Puts a note in place of each image of the history that cannot be shown to the model.
pub fn omit_unsupported_images(conversation: &mut Conversation, has_vision: bool) {
    let newest = newest_message(conversation);
    for (index, message) in conversation.messages.iter_mut().enumerate() {
        if Some(index) == newest {
            continue;
        } else if !has_vision {
            omit_images(message, |_| true, "It is an image, and this model reads only text.");
        } else if message.role == "assistant" {
            omit_images(message, |_| true, "It is an image.");
        }
    }
}

/// Puts a note in place of the image that `error` blames, and says whether that was one of the history.
pub fn omit_damaged_image(conversation: &mut Conversation, error: &ingle::Error) -> bool {
    let Some((turn, image)) = error.field().and_then(image_place) else { return false };
    if Some(turn) == newest_message(conversation) {
        return false;
    }
    omit_images(&mut conversation.messages[turn], |index| index == image, "It is an image that cannot be read.");
    true
}

/// The indices in `messages[1].images[0]`.
fn image_place(field: &str) -> Option<(usize, usize)> {
    let (turn, image) = field.strip_prefix("messages[")?.strip_suffix(']')?.split_once("].images[")?;
    Some((turn.parse().ok()?, image.parse().ok()?))
}

fn omit_images(message: &mut Message, is_omitted: impl Fn(usize) -> bool, cause: &str) {
    let text = std::mem::take(&mut message.content);
    let mut start = 0;
    for (index, (offset, image)) in std::mem::take(&mut message.images).into_iter().enumerate() {
        message.content += &text[start..offset];
        start = offset;
        if is_omitted(index) {
            message.content += &note(cause);
        } else {
            crate::images::push(message, image);
        }
    }
    message.content += &text[start..];
}
