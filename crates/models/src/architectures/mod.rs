//! The registry of architectures.

mod bert;
mod granite;
mod llama;

use ingle_graph::Value;

use crate::{
    Fault,
    folder::{Import, Rename},
    net::Net,
};

pub struct Architecture {
    /// GGUF's `general.architecture`.
    pub name: &'static str,
    /// The values of `model_type` in a `config.json` that it covers.
    model_types: &'static [&'static str],
    /// Whether each token sees the whole input, so that it cannot generate.
    pub is_encoder: bool,
    /// The names of its tensors in folders and their adapters, and in GGUF.
    pub tensors: &'static [&'static [Rename]],
    /// Gives a folder's settings their GGUF names.
    pub import: fn(&mut Import) -> Result<(), Fault>,
    /// Builds the forward pass, and returns the logits, or an encoder's result.
    pub build: fn(&mut Net) -> Result<Value, Fault>,
}

#[rustfmt::skip]
static ALL: &[Architecture] = &[
    Architecture { name: "llama", model_types: &["llama", "mistral", "mixtral"], is_encoder: false, tensors: &[llama::TENSORS], import: llama::import, build: llama::build },
    Architecture { name: "granite", model_types: &["granite"], is_encoder: false, tensors: &[llama::TENSORS, granite::TENSORS], import: granite::import, build: granite::build },
    Architecture { name: "granitemoe", model_types: &["granitemoe"], is_encoder: false, tensors: &[llama::TENSORS, granite::TENSORS], import: granite::import, build: granite::build },
    Architecture { name: "bert", model_types: &["bert"], is_encoder: true, tensors: &[bert::TENSORS], import: bert::import, build: bert::build },
];

pub fn named(name: &str) -> Result<&'static Architecture, Fault> {
    find(name, |architecture| std::slice::from_ref(&architecture.name))
}

pub fn for_model_type(name: &str) -> Result<&'static Architecture, Fault> {
    find(name, |architecture| architecture.model_types)
}

fn find(name: &str, names: fn(&Architecture) -> &[&'static str]) -> Result<&'static Architecture, Fault> {
    ALL.iter().find(|architecture| names(architecture).contains(&name)).ok_or_else(|| Fault::UnknownArchitecture {
        name: name.into(),
        known: ALL.iter().flat_map(names).copied().collect::<Vec<_>>().join(", "),
    })
}
