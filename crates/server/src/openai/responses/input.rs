//! Turns a response's input items into messages.

use std::collections::HashSet;

use ingle::{Message, ToolCall};
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::{
    ApiError,
    anthropic::billing_header,
    content::{Content, Entry, join_paragraph, push_paragraph},
    field::{deserialize_by_shape, required},
    history::{self, LenientText, or_default},
    openai::{
        messages::Role,
        parts::{ContentPart, with_content},
    },
    reasoning,
    tools::{self, Declaration, TOOL_SEARCH, Toolbox},
};

/// A response's input: the user's text, or a list of items.
#[derive(ToSchema)]
#[serde(untagged)]
pub enum ResponseInput {
    Text(String),
    Items(Vec<Item>),
}

deserialize_by_shape!(ResponseInput, "a string, or a list of at least one item", {
    Value::String(_) => Text,
    Value::Array(items) if !items.is_empty() => Items,
});

/// An input item. Its type says which other fields are read.
#[derive(Deserialize, ToSchema)]
#[serde(expecting = "an input item")]
#[schema(as = InputItem)]
pub struct Item {
    /// `message`, `reasoning`, `additional_tools`, or a tool's call or output.
    r#type: Option<String>,
    role: Option<Role>,
    content: Option<Content<ContentPart>>,
    call_id: Option<LenientText>,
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
    /// The arguments of a call to one of OpenAI's own tools.
    action: Option<Value>,
    /// Another name for `action`.
    #[serde(default)]
    operation: Value,
    output: Option<Content<ContentPart>>,
    summary: Option<Content<ContentPart>>,
    #[serde(default, deserialize_with = "or_default")]
    encrypted_content: Option<String>,
    /// The tools of `additional_tools`, or those that a search has found.
    #[schema(value_type = Option<Vec<Declaration>>)]
    tools: Option<Entry<Vec<Declaration>>>,
}

impl Item {
    fn kind(&self) -> &str {
        self.r#type.as_deref().unwrap_or("message")
    }

    /// The role of the message that the item becomes.
    fn speaker(&self) -> &str {
        let implied = if self.kind().ends_with("_output") { "tool" } else { "assistant" };
        self.role.map_or(implied, Role::name)
    }
}

impl ResponseInput {
    /// The input's messages, after the instructions. The tools that its items declare go into `toolbox`.
    pub fn messages(&self, instructions: Option<&str>, toolbox: &mut Toolbox) -> Result<Vec<Message>, ApiError> {
        let mut messages = Vec::from_iter(instructions.map(|text| Message::new("system", text)));
        match self {
            Self::Text(text) => messages.push(Message::new("user", text)),
            Self::Items(items) => {
                let newest = history::newest(items.iter().map(Item::speaker));
                let mut known_tools: HashSet<_> = toolbox.functions().into_iter().map(|tool| tool.name).collect();
                for (index, item) in items.iter().enumerate() {
                    let path = format!("input[{index}]");
                    let message = match item.kind() {
                        "additional_tools" | "tool_search_output" => {
                            load_tools(item, &path, toolbox, &mut known_tools)?
                        }
                        _ => read(item, &path, Some(index) == newest, toolbox)?,
                    };
                    if let Some(message) = message {
                        append(&mut messages, message);
                    }
                }
            }
        }
        messages.iter_mut().for_each(billing_header::remove);
        Ok(messages)
    }
}

