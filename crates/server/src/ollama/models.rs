//! The routes that describe models: `/api/tags`, `/api/show` and `/api/ps`, and `/api/version`.

use std::time::{Duration, SystemTime};

use axum::{Json, extract::State};
use ingle::catalog::{Card, Entry};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::{TAG, sha256_hex, timestamp};
use crate::{
    ApiError, AppState, Body,
    models::{Listed, Residence},
    openapi::{Document, Operation, schema},
};

/// The release of Ollama whose API this is. Clients turn features on by it.
const API_VERSION: &str = "0.24.0";
/// When a model that stays for ever is said to expire. Ollama's client shows any time past twenty years as "Forever".
const NEVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

#[derive(Serialize, ToSchema)]
#[schema(as = OllamaVersion)]
pub struct Version {
    version: &'static str,
}

#[derive(Serialize, ToSchema)]
#[schema(as = OllamaDetails)]
struct Details {
    parent_model: &'static str,
    format: &'static str,
    family: String,
    families: Vec<String>,
    parameter_size: String,
    quantization_level: String,
}

/// What both lists say of a model.
#[derive(Serialize, ToSchema)]
#[schema(as = OllamaModel)]
struct Summary {
    name: String,
    model: String,
    size: u64,
    /// Changes when the model does. For one of Ollama's it is that of the manifest.
    digest: String,
    details: Details,
}

#[derive(Serialize, ToSchema)]
#[schema(as = OllamaTag)]
struct Tag {
    #[serde(flatten)]
    summary: Summary,
    modified_at: String,
    capabilities: Vec<&'static str>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = OllamaTags)]
pub struct Tags {
    models: Vec<Tag>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = OllamaProcess)]
struct Process {
    #[serde(flatten)]
    summary: Summary,
    expires_at: String,
    /// The share of `size` that is on GPUs.
    size_vram: u64,
    context_length: usize,
}

#[derive(Serialize, ToSchema)]
#[schema(as = OllamaProcesses)]
pub struct Processes {
    models: Vec<Process>,
}

/// A model, by either of the fields that Ollama has had for it.
#[derive(Deserialize, ToSchema)]
#[schema(as = OllamaModelName)]
pub struct ModelName {
    model: Option<String>,
    name: Option<String>,
}

impl ModelName {
    pub fn get(self) -> Result<String, ApiError> {
        let given = [self.model, self.name].into_iter().flatten().find(|name| !name.is_empty());
        crate::field::required(given, "", "model")
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = OllamaDescription)]
pub struct Description {
    /// The chat template in Jinja, or the name of a built-in layout.
    template: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    system: Option<String>,
    parameters: String,
    details: Details,
    /// The file's keys, but for the lists.
    #[schema(value_type = Object)]
    model_info: Map<String, Value>,
    capabilities: Vec<&'static str>,
    modified_at: String,
}

pub fn describe(document: &mut Document) {
    document.add(&["/api/tags"], Operation::new(TAG, "List the models").gives(schema::<Tags>()));
    document.add(&["/api/ps"], Operation::new(TAG, "List the models in memory").gives(schema::<Processes>()));
    let show = Operation::new(TAG, "Describe a model").takes(schema::<ModelName>());
    document.add(&["/api/show"], show.gives(schema::<Description>()));
    document.add(&["/api/version"], Operation::new(TAG, "Give the API's version").gives(schema::<Version>()));
}

fn details(entry: &Entry, card: &Card) -> Details {
    Details {
        parent_model: "",
        format: if entry.weights.is_dir() { "safetensors" } else { "gguf" },
        family: card.architecture.clone(),
        families: vec![card.architecture.clone()],
        parameter_size: card.parameter_size(),
        quantization_level: card.file_type.clone(),
    }
}

fn summary(entry: &Entry, card: &Card) -> Summary {
    // Clients expect a tag on every name.
    let name = if entry.name.contains(':') { entry.name.clone() } else { format!("{}:latest", entry.name) };
    let digest = sha256_hex(&entry.revision());
    Summary { model: name.clone(), name, size: entry.bytes, digest, details: details(entry, card) }
}

fn modified_at(entry: &Entry) -> String {
    timestamp(entry.path.metadata().and_then(|file| file.modified()).unwrap_or(SystemTime::UNIX_EPOCH))
}

pub async fn version() -> Json<Version> {
    Json(Version { version: API_VERSION })
}

pub async fn tags(State(state): State<AppState>) -> Result<Json<Tags>, ApiError> {
    let tag = |Listed { offered, card, task }: Listed| Tag {
        summary: summary(&offered.entry, &card),
        modified_at: modified_at(&offered.entry),
        capabilities: card.capabilities(task),
    };
    Ok(Json(Tags { models: state.models.list().await?.into_iter().map(tag).collect() }))
}

pub async fn running(State(state): State<AppState>) -> Result<Json<Processes>, ApiError> {
    let mut models = Vec::new();
    for Residence { model, offered, time_left } in state.models.residences() {
        let served = model.text();
        let gpu_share = served.as_ref().map_or(0.0, |served| served.model.gpu_share());
        models.push(Process {
            summary: summary(&offered.entry, &*state.models.card(&offered.entry).await?),
            expires_at: timestamp(SystemTime::now() + time_left.unwrap_or(NEVER).min(NEVER)),
            size_vram: (offered.entry.bytes as f64 * gpu_share) as u64,
            context_length: served.map_or(0, |served| served.model.context_size()),
        });
    }
    Ok(Json(Processes { models }))
}

pub async fn show(State(state): State<AppState>, body: Body) -> Result<Json<Description>, ApiError> {
    let name = body.read::<ModelName>()?.get()?;
    let Listed { offered, card, task } = state.models.look_up(Some(&name)).await?;
    offered.entry.check_sound().map_err(|error| ApiError::invalid("model", error))?;
    // Clients size their prompts by this key, so it has the context that the model is served with.
    let given = offered.profile.iter().find_map(|profile| profile.options.context);
    let context = given.map(|context| context as u64).or(card.context);

    let mut model_info = card.keys.clone();
    model_info.shift_remove("tokenizer.chat_template");
    let architecture = &card.architecture;
    model_info.insert("general.architecture".into(), architecture.as_str().into());
    for (key, number) in [
        ("general.parameter_count".into(), card.parameters),
        (format!("{architecture}.context_length"), context),
        (format!("{architecture}.embedding_length"), card.embedding_length),
    ] {
        model_info.extend(number.map(|number| (key, number.into())));
    }
    Ok(Json(Description {
        template: card.template.clone().unwrap_or_default(),
        system: card.manifest.system.clone(),
        parameters: card.parameter_lines().join("\n"),
        details: details(&offered.entry, &card),
        model_info,
        capabilities: card.capabilities(task),
        modified_at: modified_at(&offered.entry),
    }))
}
