//! Reads a chat's messages.

use ingle::{Conversation, Image, Message, ToolCall};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use utoipa::{ToSchema, openapi::Object};

use super::steering::{self, Steering};
use crate::{
    ApiError, Body, ChatOptions,
    body::{Field, ModelChoice},
    history::{self, LenientText},
    images,
    openapi::{BodySchema, all_of, schema, shapes, string_enum},
    tools::{self, Toolbox},
};

const ROLES: [&str; 5] = ["system", "developer", "user", "assistant", "tool"];

#[derive(Deserialize, ToSchema)]
#[schema(as = ChatMessages)]
struct Request {
    messages: Vec<Turn>,
    #[serde(default)]
    #[schema(value_type = Option<Vec<shapes::Tool>>)]
    tools: Value,
    reasoning_effort: Option<String>,
    continue_final_message: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(expecting = "a message")]
#[schema(as = ChatMessage)]
struct Turn {
    #[schema(schema_with = roles)]
    role: String,
    #[serde(default)]
    #[schema(value_type = Option<ChatContent>)]
    content: Value,
    #[serde(default)]
    #[schema(value_type = Option<String>)]
    reasoning_content: Value,
    /// Another name for `reasoning_content`.
    #[serde(default)]
    #[schema(value_type = Option<String>)]
    reasoning: Value,
    #[serde(default)]
    #[schema(value_type = Option<Vec<EarlierCall>>)]
    tool_calls: Value,
    /// The older form of one tool call.
    #[serde(default)]
    #[schema(value_type = Option<CalledTool>)]
    function_call: Value,
    #[serde(default, deserialize_with = "even_if_null")]
    tool_call_id: Option<LenientText>,
}

fn roles() -> Object {
    string_enum(&ROLES)
}

fn even_if_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<LenientText>, D::Error> {
    LenientText::deserialize(deserializer).map(Some)
}

/// A tool call in an assistant's earlier message.
#[derive(Default, Deserialize, ToSchema)]
struct EarlierCall {
    #[serde(default)]
    id: LenientText,
    #[serde(default)]
    #[schema(value_type = Option<CalledTool>)]
    function: Value,
    #[serde(default)]
    #[schema(value_type = Option<CalledTool>)]
    custom: Value,
}

#[derive(Default, Deserialize, ToSchema)]
struct CalledTool {
    #[serde(default)]
    name: LenientText,
    #[serde(default)]
    #[schema(value_type = Option<String>)]
    namespace: Value,
    #[serde(default)]
    #[schema(value_type = Option<shapes::Arguments>)]
    arguments: Value,
    /// A custom tool's text.
    #[serde(default)]
    #[schema(value_type = Option<String>)]
    input: Value,
}

/// A message's content: a text, or a list of parts.
#[derive(ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "`with_content` reads it a part at a time")]
pub enum ChatContent {
    Text(String),
    Parts(Vec<ContentPart>),
}

/// A part of a message's content. Its type says which other field is read.
#[derive(Default, Deserialize, ToSchema)]
pub struct ContentPart {
    #[serde(default)]
    #[schema(value_type = String, required, examples("text", "image_url", "input_text", "input_image"))]
    r#type: Value,
    #[serde(default)]
    #[schema(value_type = Option<String>)]
    text: Value,
    #[serde(default)]
    #[schema(value_type = Option<String>)]
    refusal: Value,
    #[serde(default)]
    #[schema(value_type = Option<String>)]
    thinking: Value,
    #[serde(default)]
    #[schema(value_type = Option<shapes::ImageUrl>)]
    image_url: Value,
}

/// The schema of the fields that [`conversation`] reads, and of the model's name.
pub fn conversation_schema() -> BodySchema {
    all_of("ChatConversation", [schema::<ModelChoice>(), schema::<Request>(), schema::<Steering>()])
}

