//! Receives a request's body, and parses it as JSON.

mod cost;
mod spool;
mod valid;

use std::{collections::BTreeMap, time::Duration};

use axum::{
    extract::{FromRequest, Request},
    http::StatusCode,
};
use futures_util::StreamExt;
use serde::de::{DeserializeOwned, value::MapDeserializer};
use serde_json::value::{RawValue, to_raw_value};

pub use self::spool::TempFile;
use self::{cost::Meter, spool::Spool, valid::Valid};
use crate::{
    ApiError,
    access::Caller,
    allowance::{Cost, Reservation},
    field,
    state::blocking,
};

const MAX_BYTES: usize = 16 << 20;
/// How long a body may take to arrive.
const BODY_TIMEOUT: Duration = Duration::from_secs(120);

/// A JSON object, whatever the request's content type says. Its fields stay text until they are read, as a tree of
/// values would take up to forty times the memory.
pub struct Body(BTreeMap<String, Box<RawValue>>);

impl Body {
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        field::read_from("", MapDeserializer::new(self.0.iter().map(|(name, json)| (name.as_str(), &**json))))
    }

    /// Whether the field `name` asks for anything: it is there, and neither null, false nor empty.
    pub fn asks_for(&self, name: &str) -> bool {
        let Some(json) = self.0.get(name).map(|json| json.get()) else { return false };
        let is_empty_list = json.strip_prefix('[').is_some_and(|rest| rest.trim_start() == "]");
        !is_empty_list && !["null", "false", r#""""#].contains(&json)
    }

    #[cfg(test)]
    pub fn of(json: &serde_json::Value) -> Self {
        Self::parse(json.to_string().as_bytes()).unwrap()
    }

    fn parse(bytes: &[u8]) -> Result<Self, ApiError> {
        let refusal = |problem: &str| ApiError::new(StatusCode::BAD_REQUEST, format!("The request's body {problem}."));
        let bytes = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes);
        let text = str::from_utf8(bytes).map_err(|error| refusal(&format!("is not valid JSON: {error}")))?;
        let text = replace_lone_surrogates(text);
        match serde_json::from_str(&text) {
            Ok(Valid) => serde_json::from_str(&text).map(Self).map_err(|_| refusal("must be a JSON object")),
            Err(error) if error.to_string().starts_with("recursion limit") => {
                Err(refusal("nests past the limit of 127 deep"))
            }
            Err(error) => Err(refusal(&format!("is not valid JSON: {error}"))),
        }
    }

    /// Puts the request's `cache_salt` under its API key's, so that every route keeps the keys' prefixes apart.
    fn salt_for(&mut self, caller: &Caller) -> Result<(), ApiError> {
        let given: Option<String> = match self.0.get("cache_salt") {
            Some(json) => field::read_from("cache_salt", &**json)?,
            None => None,
        };
        let salt = to_raw_value(&caller.salt(given.as_deref())).map_err(ApiError::internal)?;
        self.0.insert("cache_salt".into(), salt);
        Ok(())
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

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let reservation = Reservation::of(&request);
        let caller = request.extensions().get::<Caller>().cloned();
        let Ok(received) = tokio::time::timeout(BODY_TIMEOUT, receive(request, &reservation)).await else {
            let message = format!("The request's body did not arrive within {} s.", BODY_TIMEOUT.as_secs());
            return Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, message));
        };
        let (spool, cost) = received?;
        reservation.admit(cost).await?;
        blocking(move || {
            let mut body = Self::parse(&spool.into_bytes()?)?;
            if let Some(caller) = caller {
                body.salt_for(&caller)?;
            }
            Ok(body)
        })
        .await
    }
}

/// A request's whole body, and what it will take to handle.
async fn receive(request: Request, reservation: &Reservation) -> Result<(Spool, Cost), ApiError> {
    let mut meter = Meter::new(request.uri().path());
    let mut chunks = request.into_body().into_data_stream();
    let mut spool = Spool::default();
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|error| {
            ApiError::new(StatusCode::BAD_REQUEST, format!("The request's body cannot be read: {error}."))
        })?;
        if spool.len() + chunk.len() > MAX_BYTES {
            let message = format!("The request's body is larger than the limit of {} MiB.", MAX_BYTES >> 20);
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        meter.feed(&chunk);
        spool.push(chunk, reservation).await?;
    }
    Ok((spool, meter.cost))
}

#[test]
fn only_a_lone_surrogate_is_replaced() {
    let body =
        Body::parse(br#"{"\udc00": "\ud83d \uD83D\ude00 \ud83d\ud83d\ude00 \\ud83d \\\ud83d\n\ud83d"}"#).unwrap();
    assert_eq!(
        body.read::<serde_json::Value>().unwrap()["\u{FFFD}"],
        "\u{FFFD} 😀 \u{FFFD}😀 \\ud83d \\\u{FFFD}\n\u{FFFD}"
    );
}
