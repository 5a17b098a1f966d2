//! The registry of architectures.

mod bert;
mod bloom;
mod clip;
mod deepseek;
mod gemma;
mod gemma4;
mod glm4_moe;
mod gpt2;
mod gpt_oss;
mod granite;
mod lfm2;
mod llama;
mod mistral3;
mod mpt;
mod nomic_bert;
mod phi2;
mod phi3;
mod qwen;
mod qwen35;
mod qwen3_vl;
mod smollm3;
mod standard;
pub mod whisper;

use ingle_graph::Value;

use crate::{
    ModelError,
    folder::{Import, Rename},
    net::Net,
};

pub struct Architecture {
    /// The architecture's name in GGUF's `general.architecture`.
    pub name: &'static str,
    /// The values of `model_type` in a `config.json` that it covers.
    model_types: &'static [&'static str],
    /// Whether attention is bidirectional, so that the model cannot generate.
    pub is_encoder: bool,
    /// The tables from tensor names in folders and their adapters to those in GGUF.
    pub tensors: &'static [&'static [Rename]],
    /// Gives the values that `transformers` assumes for keys that a model type's config leaves out.
    pub defaults: fn(&str) -> serde_json::Value,
    /// Gives a folder's settings their GGUF names.
    pub import: fn(&mut Import) -> Result<(), ModelError>,
    /// Builds the forward pass, and returns the logits, or an encoder's result.
    pub build: fn(&mut Net) -> Result<Value, ModelError>,
}

/// A line of the registry: its kind, its name, its model types, and its file.
macro_rules! entry {
    (decoder $($rest:tt)*) => { entry!(false, $($rest)*) };
    (encoder $($rest:tt)*) => { entry!(true, $($rest)*) };
    ($is_encoder:literal, $name:literal, $model_types:expr, $file:ident) => {
        Architecture {
            name: $name,
            model_types: &$model_types,
            is_encoder: $is_encoder,
            tensors: $file::TENSORS,
            defaults: $file::defaults,
            import: $file::import,
            build: $file::build,
        }
    };
}

static ALL: &[Architecture] = &[
    entry!(decoder "llama", ["llama", "mistral", "mixtral"], llama),
    entry!(decoder "granite", ["granite"], granite),
    entry!(decoder "granitemoe", ["granitemoe"], granite),
    entry!(decoder "qwen2", ["qwen2"], qwen),
    entry!(decoder "qwen2moe", ["qwen2_moe"], qwen),
    entry!(decoder "qwen3", ["qwen3"], qwen),
    entry!(decoder "qwen3moe", ["qwen3_moe"], qwen),
    entry!(decoder "qwen3vl", ["qwen3_vl", "qwen3_vl_text"], qwen3_vl),
    entry!(decoder "qwen3vlmoe", ["qwen3_vl_moe", "qwen3_vl_moe_text"], qwen3_vl),
    entry!(decoder "qwen35", ["qwen3_5", "qwen3_5_text"], qwen35),
    entry!(decoder "qwen35moe", ["qwen3_5_moe", "qwen3_5_moe_text"], qwen35),
    entry!(decoder "deepseek2", ["deepseek_v2", "deepseek_v3", "glm4_moe_lite"], deepseek),
    entry!(decoder "glm4moe", ["glm4_moe"], glm4_moe),
    entry!(decoder "lfm2", ["lfm2"], lfm2),
    entry!(decoder "lfm2moe", ["lfm2_moe"], lfm2),
    entry!(decoder "gemma2", ["gemma2"], gemma),
    entry!(decoder "gemma3", ["gemma3_text", "gemma3"], gemma),
    entry!(decoder "gemma4", ["gemma4_text", "gemma4", "gemma4_unified_text", "gemma4_unified"], gemma4),
    entry!(decoder "gpt-oss", ["gpt_oss"], gpt_oss),
    entry!(decoder "phi2", ["phi"], phi2),
    entry!(decoder "phi3", ["phi3"], phi3),
    entry!(decoder "mistral3", ["ministral3", "mistral3"], mistral3),
    entry!(decoder "smollm3", ["smollm3"], smollm3),
    entry!(decoder "gpt2", ["gpt2"], gpt2),
    entry!(decoder "bloom", ["bloom"], bloom),
    entry!(decoder "mpt", ["mpt"], mpt),
    entry!(encoder "bert", ["bert", "roberta", "xlm-roberta"], bert),
    entry!(encoder "nomic-bert", ["nomic_bert"], nomic_bert),
    entry!(decoder "whisper", ["whisper"], whisper),
];

/// GGUF's architecture `clip`, under the name that its vision tower's keys start with.
static PROJECTOR: Architecture = entry!(encoder "clip.vision", [], clip);

pub fn named(name: &str) -> Result<&'static Architecture, ModelError> {
    if name == "clip" {
        return Ok(&PROJECTOR);
    }
    find(name, |architecture| std::slice::from_ref(&architecture.name))
}

pub fn for_model_type(name: &str) -> Result<&'static Architecture, ModelError> {
    find(name, |architecture| architecture.model_types)
}

fn find(name: &str, names: fn(&Architecture) -> &[&'static str]) -> Result<&'static Architecture, ModelError> {
    ALL.iter().find(|architecture| names(architecture).contains(&name)).ok_or_else(|| ModelError::UnknownArchitecture {
        name: name.into(),
        known: ALL.iter().flat_map(names).copied().collect::<Vec<_>>().join(", "),
    })
}
