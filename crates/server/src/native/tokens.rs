//! The routes that turn text and conversations into prompts and back, and generate nothing.

use axum::{Json, extract::State};
use serde::Deserialize;
use serde_json::{Value, json};

use super::prompt::{Reader, token};
use crate::{
    ApiError, AppState, Body,
    body::read_at,
    history, openai,
    settings::{MAX_TOKENS, at_most},
};

const MAX_PIECES: usize = 1 << 18;

#[derive(Deserialize)]
struct Tokenize {
    model: Option<String>,
    content: Value,
    add_special: Option<bool>,
    parse_special: Option<bool>,
    with_pieces: Option<bool>,
}

pub async fn tokenize(State(state): State<AppState>, body: Body) -> Result<Json<Value>, ApiError> {
    let Tokenize { model, content, add_special, parse_special, with_pieces } = body.read()?;
    let add_special = add_special.unwrap_or(false);
    let parse_special = parse_special.unwrap_or(true);
    state
        .with_model(model.as_deref(), move |served| {
            let tokenizer = served.model.tokenizer();
            let tokens = Reader { tokenizer, add_special, parse_special }.prompt("content", &content)?;
            let most = if with_pieces == Some(true) { MAX_PIECES } else { MAX_TOKENS };
            at_most("content", "tokens", tokens.len(), most)?;
            let describe = |&id: &u32| match (with_pieces, str::from_utf8(tokenizer.piece(id))) {
                (Some(true), Ok(text)) => json!({"id": id, "piece": text}),
                (Some(true), Err(_)) => json!({"id": id, "piece": tokenizer.piece(id)}),
                _ => json!(id),
            };
            Ok(Json(json!({"tokens": Vec::from_iter(tokens.iter().map(describe))})))
        })
        .await
}

#[derive(Deserialize)]
struct Detokenize {
    model: Option<String>,
    tokens: Vec<Value>,
}

/// Joins the tokens' pieces as they are, so that the texts of neighbouring lists of tokens can be joined too.
pub async fn detokenize(State(state): State<AppState>, body: Body) -> Result<Json<Value>, ApiError> {
    let Detokenize { model, tokens } = body.read()?;
    state
        .with_model(model.as_deref(), move |served| {
            let tokenizer = served.model.tokenizer();
            let mut bytes = Vec::new();
            for (index, id) in tokens.iter().enumerate() {
                bytes.extend_from_slice(tokenizer.piece(token(tokenizer, "tokens", index, id)?));
            }
            Ok(Json(json!({"content": String::from_utf8_lossy(&bytes)})))
        })
        .await
}

/// Renders the prompt for the body of a chat completion.
pub async fn apply_template(State(state): State<AppState>, body: Body) -> Result<Json<Value>, ApiError> {
    let model: Option<&str> = read_at("model", &body.0["model"])?;
    let (mut conversation, _) = openai::conversation(&body, state.models.chat)?;
    state
        .with_model(model, move |served| {
            history::omit_unsupported_images(&mut conversation, served.model.sees());
            Ok(Json(json!({"prompt": served.model.render(&conversation)?.0})))
        })
        .await
}
