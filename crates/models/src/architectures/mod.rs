//! The registry of architectures.

mod granite;
mod llama;

use ingle_graph::Value;

use crate::{Fault, folder::Import, net::Net};

pub struct Architecture {
    /// GGUF's `general.architecture`.
    pub name: &'static str,
    /// The values of `model_type` in a `config.json` that it covers.
    model_types: &'static [&'static str],
    /// Gives a folder's settings and tensors their GGUF names.
    pub import: fn(&mut Import) -> Result<(), Fault>,
    /// Builds the forward pass, and returns the logits.
    pub build: fn(&mut Net) -> Result<Value, Fault>,
}

#[rustfmt::skip]
static ALL: &[Architecture] = &[
    Architecture { name: "llama", model_types: &["llama", "mistral", "mixtral"], import: llama::import, build: llama::build },
    Architecture { name: "granite", model_types: &["granite"], import: granite::import, build: granite::build },
    Architecture { name: "granitemoe", model_types: &["granitemoe"], import: granite::import, build: granite::build },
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
