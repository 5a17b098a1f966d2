//! The HTTP server. Each API is a thin translation of one request type, the `Job`.

mod access;
mod allowance;
mod anthropic;
mod audio;
mod batch;
mod body;
mod connections;
mod content;
mod error;
mod error_body;
mod field;
mod generation;
mod held;
mod history;
mod images;
mod inputs;
mod job;
mod listen;
mod literal;
mod metrics;
mod models;
mod native;
mod ollama;
mod openai;
mod openapi;
mod page;
mod reasoning;
mod settings;
mod sse;
mod state;
mod status;
mod tools;
mod vectors;

use axum::Router;

pub use self::{
    access::{Access, Closed},
    allowance::Allowance,
    batch::{Answer, Order},
    listen::Server,
    models::{ChatOptions, LoadError, Models, Named, Profile, Served, Shelf, Target},
    reasoning::ReasoningFormat,
};
use self::{
    audio::Speech,
    body::Body,
    error::{ApiError, Dialect},
    generation::{Choice, Generation},
    job::{Input, Job},
    settings::Settings,
    state::{AppState, blocking},
};

/// The routes that need the key, if there is one.
fn guarded_routes() -> Router<AppState> {
    Router::new()
        .merge(openai::routes())
        .merge(anthropic::routes())
        .merge(audio::routes())
        .merge(native::routes())
        .merge(ollama::routes())
        .merge(openapi::routes())
        .merge(vectors::routes())
}

/// The routes that never do.
fn open_routes(closed: Closed) -> Router<AppState> {
    status::health().merge(if closed.page { Router::new() } else { page::routes() })
}
