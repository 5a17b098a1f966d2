//! Reads a chat's messages.

use ingle::{Conversation, Image, Message, ToolCall};
use serde::Deserialize;
use serde_json::Value;

use super::steering::{self, Layout};
use crate::{
    ApiError, Body, ChatOptions,
    body::Field,
    history, images,
    tools::{self, Toolbox},
};

#[derive(Deserialize)]
struct Request {
    messages: Vec<Turn>,
    continue_final_message: Option<bool>,
}

#[derive(Deserialize)]
#[serde(expecting = "a message")]
struct Turn {
    role: String,
}

/// All that the body of a chat completion gives to the model's template, and its tools as the client knows them.
pub fn conversation(body: &Body, options: ChatOptions) -> Result<(Conversation, Toolbox), ApiError> {
    let request: Request = body.read()?;
    if request.messages.is_empty() {
        return Err(ApiError::invalid("messages", "It is an empty list. Give at least one message."));
    }
    let mut toolbox = Toolbox::openai();
    toolbox.declare_all(&Field::of(body, "tools"))?;
    // That is the older name of the role.
    let roles = request.messages.iter().map(|Turn { role }| if role == "function" { "tool" } else { role });
    let newest = history::newest(roles.clone());
    let mut messages = Vec::new();
    for (index, (turn, role)) in Field::of(body, "messages").entries()?.iter().zip(roles).enumerate() {
        let mut message = message(turn, role, Some(index) == newest)?;
        for call in turn.get("tool_calls").entries()? {
            message.tool_calls.push(earlier_call(call.value, &toolbox));
        }
        if let older @ Value::Object(_) = &turn.value["function_call"] {
            message.tool_calls.push(earlier_call(older, &toolbox));
        }
        let reasoning = ["reasoning_content", "reasoning"].into_iter().find_map(|key| turn.value[key].as_str());
        message.reasoning = reasoning.map(String::from).or(message.reasoning);
        message.tool_call_id = turn.value.get("tool_call_id").map(history::text_of);
        messages.push(message);
    }
    let mut conversation = steering::conversation(body, Layout::Chat, messages, &toolbox)?;
    conversation.continue_last = request.continue_final_message.unwrap_or(options.prefill_assistant);
    Ok((conversation, toolbox))
}

fn earlier_call(call: &Value, toolbox: &Toolbox) -> ToolCall {
    let (fields, arguments) = match (&call["custom"], &call["function"]) {
        (custom @ Value::Object(_), _) => (custom, &tools::custom_arguments(&custom["input"])),
        (_, function @ Value::Object(_)) => (function, &function["arguments"]),
        _ => (call, &call["arguments"]),
    };
    let name = toolbox.flat_name(fields["namespace"].as_str(), &history::text_of(&fields["name"]));
    history::call(&call["id"], name, arguments)
}

/// The role and content of `turn`. Content that cannot be read is refused only if the user has just sent it.
pub fn message(turn: &Field, role: &str, is_newest: bool) -> Result<Message, ApiError> {
    if !["system", "developer", "user", "assistant", "tool"].contains(&role) {
        let problem = format!("It is \"{role:.64}\", but must be system, developer, user, assistant or tool.");
        return Err(ApiError::invalid(turn.get("role").path, problem));
    }
    with_content(Message::new(role, ""), &turn.get("content"), is_newest)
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
        Ok(match part.get("type").read()? {
            "text" | "input_text" | "output_text" | "reasoning_text" | "summary_text" => {
                Self::Text(part.get("text").read()?)
            }
            "refusal" => Self::Text(part.get("refusal").read()?),
            "thinking" => Self::Reasoning(part.get("thinking").read()?),
            "image_url" | "input_image" => {
                // A chat's part has its URL in an object, and a response's has it bare.
                let given = part.get("image_url");
                let url = if given.value.get("url").is_some() { given.get("url") } else { given };
                Self::Image(images::from_url(&url.path, url.value.as_str().unwrap_or_default())?)
            }
            other => {
                let problem = format!("A part of type \"{other:.64}\" is not supported. Give text or an image.");
                return Err(ApiError::invalid(part.get("type").path, problem));
            }
        })
    }
}
