//! Ollama's API.

mod chat;
mod embed;
mod generate;
mod manage;
mod models;
mod reply;
mod request;

use std::{convert::Infallible, time::SystemTime};

use axum::{
    Router,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
    routing::{delete, get, post},
};
use futures_util::{Stream, StreamExt};
use ring::digest::{SHA256, digest};
use serde::Serialize;

use crate::{ApiError, AppState, Dialect, openapi::Document};

/// The tag of these operations in the OpenAPI document.
const TAG: &str = "Ollama";

pub fn routes() -> Router<AppState> {
    Router::new()
        .route("/api/chat", post(chat::create))
        .route("/api/generate", post(generate::create))
        .route("/api/embed", post(embed::several))
        .route("/api/embeddings", post(embed::one))
        .route("/api/tags", get(models::tags))
        .route("/api/show", post(models::show))
        .route("/api/ps", get(models::running))
        .route("/api/version", get(models::version))
        .route("/api/pull", post(manage::pull))
        .route("/api/delete", delete(manage::delete))
}

pub fn describe(document: &mut Document) {
    chat::describe(document);
    generate::describe(document);
    embed::describe(document);
    models::describe(document);
    manage::describe(document);
}

/// Sends a line of JSON for each item as it comes. A closed connection drops `items`.
fn stream_lines<T: Serialize>(items: impl Stream<Item = Result<T, ApiError>> + Send + 'static) -> Response {
    let lines = items.map(|item| {
        let json = match item {
            Ok(item) => serde_json::to_string(&item),
            Err(error) => serde_json::to_string(&error.body(Dialect::Ollama)),
        };
        Ok::<_, Infallible>(json.expect("a reply's maps have only strings as keys") + "\n")
    });
    // Without the second, nginx holds the lines back.
    let headers = [(CONTENT_TYPE.as_str(), "application/x-ndjson"), ("x-accel-buffering", "no")];
    (headers, axum::body::Body::from_stream(lines)).into_response()
}

/// A time as RFC 3339 writes it, to the microsecond.
fn timestamp(time: SystemTime) -> String {
    format!("{:.6}", jiff::Timestamp::try_from(time).unwrap_or_default())
}

fn sha256_hex(text: &str) -> String {
    digest(&SHA256, text.as_bytes()).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
