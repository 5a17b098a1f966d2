//! Builds a response's output items, and the events that tell a stream of each step.

use std::mem::take;

use ingle::{Ending, Event, Usage};
use serde_json::{Map, Value, json};

use crate::{
    ApiError,
    openai::{choices::finish_reason, logprobs::Logprobs, new_id, timings, unix_seconds},
    reasoning,
    tools::{self, Declared, InputReader, Toolbox},
};

pub struct Output {
    /// With the items that are done.
    pub response: Value,
    /// How many those are.
    done: usize,
    /// Whether reasoning also comes as `encrypted_content`, which is all that some clients send back.
    pub encodes_reasoning: bool,
    toolbox: Toolbox,
    open: Option<Item>,
    logprobs: Logprobs,
    reasoning_tokens: usize,
    events: Vec<Value>,
    sequence_number: usize,
}

#[derive(PartialEq)]
enum Kind {
    Reasoning,
    Message,
    Call { tool: Declared, call_id: String },
}

impl Kind {
    fn id_prefix(&self) -> &'static str {
        match self {
            Self::Reasoning => "rs_",
            Self::Message => "msg_",
            Self::Call { tool, .. } => match tool.kind {
                tools::Kind::Function => "fc_",
                tools::Kind::Custom => "ctc_",
                tools::Kind::Search => "tsc_",
            },
        }
    }

    /// How the names of its text's events begin. A search has none.
    fn event_prefix(&self) -> Option<&'static str> {
        match self {
            Self::Reasoning => Some("reasoning_text"),
            Self::Message => Some("output_text"),
            Self::Call { tool, .. } => match tool.kind {
                tools::Kind::Function => Some("function_call_arguments"),
                tools::Kind::Custom => Some("custom_tool_call_input"),
                tools::Kind::Search => None,
            },
        }
    }
}

struct Item {
    kind: Kind,
    id: String,
    /// Of a call, its arguments or its input.
    text: String,
    /// Reads the arguments of a custom tool's call.
    input: Option<InputReader>,
    logprobs: Vec<Value>,
}

