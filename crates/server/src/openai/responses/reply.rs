//! The JSON of a response, and of its stream's events.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use crate::{
    literal::{AssistantRole, ResponseObject},
    openai::{Timings, TokenLogprobs, new_id, tool_choice::ToolChoice, unix_seconds},
    tools::Declaration,
};

#[derive(Clone, Serialize, ToSchema)]
pub struct Response {
    id: String,
    object: ResponseObject,
    created_at: u64,
    pub status: Status,
    model: String,
    pub output: Vec<OutputItem>,
    pub usage: Option<ResponseUsage>,
    pub error: Option<ResponseError>,
    pub incomplete_details: Option<IncompleteDetails>,
    #[serde(flatten)]
    echoed: EchoedOptions,
    previous_response_id: Option<String>,
    store: bool,
    truncation: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completed_at: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timings: Option<Timings>,
}

/// The request's fields that a response repeats as they were given.
#[derive(Clone, Deserialize, Serialize, ToSchema)]
pub struct EchoedOptions {
    instructions: Option<String>,
    #[schema(value_type = Option<i64>)]
    max_output_tokens: Option<Value>,
    #[schema(value_type = Option<f64>)]
    temperature: Option<Value>,
    #[schema(value_type = Option<f64>)]
    top_p: Option<Value>,
    #[schema(value_type = Option<Object>)]
    reasoning: Option<Map<String, Value>>,
    #[schema(value_type = Object)]
    text: Option<Map<String, Value>>,
    #[schema(value_type = Vec<Declaration>)]
    tools: Option<Value>,
    #[schema(value_type = ToolChoice)]
    tool_choice: Option<Value>,
    parallel_tool_calls: Option<bool>,
    metadata: Option<Value>,
}

impl Response {
    /// A response that has no output yet.
    pub fn new(model: String, mut echoed: EchoedOptions) -> Self {
        echoed.text.get_or_insert_default().entry("format").or_insert(json!({"type": "text"}));
        echoed.tools.get_or_insert(Value::Array(Vec::new()));
        echoed.tool_choice.get_or_insert("auto".into());
        echoed.parallel_tool_calls.get_or_insert(true);
        echoed.metadata.get_or_insert(Map::new().into());
        Self {
            id: new_id("resp_"),
            object: ResponseObject,
            created_at: unix_seconds(),
            status: Status::InProgress,
            model,
            output: Vec::new(),
            usage: None,
            error: None,
            incomplete_details: None,
            echoed,
            previous_response_id: None,
            store: false,
            truncation: "disabled",
            completed_at: None,
            timings: None,
        }
    }
}

/// How far a response or one of its items has come.
#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ResponseStatus)]
pub enum Status {
    InProgress,
    Completed,
    Incomplete,
    Failed,
}

#[derive(Clone, Serialize, ToSchema)]
pub struct ResponseError {
    pub code: &'static str,
    pub message: String,
}

#[derive(Clone, Serialize, ToSchema)]
pub struct IncompleteDetails {
    pub reason: &'static str,
}

#[derive(Clone, Serialize, ToSchema)]
pub struct ResponseUsage {
    pub input_tokens: usize,
    pub input_tokens_details: InputTokensDetails,
    pub output_tokens: usize,
    pub output_tokens_details: OutputTokensDetails,
    pub total_tokens: usize,
}

#[derive(Clone, Serialize, ToSchema)]
pub struct InputTokensDetails {
    pub cached_tokens: usize,
    pub cache_write_tokens: usize,
}

#[derive(Clone, Serialize, ToSchema)]
pub struct OutputTokensDetails {
    pub reasoning_tokens: usize,
}

#[derive(Clone, Serialize, ToSchema)]
pub struct OutputItem {
    #[serde(flatten)]
    pub body: OutputBody,
    /// The namespace of the tool that is called.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub id: String,
    pub status: Status,
    /// Reasoning in a form to send back, if `include` asks for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encrypted_content: Option<String>,
}

#[derive(Clone, Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum OutputBody {
    Reasoning {
        summary: Vec<OutputPart>,
        content: Vec<OutputPart>,
    },
    Message {
        role: AssistantRole,
        content: Vec<OutputPart>,
    },
    FunctionCall {
        name: String,
        arguments: String,
        call_id: String,
    },
    CustomToolCall {
        name: String,
        input: String,
        call_id: String,
    },
    ToolSearchCall {
        execution: &'static str,
        #[schema(value_type = Object)]
        arguments: Map<String, Value>,
        call_id: String,
    },
}

#[derive(Clone, Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum OutputPart {
    ReasoningText { text: String },
    OutputText { text: String, annotations: Vec<Value>, logprobs: Vec<TokenLogprobs> },
}

/// An event of a response's stream.
#[derive(Serialize, ToSchema)]
pub struct ResponseEvent {
    #[serde(flatten)]
    pub change: Change,
    /// The item that the event is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub item_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_index: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_index: Option<usize>,
    pub sequence_number: usize,
}

/// What an event of a response's stream tells.
#[derive(Serialize, ToSchema)]
#[serde(tag = "type")]
#[schema(as = ResponseChange)]
pub enum Change {
    #[serde(rename = "response.created")]
    Created { response: Response },
    #[serde(rename = "response.in_progress")]
    InProgress { response: Response },
    #[serde(rename = "response.completed")]
    Completed { response: Response },
    #[serde(rename = "response.incomplete")]
    Incomplete { response: Response },
    #[serde(rename = "response.failed")]
    Failed { response: Response },
    #[serde(rename = "response.output_item.added")]
    ItemAdded { item: OutputItem },
    #[serde(rename = "response.output_item.done")]
    ItemDone { item: OutputItem },
    #[serde(rename = "response.content_part.added")]
    PartAdded { part: OutputPart },
    #[serde(rename = "response.content_part.done")]
    PartDone { part: OutputPart },
    #[serde(rename = "response.reasoning_text.delta")]
    ReasoningDelta { delta: String },
    #[serde(rename = "response.reasoning_text.done")]
    ReasoningDone { text: String },
    #[serde(rename = "response.output_text.delta")]
    TextDelta { delta: String, logprobs: Vec<TokenLogprobs> },
    #[serde(rename = "response.output_text.done")]
    TextDone { text: String, logprobs: Vec<TokenLogprobs> },
    #[serde(rename = "response.function_call_arguments.delta")]
    ArgumentsDelta { delta: String },
    #[serde(rename = "response.function_call_arguments.done")]
    ArgumentsDone { name: String, arguments: String },
    #[serde(rename = "response.custom_tool_call_input.delta")]
    InputDelta { delta: String },
    #[serde(rename = "response.custom_tool_call_input.done")]
    InputDone { input: String },
}
