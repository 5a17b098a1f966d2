//! Turns messages into those that a template can take. What it cannot write itself goes into their text.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::capabilities::{ArgumentsFormat, Capabilities, ToolListing};
use super::history::{is_system, reported};
use super::tojson::dumps;
use super::{Message, ToolCall};
use crate::reply::python_arguments;
use crate::{CallForm, Notation};

const INTRODUCTION: &str = "You can call these tools:";
const RULE: &str = "To call tools, reply in exactly this form, with one entry for each call:";
const GENERIC_RESULTS: &str = "The results will come in <tool_response> tags. ";
const CONCLUSION: &str = "When you have them, or if no tool is needed, answer in plain text.";
const PHI_SYSTEM: &str = "You are a helpful assistant with some tools.";
/// The user's words after tool results in the generic form. Without them, small models repeat the results or the call.
const AFTER_RESULTS: &str = "Now answer my question in a plain sentence, unless you need another tool.";

/// The variables `messages` and `tools` of a template.
pub struct TemplateInputs {
    pub messages: Value,
    pub tools: Value,
}

/// Makes a template's inputs from messages whose results are [paired](super::history::pair_results). [`join_calls`]
/// must be applied to the messages before the template gets them.
pub fn lay_out(messages: &[Message], tools: Vec<Value>, capabilities: &Capabilities) -> TemplateInputs {
    let opening = messages.iter().take_while(|message| is_system(message)).count();
    let system: Vec<_> = messages[..opening].iter().map(Message::text).collect();
    let generic = *capabilities.form == CallForm::GENERIC;
    let listing = if tools.is_empty() { None } else { Some(capabilities.listing) };
    let system = match listing {
        Some(ToolListing::Text) => introduce(system, &tools, capabilities.form),
        Some(ToolListing::SystemField) if system.is_empty() => vec![PHI_SYSTEM.into()],
        _ if system.is_empty() => system,
        _ => vec![system.join("\n\n")],
    };

    let mut layout = Layout { capabilities, turns: Vec::new(), joins: false, calls: HashMap::new(), count: 0 };
    let mut floating_system = None;
    match listing {
        _ if system.is_empty() => {}
        Some(ToolListing::SystemField) => {
            let tools = dumps(&tools.iter().map(|tool| tool["function"].clone()).collect());
            layout.turns.push(json!({"role": "system", "content": system, "tools": tools}));
        }
        _ if !capabilities.first_system => layout.user(&system.concat(), true),
        _ if !capabilities.lasting_system => floating_system = Some(system),
        _ => layout.turns.push(json!({"role": "system", "content": system})),
    }
    let rest = &messages[opening..];
    for group in rest.chunk_by(|_, next| next.role == "tool") {
        if capabilities.parallel_calls || group[0].tool_calls.len() < 2 {
            for message in group {
                layout.add(message);
            }
        } else {
            for message in split_parallel_calls(&group[0], &group[1..]) {
                layout.add(&message);
            }
        }
        if generic && group.last().is_some_and(|message| message.role == "tool") {
            layout.user(AFTER_RESULTS, true);
        }
    }
    if let Some(system) = floating_system {
        layout.floating_system(&system);
    }
    let tools = if listing == Some(ToolListing::Variable) { tools.into() } else { Value::Null };
    TemplateInputs { messages: layout.turns.into(), tools }
}

/// Joins each content that is a list of texts. Every second one is a form's own, and may hold control tokens, so it is
/// taken from the messages as [`lay_out`] gave them.
pub fn join_calls(messages: &mut Value, laid_out: &Value) {
    for (index, message) in messages.as_array_mut().into_iter().flatten().enumerate() {
        let Some(parts) = message["content"].as_array().filter(|parts| parts.iter().all(Value::is_string)) else {
            continue;
        };
        let part = |(place, part)| if place % 2 == 1 { &laid_out[index]["content"][place] } else { part };
        message["content"] = parts.iter().enumerate().map(part).filter_map(Value::as_str).collect::<String>().into();
    }
}

