//! The routes that tell how the server is: health, models, slots and metrics.

use axum::{
    Json, Router,
    extract::{Path, State},
    http::{HeaderMap, StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use serde_json::{Value, json};

use crate::{ApiError, AppState, Closed, models::Listed};

pub fn routes(closed: Closed) -> Router<AppState> {
    let unless = |is_closed, path, route| if is_closed { Router::new() } else { Router::new().route(path, route) };
    Router::new()
        .route("/models", get(models))
        .route("/v1/models", get(models))
        .route("/v1/models/{*name}", get(model))
        .merge(unless(closed.slots, "/slots", get(slots)))
        .merge(unless(closed.metrics, "/metrics", get(metrics)))
}

/// The health routes, which need no key.
pub fn health() -> Router<AppState> {
    Router::new().route("/health", get(check)).route("/v1/health", get(check))
}

async fn check(State(state): State<AppState>) -> Result<Json<Value>, ApiError> {
    match state.models.loaded().iter().find(|served| !served.model.is_running()) {
        None => Ok(Json(json!({"status": "ok"}))),
        Some(served) => {
            let message = format!("The thread of {} has stopped. Start the server again.", served.name);
            Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message))
        }
    }
}

/// OpenAI and Anthropic share the route, and only Anthropic's clients send this header.
fn is_anthropic(headers: &HeaderMap) -> bool {
    headers.contains_key("anthropic-version")
}

/// When a model was made is not known, for which both APIs take the epoch.
fn describe(state: &AppState, Listed { name, is_speech }: &Listed, headers: &HeaderMap) -> Value {
    if is_anthropic(headers) {
        let epoch = "1970-01-01T00:00:00Z";
        return json!({"id": name, "type": "model", "display_name": name, "created_at": epoch, "lifecycle": "active"});
    }
    let served = state.models.loaded().into_iter().find(|served| served.name == *name);
    let is_loaded = served.is_some() || state.models.loaded_speech().iter().any(|speech| speech.name == *name);
    json!({
        "id": name,
        "object": "model",
        "created": 0,
        "owned_by": "ingle",
        "input": if *is_speech { "audio" } else { "text" },
        "status": {"value": if is_loaded { "loaded" } else { "unloaded" }},
        "meta": served.map(|served| json!({"n_ctx": served.model.context_size()})),
    })
}

async fn models(State(state): State<AppState>, headers: HeaderMap) -> Result<Json<Value>, ApiError> {
    let listed = state.models.list().await?;
    let data = Vec::from_iter(listed.iter().map(|model| describe(&state, model, &headers)));
    let [first, last] = [listed.first(), listed.last()].map(|model| model.map(|model| &model.name));
    Ok(Json(match is_anthropic(&headers) {
        true => json!({"data": data, "has_more": false, "first_id": first, "last_id": last}),
        false => json!({"object": "list", "data": data}),
    }))
}

async fn model(
    State(state): State<AppState>,
    name: Result<Path<String>, axum::extract::rejection::PathRejection>,
    headers: HeaderMap,
) -> Result<Json<Value>, ApiError> {
    let Path(name) = name.map_err(|error| ApiError::invalid("model", error.body_text()))?;
    Ok(Json(describe(&state, &state.models.look_up(&name).await?, &headers)))
}

/// A slot is one of the `-np` places of a loaded model. It owns no memory, and shows nothing of anyone's text.
async fn slots(State(state): State<AppState>) -> Json<Vec<Value>> {
    let mut slots = Vec::new();
    for served in state.models.loaded() {
        let running = served.model.activity().running;
        for usage in (0..state.parallel).map(|place| running.get(place)) {
            let id = slots.len();
            let context = served.model.context_size();
            let mut slot = json!({"id": id, "model": served.name, "n_ctx": context, "is_processing": usage.is_some()});
            if let Some(usage) = usage {
                slot["n_prompt_tokens"] = usage.prompt_tokens.into();
                slot["next_token"] = json!([{"n_decoded": usage.generated_tokens}]);
            }
            slots.push(slot);
        }
    }
    Json(slots)
}

async fn metrics(State(state): State<AppState>) -> impl IntoResponse {
    let text = state.metrics.encode(&state.models.loaded(), state.models.loaded_speech().len());
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}

#[tokio::test]
async fn health_is_503_once_a_models_thread_has_died() {
    use std::{
        sync::Arc,
        task::{Context, Poll, Wake, Waker},
        thread::{self, ThreadId},
        time::Duration,
    };

    /// A model's thread wakes its readers, so this ends it. The test's own thread is spared.
    struct Fatal(ThreadId);

    impl Wake for Fatal {
        fn wake(self: Arc<Self>) {
            assert!(thread::panicking() || thread::current().id() == self.0);
        }
    }

    let folder = tempfile::tempdir().unwrap();
    let model = ingle::Model::load(ingle_testkit::Tiny::dense(64).write_folder(folder.path().join("tiny"))).unwrap();
    let served = crate::Served { name: "tiny".into(), model: model.clone(), defaults: model.reply_options() };
    let state = AppState::new(crate::Models::one(served), 1, 0, Vec::new());
    assert_eq!(check(State(state.clone())).await.unwrap().0, json!({"status": "ok"}));

    let waker = Waker::from(Arc::new(Fatal(thread::current().id())));
    for _ in (0..6000).take_while(|_| model.is_running()) {
        let mut reply = model.complete("a", &model.reply_options());
        if let Ok(reply) = &mut reply {
            while let Poll::Ready(Some(Ok(_))) = reply.poll_next(&mut Context::from_waker(&waker)) {}
        }
        thread::sleep(Duration::from_millis(10));
    }
    let error = check(State(state)).await.unwrap_err();
    assert_eq!(error.status, StatusCode::SERVICE_UNAVAILABLE);
    assert!(error.message.contains("tiny"), "{}", error.message);
}
