//! llama-server's routes that load and unload a model.

use axum::{Json, extract::State};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    ApiError, AppState, Body,
    openapi::{Document, Operation, schema},
};

#[derive(Deserialize, ToSchema)]
#[schema(as = LoadingRequest)]
struct Request {
    model: String,
}

#[derive(Serialize, ToSchema)]
pub struct Success {
    success: bool,
}

pub fn describe(document: &mut Document) {
    let operation =
        |summary| Operation::new("llama-server", summary).takes(schema::<Request>()).gives(schema::<Success>());
    document.add(&["/models/load"], operation("Load a model, and answer once it is ready"));
    document.add(&["/models/unload"], operation("Unload a model as soon as it is idle"));
}

pub async fn load(State(state): State<AppState>, body: Body) -> Result<Json<Success>, ApiError> {
    let Request { model } = body.read()?;
    let _permit = state.permit()?;
    state.models.load(Some(&model)).await?;
    Ok(Json(Success { success: true }))
}

pub async fn unload(State(state): State<AppState>, body: Body) -> Result<Json<Success>, ApiError> {
    let Request { model } = body.read()?;
    let listed = state.models.look_up(Some(&model)).await?;
    state.models.unload(&listed.offered.entry.name).await;
    Ok(Json(Success { success: true }))
}