/// Writes `text` and then `calls`, each a name and arguments, in `form`, as the parts that [`join_calls`] joins.
fn write_calls(text: &str, calls: &[(&str, &Value)], form: &CallForm) -> Vec<String> {
    const NAME: &str = r#"{"name": ""#;
    const ARGUMENTS: &str = r#"", "arguments": "#;
    // What comes first, before and after each name, after each call's arguments, between two calls, and last.
    // A `#` after a name stands for the call's index.
    let [open, before, after, end, between, close] = match form {
        _ if *form == CallForm::HERMES => ["", "<tool_call>\n{\"name\": \"", ARGUMENTS, "}\n</tool_call>", "\n", ""],
        _ if *form == CallForm::GRANITE => ["<|tool_call|>[", NAME, ARGUMENTS, "}", ", ", "]"],
        _ if *form == CallForm::PHI => ["<|tool_call|>[", NAME, ARGUMENTS, "}", ", ", "]<|/tool_call|>"],
        _ if *form == CallForm::LFM2 => ["<|tool_call_start|>[", "", "", "", ", ", "]<|tool_call_end|>"],
        _ if *form == CallForm::DEEPSEEK => [
            form.openers[0],
            "<｜tool▁call▁begin｜>",
            "<｜tool▁sep｜>",
            "<｜tool▁call▁end｜>",
            "",
            "<｜tool▁calls▁end｜>",
        ],
        _ if *form == CallForm::DEEPSEEK_FENCED => {
            let before = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>";
            [form.openers[0], before, "\n```json\n", "\n```<｜tool▁call▁end｜>", "\n", "<｜tool▁calls▁end｜>"]
        }
        _ if *form == CallForm::KIMI => {
            let after = ":#<|tool_call_argument_begin|>";
            [
                form.openers[0],
                "<|tool_call_begin|>functions.",
                after,
                "<|tool_call_end|>",
                "",
                "<|tool_calls_section_end|>",
            ]
        }
        _ => ["<tool_call>[", NAME, ARGUMENTS, "}", ", ", "]</tool_call>"],
    };
    let mut parts = vec![text.to_owned()];
    for (index, (name, arguments)) in calls.iter().enumerate() {
        let lead = if index == 0 { [open, before].concat() } else { [end, between, before].concat() };
        let arguments = if form.notation == Notation::Python { python_arguments(arguments) } else { dumps(arguments) };
        parts.extend([lead, (*name).to_owned(), after.replace('#', &index.to_string()), arguments]);
    }
    parts.push([end, close].concat());
    parts
}

/// The parts of a system prompt that ends by listing the tools and showing a call.
fn introduce(mut system: Vec<String>, tools: &[Value], form: &CallForm) -> Vec<String> {
    let lines: Vec<_> = tools.iter().map(|tool| dumps(&tool["function"])).collect();
    system.push(format!("{INTRODUCTION}\n{}\n\n{RULE}\n", lines.join("\n")));
    let mut parts = write_calls(&system.join("\n\n"), &[("tool_name", &json!({"argument_name": "value"}))], form);
    let results = if *form == CallForm::GENERIC { GENERIC_RESULTS } else { "The results will follow. " };
    parts.push(["\n", results, CONCLUSION].concat());
    parts
}

/// A message for each call, each followed by its result.
fn split_parallel_calls(message: &Message, results: &[Message]) -> Vec<Message> {
    let mut results = results.iter().cloned();
    let mut messages = Vec::new();
    for call in &message.tool_calls {
        let is_first = messages.is_empty();
        let said = if is_first { message.text() } else { String::new() };
        let reasoning = if is_first { message.reasoning.clone() } else { None };
        messages.push(Message { reasoning, tool_calls: vec![call.clone()], ..Message::new("assistant", said) });
        messages.extend(results.next());
    }
    messages.extend(results);
    messages
}

/// A tool call as the template was given it.
#[derive(Clone)]
struct GivenCall {
    id: String,
    name: String,
}

/// The messages for a template, while they are being made.
struct Layout<'a> {
    capabilities: &'a Capabilities,
    turns: Vec<Value>,
    /// Whether the last turn was made the user's from another role's message, so that the user's next joins it.
    joins: bool,
    /// The tool calls so far, by their ids in the conversation.
    calls: HashMap<String, GivenCall>,
    count: usize,
}

