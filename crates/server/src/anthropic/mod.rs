//! Anthropic's Messages API.

mod content;
mod reply;
mod request;

use axum::{
    Json, Router,
    extract::State,
    response::{IntoResponse, Response},
    routing::post,
};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use self::{reply::Writer, request::Request};
use crate::{ApiError, AppState, Body, Dialect, Input, Job, Settings, sse};

pub fn routes() -> Router<AppState> {
    Router::new().route("/v1/messages", post(create)).route("/v1/messages/count_tokens", post(count_tokens))
}

async fn create(State(state): State<AppState>, body: Body) -> Result<Response, ApiError> {
    if !body.0["thread"].is_null() {
        return Ok(refuse_thread());
    }
    let request: Request = body.read()?;
    let mut settings: Settings = body.read()?;
    let limit = settings.max_tokens.ok_or_else(|| ApiError::invalid("max_tokens", "This field is required."))?;
    // A limit of 0 asks for the prompt to be cached, which takes one token that is never shown.
    settings.max_tokens = Some(if limit == 0 { 1 } else { limit });
    if let Some(schema) = request.schema() {
        settings.json_schema = Some(schema);
        settings.schema_field = Some("output_config.format.schema");
    }
    settings.reasoning_budget_tokens = settings.reasoning_budget_tokens.or(request.thinking_budget().map(i64::from));
    let job = Job::new(request.model.clone(), Input::Chat(request.conversation(&body)?), settings);
    let mut writer = Writer::new(state.start(job).await?, request.omits_thinking(), limit == 0);
    if request.stream != Some(true) {
        while writer.next().await.transpose()?.is_some() {}
        return Ok(Json(writer.message()).into_response());
    }
    let events = stream::unfold(writer, async |mut writer| {
        let events = writer.next().await?.unwrap_or_else(|error| vec![error.body(Dialect::Anthropic)]);
        Some((stream::iter(events), writer))
    });
    // A client's watchdog may count only events, and omitted thinking makes none.
    let ping = sse::typed(&json!({"type": "ping"}));
    Ok(sse::respond_with_heartbeat(events.flatten().map(|event| sse::typed(&event)), ping))
}

/// Refuses a request's `thread`. On this error code, the official client's tool runner sends the whole
/// conversation each time instead.
fn refuse_thread() -> Response {
    let refusal = ApiError::invalid("thread", "This server stores no conversations. Send all of the messages.");
    let mut body = refusal.body(Dialect::Anthropic);
    body["error"]["details"] = json!({"error_code": "thread_unsupported_request"});
    (refusal.status, Json(body)).into_response()
}

async fn count_tokens(State(state): State<AppState>, body: Body) -> Result<Json<Value>, ApiError> {
    let request: Request = body.read()?;
    let job = Job::new(request.model.clone(), Input::Chat(request.conversation(&body)?), Settings::default());
    Ok(Json(json!({"input_tokens": state.prompts(job).await?[0].len()})))
}
