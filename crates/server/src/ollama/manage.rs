//! `/api/pull` and `/api/delete`, which only a server with `--manage-models` carries out.

use axum::{
    Json,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use futures_util::stream;
use ingle::{ErrorKind, Progress};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use utoipa::ToSchema;

use super::{TAG, models::ModelName, sha256_hex, stream_lines};
use crate::{
    ApiError, AppState, Body,
    field::located,
    openapi::{Document, Operation, schema},
    state::blocking,
};

/// How many lines of progress may wait for a slow client. Further ones are skipped.
const MAX_UNREAD_LINES: usize = 16;

#[derive(Deserialize, ToSchema)]
#[schema(as = OllamaPullRequest)]
struct PullRequest {
    stream: Option<bool>,
    #[serde(flatten, deserialize_with = "located")]
    name: ModelName,
}

/// A step of a pull. The last has the status `success`.
#[derive(Default, Serialize, ToSchema)]
#[schema(as = OllamaProgress)]
struct Step {
    status: String,
    /// Tells one file's progress from another's.
    #[serde(skip_serializing_if = "Option::is_none")]
    digest: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    total: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    completed: Option<u64>,
}

pub fn describe(document: &mut Document) {
    let pull = Operation::new(TAG, "Download a model into the cache").takes(schema::<PullRequest>());
    document.add(&["/api/pull"], pull.gives(schema::<Step>()).streams_lines(schema::<Step>()));
    let delete = Operation::new(TAG, "Delete a model that ingle has downloaded").takes(schema::<ModelName>());
    document.add(&["/api/delete"], delete.deletes());
}

fn refusal(error: ingle::Error) -> ApiError {
    let status = match error.kind() {
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::Input | ErrorKind::Setting => StatusCode::BAD_REQUEST,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    ApiError::new(status, error)
}

pub async fn pull(State(state): State<AppState>, body: Body) -> Result<Response, ApiError> {
    state.models.managed_catalog()?;
    let PullRequest { stream, name } = body.read()?;
    let name = name.get()?;
    let permit = state.permit()?;
    let (sender, mut steps) = mpsc::channel(MAX_UNREAD_LINES);
    tokio::task::spawn_blocking(move || {
        let report = |progress: Progress| {
            let Progress { task, done, total, .. } = progress;
            let digest = Some(format!("sha256:{}", sha256_hex(task)));
            let step = Ok(Step { status: task.into(), digest, total: Some(total), completed: Some(done) });
            if done == total {
                _ = sender.blocking_send(step);
            } else {
                _ = sender.try_send(step);
            }
            if sender.is_closed() {
                progress.cancel();
            }
        };
        let pulled = ingle::pull_if_it_fits(&name, &report).map_err(refusal);
        _ = sender.blocking_send(pulled.map(|_| Step { status: "success".into(), ..Step::default() }));
        drop(permit);
    });
    if stream != Some(false) {
        return Ok(stream_lines(stream::poll_fn(move |context| steps.poll_recv(context))));
    }
    let mut last = Step::default();
    while let Some(step) = steps.recv().await {
        last = step?;
    }
    Ok(Json(last).into_response())
}

pub async fn delete(State(state): State<AppState>, body: Body) -> Result<(), ApiError> {
    state.models.managed_catalog()?;
    let name = body.read::<ModelName>()?.get()?;
    let models = state.models.clone();
    let removed = blocking(move || {
        let removal = models.managed_catalog()?.plan_removal(&name).map_err(refusal)?;
        let name = removal.name.clone();
        if !removal.foreign_files.is_empty() {
            let message = format!("Another program may have downloaded {name}. Delete it with `ingle remove {name}`.");
            return Err(ApiError::new(StatusCode::FORBIDDEN, message));
        }
        removal.carry_out().map_err(refusal)?;
        Ok(name)
    });
    state.models.unload(&removed.await?).await;
    Ok(())
}
