//! Reads the content of a message, in chats and responses alike.

use ingle::{Image, Message, Part};
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::{
    ApiError,
    content::{Content, Entry},
    field::{deserialize_by_shape, located},
    images,
};

/// A part of a message's content.
#[derive(Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case", expecting = "a part")]
pub enum ContentPart {
    #[serde(deserialize_with = "located")]
    Text(TextPart),
    #[serde(deserialize_with = "located")]
    InputText(TextPart),
    #[serde(deserialize_with = "located")]
    OutputText(TextPart),
    #[serde(deserialize_with = "located")]
    ReasoningText(TextPart),
    #[serde(deserialize_with = "located")]
    SummaryText(TextPart),
    #[serde(deserialize_with = "located")]
    Refusal(RefusalPart),
    #[serde(deserialize_with = "located")]
    Thinking(ThinkingPart),
    #[serde(deserialize_with = "located")]
    ImageUrl(ImagePart),
    #[serde(deserialize_with = "located")]
    InputImage(ImagePart),
    #[serde(other, skip_serializing)]
    Unsupported,
}

#[derive(Deserialize, ToSchema)]
pub struct TextPart {
    text: String,
}

#[derive(Deserialize, ToSchema)]
pub struct RefusalPart {
    refusal: String,
}

#[derive(Deserialize, ToSchema)]
pub struct ThinkingPart {
    thinking: String,
}

#[derive(Deserialize, ToSchema)]
pub struct ImagePart {
    image_url: Option<ImageUrl>,
}

/// An image as a data URL in base64. Nothing is fetched. A chat has the URL in an object, and a response has it bare.
#[derive(ToSchema)]
#[serde(untagged)]
enum ImageUrl {
    Bare(String),
    Wrapped(WrappedUrl),
}

deserialize_by_shape!(ImageUrl, "a data URL, or an object with a url", {
    Value::String(_) => Bare,
    Value::Object(_) => Wrapped,
});

#[derive(Deserialize, ToSchema)]
struct WrappedUrl {
    url: String,
}

impl ImagePart {
    fn image(&self, path: &str) -> Result<Image, ApiError> {
        match &self.image_url {
            Some(ImageUrl::Wrapped(WrappedUrl { url })) => images::from_url(&format!("{path}.image_url.url"), url),
            Some(ImageUrl::Bare(url)) => images::from_url(&format!("{path}.image_url"), url),
            None => images::from_url(&format!("{path}.image_url"), ""),
        }
    }
}

/// Gives an empty message the content that is at `path`. A text after another begins a line.
///
/// What cannot be read is refused only if the user has just sent it.
pub fn with_content(
    mut message: Message,
    path: &str,
    content: Option<&Content<ContentPart>>,
    is_newest: bool,
) -> Result<Message, ApiError> {
    let entries = match content {
        Some(content @ Content::Parts(entries)) if message.role != "tool" || content.has_parts() => entries,
        None | Some(Content::Other(_)) if is_newest => {
            return Err(ApiError::invalid(path, "It must be a string or a list of parts."));
        }
        _ => {
            message.push_text(&content.map(Content::to_text).unwrap_or_default());
            return Ok(message);
        }
    };
    let mut follows_text = false;
    for (index, entry) in entries.iter().enumerate() {
        let addition = match Addition::read(entry, &format!("{path}[{index}]")) {
            Err(error) if !is_newest => Addition::Text(entry.stand_in(&error)),
            addition => addition?,
        };
        match addition {
            Addition::Text(text) => {
                if follows_text {
                    message.push_text("\n");
                }
                message.push_text(&text);
                follows_text = true;
            }
            Addition::Image(image) => {
                message.content.push(Part::Image(image));
                follows_text = false;
            }
            Addition::Reasoning(text) => message.reasoning.get_or_insert_default().push_str(&text),
        }
    }
    Ok(message)
}

/// What a part adds to its message.
enum Addition {
    Text(String),
    Image(Image),
    Reasoning(String),
}

impl Addition {
    fn read(entry: &Entry<ContentPart>, path: &str) -> Result<Self, ApiError> {
        Ok(match entry.read(path)? {
            ContentPart::Text(part)
            | ContentPart::InputText(part)
            | ContentPart::OutputText(part)
            | ContentPart::ReasoningText(part)
            | ContentPart::SummaryText(part) => Self::Text(part.text),
            ContentPart::Refusal(part) => Self::Text(part.refusal),
            ContentPart::Thinking(part) => Self::Reasoning(part.thinking),
            ContentPart::ImageUrl(part) | ContentPart::InputImage(part) => Self::Image(part.image(path)?),
            ContentPart::Unsupported => {
                let kind = entry.kind();
                let problem = format!("A part of type \"{kind:.64}\" is not supported. Give text or an image.");
                return Err(ApiError::invalid(format!("{path}.type"), problem));
            }
        })
    }
}
