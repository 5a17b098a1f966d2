//! The JSON of an error, in each API.

use serde::Serialize;
use utoipa::ToSchema;

use crate::literal::ErrorType;

/// An error as the body of a reply, or as the last event of a stream.
#[derive(Serialize)]
#[serde(untagged)]
pub enum ErrorBody {
    OpenAi(OpenAiError),
    Anthropic(AnthropicError),
    Native(NativeError),
    Ollama(OllamaError),
}

#[derive(Serialize, ToSchema)]
pub struct OllamaError {
    pub error: String,
}

#[derive(Serialize, ToSchema)]
pub struct OpenAiError {
    pub error: OpenAiCause,
}

#[derive(Serialize, ToSchema)]
pub struct OpenAiCause {
    pub message: String,
    pub r#type: &'static str,
    /// The request's field that is at fault.
    pub param: Option<String>,
    pub code: Option<&'static str>,
}

#[derive(Serialize, ToSchema)]
pub struct AnthropicError {
    pub r#type: ErrorType,
    pub error: AnthropicCause,
}

#[derive(Serialize, ToSchema)]
pub struct AnthropicCause {
    pub r#type: &'static str,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<AnthropicDetails>,
}

#[derive(Serialize, ToSchema)]
pub struct AnthropicDetails {
    pub error_code: &'static str,
}

#[derive(Serialize, ToSchema)]
pub struct NativeError {
    pub error: NativeCause,
}

#[derive(Serialize, ToSchema)]
pub struct NativeCause {
    /// The HTTP status.
    pub code: u16,
    pub message: String,
    pub r#type: &'static str,
    /// The request's field that is at fault.
    pub param: Option<String>,
    /// The size of a prompt that is too long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub n_prompt_tokens: Option<usize>,
    /// The size of the context that the prompt does not fit in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub n_ctx: Option<usize>,
}
