//! Describes a model and its settings, in llama-server's words.

use axum::{
    Extension, Json,
    extract::{Query, State, rejection::QueryRejection},
};
use ingle::ReplyOverrides;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{ApiError, AppState, Closed};

#[derive(Serialize, ToSchema)]
pub struct Props {
    default_generation_settings: DefaultSettings,
    total_slots: usize,
    model_alias: String,
    /// The model's name, and never a path.
    model_path: String,
    modalities: Modalities,
    endpoint_slots: bool,
    endpoint_props: bool,
    endpoint_metrics: bool,
    webui: bool,
    chat_template: String,
    bos_token: String,
    eos_token: String,
    build_info: &'static str,
    is_sleeping: bool,
}

#[derive(Serialize, ToSchema)]
struct DefaultSettings {
    #[schema(value_type = ReplyOverrides)]
    params: Value,
    n_ctx: usize,
}

#[derive(Serialize, ToSchema)]
struct Modalities {
    vision: bool,
    audio: bool,
}

#[derive(Deserialize)]
pub struct ModelChoice {
    model: Option<String>,
}

pub async fn props(
    State(state): State<AppState>,
    Extension(closed): Extension<Closed>,
    query: Result<Query<ModelChoice>, QueryRejection>,
) -> Result<Json<Props>, ApiError> {
    let Query(which) = query.map_err(|error| ApiError::invalid("model", error.body_text()))?;
    let served = state.model(which.model.as_deref()).await?;
    let tokenizer = served.model.tokenizer();
    let spell = |token: Option<u32>| String::from_utf8_lossy(token.map_or(&[], |token| tokenizer.piece(token))).into();
    Ok(Json(Props {
        default_generation_settings: DefaultSettings {
            params: ReplyOverrides::describe(&served.defaults),
            n_ctx: served.model.context_size(),
        },
        total_slots: state.parallel,
        model_alias: served.name.clone(),
        model_path: served.name.clone(),
        modalities: Modalities { vision: served.model.sees(), audio: false },
        endpoint_slots: !closed.slots,
        endpoint_props: false,
        endpoint_metrics: !closed.metrics,
        webui: !closed.page,
        chat_template: served.model.chat_template().unwrap_or("").into(),
        bos_token: spell(tokenizer.bos()),
        eos_token: spell(tokenizer.eos()),
        build_info: concat!("ingle ", env!("CARGO_PKG_VERSION")),
        is_sleeping: false,
    }))
}
