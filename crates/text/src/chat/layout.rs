//! Turns messages into those that a template can take. What it cannot write itself goes into their text.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::abilities::{Abilities, Arguments};
use super::tojson::dumps;
use super::{Message, ToolCall};
use crate::CallForm;

const GENERIC_INTRODUCTION: &str = "You can call these tools:";
const GENERIC_RULES: &str = "To call tools, reply in exactly this form, with one entry for each call:\n\
    <tool_call>[{\"name\": \"tool_name\", \"arguments\": {\"argument_name\": \"value\"}}]</tool_call>\n\
    The results will come in <tool_response> tags. When you have them, or if no tool is needed, answer in plain text.";
/// Without it, small models repeat the results or the call.
const AFTER_RESULTS: &str = "Now answer my question in a plain sentence, unless you need another tool.";

/// The `messages` and `tools` of a template. [`join_calls`] must be applied to the messages before it gets them.
pub fn lay_out(messages: &[Message], tools: Vec<Value>, abilities: &Abilities) -> (Value, Value) {
    let opening = messages.iter().take_while(|message| is_system(message)).count();
    let mut system: Vec<_> = messages[..opening].iter().map(|message| message.content.clone()).collect();
    let generic = *abilities.form == CallForm::GENERIC;
    if generic && !tools.is_empty() {
        let lines: Vec<_> = tools.iter().map(|tool| dumps(&tool["function"])).collect();
        system.push(format!("{GENERIC_INTRODUCTION}\n{}\n\n{GENERIC_RULES}", lines.join("\n")));
    }

    let mut layout = Layout { abilities, turns: Vec::new(), joins: false, calls: HashMap::new(), count: 0 };
    let ends_with_user = messages.last().is_some_and(|message| message.role == "user");
    let shows_system = abilities.first_system && (ends_with_user || abilities.lasting_system);
    match system.join("\n\n") {
        _ if system.is_empty() => {}
        text if shows_system => layout.turns.push(json!({"role": "system", "content": text})),
        text => layout.user(&text, true),
    }
    let rest = &messages[opening..];
    for group in rest.chunk_by(|_, next| next.role == "tool") {
        match abilities.parallel_calls || group[0].tool_calls.len() < 2 {
            true => group.iter().for_each(|message| layout.add(message)),
            false => one_by_one(&group[0], &group[1..]).iter().for_each(|message| layout.add(message)),
        }
        if generic && group.last().is_some_and(|message| message.role == "tool") {
            layout.user(AFTER_RESULTS, true);
        }
    }
    (layout.turns.into(), if generic || tools.is_empty() { Value::Null } else { tools.into() })
}

/// Puts the form's markers around the calls that are written as text. Unlike that text, they may be control tokens.
pub fn join_calls(messages: &mut Value, form: &CallForm) {
    for content in messages.as_array_mut().into_iter().flatten().filter_map(|message| message.get_mut("content")) {
        let Some(parts) = content.as_array() else { continue };
        let parts: Vec<_> = parts.iter().filter_map(Value::as_str).collect();
        let (text, calls) = (parts[0], &parts[1..]);
        let calls = match form {
            _ if *form == CallForm::HERMES => {
                format!("<tool_call>\n{}\n</tool_call>", calls.join("\n</tool_call>\n<tool_call>\n"))
            }
            _ if *form == CallForm::GRANITE => format!("<|tool_call|>[{}]", calls.join(", ")),
            _ => format!("<tool_call>[{}]</tool_call>", calls.join(", ")),
        };
        *content = [text, if text.is_empty() { "" } else { "\n" }, &calls].concat().into();
    }
}

fn is_system(message: &Message) -> bool {
    matches!(message.role.as_str(), "system" | "developer")
}

