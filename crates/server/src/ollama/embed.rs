//! `/api/embed`, and the older `/api/embeddings`.

use std::time::Instant;

use axum::{
    Json,
    extract::State,
    response::{IntoResponse, Response},
};
use ingle::{EmbedOptions, Normalization, Texts, catalog::Task};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{TAG, reply::nanoseconds, request::ModelChoice};
use crate::{
    ApiError, AppState, Body,
    field::located,
    openapi::{Document, Operation, schema},
    vectors::{self, Done},
};

#[derive(Deserialize, ToSchema)]
#[schema(as = OllamaEmbedRequest)]
struct SeveralRequest {
    /// Without any, the request only loads the model.
    input: Option<Texts>,
    /// Whether an input that is too long loses its end. By default it does.
    truncate: Option<bool>,
    dimensions: Option<usize>,
    #[serde(flatten, deserialize_with = "located")]
    choice: ModelChoice,
}

/// Vectors of length one. The times are in nanoseconds.
#[derive(Serialize, ToSchema)]
#[schema(as = OllamaEmbedReply)]
struct SeveralReply {
    model: String,
    embeddings: Vec<Vec<f32>>,
    total_duration: u64,
    load_duration: u64,
    prompt_eval_count: usize,
}

#[derive(Deserialize, ToSchema)]
#[schema(as = OllamaEmbeddingsRequest)]
struct OneRequest {
    prompt: Option<String>,
    #[serde(flatten, deserialize_with = "located")]
    choice: ModelChoice,
}

/// A vector that is not normalized.
#[derive(Serialize, ToSchema)]
#[schema(as = OllamaEmbeddingsReply)]
struct OneReply {
    embedding: Vec<f32>,
}

pub fn describe(document: &mut Document) {
    let several = Operation::new(TAG, "Embed texts").takes(schema::<SeveralRequest>());
    document.add(&["/api/embed"], several.gives(schema::<SeveralReply>()));
    let one = Operation::new(TAG, "Embed a text").takes(schema::<OneRequest>());
    document.add(&["/api/embeddings"], one.gives(schema::<OneReply>()));
}

pub async fn several(State(state): State<AppState>, body: Body) -> Result<Response, ApiError> {
    let arrival = Instant::now();
    let SeveralRequest { input, truncate, dimensions, choice } = body.read()?;
    let texts = match input {
        Some(Texts::Several(texts)) => texts,
        Some(Texts::One(text)) if !text.is_empty() => vec![text],
        _ => Vec::new(),
    };
    let served = choice.load(&state, Task::Embed).await?;
    let load_duration = nanoseconds(arrival.elapsed());
    let model = choice.model.unwrap_or(served.name.clone());
    let reply = move |embeddings, prompt_eval_count| {
        let total_duration = nanoseconds(arrival.elapsed());
        SeveralReply { model, embeddings, total_duration, load_duration, prompt_eval_count }
    };
    if texts.is_empty() {
        return Ok(Json(reply(Vec::new(), 0)).into_response());
    }
    let mut options = EmbedOptions::default();
    options.dimensions = dimensions.filter(|&dimensions| dimensions > 0);
    if truncate != Some(false) {
        options.truncate_to = Some(usize::MAX);
    }
    let spell = |done: Done| serde_json::to_string(&reply(done.vectors, done.tokens));
    vectors::embed(state, served.name.clone(), "input", texts, options, spell).await
}

pub async fn one(State(state): State<AppState>, body: Body) -> Result<Response, ApiError> {
    let OneRequest { prompt, choice } = body.read()?;
    let served = choice.load(&state, Task::Embed).await?;
    let Some(text) = prompt.filter(|text| !text.is_empty()) else {
        return Ok(Json(OneReply { embedding: Vec::new() }).into_response());
    };
    let mut options = EmbedOptions::default();
    options.normalization = Normalization::None;
    let spell = |done: Done| serde_json::to_string(&OneReply { embedding: done.vectors.concat() });
    vectors::embed(state, served.name.clone(), "prompt", vec![text], options, spell).await
}