/// The message that the item at `path` becomes, or `None` if it has nothing for the model to read.
fn read(item: &Item, path: &str, is_newest: bool, toolbox: &Toolbox) -> Result<Option<Message>, ApiError> {
    let message = |role: &str, is_newest| {
        with_content(Message::new(role, ""), &format!("{path}.content"), item.content.as_ref(), is_newest)
    };
    let call_id = item.call_id.as_ref().map_or("", |id| &id.0);
    // The calls of hosted tools have no id, as no client answers them.
    let has_call_id = item.call_id.is_some();
    Ok(match item.kind() {
        "message" => Some(message(required(item.role, path, "role")?.name(), is_newest)?),
        "reasoning" => Some(thought(item, path)?),
        "item_reference" | "compaction_trigger" => {
            let problem = format!("An item of type {} is not supported. {}", item.kind(), super::STATELESS);
            return Err(ApiError::invalid(format!("{path}.type"), problem));
        }
        kind if kind == "function_call" || (kind.ends_with("_call") && has_call_id) => {
            let mut turn = Message::new("assistant", "");
            turn.tool_calls.push(call(item, call_id, toolbox));
            Some(turn)
        }
        kind if kind.ends_with("_output") => Some(with_content(
            Message::tool_result(call_id, ""),
            &format!("{path}.output"),
            item.output.as_ref(),
            false,
        )?),
        // Such as one agent's message to another.
        _ if item.content.is_some() => Some(message("user", false)?),
        _ => None,
    })
}

/// Declares the tools of the item at `path`, and gives the message that brings those that are not yet `known`.
fn load_tools(
    item: &Item,
    path: &str,
    toolbox: &mut Toolbox,
    known: &mut HashSet<String>,
) -> Result<Option<Message>, ApiError> {
    let declarations = match &item.tools {
        Some(tools) => tools.read(&format!("{path}.tools"))?,
        None => Vec::new(),
    };
    let mut names = Vec::new();
    for (index, declaration) in declarations.iter().enumerate() {
        names.extend(toolbox.declare(&format!("{path}.tools[{index}]"), declaration)?);
    }
    let found = format!("Tools found: {}", Value::from(names.clone()));
    names.retain(|name| known.insert(name.clone()));
    let mut message = match &item.call_id {
        Some(id) => Message::tool_result(&id.0, found),
        None if names.is_empty() => return Ok(None),
        None => Message::new("developer", ""),
    };
    message.loaded_tools = names;
    Ok(Some(message))
}

fn call(item: &Item, id: &str, toolbox: &Toolbox) -> ToolCall {
    let name = || toolbox.flat_name(item.namespace.as_deref(), &item.name.0);
    let (name, arguments) = match item.kind() {
        "function_call" => (name(), &item.arguments),
        "custom_tool_call" => (name(), &tools::custom_arguments(&item.input.0)),
        "tool_search_call" => (TOOL_SEARCH.into(), &item.arguments),
        // One of OpenAI's own tools, from a conversation that began there.
        kind => (kind.trim_end_matches("_call").into(), item.action.as_ref().unwrap_or(&item.operation)),
    };
    history::call(id, name, arguments)
}

fn thought(item: &Item, path: &str) -> Result<Message, ApiError> {
    let text = |content: Option<&Content<ContentPart>>| match content {
        Some(Content::Parts(entries)) if !entries.is_empty() => {
            with_content(Message::new("assistant", ""), path, content, false).map(|message| Some(message.text()))
        }
        _ => Ok(None),
    };
    let content = text(item.content.as_ref())?;
    let carried = item.encrypted_content.as_deref().and_then(reasoning::decode);
    let summary = text(item.summary.as_ref())?;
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
            push_paragraph(last, next.content);
            if let Some(reasoning) = next.reasoning {
                join_paragraph(last.reasoning.get_or_insert_default(), &reasoning);
            }
            last.tool_calls.extend(next.tool_calls);
            last.loaded_tools.extend(next.loaded_tools);
        }
        _ => messages.push(next),
    }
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
    let read = ResponseInput::deserialize(input).unwrap().messages(Some("Be brief."), &mut Toolbox::openai());
    assert_eq!(read.unwrap(), [system, user, turn, Message::tool_result("a", "9")]);
}

#[test]
fn an_image_keeps_its_place_in_a_joined_message() {
    let mut messages = vec![Message::new("system", "One.")];
    let mut next = Message::new("developer", "See:");
    next.content.push(ingle::Part::Image(ingle::Image::new(Vec::new())));
    append(&mut messages, next);
    assert!(
        matches!(&messages[0].content[..], [ingle::Part::Text(text), ingle::Part::Image(_)] if text == "One.\n\nSee:")
    );
}
