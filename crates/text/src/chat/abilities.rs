//! Finds out what a template can do, by giving it small conversations and reading what it writes.

use serde_json::{Value, json};

use crate::CallForm;

/// What a template writes for the call below, white space aside, in each form.
const SAMPLES: [(&str, &CallForm); 5] = [
    (r#"<tool_call>{"name":"probe_call","arguments":{"key":1}"#, &CallForm::HERMES),
    (r#"[TOOL_CALLS][{"name":"probe_call","arguments":{"key":1}"#, &CallForm::MISTRAL),
    (r#"[TOOL_CALLS]probe_call[ARGS]{"key":1}"#, &CallForm::MISTRAL_ARGS),
    (r#"[TOOL_CALLS]probe_call[CALL_ID]call00000[ARGS]{"key":1}"#, &CallForm::MISTRAL_ARGS),
    (r#"{"name":"probe_call","parameters":{"key":1}"#, &CallForm::LLAMA),
];

/// How a template takes the arguments of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arguments {
    Object,
    Text,
}

#[derive(Clone, Debug)]
pub struct Abilities {
    /// With the generic form, the template is told nothing about tools.
    pub form: &'static CallForm,
    /// Absent if it does not write calls.
    pub arguments: Option<Arguments>,
    /// Whether it writes several calls in one message.
    pub parallel_calls: bool,
    pub tool_role: bool,
    pub first_system: bool,
    /// Whether it still shows the first system message when the last message is not the user's. Mistral Nemo's does not.
    pub lasting_system: bool,
    pub later_system: bool,
    /// Whether it takes two of the user's messages in a row.
    pub repeated_user: bool,
}

impl Abilities {
    /// `render` gives nothing where the template fails.
    pub fn probe(source: &str, render: impl Fn(&Value) -> Option<String>) -> Self {
        let written = |messages: Value, tools: &Value| {
            let text = render(&json!({"messages": messages, "tools": tools})).unwrap_or_default();
            text.split_whitespace().collect::<String>()
        };
        let say = |role: &str, content: &str| json!({"role": role, "content": content});
        let shows = |messages: Value| written(messages, &Value::Null).contains("probe_text");
        let (user, system) = (say("user", "Hi"), say("system", "probe_text"));

        let key = json!({"type": "integer", "description": "A key."});
        let parameters = json!({"type": "object", "properties": {"key": key}, "required": ["key"]});
        let function = json!({"name": "probe_tool", "description": "A tool.", "parameters": parameters});
        let tools = json!([{"type": "function", "function": function}]);
        let exchange = |style: Arguments, count: usize| {
            let arguments = if style == Arguments::Object { json!({"key": 1}) } else { json!(r#"{"key": 1}"#) };
            let function = json!({"name": "probe_call", "arguments": arguments});
            let call = json!({"id": "call00000", "type": "function", "function": function});
            let calls = json!({"role": "assistant", "content": "", "tool_calls": vec![call; count]});
            let result = json!({"role": "tool", "content": "probe_text", "tool_call_id": "call00000", "name": "f"});
            written(json!([user, calls, result]), &tools)
        };

        let listing = written(json!([user]), &tools);
        let own = [Arguments::Object, Arguments::Text].into_iter().find_map(|style| {
            let text = exchange(style, 1);
            SAMPLES.iter().find(|(sample, _)| text.contains(sample)).map(|&(_, form)| (form, Some(style)))
        });
        let (form, arguments) = match own {
            _ if !listing.contains("probe_tool") => (&CallForm::GENERIC, None),
            Some(own) => own,
            // These tell the model how to call, and drop the calls that it made.
            None if source.contains("<|tool_call|>") && source.contains("<|start_of_role|>") => {
                (&CallForm::GRANITE, None)
            }
            None if listing.contains(r#"<tool_call>{"name":"#) => (&CallForm::HERMES, None),
            None => (&CallForm::GENERIC, None),
        };
        let style = arguments.unwrap_or(Arguments::Object);
        Self {
            form,
            arguments,
            parallel_calls: arguments.is_none() || exchange(style, 2).matches("probe_call").count() >= 2,
            tool_role: *form != CallForm::GENERIC && exchange(style, 1).contains("probe_text"),
            first_system: shows(json!([system, user])),
            lasting_system: shows(json!([system, user, say("assistant", "Hello")])),
            later_system: shows(json!([user, say("assistant", "Hello"), system, user])),
            repeated_user: shows(json!([user, say("user", "probe_text")])),
        }
    }
}
