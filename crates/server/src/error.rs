//! Why a request was refused or failed, and how each API spells that.

use axum::{
    Json,
    extract::Request,
    http::{
        HeaderValue, StatusCode,
        header::{CONTENT_LENGTH, RETRY_AFTER},
    },
    middleware::Next,
    response::{IntoResponse, Response},
};
use ingle::ErrorKind;

use crate::{
    error_body::{
        AnthropicCause, AnthropicError, ErrorBody, NativeCause, NativeError, OllamaError, OpenAiCause, OpenAiError,
    },
    literal::ErrorType,
};

/// The API that a route belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    OpenAi,
    Anthropic,
    /// llama-server's own API.
    Native,
    Ollama,
}

impl Dialect {
    pub fn of(path: &str) -> Self {
        match path {
            _ if path.starts_with("/v1/messages") => Self::Anthropic,
            _ if path.starts_with("/api/") => Self::Ollama,
            _ if path.starts_with("/v1/") || path.starts_with("/v2/") => Self::OpenAi,
            "/chat/completions" | "/responses" | "/models" => Self::OpenAi,
            _ => Self::Native,
        }
    }
}

/// A refusal or a failure. A handler returns it, and [`render`] gives it the shape of the route's API.
#[derive(Clone, Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub message: String,
    /// The part of the request that is at fault, such as `messages[2].role`.
    pub field: Option<String>,
    overflow: Option<ContextOverflow>,
}

/// The sizes of a prompt that is too long, and of the context, in tokens.
#[derive(Clone, Copy, Debug)]
struct ContextOverflow {
    tokens: usize,
    context: usize,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string(), field: None, overflow: None }
    }

    /// A 400. The field's name is put before the message when it is shown.
    pub fn invalid(field: impl Into<String>, message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message).at(field)
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    /// Blames `field`, unless the fault is the server's.
    pub fn at(self, field: impl Into<String>) -> Self {
        let field = if self.status.is_client_error() { Some(field.into()) } else { None };
        Self { field, ..self }
    }

    /// The message, after the name of the field that is at fault.
    pub fn sentence(&self) -> String {
        self.field.as_ref().map_or(self.message.clone(), |field| format!("{field}: {}", self.message))
    }

    /// The JSON that stands for the error, as a reply's body or as the last event of a stream.
    pub fn body(&self, dialect: Dialect) -> ErrorBody {
        match dialect {
            Dialect::OpenAi => ErrorBody::OpenAi(self.openai_body()),
            Dialect::Anthropic => ErrorBody::Anthropic(self.anthropic_body()),
            Dialect::Native => ErrorBody::Native(self.native_body()),
            Dialect::Ollama => ErrorBody::Ollama(OllamaError { error: self.sentence() }),
        }
    }

    fn openai_body(&self) -> OpenAiError {
        let code = match self.status.as_u16() {
            401 => Some("invalid_api_key"),
            404 if self.field.as_deref() == Some("model") => Some("model_not_found"),
            429 => Some("rate_limit_exceeded"),
            _ if self.overflow.is_some() => Some("context_length_exceeded"),
            _ => None,
        };
        let error = OpenAiCause {
            message: self.sentence(),
            r#type: self.kind(Dialect::OpenAi),
            param: self.field.clone(),
            code,
        };
        OpenAiError { error }
    }

    pub fn anthropic_body(&self) -> AnthropicError {
        // Claude Code compacts its conversation on these words, and reads the numbers in them.
        let message = match self.overflow {
            Some(ContextOverflow { tokens, context }) => {
                format!("prompt is too long: {tokens} tokens > {context} maximum")
            }
            None => self.sentence(),
        };
        let error = AnthropicCause { r#type: self.kind(Dialect::Anthropic), message, details: None };
        AnthropicError { r#type: ErrorType, error }
    }

    fn native_body(&self) -> NativeError {
        let error = NativeCause {
            code: self.status.as_u16(),
            message: self.sentence(),
            r#type: self.kind(Dialect::Native),
            param: self.field.clone(),
            n_prompt_tokens: self.overflow.map(|overflow| overflow.tokens),
            n_ctx: self.overflow.map(|overflow| overflow.context),
        };
        NativeError { error }
    }

    fn kind(&self, dialect: Dialect) -> &'static str {
        match (self.status.as_u16(), dialect) {
            (400, Dialect::Native) if self.overflow.is_some() => "exceed_context_size_error",
            (401, _) => "authentication_error",
            (403, _) => "permission_error",
            (404, Dialect::Anthropic | Dialect::Native) => "not_found_error",
            (413, Dialect::Anthropic) => "request_too_large",
            (429, _) => "rate_limit_error",
            (501, Dialect::Native) => "not_supported_error",
            (500.., Dialect::Anthropic) => "api_error",
            (500.., _) => "server_error",
            _ => "invalid_request_error",
        }
    }
}

impl From<ingle::Error> for ApiError {
    fn from(error: ingle::Error) -> Self {
        let refusal = Self::new(StatusCode::BAD_REQUEST, &error);
        match error.kind() {
            ErrorKind::TooLong { tokens, context, .. } => {
                Self { overflow: Some(ContextOverflow { tokens, context }), ..refusal }
            }
            ErrorKind::Input | ErrorKind::Setting | ErrorKind::Constraint => refusal,
            _ => Self::internal(error),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = self.status.into_response();
        response.extensions_mut().insert(self);
        response
    }
}

/// Middleware that writes each error's body, and logs each request.
pub async fn render(request: Request, next: Next) -> Response {
    let method = request.method().clone();
    let path = request.uri().path().to_owned();
    // Two dialects share these routes.
    let is_anthropic = path.starts_with("/v1/models") && request.headers().contains_key("anthropic-version");
    let dialect = if is_anthropic { Dialect::Anthropic } else { Dialect::of(&path) };
    let mut response = next.run(request).await;
    tracing::info!("{method} {path} {}", response.status());
    let Some(error) = response.extensions_mut().remove::<ApiError>() else { return response };
    if error.status == StatusCode::INTERNAL_SERVER_ERROR {
        tracing::warn!("{method} {path} failed. {}", error.message);
    }
    let (mut parts, _) = response.into_parts();
    parts.headers.remove(CONTENT_LENGTH);
    if error.status == StatusCode::TOO_MANY_REQUESTS {
        parts.headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    (parts, Json(error.body(dialect))).into_response()
}
