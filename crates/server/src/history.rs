//! Keeps what a conversation has already passed from blocking it.
//!
//! A client sends its whole history with each request, so refusing a part of that would refuse every later turn too.
//! What the user has just sent is refused if it cannot be read. Anything older, and any tool's result, gives way to a
//! note that tells the model what is missing.

use ingle::{Conversation, Message, Model, Part, ToolCall};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::Value;
use utoipa::ToSchema;

use crate::body;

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

/// Reads a field of the history, which counts as absent if it is no `T`.
pub fn or_default<'de, D: Deserializer<'de>, T: Default + DeserializeOwned>(deserializer: D) -> Result<T, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(deserializer)?).unwrap_or_default())
}

/// What the model reads in place of an attachment.
pub fn note(cause: &str) -> String {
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

/// Begins a conversation with the model's own opening, and leaves out the earlier images that the model cannot be shown.
pub fn adapt(conversation: &mut Conversation, model: &Model) {
    model.add_opening(conversation);
    omit_unsupported_images(conversation, model.sees());
}

/// Puts a note in place of each image of the history that cannot be shown to the model.
fn omit_unsupported_images(conversation: &mut Conversation, has_vision: bool) {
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
    let Some(ImagePlace { turn, image }) = error.field().and_then(image_place) else { return false };
    if Some(turn) == newest_message(conversation) {
        return false;
    }
    omit_images(&mut conversation.messages[turn], |index| index == image, "It is an image that cannot be read.");
    true
}

/// The indices in `messages[1].images[0]`.
struct ImagePlace {
    turn: usize,
    image: usize,
}

fn image_place(field: &str) -> Option<ImagePlace> {
    let (turn, image) = field.strip_prefix("messages[")?.strip_suffix(']')?.split_once("].images[")?;
    Some(ImagePlace { turn: turn.parse().ok()?, image: image.parse().ok()? })
}

fn omit_images(message: &mut Message, is_omitted: impl Fn(usize) -> bool, cause: &str) {
    let images = message.content.iter_mut().filter(|part| matches!(part, Part::Image(_)));
    for (index, image) in images.enumerate() {
        if is_omitted(index) {
            *image = Part::Text(note(cause));
        }
    }
}
