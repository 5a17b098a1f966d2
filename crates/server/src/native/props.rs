//! Describes a model and its settings, in llama-server's words.

use axum::{
    Extension, Json,
    extract::{Query, State, rejection::QueryRejection},
};
use ingle::ReplyOptions;
use serde::Serialize;
use utoipa::ToSchema;

use crate::{ApiError, AppState, Closed, body::ModelChoice};

const SAMPLERS: [&str; 9] =
    ["penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature"];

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
    params: GenerationSettings,
    n_ctx: usize,
}

#[derive(Serialize, ToSchema)]
struct Modalities {
    vision: bool,
    audio: bool,
}

/// A reply's options, as the request's fields that would set them.
#[derive(Clone, Serialize, ToSchema)]
pub struct GenerationSettings {
    seed: i128,
    temperature: f64,
    dynatemp_range: f64,
    dynatemp_exponent: f64,
    top_k: usize,
    top_p: f64,
    min_p: f64,
    top_n_sigma: f64,
    xtc_probability: f64,
    xtc_threshold: f64,
    typical_p: f64,
    repeat_last_n: i64,
    repeat_penalty: f64,
    presence_penalty: f64,
    frequency_penalty: f64,
    dry_multiplier: f64,
    dry_base: f64,
    dry_allowed_length: usize,
    dry_penalty_last_n: i64,
    dry_sequence_breakers: Vec<String>,
    mirostat: u8,
    mirostat_tau: f64,
    mirostat_eta: f64,
    samplers: Vec<&'static str>,
    stop: Vec<String>,
    max_tokens: i64,
    n_predict: i64,
    ignore_eos: bool,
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
            params: settings(&served.defaults),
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

pub fn settings(ReplyOptions { sampling, max_tokens, stop, ignore_eos, .. }: &ReplyOptions) -> GenerationSettings {
    let count = |count: usize| i64::try_from(count).unwrap_or(-1);
    let name = |stage| SAMPLERS.into_iter().find(|name| name.parse() == Ok(stage));
    GenerationSettings {
        seed: sampling.seed.map_or(-1, i128::from),
        temperature: sampling.temperature.into(),
        dynatemp_range: sampling.dynatemp_range.into(),
        dynatemp_exponent: sampling.dynatemp_exponent.into(),
        top_k: sampling.top_k,
        top_p: sampling.top_p.into(),
        min_p: sampling.min_p.into(),
        top_n_sigma: sampling.top_n_sigma.into(),
        xtc_probability: sampling.xtc_probability.into(),
        xtc_threshold: sampling.xtc_threshold.into(),
        typical_p: sampling.typical_p.into(),
        repeat_last_n: count(sampling.repeat_last_n),
        repeat_penalty: sampling.repeat_penalty.into(),
        presence_penalty: sampling.presence_penalty.into(),
        frequency_penalty: sampling.frequency_penalty.into(),
        dry_multiplier: sampling.dry_multiplier.into(),
        dry_base: sampling.dry_base.into(),
        dry_allowed_length: sampling.dry_allowed_length,
        dry_penalty_last_n: count(sampling.dry_last_n),
        dry_sequence_breakers: sampling.dry_sequence_breakers.clone(),
        mirostat: sampling.mirostat,
        mirostat_tau: sampling.mirostat_tau.into(),
        mirostat_eta: sampling.mirostat_eta.into(),
        samplers: sampling.order.iter().copied().filter_map(name).collect(),
        stop: stop.clone(),
        max_tokens: max_tokens.map_or(-1, count),
        n_predict: max_tokens.map_or(-1, count),
        ignore_eos: *ignore_eos,
    }
}
