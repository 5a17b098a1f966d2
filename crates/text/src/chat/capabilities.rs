//! Detects a chat template's capabilities, by rendering small conversations and reading what it writes.

use serde_json::{Value, json};

use crate::{CallForm, Tokenizer};

/// What a template writes for the probe's tool call, white space aside, in each form.
const SAMPLES: [(&str, &CallForm); 16] = [
    (r#"<tool_call>{"name":"probe_call","arguments":{"key":1}"#, &CallForm::HERMES),
    (r#"<TOOLCALL>[{"name":"probe_call","arguments":{"key":1}"#, &CallForm::NEMOTRON),
    (r#"[TOOL_CALLS][{"name":"probe_call","arguments":{"key":1}"#, &CallForm::MISTRAL),
    (r#"[TOOL_CALLS]probe_call[ARGS]{"key":1}"#, &CallForm::MISTRAL_ARGS),
    (r#"[TOOL_CALLS]probe_call[CALL_ID]call00000[ARGS]{"key":1}"#, &CallForm::MISTRAL_ARGS),
    (r#"{"name":"probe_call","parameters":{"key":1}"#, &CallForm::LLAMA),
    ("<tool_call><function=probe_call><parameter=key>1</parameter>", &CallForm::QWEN_XML),
    ("<tool_call>probe_call<arg_key>key</arg_key><arg_value>1</arg_value>", &CallForm::GLM),
    ("<|tool_call>call:probe_call{key:1}", &CallForm::GEMMA),
    ("<|tool_call_start|>[probe_call(key=1)]", &CallForm::LFM2),
    (r#"<｜tool▁call▁begin｜>probe_call<｜tool▁sep｜>{"key":1}"#, &CallForm::DEEPSEEK),
    (
        r#"<｜DSML｜function_calls><｜DSML｜invokename="probe_call"><｜DSML｜parametername="key"string="false">1<"#,
        &CallForm::DSML,
    ),
    (r#"<minimax:tool_call><invokename="probe_call"><parametername="key">1<"#, &CallForm::MINIMAX),
    (r#"<|tool_call_begin|>functions.probe_call:0<|tool_call_argument_begin|>{"key":1}"#, &CallForm::KIMI),
    ("<function_calls>probe_call(key=1)", &CallForm::OLMO),
    (r#"to=functions.probe_call<|channel|>commentaryjson<|message|>{"key":1}"#, &CallForm::HARMONY),
];

/// Where a template takes the tools.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolListing {
    /// In the template's variable `tools`.
    Variable,
    /// As JSON text, in the field `tools` of the system message.
    SystemField,
    /// Nowhere, so they go into the system message's text.
    Text,
}

/// Where a template takes an assistant's reasoning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReasoningFormat {
    /// In the message's field of this name.
    Field(&'static str),
    /// In a list of blocks, in place of the content.
    Block,
}

impl ReasoningFormat {
    const ALL: [Self; 3] = [Self::Field("reasoning_content"), Self::Field("thinking"), Self::Block];

    pub fn put(self, thought: &str, turn: &mut Value) {
        match self {
            Self::Field(name) => turn[name] = thought.into(),
            Self::Block => {
                turn["content"] =
                    json!([{"type": "thinking", "thinking": thought}, {"type": "text", "text": turn["content"]}])
            }
        }
    }
}

/// How a template takes the arguments of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArgumentsFormat {
    Object,
    Text,
}

/// What a chat template can render by itself. [`lay_out`](super::layout::lay_out) makes up for the rest.
#[derive(Clone, Debug)]
pub struct Capabilities {
    pub form: &'static CallForm,
    pub listing: ToolListing,
    pub reasoning: ReasoningFormat,
    /// Whether the text of a message with tool calls has no place before them but in the reasoning.
    pub text_is_reasoning: bool,
    /// How the template takes a call's arguments, or `None` if it does not write tool calls.
    pub arguments: Option<ArgumentsFormat>,
    /// Whether the template writes several tool calls in one message.
    pub parallel_calls: bool,
    /// The role of a tool's result, if the template has one.
    pub tool_role: Option<&'static str>,
    /// Whether the template shows a tool result that answers no call.
    pub orphan_result: bool,
    /// Whether the template shows a system message that opens the conversation.
    pub first_system: bool,
    /// Whether the template still shows the first system message when the last message is not the user's. Mistral
    /// Nemo's does not.
    pub lasting_system: bool,
    /// Whether the template shows a later system message in its place. DeepSeek-R1's would put it in place of the
    /// first.
    pub later_system: bool,
    /// Whether the template takes two user messages in a row.
    pub repeated_user: bool,
}

/// Which parts of an assistant's message a template writes before its tool call.
struct BeforeCall {
    reasoning: bool,
    text: bool,
}

impl Capabilities {
    /// Detects the capabilities of the template with this `source`. `render` returns `None` where the template fails.
    pub fn probe(source: &str, tokenizer: &Tokenizer, render: impl Fn(&Value) -> Option<String>) -> Self {
        let written = |messages: Value, tools: &Value| {
            let text = render(&json!({"messages": messages, "tools": tools})).unwrap_or_default();
            text.split_whitespace().collect::<String>()
        };
        let say = |role: &str, content: &str| json!({"role": role, "content": content});
        let shows = |messages: Value| written(messages, &Value::Null).contains("probe_text");
        let user = say("user", "Hi");
        let system = say("system", "probe_text");

        let key = json!({"type": "integer", "description": "A key."});
        let parameters = json!({"type": "object", "properties": {"key": key}, "required": ["key"]});
        let function = json!({"name": "probe_tool", "description": "A tool.", "parameters": parameters});
        let tools = json!([{"type": "function", "function": function}]);
        // Kimi's templates write a call's id, and not its name.
        let id = if source.contains("<|tool_call_argument_begin|>") { "functions.probe_call:0" } else { "call00000" };
        let calling = |style: ArgumentsFormat, count: usize| {
            let arguments = if style == ArgumentsFormat::Object { json!({"key": 1}) } else { json!(r#"{"key": 1}"#) };
            let function = json!({"name": "probe_call", "arguments": arguments});
            let call = json!({"id": id, "type": "function", "function": function});
            json!({"role": "assistant", "content": "", "tool_calls": vec![call; count]})
        };
        let result = json!({"role": "tool", "content": "probe_text", "tool_call_id": id, "name": "f"});
        let exchange = |style, count| written(json!([user, calling(style, count), result]), &tools);

        let listing = written(json!([user]), &tools);
        let detected = [ArgumentsFormat::Object, ArgumentsFormat::Text].into_iter().find_map(|style| {
            let text = exchange(style, 1);
            SAMPLES.iter().find(|(sample, _)| text.contains(sample)).map(|&(_, form)| (form, Some(style)))
        });
        let place = match listing.contains("probe_tool") {
            true => ToolListing::Variable,
            false if shows(json!([{"role": "system", "content": "", "tools": "probe_text"}, user])) => {
                ToolListing::SystemField
            }
            false => ToolListing::Text,
        };
        let has_token = |form: &CallForm| tokenizer.has_added(form.openers[0]);
        let (form, arguments) = match detected {
            // DeepSeek's templates leave the list to the system prompt. Those of V3 and R1 garble calls, too.
            Some((form, arguments)) if *form == CallForm::DEEPSEEK => (form, arguments),
            None if source.contains("```json") && has_token(&CallForm::DEEPSEEK) => (&CallForm::DEEPSEEK_FENCED, None),
            None if place == ToolListing::SystemField && has_token(&CallForm::PHI) => (&CallForm::PHI, None),
            _ if place != ToolListing::Variable => (&CallForm::GENERIC, None),
            Some(detected) => detected,
            // These tell the model how to call, and drop the calls that it made.
            None if source.contains("<|tool_call|>") && source.contains("<|start_of_role|>") => {
                (&CallForm::GRANITE, None)
            }
            None if listing.contains(r#"<tool_call>{"name":"#) => (&CallForm::HERMES, None),
            None if has_token(&CallForm::LFM2) => (&CallForm::LFM2, None),
            None if has_token(&CallForm::KIMI) => (&CallForm::KIMI, None),
            None => (&CallForm::GENERIC, None),
        };
        let style = arguments.unwrap_or(ArgumentsFormat::Object);
        // A list that is printed whole escapes the line break, so the probe's reasoning has one.
        let before_call = |reasoning: ReasoningFormat, content: &str| {
            let mut turn = calling(style, 1);
            turn["content"] = content.into();
            reasoning.put("probe\nthought", &mut turn);
            let text = written(json!([user, turn, result]), &tools);
            let before = text.split_once("probe_call").map_or("", |(before, _)| before);
            BeforeCall { reasoning: before.contains("probethought"), text: before.contains("probe_said") }
        };
        let reasoning = ReasoningFormat::ALL.into_iter().find(|&reasoning| before_call(reasoning, "").reasoning);
        let with_later_system =
            written(json!([say("system", "probe_first"), user, say("assistant", "Hello"), system, user]), &Value::Null);
        let tool_role = if *form == CallForm::GENERIC || !exchange(style, 1).contains("probe_text") {
            None
        } else if *form == CallForm::PHI {
            Some("tool_response")
        } else {
            Some("tool")
        };
        Self {
            form,
            listing: if *form == CallForm::GENERIC { ToolListing::Text } else { place },
            reasoning: reasoning.unwrap_or(ReasoningFormat::ALL[0]),
            text_is_reasoning: reasoning.is_some_and(|reasoning| !before_call(reasoning, "probe_said").text),
            arguments,
            parallel_calls: arguments.is_none() || exchange(style, 2).matches("probe_call").count() >= 2,
            tool_role,
            orphan_result: written(json!([user, say("assistant", "Hello"), result]), &tools).contains("probe_text"),
            first_system: shows(json!([system, user])),
            lasting_system: shows(json!([system, user, say("assistant", "Hello")])),
            later_system: ["probe_first", "Hello", "probe_text"]
                .map(|word| with_later_system.find(word))
                .is_sorted_by(|a, b| a.is_some() && a < b),
            repeated_user: shows(json!([user, say("user", "probe_text")])),
        }
    }
}
