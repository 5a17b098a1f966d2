//! vLLM's `render` routes, which give a request's prompt as tokens. Routers match those to find who holds its prefix.

use axum::{
    Json,
    extract::State,
    response::{IntoResponse, Response},
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    messages::ChatConversation,
    prompt::{self, TextPrompts},
    responses::ResponseConversation,
    steering,
};
use crate::{
    ApiError, AppState, Body, Input, Job, Settings, blocking,
    openapi::{Document, Operation, schema},
    settings::{MAX_TOKENS, at_most},
};

#[derive(Serialize, ToSchema)]
struct Tokenized {
    token_ids: Vec<u32>,
}

pub fn describe(document: &mut Document) {
    let chat = Operation::new("vLLM", "Tokenize a chat's prompt").takes(schema::<ChatConversation>());
    document.add(&["/v1/chat/completions/render"], chat.gives(schema::<Tokenized>()));
    let completion = Operation::new("vLLM", "Tokenize each prompt").takes(schema::<TextPrompts>());
    document.add(&["/v1/completions/render"], completion.gives(schema::<Tokenized>().list()));
    let response = Operation::new("vLLM", "Tokenize a response's prompt").takes(schema::<ResponseConversation>());
    document.add(&["/v1/responses/render"], response.gives(schema::<Tokenized>()));
}

pub async fn chat(State(state): State<AppState>, body: Body) -> Result<Response, ApiError> {
    let request: ChatConversation = body.read()?;
    let (conversation, _) = request.read(state.models.chat)?;
    render(&state, request.model, vec![Input::Chat(conversation)], "messages").await
}

pub async fn response(State(state): State<AppState>, body: Body) -> Result<Response, ApiError> {
    let request: ResponseConversation = body.read()?;
    let (conversation, _) = request.read(state.models.chat)?;
    render(&state, request.model, vec![Input::Chat(conversation)], "input").await
}

pub async fn completion(State(state): State<AppState>, body: Body) -> Result<Response, ApiError> {
    let request: TextPrompts = body.read()?;
    render(&state, request.model, prompt::inputs(request.prompt), "prompt").await
}

async fn render(
    state: &AppState,
    model: Option<String>,
    inputs: Vec<Input>,
    field: &'static str,
) -> Result<Response, ApiError> {
    let job = Job { model, inputs, n: 1, settings: Settings::default(), input_field: field, drops_turns: false };
    let prompts = state.prompts(job).await.map_err(steering::rename)?;
    blocking(move || spell(prompts, field)).await
}

/// Writes the reply. A `prompt` gives a list, as it may be several.
fn spell(prompts: Vec<Vec<u32>>, field: &str) -> Result<Response, ApiError> {
    at_most(field, "tokens", prompts.iter().map(Vec::len).sum(), MAX_TOKENS)?;
    let all = Vec::from_iter(prompts.into_iter().map(|token_ids| Tokenized { token_ids }));
    Ok(if field == "prompt" { Json(all).into_response() } else { Json(&all[0]).into_response() })
}

#[test]
fn the_limit_counts_the_tokens_of_all_prompts() {
    let error = spell(vec![vec![0; 4_194_304], vec![0]], "prompt").unwrap_err();
    assert_eq!(error.sentence(), "prompt: There are 4194305 tokens, but the limit is 4194304.");
}
