//! The routes that tell how the server is: health, models, slots and metrics.

mod loading;
mod reply;

use axum::{
    Extension, Json, Router,
    extract::{Path, State},
    http::{HeaderMap, StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::{get, post},
};
use ingle::catalog::Task;
use utoipa::openapi::path::ParameterIn;

use self::reply::{Health, InputModality, LoadState, Model, ModelList, ModelMeta, ModelStatus, Slot, SlotProgress};
use crate::{
    ApiError, AppState, Closed,
    access::Caller,
    literal::{ListObject, ModelObject, OkStatus},
    models::Listed,
    openapi::{Document, OPEN, Operation, schema},
};

pub fn routes(closed: Closed) -> Router<AppState> {
    let unless = |is_closed, path, route| if is_closed { Router::new() } else { Router::new().route(path, route) };
    Router::new()
        .route("/models", get(models))
        .route("/models/load", post(loading::load))
        .route("/models/unload", post(loading::unload))
        .route("/v1/models", get(models))
        .route("/v1/models/{*name}", get(model))
        .merge(unless(closed.slots, "/slots", get(slots)))
        .merge(unless(closed.metrics, "/metrics", get(metrics)))
}

/// The health routes, which need no key.
pub fn health() -> Router<AppState> {
    Router::new().route("/health", get(check)).route("/v1/health", get(check))
}

pub fn describe(document: &mut Document, closed: Closed) {
    document.add(&["/v1/models", "/models"], Operation::new("OpenAI", "List the models").gives(schema::<ModelList>()));
    let model = Operation::new("OpenAI", "Describe a model").parameter("name", ParameterIn::Path);
    document.add(&["/v1/models/{name}"], model.gives(schema::<Model>()));
    loading::describe(document);
    if !closed.slots {
        let slots = Operation::new("llama-server", "Show the replies that are running");
        document.add(&["/slots"], slots.gives(schema::<Slot>().list()));
    }
    if !closed.metrics {
        let metrics = Operation::new("llama-server", "Give counters for Prometheus");
        document.add(&["/metrics"], metrics.gives_text("application/openmetrics-text"));
    }
    let health = Operation::new(OPEN, "Show that the server is up");
    document.add(&["/health", "/v1/health"], health.gives(schema::<Health>()));
}

async fn check(State(state): State<AppState>) -> Result<Json<Health>, ApiError> {
    match state.models.loaded().iter().find(|served| !served.model.is_running()) {
        None => Ok(Json(Health { status: OkStatus })),
        Some(served) => {
            let message = format!("{} has stopped, or its file was changed. Start the server again.", served.name);
            Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message))
        }
    }
}

/// OpenAI and Anthropic share the route, and only Anthropic's clients send this header.
fn is_anthropic(headers: &HeaderMap) -> bool {
    headers.contains_key("anthropic-version")
}

/// A model's entry. When it was made is not known, for which both APIs take the epoch.
fn entry(state: &AppState, Listed { offered, task, .. }: &Listed, headers: &HeaderMap) -> Model {
    let name = &offered.entry.name;
    if is_anthropic(headers) {
        return Model::Anthropic {
            id: name.clone(),
            r#type: ModelObject,
            display_name: name.clone(),
            created_at: "1970-01-01T00:00:00Z",
            lifecycle: "active",
        };
    }
    let served = state.models.loaded().into_iter().find(|served| served.name == *name);
    let is_loaded = served.is_some() || state.models.loaded_speech().iter().any(|speech| speech.name == *name);
    Model::OpenAi {
        id: name.clone(),
        aliases: offered.entry.aliases.clone(),
        object: ModelObject,
        created: 0,
        owned_by: "ingle",
        input: if *task == Task::Transcribe { InputModality::Audio } else { InputModality::Text },
        status: ModelStatus { value: if is_loaded { LoadState::Loaded } else { LoadState::Unloaded } },
        meta: served.map(|served| ModelMeta { n_ctx: served.model.context_size() }),
    }
}

async fn models(State(state): State<AppState>, headers: HeaderMap) -> Result<Json<ModelList>, ApiError> {
    let listed = state.models.list().await?;
    let data = Vec::from_iter(listed.iter().map(|model| entry(&state, model, &headers)));
    if !is_anthropic(&headers) {
        return Ok(Json(ModelList::OpenAi { object: ListObject, data }));
    }
    let first_id = listed.first().map(|model| model.offered.entry.name.clone());
    let last_id = listed.last().map(|model| model.offered.entry.name.clone());
    Ok(Json(ModelList::Anthropic { data, has_more: false, first_id, last_id }))
}

async fn model(
    State(state): State<AppState>,
    name: Result<Path<String>, axum::extract::rejection::PathRejection>,
    headers: HeaderMap,
) -> Result<Json<Model>, ApiError> {
    let Path(name) = name.map_err(|error| ApiError::invalid("model", error.body_text()))?;
    Ok(Json(entry(&state, &state.models.look_up(Some(&name)).await?, &headers)))
}

async fn slots(State(state): State<AppState>, caller: Option<Extension<Caller>>) -> Json<Vec<Slot>> {
    // The counts would tell one key how long another's prompts and replies are.
    let hides_counts = caller.is_some_and(|caller| caller.has_peers);
    let mut slots = Vec::new();
    for served in state.models.loaded() {
        let running = served.model.activity().running;
        for usage in (0..state.parallel).map(|place| running.get(place)) {
            let shown = if hides_counts { None } else { usage };
            slots.push(Slot {
                id: slots.len(),
                model: served.name.clone(),
                n_ctx: served.model.context_size(),
                is_processing: usage.is_some(),
                n_prompt_tokens: shown.map(|usage| usage.prompt_tokens),
                next_token: shown.map(|usage| vec![SlotProgress { n_decoded: usage.generated_tokens }]),
            });
        }
    }
    Json(slots)
}

async fn metrics(State(state): State<AppState>) -> impl IntoResponse {
    let text = state.metrics.encode(&state.models);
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
    let path = ingle_testkit::Tiny::dense(64).write_folder(folder.path().join("tiny"));
    let state = AppState::new(crate::Models::only(path, Default::default(), Default::default()), 1, 0, Vec::new());
    let model = state.model(None).await.unwrap().model.clone();
    let health = check(State(state.clone())).await.unwrap().0;
    assert_eq!(serde_json::to_string(&health).unwrap(), r#"{"status":"ok"}"#);

    let waker = Waker::from(Arc::new(Fatal(thread::current().id())));
    for _ in (0..6000).take_while(|_| model.is_running()) {
        let mut reply = model.complete("a", &model.reply_options());
        if let Ok(reply) = &mut reply {
            while let Poll::Ready(Some(Ok(_))) = reply.poll_next(&mut Context::from_waker(&waker)) {}
        }
        thread::sleep(Duration::from_millis(10));
    }
    let error = check(State(state)).await.err().unwrap();
    assert_eq!(error.status, StatusCode::SERVICE_UNAVAILABLE);
    assert!(error.message.contains("tiny"), "{}", error.message);
}
