//! The JSON of a message, and of its stream's events.

use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::literal::{AssistantRole, MessageType};

#[derive(Serialize, ToSchema)]
pub struct Message {
    pub id: String,
    pub r#type: MessageType,
    pub role: AssistantRole,
    pub model: String,
    pub content: Vec<OutputBlock>,
    #[serde(flatten)]
    pub stop: MessageStop,
    pub usage: MessageUsage,
}

/// Why a message ended. Both fields are null until it has.
#[derive(Serialize, ToSchema)]
pub struct MessageStop {
    #[schema(required)]
    pub stop_reason: Option<StopReason>,
    pub stop_sequence: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    EndTurn,
    MaxTokens,
    StopSequence,
    ToolUse,
    ModelContextWindowExceeded,
}

/// A message's tokens. The three kinds of input add up to the prompt.
#[derive(Serialize, ToSchema)]
pub struct MessageUsage {
    /// The prompt's tokens that were not in the prefix cache.
    pub input_tokens: usize,
    pub cache_read_input_tokens: usize,
    pub cache_creation_input_tokens: usize,
    pub output_tokens: usize,
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum OutputBlock {
    Thinking {
        thinking: String,
        signature: String,
    },
    Text {
        text: String,
    },
    ToolUse {
        id: String,
        name: String,
        #[schema(value_type = Object)]
        input: Map<String, Value>,
    },
}

/// An event of a message's stream.
#[derive(Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum MessageEvent {
    MessageStart { message: Message },
    Ping,
    ContentBlockStart { index: usize, content_block: OutputBlock },
    ContentBlockDelta { index: usize, delta: BlockDelta },
    ContentBlockStop { index: usize },
    MessageDelta { delta: MessageStop, usage: MessageUsage },
    MessageStop,
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "type")]
pub enum BlockDelta {
    #[serde(rename = "thinking_delta")]
    Thinking { thinking: String },
    #[serde(rename = "signature_delta")]
    Signature { signature: String },
    #[serde(rename = "text_delta")]
    Text { text: String },
    #[serde(rename = "input_json_delta")]
    InputJson { partial_json: String },
}
