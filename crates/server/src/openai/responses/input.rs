//! Turns a response's input items into messages.

use ingle::{Message, ToolCall};
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::{
    ApiError,
    body::Field,
    history::{self, LenientText},
    openai::messages::{ChatContent, ContentPart, message, with_content},
    openapi::shapes,
    reasoning,
    tools::{self, TOOL_SEARCH, Toolbox},
};

/// A response's input: the user's text, or a list of items.
#[derive(ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "`messages` reads it an item at a time")]
pub enum ResponseInput {
    Text(String),
    Items(Vec<Item>),
}

/// An input item. Its type says which other fields are read.
#[derive(Deserialize, ToSchema)]
#[serde(expecting = "an input item")]
#[schema(as = InputItem)]
pub struct Item {
    /// `message`, `reasoning`, `additional_tools`, or a tool's call or output.
    r#type: Option<String>,
    role: Option<String>,
    #[serde(default)]
    #[schema(value_type = Option<ChatContent>)]
    content: Value,
    call_id: Option<LenientText>,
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
    /// The arguments of a call to one of OpenAI's own tools.
    action: Option<Value>,
    /// Another name for `action`.
    #[serde(default)]
    operation: Value,
    #[serde(default)]
    #[schema(value_type = Option<ChatContent>)]
    output: Value,
    #[serde(default)]
    #[schema(value_type = Option<Vec<ContentPart>>)]
    summary: Value,
    #[serde(default)]
    #[schema(value_type = Option<String>)]
    encrypted_content: Value,
    #[serde(default)]
    #[schema(value_type = Option<Vec<shapes::Tool>>)]
    tools: Value,
}

impl Item {
    fn kind(&self) -> &str {
        self.r#type.as_deref().unwrap_or("message")
    }

    /// The role of the message that the item becomes.
    fn speaker(&self) -> &str {
        let implied = if self.kind().ends_with("_output") { "tool" } else { "assistant" };
        self.role.as_deref().unwrap_or(implied)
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
    let call_id = item.call_id.as_ref().map_or("", |id| &id.0);
    let result = |content: String| Message::tool_result(call_id, content);
    // The calls of hosted tools have no id, as no client answers them.
    let has_call_id = item.call_id.is_some();
    Ok(match item.kind() {
        "message" => {
            let missing = || ApiError::invalid(fields.get("role").path, "This field is required.");
            Some(message(&fields.path, item.role.as_deref().ok_or_else(missing)?, &item.content, is_newest)?)
        }
        "reasoning" => Some(thought(item, fields)?),
        "additional_tools" | "tool_search_output" => {
            let mut names = Vec::new();
            for entry in fields.child("tools", &item.tools).entries()? {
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
            turn.tool_calls.push(call(item, call_id, toolbox));
            Some(turn)
        }
        kind if kind.ends_with("_output") => {
            Some(with_content(result(String::new()), &fields.child("output", &item.output), false)?)
        }
        // Such as one agent's message to another.
        _ if !item.content.is_null() => Some(message(&fields.path, "user", &item.content, false)?),
        _ => None,
    })
}

fn call(item: &Item, id: &str, toolbox: &Toolbox) -> ToolCall {
    let name = || toolbox.flat_name(item.namespace.as_str(), &item.name.0);
    let (name, arguments) = match item.kind() {
        "function_call" => (name(), &item.arguments),
        "custom_tool_call" => (name(), &tools::custom_arguments(&item.input)),
        "tool_search_call" => (TOOL_SEARCH.into(), &item.arguments),
        // One of OpenAI's own tools, from a conversation that began there.
        kind => (kind.trim_end_matches("_call").into(), item.action.as_ref().unwrap_or(&item.operation)),
    };
    history::call(id, name, arguments)
}

fn thought(item: &Item, fields: &Field) -> Result<Message, ApiError> {
    let text = |parts: Field| {
        if parts.value[0].is_null() {
            return Ok(None);
        }
        with_content(Message::new("assistant", ""), &parts, false).map(|message| Some(message.content))
    };
    let content = text(fields.child("content", &item.content))?;
    let carried = item.encrypted_content.as_str().and_then(reasoning::decode);
    let summary = text(fields.child("summary", &item.summary))?;
    let mut turn = Message::new("assistant", "");
    turn.reasoning = content.or(carried).or(summary);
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
