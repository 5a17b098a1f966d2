//! Receives a request's body, and parses it as JSON.

use std::time::Duration;

use axum::{
    body::Bytes,
    extract::{FromRequest, Request},
    http::StatusCode,
};
use serde::Deserialize;
use serde_json::Value;

use crate::{ApiError, field, state::blocking};

pub const MAX_BYTES: usize = 16 << 20;
/// How long a body may take to arrive.
const BODY_TIMEOUT: Duration = Duration::from_secs(120);

/// A JSON object, whatever the request's content type says.
pub struct Body(pub Value);

impl Body {
    pub fn read<'a, T: Deserialize<'a>>(&'a self) -> Result<T, ApiError> {
        field::read("", &self.0)
    }

    /// Whether the field `name` asks for anything: it is there, and neither null, false nor empty.
    pub fn asks_for(&self, name: &str) -> bool {
        match &self.0[name] {
            Value::Null | Value::Bool(false) => false,
            Value::String(text) => !text.is_empty(),
            Value::Array(entries) => !entries.is_empty(),
            _ => true,
        }
    }

    fn parse(bytes: &[u8]) -> Result<Self, ApiError> {
        let bytes = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes);
        let parsed = match str::from_utf8(bytes) {
            Ok(text) => serde_json::from_str(&replace_lone_surrogates(text)),
            Err(_) => serde_json::from_slice(bytes),
        };
        let problem = match parsed {
            Ok(object @ Value::Object(_)) => return Ok(Self(object)),
            Ok(_) => "must be a JSON object".into(),
            Err(error) if error.to_string().starts_with("recursion limit") => "nests past the limit of 127 deep".into(),
            Err(error) => format!("is not valid JSON: {error}"),
        };
        Err(ApiError::new(StatusCode::BAD_REQUEST, format!("The request's body {problem}.")))
    }
}

/// Writes U+FFFD for each escape in `json` that is half of a surrogate pair. JavaScript leaves those wherever it cuts a
/// text through an emoji.
pub fn replace_lone_surrogates(json: &str) -> String {
    let code_unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut repaired = String::with_capacity(json.len());
    let mut rest = json;
    while let Some(start) = rest.find('\\') {
        repaired += &rest[..start];
        rest = &rest[start..];
        let (length, replacement) = match (code_unit(rest), rest.get(6..).and_then(code_unit)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => (12, None),
            (Some(0xD800..=0xDFFF), _) => (6, Some(r"\ufffd")),
            _ if rest.starts_with(r"\\") => (2, None),
            _ => (1, None),
        };
        repaired += replacement.unwrap_or(&rest[..length]);
        rest = &rest[length..];
    }
    repaired + rest
}

impl<S: Sync + Send> FromRequest<S> for Body {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        match tokio::time::timeout(BODY_TIMEOUT, Bytes::from_request(request, state)).await {
            Ok(Ok(bytes)) => blocking(move || Self::parse(&bytes)).await,
            Ok(Err(error)) if error.status() == StatusCode::PAYLOAD_TOO_LARGE => {
                let message = format!("The request's body is larger than the limit of {} MiB.", MAX_BYTES >> 20);
                Err(ApiError::new(error.status(), message))
            }
            Ok(Err(error)) => Err(ApiError::new(StatusCode::BAD_REQUEST, error.body_text())),
            Err(_) => {
                let message = format!("The request's body did not arrive within {} s.", BODY_TIMEOUT.as_secs());
                Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, message))
            }
        }
    }
}

#[test]
fn only_a_lone_surrogate_is_replaced() {
    let body =
        Body::parse(br#"{"\udc00": "\ud83d \uD83D\ude00 \ud83d\ud83d\ude00 \\ud83d \\\ud83d\n\ud83d"}"#).unwrap();
    assert_eq!(body.0["\u{FFFD}"], "\u{FFFD} 😀 \u{FFFD}😀 \\ud83d \\\u{FFFD}\n\u{FFFD}");
}
