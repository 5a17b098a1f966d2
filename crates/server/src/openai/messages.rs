//! Reads a chat's messages.

use ingle::{Conversation, Message, ToolCall};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use utoipa::ToSchema;

use super::{
    parts::{ContentPart, with_content},
    steering::Steering,
};
use crate::{
    ApiError, ChatOptions,
    anthropic::billing_header,
    content::{Content, Entry},
    field::located,
    history::{self, LenientText, or_default},
    tools::{self, Declaration, Toolbox},
};

/// All that a chat gives to the model's template.
#[derive(Deserialize, ToSchema)]
pub struct ChatConversation {
    /// The model to use. With one model served, any name means it.
    pub model: Option<String>,
    messages: Vec<Turn>,
    tools: Option<Vec<Declaration>>,
    reasoning_effort: Option<String>,
    continue_final_message: Option<bool>,
    #[serde(flatten, deserialize_with = "located")]
    steering: Steering,
}

#[derive(Deserialize, ToSchema)]
#[serde(expecting = "a message")]
#[schema(as = ChatMessage)]
struct Turn {
    role: Role,
    content: Option<Content<ContentPart>>,
    #[serde(default, deserialize_with = "or_default")]
    reasoning_content: Option<String>,
    /// Another name for `reasoning_content`.
    #[serde(default, deserialize_with = "or_default")]
    reasoning: Option<String>,
    #[schema(value_type = Option<Vec<EarlierCall>>)]
    tool_calls: Option<Vec<Entry<EarlierCall>>>,
    /// The older form of one tool call.
    #[serde(default, deserialize_with = "or_default")]
    function_call: Option<EarlierCall>,
    #[serde(default, deserialize_with = "even_if_null")]
    tool_call_id: Option<LenientText>,
}

/// Who wrote a message. `function` is the older name of `tool`.
#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ChatRole)]
pub enum Role {
    System,
    Developer,
    User,
    Assistant,
    Tool,
    Function,
}

impl Role {
    /// The role's name in a template.
    pub fn name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::Developer => "developer",
            Self::User => "user",
            Self::Assistant => "assistant",
            Self::Tool | Self::Function => "tool",
        }
    }
}

fn even_if_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<LenientText>, D::Error> {
    LenientText::deserialize(deserializer).map(Some)
}

/// A tool call in an assistant's earlier message. Some apps put the tool's fields beside the id.
#[derive(Default, Deserialize, ToSchema)]
struct EarlierCall {
    #[serde(default)]
    id: LenientText,
    #[serde(default, deserialize_with = "or_default")]
    function: Option<CalledTool>,
    #[serde(default, deserialize_with = "or_default")]
    custom: Option<CalledTool>,
    #[serde(flatten)]
    inline: CalledTool,
}

#[derive(Default, Deserialize, ToSchema)]
struct CalledTool {
    #[serde(default)]
    name: LenientText,
    #[serde(default, deserialize_with = "or_default")]
    namespace: Option<String>,
    /// A function's arguments: an object, or the text of one.
    #[serde(default)]
    arguments: Value,
    /// A custom tool's text.
    #[serde(default)]
    input: LenientText,
}

impl ChatConversation {
    /// The conversation, and its tools as the client knows them.
    pub fn read(&self, options: ChatOptions) -> Result<(Conversation, Toolbox), ApiError> {
        if self.messages.is_empty() {
            return Err(ApiError::invalid("messages", "It is an empty list. Give at least one message."));
        }
        let mut toolbox = Toolbox::openai();
        toolbox.declare_all(self.tools.as_deref().unwrap_or_default())?;
        let newest = history::newest(self.messages.iter().map(|turn| turn.role.name()));
        let mut messages = Vec::new();
        for (index, turn) in self.messages.iter().enumerate() {
            messages.push(turn.message(&format!("messages[{index}]"), Some(index) == newest, &toolbox)?);
        }
        let mut conversation = self.steering.conversation(messages, &toolbox, self.reasoning_effort.as_deref())?;
        conversation.continue_last = self.continue_final_message.unwrap_or(options.prefill_assistant);
        Ok((conversation, toolbox))
    }
}

impl Turn {
    fn message(&self, path: &str, is_newest: bool, toolbox: &Toolbox) -> Result<Message, ApiError> {
        let empty = Message::new(self.role.name(), "");
        let mut message = with_content(empty, &format!("{path}.content"), self.content.as_ref(), is_newest)?;
        billing_header::remove(&mut message);
        for entry in self.tool_calls.iter().flatten() {
            message.tool_calls.push(entry.read(path).unwrap_or_default().call(toolbox));
        }
        if let Some(call) = &self.function_call {
            message.tool_calls.push(call.call(toolbox));
        }
        if let Some(reasoning) = self.reasoning_content.as_ref().or(self.reasoning.as_ref()) {
            message.reasoning = Some(reasoning.clone());
        }
        message.tool_call_id = self.tool_call_id.as_ref().map(|id| id.0.clone());
        Ok(message)
    }
}

impl EarlierCall {
    fn call(&self, toolbox: &Toolbox) -> ToolCall {
        let (tool, arguments) = match (&self.custom, &self.function) {
            (Some(custom), _) => (custom, &tools::custom_arguments(&custom.input.0)),
            (None, Some(function)) => (function, &function.arguments),
            (None, None) => (&self.inline, &self.inline.arguments),
        };
        history::call(&self.id.0, toolbox.flat_name(tool.namespace.as_deref(), &tool.name.0), arguments)
    }
}