/// A message for each call, each followed by its result.
fn one_by_one(message: &Message, results: &[Message]) -> Vec<Message> {
    let mut pending: HashMap<_, Vec<_>> = HashMap::new();
    for (index, result) in results.iter().enumerate().rev() {
        pending.entry(result.tool_call_id.as_ref()).or_default().push(index);
    }
    let mut results: Vec<_> = results.iter().cloned().map(Some).collect();
    let mut messages = Vec::new();
    for call in &message.tool_calls {
        let said = if messages.is_empty() { message.content.as_str() } else { "" };
        messages.push(Message { tool_calls: vec![call.clone()], ..Message::new("assistant", said) });
        messages.extend(pending.get_mut(&Some(&call.id)).and_then(Vec::pop).and_then(|index| results[index].take()));
    }
    messages.extend(results.into_iter().flatten());
    messages
}

struct Layout<'a> {
    abilities: &'a Abilities,
    turns: Vec<Value>,
    /// Whether the last turn was made the user's from another role's message, so that the user's next joins it.
    joins: bool,
    /// For each id so far, the id that the template is given and the tool's name.
    calls: HashMap<String, (String, String)>,
    count: usize,
}

impl Layout<'_> {
    fn add(&mut self, message: &Message) {
        let content = &message.content;
        match message.role.as_str() {
            "user" => self.user(content, false),
            "assistant" => self.assistant(message),
            "tool" if self.abilities.tool_role => {
                let id = message.tool_call_id.as_deref().unwrap_or_default();
                let (id, name) = self.calls.get(id).cloned().unwrap_or_else(|| (self.id(id), String::new()));
                self.turns.push(json!({"role": "tool", "content": content, "tool_call_id": id, "name": name}));
            }
            "tool" => self.user(&format!("<tool_response>\n{content}\n</tool_response>"), true),
            _ if self.abilities.later_system => self.turns.push(json!({"role": "system", "content": content})),
            _ => self.user(content, true),
        }
    }

    fn user(&mut self, text: &str, converted: bool) {
        let joins = converted || self.joins || !self.abilities.repeated_user;
        match self.turns.last_mut().filter(|last| joins && last["role"] == "user").map(|last| &mut last["content"]) {
            Some(Value::String(content)) => content.extend(["\n\n", text]),
            _ => self.turns.push(json!({"role": "user", "content": text})),
        }
        self.joins = converted;
    }

    fn assistant(&mut self, Message { content, reasoning, tool_calls, .. }: &Message) {
        let mut turn = json!({"role": "assistant", "content": content});
        if let Some(reasoning) = reasoning {
            turn["reasoning_content"] = reasoning.as_str().into();
        }
        let calls: Vec<_> = tool_calls.iter().map(|call| self.call(call)).collect();
        match self.abilities.arguments {
            _ if calls.is_empty() => {}
            Some(_) => turn["tool_calls"] = calls.into(),
            None => {
                let calls = calls.iter().map(|call| dumps(&call["function"]));
                turn["content"] = std::iter::once(content.clone()).chain(calls).collect();
            }
        }
        self.turns.push(turn);
    }

    fn call(&mut self, ToolCall { id, name, arguments }: &ToolCall) -> Value {
        let mut arguments = match arguments.trim() {
            "" => json!({}),
            text => serde_json::from_str(text).ok().filter(Value::is_object).unwrap_or_else(|| text.into()),
        };
        if self.abilities.arguments == Some(Arguments::Text) {
            arguments = dumps(&arguments).into();
        }
        let given = self.id(id);
        self.calls.insert(id.clone(), (given.clone(), name.clone()));
        json!({"id": given, "type": "function", "function": {"name": name, "arguments": arguments}})
    }

    /// Mistral's templates insist on nine letters and digits.
    fn id(&mut self, id: &str) -> String {
        self.count += 1;
        let mistral = [CallForm::MISTRAL, CallForm::MISTRAL_ARGS].contains(self.abilities.form);
        if mistral { format!("call{:05}", self.count % 100_000) } else { id.into() }
    }
}
