//! The JSON of embeddings and rankings.

use serde::Serialize;
use utoipa::ToSchema;

use crate::literal::{EmbeddingObject, ListObject};

#[derive(Serialize, ToSchema)]
pub struct EmbeddingList<'a> {
    pub object: ListObject,
    pub model: &'a str,
    pub data: Vec<Embedding<'a>>,
    pub usage: EmbeddingUsage,
}

#[derive(Serialize, ToSchema)]
pub struct Embedding<'a> {
    pub object: EmbeddingObject,
    pub index: usize,
    pub embedding: Vector<'a>,
}

/// A vector's elements, or their little-endian `f32` bytes in base64.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum Vector<'a> {
    Floats(&'a [f32]),
    Base64(String),
}

#[derive(Serialize, ToSchema)]
pub struct EmbeddingUsage {
    pub prompt_tokens: usize,
    pub total_tokens: usize,
}

/// An input's vectors: one if the model pools, and otherwise one for each token.
#[derive(Serialize, ToSchema)]
pub struct NativeEmbedding<'a> {
    pub index: usize,
    pub embedding: Vec<&'a [f32]>,
}

/// The ranking of a request's `documents`, best first.
#[derive(Serialize, ToSchema)]
pub struct Ranking<'a> {
    pub object: ListObject,
    pub model: &'a str,
    pub results: Vec<RankedDocument<'a>>,
    pub usage: EmbeddingUsage,
}

#[derive(Serialize, ToSchema)]
pub struct RankedDocument<'a> {
    pub index: usize,
    pub relevance_score: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub document: Option<DocumentText<'a>>,
}

#[derive(Serialize, ToSchema)]
pub struct DocumentText<'a> {
    pub text: &'a str,
}

/// An entry in the ranking of a request's `texts`.
#[derive(Serialize, ToSchema)]
pub struct RankedText<'a> {
    pub index: usize,
    pub score: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<&'a str>,
}
