//! OpenAI's routes that generate: chat completions, text completions and responses.

mod chat;
mod chat_reply;
mod choices;
mod completions;
mod logprobs;
mod messages;
mod parts;
mod prompt;
mod render;
mod response_format;
mod responses;
mod steering;
#[cfg(test)]
mod tests;
mod tool_choice;
mod usage;

use std::{
    hash::{BuildHasher, RandomState},
    time::SystemTime,
};

use axum::{Router, routing::post};

pub use self::{
    logprobs::{Logprobs, TokenLogprobs},
    messages::{ChatConversation, Role},
    usage::{Timings, timings},
};
use crate::{ApiError, AppState, Body, openapi::Document};

pub fn routes() -> Router<AppState> {
    // `/completions` is not here, because llama-server gives that path to its own API.
    Router::new()
        .route("/v1/chat/completions", post(chat::create))
        .route("/chat/completions", post(chat::create))
        .route("/v1/completions", post(completions::create))
        .route("/v1/responses", post(responses::create))
        .route("/responses", post(responses::create))
        .route("/v1/chat/completions/render", post(render::chat))
        .route("/v1/completions/render", post(render::completion))
        .route("/v1/responses/render", post(render::response))
}

pub fn describe(document: &mut Document) {
    chat::describe(document);
    completions::describe(document);
    responses::describe(document);
    render::describe(document);
}

/// Fields that no route can honour, each with the reason.
const UNSUPPORTED: [(&str, &str); 2] = [
    ("moderation", "This server moderates nothing."),
    ("lora", "Adapters are chosen when the server starts, with --lora."),
];

/// Refuses a request that asks for something with one of these fields. Any other unknown field is ignored.
fn refuse(body: &Body, unsupported: &[(&str, &str)]) -> Result<(), ApiError> {
    let found = unsupported.iter().chain(&UNSUPPORTED).find(|(field, _)| body.asks_for(field));
    found.map_or(Ok(()), |&(field, reason)| Err(ApiError::invalid(field, format!("It is not supported. {reason}"))))
}

pub fn new_id(prefix: &str) -> String {
    let random = RandomState::new();
    format!("{prefix}{:016x}{:016x}", random.hash_one(0), random.hash_one(1))
}

fn unix_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}
