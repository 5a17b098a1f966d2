//! Turns a response's input items into messages.

use ingle::{Message, ToolCall};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    ApiError,
    body::Field,
    history,
    openai::messages::{message, with_content},
    reasoning,
    tools::{self, TOOL_SEARCH, Toolbox},
};

#[derive(Deserialize)]
#[serde(expecting = "an input item")]
struct Item<'a> {
    r#type: Option<&'a str>,
    role: Option<&'a str>,
}

impl<'a> Item<'a> {
    fn kind(&self) -> &'a str {
        self.r#type.unwrap_or("message")
    }

    /// The role of the message that the item becomes.
    fn speaker(&self) -> &'a str {
        let implied = if self.kind().ends_with("_output") { "tool" } else { "assistant" };
        self.role.unwrap_or(implied)
    }
}

/// The messages of `input`. The tools that its items declare go into `toolbox`.
pub fn messages(instructions: Option<&str>, input: &Field, toolbox: &mut Toolbox) -> Result<Vec<Message>, ApiError> {
    let mut messages = Vec::from_iter(instructions.map(|text| Message::new("system", text)));
    match input.value {
        Value::String(text) => messages.push(Message::new("user", text)),
        Value::Array(entries) if !entries.is_empty() => {
            let items: Vec<Item> = input.read()?;
            let newest = history::newest(items.iter().map(Item::speaker));
            for (index, (item, fields)) in items.iter().zip(input.entries()?).enumerate() {
                if let Some(message) = read(item, &fields, Some(index) == newest, toolbox)? {
                    append(&mut messages, message);
                }
            }
        }
        _ => return Err(ApiError::invalid("input", "It must be a string, or a list of at least one item.")),
    }
    Ok(messages)
}

/// The message that an item becomes, or `None` if it has nothing for the model to read.
fn read(item: &Item, fields: &Field, is_newest: bool, toolbox: &mut Toolbox) -> Result<Option<Message>, ApiError> {
    let value = fields.value;
    let result = |content: String| Message::tool_result(history::text_of(&value["call_id"]), content);
    // The calls of hosted tools have no id, as no client answers them.
    let has_call_id = !value["call_id"].is_null();
    Ok(match item.kind() {
        "message" => {
            let missing = || ApiError::invalid(fields.get("role").path, "This field is required.");
            Some(message(fields, item.role.ok_or_else(missing)?, is_newest)?)
        }
        "reasoning" => Some(thought(fields)?),
        "additional_tools" | "tool_search_output" => {
            let mut names = Vec::new();
            for entry in fields.get("tools").entries()? {
                names.extend(toolbox.declare(&entry)?);
            }
            if has_call_id { Some(result(format!("Tools found: {}", Value::from(names)))) } else { None }
        }
        "item_reference" | "compaction_trigger" => {
            let problem = format!("An item of type {} is not supported. {}", item.kind(), super::STATELESS);
            return Err(ApiError::invalid(fields.get("type").path, problem));
        }
        kind if kind == "function_call" || (kind.ends_with("_call") && has_call_id) => {
            let mut turn = Message::new("assistant", "");
            turn.tool_calls.push(call(kind, value, toolbox));
            Some(turn)
        }
        kind if kind.ends_with("_output") => Some(with_content(result(String::new()), &fields.get("output"), false)?),
        // Such as one agent's message to another.
        _ if !value["content"].is_null() => Some(message(fields, "user", false)?),
        _ => None,
    })
}

fn call(kind: &str, item: &Value, toolbox: &Toolbox) -> ToolCall {
    let name = || toolbox.flat_name(item["namespace"].as_str(), &history::text_of(&item["name"]));
    let (name, arguments) = match kind {
        "function_call" => (name(), &item["arguments"]),
        "custom_tool_call" => (name(), &tools::custom_arguments(&item["input"])),
        "tool_search_call" => (TOOL_SEARCH.into(), &item["arguments"]),
        // One of OpenAI's own tools, from a conversation that began there.
        _ => (kind.trim_end_matches("_call").into(), item.get("action").unwrap_or(&item["operation"])),
    };
    history::call(&item["call_id"], name, arguments)
}

fn thought(item: &Field) -> Result<Message, ApiError> {
    let text = |key: &str| match item.get(key) {
        parts if parts.value[0].is_null() => Ok(None),
        parts => with_content(Message::new("assistant", ""), &parts, false).map(|message| Some(message.content)),
    };
    let carried = item.value["encrypted_content"].as_str().and_then(reasoning::decode);
    let mut turn = Message::new("assistant", "");
    turn.reasoning = text("content")?.or(carried).or(text("summary")?);
    Ok(turn)
}

/// Adds a message, or joins it to the last.
///
/// A template has one turn where this API has several items: the assistant's thinking, text and calls, or the
/// instructions and the developer's message after them.
fn append(messages: &mut Vec<Message>, next: Message) {
    let instructs = |message: &Message| matches!(message.role.as_str(), "system" | "developer");
    let is_one_turn = |last: &Message| last.role == "assistant" && next.role == "assistant";
    match messages.last_mut() {
        Some(last) if is_one_turn(last) || (instructs(last) && instructs(&next)) => {
            join(&mut last.content, &next.content);
            if let Some(reasoning) = next.reasoning {
                join(last.reasoning.get_or_insert_default(), &reasoning);
            }
            let start = last.content.len() - next.content.len();
            last.images.extend(next.images.into_iter().map(|(offset, image)| (start + offset, image)));
            last.tool_calls.extend(next.tool_calls);
        }
        _ => messages.push(next),
    }
}

fn join(text: &mut String, more: &str) {
    text.extend([if text.is_empty() || more.is_empty() { "" } else { "\n\n" }, more]);
}

#[test]
fn the_items_of_one_turn_become_one_message() {
    let input = serde_json::json!([
        {"role": "developer", "content": "Be kind."},
        {"role": "user", "content": [{"type": "input_text", "text": "Time?"}]},
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Ask."}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Wait."}]},
        {"type": "function_call", "call_id": "a", "name": "hour", "arguments": "{}"},
        {"type": "function_call", "call_id": "b", "name": "minute", "arguments": ""},
        {"type": "function_call_output", "call_id": "a", "output": "9"},
    ]);
    let mut turn = Message::new("assistant", "Wait.");
    turn.reasoning = Some("Ask.".into());
    turn.tool_calls = vec![ingle::ToolCall::new("a", "hour", "{}"), ingle::ToolCall::new("b", "minute", "{}")];
    let system = Message::new("system", "Be brief.\n\nBe kind.");
    let user = Message::new("user", "Time?");
    let read = messages(Some("Be brief."), &Field { path: "input".into(), value: &input }, &mut Toolbox::openai());
    assert_eq!(read.unwrap(), [system, user, turn, Message::tool_result("a", "9")]);
}

#[test]
fn an_image_keeps_its_place_in_a_joined_message() {
    let mut messages = vec![Message::new("system", "One.")];
    let mut next = Message::new("developer", "See:");
    crate::images::push(&mut next, ingle::Image::new(Vec::new()));
    append(&mut messages, next);
    assert_eq!(&messages[0].content[..messages[0].images[0].0], "One.\n\nSee:");
}
