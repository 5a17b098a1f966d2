//! The JSON of the status routes.

use serde::Serialize;
use utoipa::ToSchema;

use crate::literal::{ListObject, ModelObject, OkStatus};

#[derive(Serialize, ToSchema)]
pub struct Health {
    pub status: OkStatus,
}

/// A model. A request with an `anthropic-version` header gets Anthropic's fields, and any other OpenAI's.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum Model {
    OpenAi {
        id: String,
        aliases: Vec<String>,
        object: ModelObject,
        created: u64,
        owned_by: &'static str,
        input: InputModality,
        status: ModelStatus,
        meta: Option<ModelMeta>,
    },
    Anthropic {
        id: String,
        r#type: ModelObject,
        display_name: String,
        created_at: &'static str,
        lifecycle: &'static str,
    },
}

/// What a model takes. A speech model takes audio.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum InputModality {
    Text,
    Audio,
}

#[derive(Serialize, ToSchema)]
pub struct ModelStatus {
    pub value: LoadState,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum LoadState {
    Loaded,
    Unloaded,
}

/// What is known of a text model once it is loaded.
#[derive(Serialize, ToSchema)]
pub struct ModelMeta {
    pub n_ctx: usize,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum ModelList {
    OpenAi { object: ListObject, data: Vec<Model> },
    Anthropic { data: Vec<Model>, has_more: bool, first_id: Option<String>, last_id: Option<String> },
}

/// One of the `-np` places of a loaded model. It owns no memory, and shows nothing of anyone's text.
#[derive(Serialize, ToSchema)]
pub struct Slot {
    pub id: usize,
    pub model: String,
    pub n_ctx: usize,
    pub is_processing: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub n_prompt_tokens: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_token: Option<Vec<SlotProgress>>,
}

#[derive(Serialize, ToSchema)]
pub struct SlotProgress {
    pub n_decoded: usize,
}
