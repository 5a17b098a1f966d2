//! Reads a request's JSON, with errors that name the field.

use std::time::Duration;

use axum::{
    body::Bytes,
    extract::{FromRequest, Request},
    http::StatusCode,
};
use serde::Deserialize;
use serde_json::Value;

use crate::{ApiError, state::blocking};

pub const MAX_BYTES: usize = 16 << 20;
/// How long a body may take to arrive.
const PATIENCE: Duration = Duration::from_secs(120);

/// A JSON object, whatever the request's content type says. A handler [reads](Self::read) its own fields from it, and
/// then the [`Settings`](crate::Settings): `#[serde(flatten)]` would lose the name of a faulty field.
pub struct Body(pub Value);

impl Body {
    pub fn read<'a, T: Deserialize<'a>>(&'a self) -> Result<T, ApiError> {
        read_at("", &self.0)
    }

    fn parse(bytes: &[u8]) -> Result<Self, ApiError> {
        let problem = match serde_json::from_slice(bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes)) {
            Ok(object @ Value::Object(_)) => return Ok(Self(object)),
            Ok(_) => "must be a JSON object".into(),
            Err(error) if error.to_string().starts_with("recursion limit") => "nests past the limit of 127 deep".into(),
            Err(error) => format!("is not valid JSON: {error}"),
        };
        Err(ApiError::new(StatusCode::BAD_REQUEST, format!("The request's body {problem}.")))
    }
}

/// Reads the part of a body whose path is `field`.
pub fn read_at<'a, T: Deserialize<'a>>(field: &str, value: &'a Value) -> Result<T, ApiError> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let (path, message) = (error.path().to_string(), error.inner().to_string());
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
        match tokio::time::timeout(PATIENCE, Bytes::from_request(request, state)).await {
            Ok(Ok(bytes)) => blocking(move || Self::parse(&bytes)).await,
            Ok(Err(error)) if error.status() == StatusCode::PAYLOAD_TOO_LARGE => {
                let message = format!("The request's body is larger than the limit of {} MiB.", MAX_BYTES >> 20);
                Err(ApiError::new(error.status(), message))
            }
            Ok(Err(error)) => Err(ApiError::new(StatusCode::BAD_REQUEST, error.body_text())),
            Err(_) => {
                let message = format!("The request's body did not arrive within {} s.", PATIENCE.as_secs());
                Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, message))
            }
        }
    }
}
