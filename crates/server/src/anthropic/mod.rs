//! Anthropic's Messages API.

pub mod billing_header;
mod blocks;
mod events;
mod reply;
mod request;
mod transcript;

use axum::{
    Json, Router,
    extract::State,
    response::{IntoResponse, Response},
    routing::post,
};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use self::{
    events::{Message, MessageEvent},
    reply::Writer,
    request::Request,
};
use crate::{
    ApiError, AppState, Body, Dialect, Input, Job, Settings,
    error_body::AnthropicDetails,
    field::located,
    openapi::{Document, Operation, schema},
    sse,
};

#[derive(Deserialize, ToSchema)]
struct MessageRequest {
    /// The most tokens to generate. 0 only puts the prompt in the prefix cache.
    max_tokens: i64,
    #[serde(flatten, deserialize_with = "located")]
    request: Request,
    #[serde(flatten, deserialize_with = "located")]
    settings: Settings,
}

#[derive(Serialize, ToSchema)]
struct TokenCount {
    input_tokens: usize,
}

pub fn routes() -> Router<AppState> {
    Router::new().route("/v1/messages", post(create)).route("/v1/messages/count_tokens", post(count_tokens))
}

pub fn describe(document: &mut Document) {
    let create = Operation::new("Anthropic", "Answer a conversation")
        .takes(schema::<MessageRequest>())
        .gives(schema::<Message>())
        .streams(schema::<MessageEvent>());
    document.add(&["/v1/messages"], create);
    let count = Operation::new("Anthropic", "Count a conversation's tokens").takes(schema::<Request>());
    document.add(&["/v1/messages/count_tokens"], count.gives(schema::<TokenCount>()));
}

async fn create(State(state): State<AppState>, body: Body) -> Result<Response, ApiError> {
    if body.asks_for("thread") {
        return Ok(refuse_thread());
    }
    let MessageRequest { max_tokens: limit, request, mut settings } = body.read()?;
    // A limit of 0 asks for the prompt to be cached, which takes one token that is never shown.
    settings.overrides.max_tokens = Some(if limit == 0 { 1 } else { limit.into() });
    if let Some(schema) = request.output_schema() {
        settings.set_schema("output_config.format.schema", schema);
    }
    if let Some(budget) = request.thinking_budget() {
        settings.overrides.reasoning_budget_tokens.get_or_insert(budget.into());
    }
    let job = Job::new(request.model.clone(), Input::Chat(request.conversation()?), settings);
    let mut writer = Writer::new(state.start(job).await?, request.omits_thinking(), limit == 0);
    if request.stream != Some(true) {
        while writer.next().await.transpose()?.is_some() {}
        return Ok(Json(writer.message()).into_response());
    }
    let events = stream::unfold(writer, async |mut writer| {
        let events = match writer.next().await? {
            Ok(events) => events.iter().map(sse::typed).collect(),
            Err(error) => vec![sse::typed(&error.body(Dialect::Anthropic))],
        };
        Some((stream::iter(events), writer))
    });
    // A client's watchdog may count only events, and omitted thinking makes none.
    let ping = sse::typed(&MessageEvent::Ping);
    Ok(sse::respond_with_heartbeat(events.flatten(), ping))
}

/// Refuses a request's `thread`. On this error code, the official client's tool runner sends the whole
/// conversation each time instead.
fn refuse_thread() -> Response {
    let refusal = ApiError::invalid("thread", "This server stores no conversations. Send all of the messages.");
    let mut body = refusal.anthropic_body();
    body.error.details = Some(AnthropicDetails { error_code: "thread_unsupported_request" });
    (refusal.status, Json(body)).into_response()
}

async fn count_tokens(State(state): State<AppState>, body: Body) -> Result<Json<TokenCount>, ApiError> {
    let request: Request = body.read()?;
    let job = Job::new(request.model.clone(), Input::Chat(request.conversation()?), Settings::default());
    Ok(Json(TokenCount { input_tokens: state.prompts(job).await?[0].len() }))
}
