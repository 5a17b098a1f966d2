//! Reads a chat's messages, images and tools.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use ingle::{Conversation, Image, Message, Part, Tool, ToolCall, ToolChoice, one_or_many};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_untagged::UntaggedEnumVisitor;

use crate::{
    arguments::{self, JsonText, Options, OrString, choose, set_given},
    error::{Error, ErrorKind},
};

/// Takes from `options` those that only a chat has. A string is one message, the user's.
pub fn read(messages: Value, options: &mut Options) -> Result<Conversation, Error> {
    let mut conversation = Conversation::new(Vec::new());
    if let Value::String(text) = messages {
        conversation.messages.push(Message::new("user", text));
    } else {
        for (index, message) in arguments::read::<Vec<GivenMessage>>(&messages, "messages")?.into_iter().enumerate() {
            conversation.messages.push(message.read(&format!("messages[{index}]"))?);
        }
    }
    let given: ChatFields = options.some()?;
    for (index, tool) in given.tools.into_iter().flatten().enumerate() {
        conversation.tools.push(tool.read(&format!("tools[{index}]"))?);
    }
    conversation.tool_choice = match given.tool_choice {
        None => ToolChoice::Auto,
        Some(GivenChoice::Mode(mode)) => mode,
        Some(GivenChoice::Named(named)) => ToolChoice::Named(named.read()?),
    };
    conversation.template_arguments = given.template_arguments.map(String::from);
    set_given!(conversation <- given: parallel_calls, continue_last);
    Ok(conversation)
}

fn required<T>(value: Option<T>, place: &str, field: &str) -> Result<T, Error> {
    value.ok_or_else(|| Error::new(ErrorKind::Input, format!("\"{place}.{field}\" is missing.")))
}

#[derive(Deserialize)]
struct ChatFields {
    tools: Option<Vec<GivenTool>>,
    tool_choice: Option<GivenChoice>,
    parallel_calls: Option<bool>,
    continue_last: Option<bool>,
    template_arguments: Option<JsonText>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map")]
struct GivenMessage {
    role: String,
    #[serde(default, deserialize_with = "one_or_many")]
    content: Option<Vec<OrString<GivenPart>>>,
    /// Images that go before the content.
    #[serde(default, deserialize_with = "one_or_many")]
    images: Option<Vec<OrString<GivenImage>>>,
    reasoning: Option<String>,
    tool_calls: Option<Vec<GivenCall>>,
    tool_call_id: Option<String>,
}

impl GivenMessage {
    fn read(self, place: &str) -> Result<Message, Error> {
        let mut message = Message::new(self.role, "");
        for (index, OrString(image)) in self.images.into_iter().flatten().enumerate() {
            message.content.push(Part::Image(image.read(&format!("{place}.images[{index}]"))?));
        }
        for (index, OrString(part)) in self.content.into_iter().flatten().enumerate() {
            message.content.push(part.read(&format!("{place}.content[{index}]"))?);
        }
        for (index, call) in self.tool_calls.into_iter().flatten().enumerate() {
            message.tool_calls.push(call.read(&format!("{place}.tool_calls[{index}]"))?);
        }
        message.reasoning = self.reasoning;
        message.tool_call_id = self.tool_call_id;
        Ok(message)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GivenPart {
    #[serde(rename = "type")]
    _kind: Option<PartKind>,
    text: Option<String>,
    image: Option<InlineImage>,
}

#[derive(Deserialize)]
#[serde(variant_identifier, rename_all = "lowercase")]
enum PartKind {
    Text,
    Image,
}

/// An image among a message's parts. It cannot be a path, because programs pass on content from strangers.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a file's data, and not its path")]
struct InlineImage {
    base64: String,
}

impl From<String> for GivenPart {
    fn from(text: String) -> Self {
        Self { _kind: None, text: Some(text), image: None }
    }
}

impl GivenPart {
    fn read(self, place: &str) -> Result<Part, Error> {
        match (self.text, self.image) {
            (Some(text), None) => Ok(Part::Text(text)),
            (None, Some(InlineImage { base64 })) => {
                GivenImage { path: None, base64: Some(base64) }.read(place).map(Part::Image)
            }
            _ => Err(Error::new(ErrorKind::Input, format!("\"{place}\" must have either a text or an image."))),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GivenImage {
    path: Option<String>,
    base64: Option<String>,
}

impl From<String> for GivenImage {
    fn from(path: String) -> Self {
        Self { path: Some(path), base64: None }
    }
}

impl GivenImage {
    fn read(self, place: &str) -> Result<Image, Error> {
        let file = match (self.path, self.base64) {
            (Some(path), None) => fs::read(&path).map_err(|error| format!("cannot be read from {path}: {error}")),
            (None, Some(mut encoded)) => {
                encoded.retain(|letter| !letter.is_ascii_whitespace());
                BASE64_STANDARD.decode(encoded).map_err(|_| "is not valid base64".into())
            }
            _ => Err("must have either a path or base64".into()),
        };
        file.map(Image::new).map_err(|cause| Error::new(ErrorKind::Input, format!("\"{place}\" {cause}.")))
    }
}

/// The `type` of OpenAI's form of a tool, a call or a choice, which has the other fields under `function`.
#[derive(Deserialize)]
#[serde(variant_identifier, rename_all = "lowercase")]
enum ToolKind {
    Function,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map")]
struct GivenTool {
    #[serde(rename = "type")]
    _kind: Option<ToolKind>,
    function: Option<Box<Self>>,
    name: Option<String>,
    description: Option<String>,
    parameters: Option<JsonText>,
    strict: Option<bool>,
}

impl GivenTool {
    fn read(mut self, place: &str) -> Result<Tool, Error> {
        if let Some(function) = self.function {
            self.name = function.name.or(self.name);
            self.description = function.description.or(self.description);
            self.parameters = function.parameters.or(self.parameters);
            self.strict = function.strict.or(self.strict);
        }
        let mut tool = Tool::new(required(self.name, place, "name")?, "", "");
        set_given!(tool <- self: description, parameters, strict);
        Ok(tool)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map")]
struct GivenCall {
    #[serde(rename = "type")]
    _kind: Option<ToolKind>,
    function: Option<Box<Self>>,
    id: Option<String>,
    name: Option<String>,
    arguments: Option<JsonText>,
}

impl GivenCall {
    fn read(mut self, place: &str) -> Result<ToolCall, Error> {
        if let Some(function) = self.function {
            self.name = function.name.or(self.name);
            self.arguments = function.arguments.or(self.arguments);
        }
        let id = required(self.id, place, "id")?;
        Ok(ToolCall::new(id, required(self.name, place, "name")?, required(self.arguments, place, "arguments")?))
    }
}

enum GivenChoice {
    Mode(ToolChoice),
    Named(NamedTool),
}

impl<'de> Deserialize<'de> for GivenChoice {
    fn deserialize<D: Deserializer<'de>>(given: D) -> Result<Self, D::Error> {
        let modes = [("auto", ToolChoice::Auto), ("none", ToolChoice::None), ("required", ToolChoice::Required)];
        UntaggedEnumVisitor::new()
            .expecting("auto, none, required or a map")
            .string(|name| choose(name, &modes).map(Self::Mode))
            .map(|map| map.deserialize().map(Self::Named))
            .deserialize(given)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map")]
struct NamedTool {
    #[serde(rename = "type")]
    _kind: Option<ToolKind>,
    function: Option<Box<Self>>,
    name: Option<String>,
}

impl NamedTool {
    fn read(self) -> Result<String, Error> {
        required(self.function.and_then(|function| function.name).or(self.name), "tool_choice", "name")
    }
}
