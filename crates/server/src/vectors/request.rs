//! The JSON of the requests to embed and to rerank.

use serde::Deserialize;
use utoipa::ToSchema;

use super::truncation::Truncation;
use crate::{field::located, inputs::Inputs};

#[derive(Deserialize, ToSchema)]
pub struct EmbeddingRequest {
    /// The model to use. With one model served, any name means it.
    pub model: Option<String>,
    pub input: Option<Inputs>,
    /// Another name for `input`.
    pub content: Option<Inputs>,
    #[schema(minimum = 1)]
    pub dimensions: Option<usize>,
    pub encoding_format: Option<Encoding>,
    pub embd_normalize: Option<i32>,
    #[serde(flatten, deserialize_with = "located")]
    pub truncation: Truncation,
}

#[derive(Clone, Copy, Deserialize, PartialEq, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    Float,
    Base64,
}

/// A request to rerank. With `documents` it is Jina's and Cohere's form, and with `texts` that of Text Embeddings
/// Inference.
#[derive(Deserialize, ToSchema)]
pub struct RerankRequest {
    /// The model to use. With one model served, any name means it.
    pub model: Option<String>,
    pub query: String,
    pub documents: Option<Vec<RerankDocument>>,
    /// In place of `documents`, asks for a bare list.
    pub texts: Option<Vec<RerankDocument>>,
    pub top_n: Option<usize>,
    #[serde(alias = "return_text")]
    pub return_documents: Option<bool>,
    #[serde(flatten, deserialize_with = "located")]
    pub truncation: Truncation,
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "It must be a string, or an object whose text is one")]
pub enum RerankDocument {
    Text(String),
    Wrapped { text: String },
}

impl RerankDocument {
    pub fn into_text(self) -> String {
        match self {
            Self::Text(text) | Self::Wrapped { text } => text,
        }
    }
}