impl Item {
    /// Its one content part. A call has none.
    fn part(&self) -> Option<Value> {
        let Self { text, logprobs, .. } = self;
        match self.kind {
            Kind::Reasoning => Some(json!({"type": "reasoning_text", "text": text})),
            Kind::Message => {
                Some(json!({"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs}))
            }
            Kind::Call { .. } => None,
        }
    }

    fn json(&self, status: &str, part: Option<Value>) -> Value {
        let content = part.as_slice();
        let mut item = match &self.kind {
            Kind::Reasoning => json!({"type": "reasoning", "summary": [], "content": content}),
            Kind::Message => json!({"type": "message", "role": "assistant", "content": content}),
            Kind::Call { tool, call_id } => self.call(tool, call_id),
        };
        item["id"] = self.id.as_str().into();
        item["status"] = status.into();
        item
    }

    fn call(&self, Declared { kind, namespace, name }: &Declared, call_id: &str) -> Value {
        let mut call = match kind {
            tools::Kind::Function => json!({"type": "function_call", "name": name, "arguments": self.text}),
            tools::Kind::Custom => json!({"type": "custom_tool_call", "name": name, "input": self.text}),
            tools::Kind::Search => {
                let arguments: Map<_, _> = serde_json::from_str(&self.text).unwrap_or_default();
                json!({"type": "tool_search_call", "execution": "client", "arguments": arguments})
            }
        };
        call["call_id"] = call_id.into();
        if let Some(namespace) = namespace {
            call["namespace"] = namespace.as_str().into();
        }
        call
    }
}

impl Output {
    pub fn new(response: Value, logprobs: Logprobs, toolbox: Toolbox) -> Self {
        let mut output = Self {
            response,
            done: 0,
            encodes_reasoning: false,
            toolbox,
            open: None,
            logprobs,
            reasoning_tokens: 0,
            events: Vec::new(),
            sequence_number: 0,
        };
        output.tell_state("created");
        output.tell_state("in_progress");
        output
    }

    /// The events since the last call.
    pub fn take_events(&mut self) -> Vec<Value> {
        take(&mut self.events)
    }

    /// `usage` is the reply's up to this event.
    pub fn on_event(&mut self, event: Event, usage: Usage) {
        match event {
            Event::Token(scored) => self.logprobs.push(scored),
            Event::Text(text) => self.write(Some(Kind::Message), &text),
            Event::Reasoning(text) => {
                // Thinking comes before anything else.
                self.reasoning_tokens = usage.generated_tokens;
                self.write(Some(Kind::Reasoning), &text);
            }
            Event::ToolCall { name, .. } => {
                self.begin(Kind::Call { tool: self.toolbox.called(name), call_id: new_id("call_") })
            }
            Event::ToolArguments { text, .. } => self.write(None, &text),
            Event::End(ending) => self.end(ending, usage),
            _ => {}
        }
    }

    pub fn fail(&mut self, error: &ApiError) {
        self.close("incomplete");
        self.response["status"] = "failed".into();
        self.response["error"] = json!({"code": "server_error", "message": error.message});
        self.tell_state("failed");
    }

    fn begin(&mut self, kind: Kind) {
        self.close("completed");
        let is_custom = matches!(&kind, Kind::Call { tool, .. } if tool.kind == tools::Kind::Custom);
        let input = is_custom.then(InputReader::default);
        let item = Item { id: new_id(kind.id_prefix()), kind, text: String::new(), input, logprobs: Vec::new() };
        self.tell("output_item.added", json!({"output_index": self.done, "item": item.json("in_progress", None)}));
        if let Some(part) = item.part() {
            self.tell_of(&item, "content_part.added", json!({"part": part}));
        }
        self.open = Some(item);
    }

    /// Adds to the open item, or to a new one if that is not of this `kind`.
    fn write(&mut self, kind: Option<Kind>, text: &str) {
        if let Some(kind) = kind.filter(|kind| self.open.as_ref().is_none_or(|item| item.kind != *kind)) {
            self.begin(kind);
        }
        let Some(mut item) = self.open.take() else { return };
        let text = item.input.as_mut().map_or_else(|| text.into(), |reader| reader.push(text));
        let mut event = json!({"delta": text});
        let logprobs = self.logprobs.take();
        item.text += &text;
        if item.kind == Kind::Message {
            event["logprobs"] = logprobs.clone().into();
            item.logprobs.extend(logprobs);
        }
        if let Some(prefix) = item.kind.event_prefix().filter(|_| !text.is_empty()) {
            self.tell_of(&item, &format!("{prefix}.delta"), event);
        }
        self.open = Some(item);
    }

    fn close(&mut self, status: &str) {
        let Some(item) = self.open.take() else { return };
        let event = match &item.kind {
            Kind::Reasoning => json!({"text": item.text}),
            Kind::Message => json!({"text": item.text, "logprobs": item.logprobs}),
            Kind::Call { .. } if item.input.is_some() => json!({"input": item.text}),
            Kind::Call { tool, .. } => json!({"name": tool.name, "arguments": item.text}),
        };
        if let Some(prefix) = item.kind.event_prefix() {
            self.tell_of(&item, &format!("{prefix}.done"), event);
        }
        if let Some(part) = item.part() {
            self.tell_of(&item, "content_part.done", json!({"part": part}));
        }
        let mut whole = item.json(status, item.part());
        if item.kind == Kind::Reasoning && self.encodes_reasoning {
            whole["encrypted_content"] = reasoning::encode(&item.text).into();
        }
        self.tell("output_item.done", json!({"output_index": self.done, "item": whole}));
        self.response["output"].as_array_mut().expect("a response begins with an empty list").push(whole);
        self.done += 1;
    }

    fn end(&mut self, ending: Ending, usage: Usage) {
        if self.open.is_none() {
            self.begin(Kind::Message);
        }
        let (status, field, detail) = match finish_reason(ending) {
            "stop" => ("completed", "completed_at", unix_seconds().into()),
            _ => ("incomplete", "incomplete_details", json!({"reason": "max_output_tokens"})),
        };
        self.close(status);
        self.response["status"] = status.into();
        self.response[field] = detail;
        self.response["usage"] = json!({
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": {
                "cached_tokens": usage.reused_tokens,
                "cache_write_tokens": usage.prompt_tokens.saturating_sub(usage.reused_tokens),
            },
            "output_tokens": usage.generated_tokens,
            "output_tokens_details": {"reasoning_tokens": self.reasoning_tokens},
            "total_tokens": usage.prompt_tokens + usage.generated_tokens,
        });
        self.response["timings"] = timings(&usage);
        self.tell_state(status);
    }

    fn tell_state(&mut self, name: &str) {
        self.tell(name, json!({"response": self.response}));
    }

    fn tell_of(&mut self, item: &Item, name: &str, mut event: Value) {
        event["item_id"] = item.id.as_str().into();
        event["output_index"] = self.done.into();
        if !matches!(item.kind, Kind::Call { .. }) {
            event["content_index"] = 0.into();
        }
        self.tell(name, event);
    }

    fn tell(&mut self, name: &str, mut event: Value) {
        event["type"] = format!("response.{name}").into();
        event["sequence_number"] = self.sequence_number.into();
        self.sequence_number += 1;
        self.events.push(event);
    }
}
