//! Builds a response's output items, and the events that tell a stream of each step.

use std::mem::take;

use ingle::{Ending, Event, Usage};

use super::reply::{
    Change, IncompleteDetails, InputTokensDetails, OutputBody, OutputItem, OutputPart, OutputTokensDetails, Response,
    ResponseError, ResponseEvent, ResponseUsage, Status,
};
use crate::{
    ApiError,
    literal::AssistantRole,
    openai::{
        TokenLogprobs,
        choices::{FinishReason, finish_reason},
        logprobs::Logprobs,
        new_id, timings, unix_seconds,
    },
    reasoning,
    tools::{self, Declared, InputReader, Toolbox},
};

pub struct Output {
    /// The response, with the items that are done.
    pub response: Response,
    /// Whether reasoning also comes as `encrypted_content`, which is all that some clients send back.
    pub encodes_reasoning: bool,
    toolbox: Toolbox,
    open: Option<Item>,
    logprobs: Logprobs,
    reasoning_tokens: usize,
    events: Vec<ResponseEvent>,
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
}

struct Item {
    kind: Kind,
    id: String,
    /// The item's text, which for a call is its arguments or its input.
    text: String,
    /// Reads the arguments of a custom tool's call.
    input: Option<InputReader>,
    logprobs: Vec<TokenLogprobs>,
}

impl Item {
    /// The item's one content part. A call has none.
    fn part(&self) -> Option<OutputPart> {
        match self.kind {
            Kind::Reasoning => Some(OutputPart::ReasoningText { text: self.text.clone() }),
            Kind::Message => Some(OutputPart::OutputText {
                text: self.text.clone(),
                annotations: Vec::new(),
                logprobs: self.logprobs.clone(),
            }),
            Kind::Call { .. } => None,
        }
    }

    fn to_output(&self, status: Status, part: Option<OutputPart>) -> OutputItem {
        let content = Vec::from_iter(part);
        let mut namespace = None;
        let body = match &self.kind {
            Kind::Reasoning => OutputBody::Reasoning { summary: Vec::new(), content },
            Kind::Message => OutputBody::Message { role: AssistantRole, content },
            Kind::Call { tool, call_id } => {
                namespace.clone_from(&tool.namespace);
                self.call(tool, call_id.clone())
            }
        };
        OutputItem { body, namespace, id: self.id.clone(), status, encrypted_content: None }
    }

    fn call(&self, tool: &Declared, call_id: String) -> OutputBody {
        let name = tool.name.clone();
        match tool.kind {
            tools::Kind::Function => OutputBody::FunctionCall { name, arguments: self.text.clone(), call_id },
            tools::Kind::Custom => OutputBody::CustomToolCall { name, input: self.text.clone(), call_id },
            tools::Kind::Search => {
                let arguments = serde_json::from_str(&self.text).unwrap_or_default();
                OutputBody::ToolSearchCall { execution: "client", arguments, call_id }
            }
        }
    }

    /// The event for a piece of the item's text. A search has none.
    fn text_delta(&self, delta: String, logprobs: Vec<TokenLogprobs>) -> Option<Change> {
        match &self.kind {
            Kind::Reasoning => Some(Change::ReasoningDelta { delta }),
            Kind::Message => Some(Change::TextDelta { delta, logprobs }),
            Kind::Call { tool, .. } => match tool.kind {
                tools::Kind::Function => Some(Change::ArgumentsDelta { delta }),
                tools::Kind::Custom => Some(Change::InputDelta { delta }),
                tools::Kind::Search => None,
            },
        }
    }

    /// The event for the item's whole text. A search has none.
    fn text_done(&self) -> Option<Change> {
        let text = self.text.clone();
        match &self.kind {
            Kind::Reasoning => Some(Change::ReasoningDone { text }),
            Kind::Message => Some(Change::TextDone { text, logprobs: self.logprobs.clone() }),
            Kind::Call { tool, .. } => match tool.kind {
                tools::Kind::Function => Some(Change::ArgumentsDone { name: tool.name.clone(), arguments: text }),
                tools::Kind::Custom => Some(Change::InputDone { input: text }),
                tools::Kind::Search => None,
            },
        }
    }
}

impl Output {
    pub fn new(response: Response, logprobs: Logprobs, toolbox: Toolbox) -> Self {
        let mut output = Self {
            response,
            encodes_reasoning: false,
            toolbox,
            open: None,
            logprobs,
            reasoning_tokens: 0,
            events: Vec::new(),
            sequence_number: 0,
        };
        output.emit(Change::Created { response: output.response.clone() });
        output.emit_status();
        output
    }

    /// The events since the last call.
    pub fn take_events(&mut self) -> Vec<ResponseEvent> {
        take(&mut self.events)
    }

