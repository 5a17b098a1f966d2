//! Reads a chat's messages.

use ingle::{Conversation, Message, ToolCall};
use serde::Deserialize;
use serde_json::Value;

use super::steering::{self, Layout};
use crate::{ApiError, Body, body::read_at};

#[derive(Deserialize)]
struct Request {
    messages: Vec<Turn>,
    continue_final_message: Option<bool>,
}

#[derive(Deserialize)]
#[serde(expecting = "a message")]
struct Turn {
    role: String,
    #[serde(default)]
    content: Value,
    reasoning_content: Option<String>,
    tool_calls: Option<Vec<Call>>,
    tool_call_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(expecting = "a tool call")]
struct Call {
    id: Option<String>,
    function: Function,
}

#[derive(Deserialize)]
#[serde(expecting = "a function's name and arguments")]
pub struct Function {
    name: String,
    /// The specification has a string here, but some apps send the object that it spells.
    #[serde(default)]
    arguments: Value,
}

impl Function {
    pub fn call(self, id: String) -> ToolCall {
        let arguments = match self.arguments {
            Value::String(text) if !text.is_empty() => text,
            Value::String(_) | Value::Null => "{}".into(),
            object => object.to_string(),
        };
        ToolCall::new(id, self.name, arguments)
    }
}

/// All that the body of a chat completion gives to the model's template.
pub fn conversation(body: &Body) -> Result<Conversation, ApiError> {
    let request: Request = body.read()?;
    if request.messages.is_empty() {
        return Err(ApiError::invalid("messages", "It is an empty list. Give at least one message."));
    }
    let messages = request.messages.into_iter().enumerate().map(|(index, turn)| {
        let field = format!("messages[{index}]");
        let is_silent = turn.role == "assistant" && turn.content.is_null();
        let mut message = match is_silent {
            true => Message::new(turn.role, ""),
            false => message(&field, turn.role, &turn.content)?,
        };
        let calls = turn.tool_calls.into_iter().flatten();
        message.tool_calls = calls.map(|call| call.function.call(call.id.unwrap_or_default())).collect();
        (message.reasoning, message.tool_call_id) = (turn.reasoning_content, turn.tool_call_id);
        Ok(message)
    });
    let mut conversation = steering::conversation(body, Layout::Chat, messages.collect::<Result<_, ApiError>>()?)?;
    conversation.continue_last = request.continue_final_message.unwrap_or(false);
    Ok(conversation)
}

/// The message at `field`.
pub fn message(field: &str, role: String, content: &Value) -> Result<Message, ApiError> {
    if !["system", "developer", "user", "assistant", "tool"].contains(&role.as_str()) {
        let problem = format!("It is \"{role:.64}\", but must be system, developer, user, assistant or tool.");
        return Err(ApiError::invalid(format!("{field}.role"), problem));
    }
    Ok(Message::new(role, text(&format!("{field}.content"), content)?))
}

/// A string, or a list of parts that each begin a line.
pub fn text(field: &str, content: &Value) -> Result<String, ApiError> {
    let part = |(index, part): (usize, &Value)| {
        let field = format!("{field}[{index}]");
        let key = match read_at(&format!("{field}.type"), &part["type"])? {
            "text" | "input_text" | "output_text" | "reasoning_text" | "summary_text" => "text",
            "refusal" => "refusal",
            other => {
                let problem = format!("A part of type \"{other:.64}\" is not supported. The model reads only text.");
                return Err(ApiError::invalid(format!("{field}.type"), problem));
            }
        };
        read_at::<String>(&format!("{field}.{key}"), &part[key])
    };
    match content {
        Value::String(text) => Ok(text.clone()),
        Value::Array(parts) => Ok(parts.iter().enumerate().map(part).collect::<Result<Vec<_>, _>>()?.join("\n")),
        _ => Err(ApiError::invalid(field, "It must be a string or a list of parts.")),
    }
}
