//! The JSON of a chat completion's choices.

use serde::Serialize;
use utoipa::ToSchema;

use super::{TokenLogprobs, choices::FinishReason};
use crate::literal::AssistantRole;

#[derive(Serialize, ToSchema)]
pub struct ChatChoice {
    pub message: AssistantMessage,
    pub logprobs: Option<ChatLogprobs>,
    pub finish_reason: FinishReason,
    pub index: usize,
}

/// A choice in a stream's chunk.
#[derive(Serialize, ToSchema)]
pub struct ChatChunkChoice {
    pub delta: MessageDelta,
    pub logprobs: Option<ChatLogprobs>,
    pub finish_reason: Option<FinishReason>,
    pub index: usize,
}

#[derive(Serialize, ToSchema)]
pub struct AssistantMessage {
    pub role: AssistantRole,
    /// The text. It is null if there are only tool calls.
    pub content: Option<String>,
    pub refusal: Option<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reasoning_content: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
}

/// What a chunk adds to the assistant's message.
#[derive(Default, Serialize, ToSchema)]
pub struct MessageDelta {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<AssistantRole>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_content: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
}

#[derive(Serialize, ToSchema)]
pub struct ChatLogprobs {
    pub refusal: Option<Vec<TokenLogprobs>>,
    pub content: Vec<TokenLogprobs>,
}

/// A tool call, or in a stream a piece of one. Only the first piece has the id, the type and the name.
#[derive(Default, Serialize, ToSchema)]
pub struct ToolCall {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<FunctionCall>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub custom: Option<CustomCall>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r#type: Option<CallType>,
    /// In a stream, which call this is a piece of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<usize>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CallType {
    Function,
    Custom,
}

#[derive(Serialize, ToSchema)]
pub struct FunctionCall {
    pub arguments: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct CustomCall {
    pub input: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}