impl Layout<'_> {
    fn add(&mut self, message: &Message) {
        let content = &message.text();
        match message.role.as_str() {
            "user" => self.user(content, false),
            "assistant" => self.assistant(message),
            "tool"
                if self.capabilities.tool_role.is_some()
                    && (message.tool_call_id.is_some() || self.capabilities.orphan_result) =>
            {
                let id = message.tool_call_id.as_deref().unwrap_or_default();
                let GivenCall { id, name } = match self.calls.get(id) {
                    Some(call) => call.clone(),
                    None => GivenCall { id: self.id(id, ""), name: String::new() },
                };
                let role = self.capabilities.tool_role;
                self.turns.push(json!({"role": role, "content": content, "tool_call_id": id, "name": name}));
            }
            "tool" => self.user(&reported(content), true),
            _ if self.capabilities.later_system => self.turns.push(json!({"role": "system", "content": content})),
            _ => self.later_system(content),
        }
    }

    /// Adds a later system message that the template has no role for. After a result it joins that result: a turn of
    /// the user's would end the round of calls, and templates drop the reasoning of earlier rounds.
    fn later_system(&mut self, text: &str) {
        let result = self.turns.last_mut().filter(|last| last["role"].as_str() == self.capabilities.tool_role);
        match result.map(|result| &mut result["content"]) {
            Some(Value::String(content)) => content.extend(["\n\n", text]),
            _ => self.user(text, true),
        }
    }

    /// Adds the system prompt for a template that writes it into the user's last turn, but only if no other follows. It
    /// stays in that turn through the round of calls, so that each of the round's prompts extends the one before.
    fn floating_system(&mut self, system: &[String]) {
        match self.turns.iter().rposition(|turn| turn["role"] == "user") {
            Some(last) if last + 1 == self.turns.len() => {
                self.turns.insert(0, json!({"role": "system", "content": system}));
            }
            Some(last) => {
                let question = self.turns[last]["content"].as_str().unwrap_or_default();
                self.turns[last]["content"] = format!("{}\n\n{question}", system.concat()).into();
            }
            None => self.turns.insert(0, json!({"role": "user", "content": system.concat()})),
        }
    }

    fn user(&mut self, text: &str, converted: bool) {
        let joins = converted || self.joins || !self.capabilities.repeated_user;
        if joins
            && let Some(last) = self.turns.last_mut()
            && last["role"] == "user"
            && let Value::String(content) = &mut last["content"]
        {
            content.extend(["\n\n", text]);
        } else {
            self.turns.push(json!({"role": "user", "content": text}));
        }
        self.joins = converted;
    }

    fn assistant(&mut self, message: &Message) {
        let tool_calls = &message.tool_calls;
        let mut content = message.text();
        let mut reasoning = message.reasoning.clone();
        if self.capabilities.text_is_reasoning && !tool_calls.is_empty() && !content.is_empty() {
            let text = std::mem::take(&mut content);
            reasoning = Some(match reasoning {
                Some(thought) => format!("{thought}\n\n{text}"),
                None => text,
            });
        }
        let mut turn = json!({"role": "assistant", "content": content});
        let calls: Vec<_> = tool_calls.iter().map(|call| self.call(call)).collect();
        match self.capabilities.arguments {
            _ if calls.is_empty() => {}
            Some(_) => turn["tool_calls"] = calls.into(),
            None => {
                let named =
                    tool_calls.iter().zip(&calls).map(|(call, laid)| (&*call.name, &laid["function"]["arguments"]));
                let text = if content.is_empty() { content } else { content + "\n" };
                turn["content"] = write_calls(&text, &Vec::from_iter(named), self.capabilities.form).into();
            }
        }
        if let Some(thought) = reasoning {
            self.capabilities.reasoning.put(&thought, &mut turn);
        }
        self.turns.push(turn);
    }

    fn call(&mut self, ToolCall { id, name, arguments }: &ToolCall) -> Value {
        let mut arguments = match arguments.trim() {
            "" => json!({}),
            // Many templates go through the arguments one by one, so they must be an object.
            text => serde_json::from_str(text)
                .ok()
                .filter(Value::is_object)
                .unwrap_or_else(|| json!({"invalid_json": text})),
        };
        if self.capabilities.arguments == Some(ArgumentsFormat::Text) {
            arguments = dumps(&arguments).into();
        }
        let given = self.id(id, name);
        self.calls.insert(id.clone(), GivenCall { id: given.clone(), name: name.clone() });
        json!({"id": given, "type": "function", "function": {"name": name, "arguments": arguments}})
    }

    /// The id that the template is given for a call of the tool `name`. Mistral's templates require nine letters and
    /// digits, and Kimi's show the id in place of the name.
    fn id(&mut self, id: &str, name: &str) -> String {
        self.count += 1;
        match self.capabilities.form {
            form if [CallForm::MISTRAL, CallForm::MISTRAL_ARGS].contains(form) => {
                format!("call{:05}", self.count % 100_000)
            }
            form if *form == CallForm::KIMI => format!("functions.{name}:{}", self.count - 1),
            _ => id.into(),
        }
    }
}
