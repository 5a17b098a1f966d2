//! The routes that turn text and conversations into prompts and back, and generate nothing.

use axum::{Json, extract::State};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::prompt::{Prompt, Reader, token};
use crate::{
    ApiError, AppState, Body, history,
    openai::ChatConversation,
    settings::{MAX_TOKENS, at_most},
};

const MAX_PIECES: usize = 1 << 18;

#[derive(Deserialize, ToSchema)]
pub struct TokenizeRequest {
    /// The model to use. With one model served, any name means it.
    model: Option<String>,
    content: Prompt,
    #[schema(default = false)]
    add_special: Option<bool>,
    #[schema(default = true)]
    parse_special: Option<bool>,
    #[schema(default = false)]
    with_pieces: Option<bool>,
}

#[derive(Serialize, ToSchema)]
pub struct Tokens {
    tokens: TokenList,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum TokenList {
    Ids(Vec<u32>),
    WithPieces(Vec<TokenWithPiece>),
}

#[derive(Serialize, ToSchema)]
struct TokenWithPiece {
    id: u32,
    piece: Piece,
}

/// A token's text, or its bytes if they are not whole characters.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum Piece {
    Text(String),
    Bytes(Vec<u8>),
}

pub async fn tokenize(State(state): State<AppState>, body: Body) -> Result<Json<Tokens>, ApiError> {
    let TokenizeRequest { model, content, add_special, parse_special, with_pieces } = body.read()?;
    let add_special = add_special.unwrap_or(false);
    let parse_special = parse_special.unwrap_or(true);
    state
        .with_model(model.as_deref(), move |served| {
            let tokenizer = served.model.tokenizer();
            let tokens = Reader { tokenizer, add_special, parse_special }.prompt("content", &content)?;
            let most = if with_pieces == Some(true) { MAX_PIECES } else { MAX_TOKENS };
            at_most("content", "tokens", tokens.len(), most)?;
            if with_pieces != Some(true) {
                return Ok(Json(Tokens { tokens: TokenList::Ids(tokens) }));
            }
            let describe = |id| match str::from_utf8(tokenizer.piece(id)) {
                Ok(text) => TokenWithPiece { id, piece: Piece::Text(text.into()) },
                Err(_) => TokenWithPiece { id, piece: Piece::Bytes(tokenizer.piece(id).into()) },
            };
            Ok(Json(Tokens { tokens: TokenList::WithPieces(tokens.into_iter().map(describe).collect()) }))
        })
        .await
}

#[derive(Deserialize, ToSchema)]
pub struct DetokenizeRequest {
    /// The model to use. With one model served, any name means it.
    model: Option<String>,
    tokens: Vec<i64>,
}

#[derive(Serialize, ToSchema)]
pub struct Detokenized {
    content: String,
}

/// Joins the tokens' pieces as they are, so that the texts of neighbouring lists of tokens can be joined too.
pub async fn detokenize(State(state): State<AppState>, body: Body) -> Result<Json<Detokenized>, ApiError> {
    let DetokenizeRequest { model, tokens } = body.read()?;
    state
        .with_model(model.as_deref(), move |served| {
            let tokenizer = served.model.tokenizer();
            let mut bytes = Vec::new();
            for (index, &id) in tokens.iter().enumerate() {
                bytes.extend_from_slice(tokenizer.piece(token(tokenizer, "tokens", index, id)?));
            }
            Ok(Json(Detokenized { content: String::from_utf8_lossy(&bytes).into() }))
        })
        .await
}

#[derive(Serialize, ToSchema)]
pub struct Rendered {
    prompt: String,
}

/// Renders the prompt for the body of a chat completion.
pub async fn apply_template(State(state): State<AppState>, body: Body) -> Result<Json<Rendered>, ApiError> {
    let request: ChatConversation = body.read()?;
    let (mut conversation, _) = request.read(state.models.chat)?;
    state
        .with_model(request.model.as_deref(), move |served| {
            history::adapt(&mut conversation, &served.model);
            Ok(Json(Rendered { prompt: served.model.render(&conversation)?.0 }))
        })
        .await
}