/// All that the body of a chat completion gives to the model's template, and its tools as the client knows them.
pub fn conversation(body: &Body, options: ChatOptions) -> Result<(Conversation, Toolbox), ApiError> {
    let request: Request = body.read()?;
    if request.messages.is_empty() {
        return Err(ApiError::invalid("messages", "It is an empty list. Give at least one message."));
    }
    let mut toolbox = Toolbox::openai();
    toolbox.declare_all(&Field::new("tools", &request.tools))?;
    // That is the older name of the role.
    let roles = request.messages.iter().map(|Turn { role, .. }| if role == "function" { "tool" } else { role });
    let newest = history::newest(roles.clone());
    let mut messages = Vec::new();
    for (index, (turn, role)) in request.messages.iter().zip(roles).enumerate() {
        let path = format!("messages[{index}]");
        let mut message = message(&path, role, &turn.content, Some(index) == newest)?;
        for call in Field::new(&format!("{path}.tool_calls"), &turn.tool_calls).entries()? {
            message.tool_calls.push(earlier_call(call.value, &toolbox));
        }
        if turn.function_call.is_object() {
            message.tool_calls.push(earlier_call(&turn.function_call, &toolbox));
        }
        if let Some(reasoning) = turn.reasoning_content.as_str().or(turn.reasoning.as_str()) {
            message.reasoning = Some(reasoning.into());
        }
        message.tool_call_id = turn.tool_call_id.as_ref().map(|id| id.0.clone());
        messages.push(message);
    }
    let mut conversation = steering::conversation(body, messages, &toolbox, request.reasoning_effort.as_deref())?;
    conversation.continue_last = request.continue_final_message.unwrap_or(options.prefill_assistant);
    Ok((conversation, toolbox))
}

fn earlier_call(given: &Value, toolbox: &Toolbox) -> ToolCall {
    let call: EarlierCall = history::read_object(given);
    let is_custom = call.custom.is_object();
    // Some apps put the tool's fields beside the id.
    let fields = [&call.custom, &call.function].into_iter().find(|fields| fields.is_object()).unwrap_or(given);
    let tool: CalledTool = history::read_object(fields);
    let arguments = if is_custom { tools::custom_arguments(&tool.input) } else { tool.arguments };
    history::call(&call.id.0, toolbox.flat_name(tool.namespace.as_str(), &tool.name.0), &arguments)
}

/// The message at `path`. Content that cannot be read is refused only if the user has just sent it.
pub fn message(path: &str, role: &str, content: &Value, is_newest: bool) -> Result<Message, ApiError> {
    if !ROLES.contains(&role) {
        let problem = format!("It is \"{role:.64}\", but must be system, developer, user, assistant or tool.");
        return Err(ApiError::invalid(format!("{path}.role"), problem));
    }
    with_content(Message::new(role, ""), &Field::new(&format!("{path}.content"), content), is_newest)
}

/// Gives an empty message a string, or a list of parts. A text after another begins a line.
pub fn with_content(mut message: Message, content: &Field, is_newest: bool) -> Result<Message, ApiError> {
    let has_parts = if message.role == "tool" { history::has_parts(content.value) } else { content.value.is_array() };
    if !has_parts {
        if is_newest && !content.value.is_string() {
            return Err(ApiError::invalid(&content.path, "It must be a string or a list of parts."));
        }
        message.content = history::text_of(content.value);
        return Ok(message);
    }
    let mut follows_text = false;
    for entry in content.entries()? {
        let part = match Part::read(&entry) {
            Err(error) if !is_newest => Part::Text(history::stand_in(entry.value, &error)),
            part => part?,
        };
        match part {
            Part::Text(text) => {
                message.content.extend([if follows_text { "\n" } else { "" }, &text]);
                follows_text = true;
            }
            Part::Image(image) => {
                images::push(&mut message, image);
                follows_text = false;
            }
            Part::Reasoning(text) => message.reasoning.get_or_insert_default().push_str(&text),
        }
    }
    Ok(message)
}

enum Part {
    Text(String),
    Image(Image),
    Reasoning(String),
}

impl Part {
    fn read(part: &Field) -> Result<Self, ApiError> {
        let fields: ContentPart = history::read_object(part.value);
        let kind = part.child("type", &fields.r#type);
        Ok(match kind.read()? {
            "text" | "input_text" | "output_text" | "reasoning_text" | "summary_text" => {
                Self::Text(part.child("text", &fields.text).read()?)
            }
            "refusal" => Self::Text(part.child("refusal", &fields.refusal).read()?),
            "thinking" => Self::Reasoning(part.child("thinking", &fields.thinking).read()?),
            "image_url" | "input_image" => {
                // A chat's part has its URL in an object, and a response's has it bare.
                let given = part.child("image_url", &fields.image_url);
                let url = if given.value.get("url").is_some() { given.get("url") } else { given };
                Self::Image(images::from_url(&url.path, url.value.as_str().unwrap_or_default())?)
            }
            other => {
                let problem = format!("A part of type \"{other:.64}\" is not supported. Give text or an image.");
                return Err(ApiError::invalid(kind.path, problem));
            }
        })
    }
}
