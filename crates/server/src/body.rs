//! Reads a request's JSON, with errors that name the field.

use std::time::Duration;

use axum::{
    body::Bytes,
    extract::{FromRequest, Request},
    http::StatusCode,
};
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::{ApiError, state::blocking};

pub const MAX_BYTES: usize = 16 << 20;
/// How long a body may take to arrive.
const BODY_TIMEOUT: Duration = Duration::from_secs(120);

/// A JSON object, whatever the request's content type says. A handler [reads](Self::read) its own fields from it, and
/// then the [`Settings`](crate::Settings): `#[serde(flatten)]` would lose the name of a faulty field.
pub struct Body(pub Value);

impl Body {
    pub fn read<'a, T: Deserialize<'a>>(&'a self) -> Result<T, ApiError> {
        read_at("", &self.0)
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

/// The choice of a model.
#[derive(Deserialize, ToSchema)]
pub struct ModelChoice {
    /// The model to use. With one model served, any name means it.
    pub model: Option<String>,
}

/// A part of a body, with its path.
///
/// A request's struct keeps a field as a [`Value`] if it has several forms, or if history may hold anything there. It
/// is then read through this type, so that an error can name the very entry that is at fault.
pub struct Field<'a> {
    pub path: String,
    pub value: &'a Value,
}

impl<'a> Field<'a> {
    /// The field at `path`, which has this value.
    pub fn new(path: &str, value: &'a Value) -> Self {
        Self { path: path.into(), value }
    }

    /// The field `key` of this object, whose `value` was already read into a struct.
    pub fn child<'b>(&self, key: &str, value: &'b Value) -> Field<'b> {
        Field { path: format!("{}.{key}", self.path), value }
    }

    pub fn get(&self, key: &str) -> Self {
        self.child(key, &self.value[key])
    }

    pub fn read<T: Deserialize<'a>>(&self) -> Result<T, ApiError> {
        read_at(&self.path, self.value)
    }

    /// The entries of a list that may be absent.
    pub fn entries(&self) -> Result<Vec<Self>, ApiError> {
        if !(self.value.is_array() || self.value.is_null()) {
            return Err(ApiError::invalid(&self.path, "It must be a list."));
        }
        let entries = self.value.as_array().into_iter().flatten().enumerate();
        Ok(entries.map(|(index, value)| Self { path: format!("{}[{index}]", self.path), value }).collect())
    }

    /// The other fields of an object that has a `type`. Chats keep them under the type's name, and responses beside it.
    pub fn payload(&self) -> Self {
        match self.value["type"].as_str() {
            Some(kind) if self.value[kind].is_object() => self.get(kind),
            _ => Self { path: self.path.clone(), value: self.value },
        }
    }

    /// The refusal of a value that is not what is `expected`.
    pub fn is_not(&self, expected: &str) -> ApiError {
        ApiError::invalid(&self.path, format!("It is {:.64}, but must be {expected} here.", self.value.to_string()))
    }
}

/// Reads the part of a body whose path is `field`.
pub fn read_at<'a, T: Deserialize<'a>>(field: &str, value: &'a Value) -> Result<T, ApiError> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let path = error.path().to_string();
        let message = error.inner().to_string();
        let missing = message.strip_prefix("missing field `").and_then(|rest| rest.strip_suffix('`'));
        let parts = [field, path.trim_matches('.'), missing.unwrap_or("")];
        let field = Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(".").replace(".[", "[");
        match missing {
            Some(_) => ApiError::invalid(field, "This field is required."),
            // The message quotes the value, which may be of any length.
            None => ApiError::invalid(field, format!("{message:.400}.")),
        }
    })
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