    /// Takes in an event of the reply, whose `usage` is that up to this event.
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
        self.close(Status::Incomplete);
        self.response.status = Status::Failed;
        self.response.error = Some(ResponseError { code: "server_error", message: error.message.clone() });
        self.emit_status();
    }

    fn begin(&mut self, kind: Kind) {
        self.close(Status::Completed);
        let is_custom = matches!(&kind, Kind::Call { tool, .. } if tool.kind == tools::Kind::Custom);
        let input = if is_custom { Some(InputReader::default()) } else { None };
        let item = Item { id: new_id(kind.id_prefix()), kind, text: String::new(), input, logprobs: Vec::new() };
        self.emit_at_index(Change::ItemAdded { item: item.to_output(Status::InProgress, None) });
        if let Some(part) = item.part() {
            self.emit_within(&item, Change::PartAdded { part });
        }
        self.open = Some(item);
    }

    /// Adds to the open item, or to a new one if that is not of this `kind`.
    fn write(&mut self, kind: Option<Kind>, text: &str) {
        if let Some(kind) = kind
            && self.open.as_ref().is_none_or(|item| item.kind != kind)
        {
            self.begin(kind);
        }
        let Some(mut item) = self.open.take() else { return };
        let text = item.input.as_mut().map_or_else(|| text.into(), |reader| reader.push(text));
        let logprobs = self.logprobs.take();
        item.text += &text;
        if item.kind == Kind::Message {
            item.logprobs.extend_from_slice(&logprobs);
        }
        if !text.is_empty()
            && let Some(change) = item.text_delta(text, logprobs)
        {
            self.emit_within(&item, change);
        }
        self.open = Some(item);
    }

    fn close(&mut self, status: Status) {
        let Some(item) = self.open.take() else { return };
        if let Some(change) = item.text_done() {
            self.emit_within(&item, change);
        }
        if let Some(part) = item.part() {
            self.emit_within(&item, Change::PartDone { part });
        }
        let mut whole = item.to_output(status, item.part());
        if item.kind == Kind::Reasoning && self.encodes_reasoning {
            whole.encrypted_content = Some(reasoning::encode(&item.text));
        }
        self.emit_at_index(Change::ItemDone { item: whole.clone() });
        self.response.output.push(whole);
    }

    fn end(&mut self, ending: Ending, usage: Usage) {
        if self.open.is_none() {
            self.begin(Kind::Message);
        }
        if finish_reason(ending) == FinishReason::Stop {
            self.response.status = Status::Completed;
            self.response.completed_at = Some(unix_seconds());
        } else {
            self.response.status = Status::Incomplete;
            self.response.incomplete_details = Some(IncompleteDetails { reason: "max_output_tokens" });
        }
        self.close(self.response.status);
        self.response.usage = Some(ResponseUsage {
            input_tokens: usage.prompt_tokens,
            input_tokens_details: InputTokensDetails {
                cached_tokens: usage.reused_tokens,
                cache_write_tokens: usage.prompt_tokens.saturating_sub(usage.reused_tokens),
            },
            output_tokens: usage.generated_tokens,
            output_tokens_details: OutputTokensDetails { reasoning_tokens: self.reasoning_tokens },
            total_tokens: usage.prompt_tokens + usage.generated_tokens,
        });
        self.response.timings = Some(timings(&usage));
        self.emit_status();
    }

    /// Emits the whole response, in the event that is named after its status.
    fn emit_status(&mut self) {
        let response = self.response.clone();
        self.emit(match response.status {
            Status::InProgress => Change::InProgress { response },
            Status::Completed => Change::Completed { response },
            Status::Incomplete => Change::Incomplete { response },
            Status::Failed => Change::Failed { response },
        });
    }

    /// Emits a change within the open `item`.
    fn emit_within(&mut self, item: &Item, change: Change) {
        let event = self.emit_at_index(change);
        event.item_id = Some(item.id.clone());
        if !matches!(item.kind, Kind::Call { .. }) {
            event.content_index = Some(0);
        }
    }

    /// Emits a change with the open item's index in the output.
    fn emit_at_index(&mut self, change: Change) -> &mut ResponseEvent {
        let index = self.response.output.len();
        let event = self.emit(change);
        event.output_index = Some(index);
        event
    }

    fn emit(&mut self, change: Change) -> &mut ResponseEvent {
        let sequence_number = self.sequence_number;
        self.sequence_number += 1;
        self.events.push(ResponseEvent {
            change,
            item_id: None,
            output_index: None,
            content_index: None,
            sequence_number,
        });
        self.events.last_mut().expect("one was just pushed")
    }
}
