//! Builds a response's output items, and the events that tell a stream of each step.

use std::mem::take;

use ingle::{Ending, Event, Usage};
use serde_json::{Value, json};

use crate::{
    ApiError,
    openai::{choices::finish_reason, logprobs::Logprobs, new_id, timings, unix_seconds},
};

pub struct Output {
    /// With the items that are done.
    pub response: Value,
    /// How many those are.
    done: usize,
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
    Call { name: String, call_id: String },
}

impl Kind {
    /// How its id and the names of its text's events begin.
    fn prefixes(&self) -> (&'static str, &'static str) {
        match self {
            Self::Reasoning => ("rs_", "reasoning_text"),
            Self::Message => ("msg_", "output_text"),
            Self::Call { .. } => ("fc_", "function_call_arguments"),
        }
    }
}

struct Item {
    kind: Kind,
    id: String,
    /// Of a call, its arguments.
    text: String,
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
            Kind::Call { name, call_id } => {
                json!({"type": "function_call", "name": name, "call_id": call_id, "arguments": self.text})
            }
        };
        (item["id"], item["status"]) = (self.id.as_str().into(), status.into());
        item
    }
}

impl Output {
    pub fn new(response: Value, logprobs: Logprobs) -> Self {
        let events = Vec::new();
        let mut output =
            Self { response, done: 0, open: None, logprobs, reasoning_tokens: 0, events, sequence_number: 0 };
        output.tell_state("created");
        output.tell_state("in_progress");
        output
    }

    /// The events since the last call.
    pub fn take_events(&mut self) -> Vec<Value> {
        take(&mut self.events)
    }

    /// `usage` is the reply's up to this event.
    pub fn hear(&mut self, event: Event, usage: Usage) {
        match event {
            Event::Token(scored) => self.logprobs.push(scored),
            Event::Text(text) => self.write(Some(Kind::Message), &text),
            Event::Reasoning(text) => {
                // Thinking comes before anything else.
                self.reasoning_tokens = usage.generated_tokens;
                self.write(Some(Kind::Reasoning), &text);
            }
            Event::ToolCall { name, .. } => self.begin(Kind::Call { name, call_id: new_id("call_") }),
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
        let item = Item { id: new_id(kind.prefixes().0), kind, text: String::new(), logprobs: Vec::new() };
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
        let (mut event, logprobs) = (json!({"delta": text}), self.logprobs.take());
        item.text += text;
        if item.kind == Kind::Message {
            event["logprobs"] = logprobs.clone().into();
            item.logprobs.extend(logprobs);
        }
        self.tell_of(&item, &format!("{}.delta", item.kind.prefixes().1), event);
        self.open = Some(item);
    }

    fn close(&mut self, status: &str) {
        let Some(item) = self.open.take() else { return };
        let event = match &item.kind {
            Kind::Reasoning => json!({"text": item.text}),
            Kind::Message => json!({"text": item.text, "logprobs": item.logprobs}),
            Kind::Call { name, .. } => json!({"name": name, "arguments": item.text}),
        };
        self.tell_of(&item, &format!("{}.done", item.kind.prefixes().1), event);
        if let Some(part) = item.part() {
            self.tell_of(&item, "content_part.done", json!({"part": part}));
        }
        let item = item.json(status, item.part());
        self.tell("output_item.done", json!({"output_index": self.done, "item": item}));
        self.response["output"].as_array_mut().expect("a response begins with an empty list").push(item);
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
        (self.response["status"], self.response[field]) = (status.into(), detail);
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
        (event["item_id"], event["output_index"]) = (item.id.as_str().into(), self.done.into());
        if !matches!(item.kind, Kind::Call { .. }) {
            event["content_index"] = 0.into();
        }
        self.tell(name, event);
    }

    fn tell(&mut self, name: &str, mut event: Value) {
        (event["type"], event["sequence_number"]) = (format!("response.{name}").into(), self.sequence_number.into());
        self.sequence_number += 1;
        self.events.push(event);
    }
}
