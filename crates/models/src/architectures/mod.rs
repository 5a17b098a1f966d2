//! The registry of architectures.

mod bert;
mod bloom;
mod deepseek;
mod gemma;
mod gemma4;
mod glm4;
mod glm4_moe;
mod gpt2;
mod gpt_oss;
mod granite;
mod granite_hybrid;
mod lfm2;
mod lfm3;
mod llama;
mod minimax_m2;
mod mistral3;
mod mistral4;
mod modern_bert;
mod mpnet;
mod mpt;
mod nemotron_h;
mod nomic_bert;
mod olmo2;
mod phi2;
mod phi3;
mod qwen;
mod qwen25_vl;
mod qwen35;
mod qwen3_next;
mod qwen3_vl;
mod smollm3;
mod standard;
mod whisper;

use ingle_graph::WeightId;

use self::gemma4::assistant as gemma4_assistant;
use crate::{
    AlignmentHead, ModelError, SpeechSizes,
    blocks::Outputs,
    error::nearest,
    folder::{Import, Rename},
    mtp::Prediction,
    net::Net,
};

pub struct Architecture {
    /// The architecture's name in GGUF's `general.architecture`.
    pub name: &'static str,
    /// The values of `model_type` in a `config.json` that it covers. It has none if another's `import` switches to it.
    model_types: &'static [&'static str],
    pub kind: Kind,
    /// The tables from tensor names in folders and their adapters to those in GGUF.
    pub tensors: &'static [&'static [Rename]],
    /// Gives the values that `transformers` assumes for keys that a model type's config leaves out.
    pub defaults: fn(&str) -> serde_json::Value,
    /// Gives a folder's settings their GGUF names.
    pub import: fn(&mut Import) -> Result<(), ModelError>,
}

/// What sort of model an architecture is, with the function that builds its graph.
#[derive(Clone, Copy)]
pub enum Kind {
    /// A causal language model.
    Decoder(fn(&mut Net) -> Result<Outputs, ModelError>),
    /// A text model whose attention is bidirectional, so that it cannot generate.
    Encoder(fn(&mut Net) -> Result<Outputs, ModelError>),
    /// An MTP head that is a model of its own, and attends to the KV cache of the one that it drafts for.
    Assistant(fn(&mut Net, WeightId) -> Result<Prediction, ModelError>),
    /// An audio encoder with a text decoder. Its function adds an entry point for each.
    Speech(fn(&mut Net, &SpeechSizes, &[AlignmentHead]) -> Result<(), ModelError>),
}

impl Architecture {
    pub fn is_encoder(&self) -> bool {
        matches!(self.kind, Kind::Encoder(_))
    }

    pub fn is_assistant(&self) -> bool {
        matches!(self.kind, Kind::Assistant(_))
    }

    pub fn is_speech(&self) -> bool {
        matches!(self.kind, Kind::Speech(_))
    }
}

/// A line of the registry: its kind, its name, its model types, and its file.
macro_rules! entry {
    ($kind:ident $name:literal, $model_types:expr, $file:ident) => {
        Architecture {
            name: $name,
            model_types: &$model_types,
            kind: Kind::$kind($file::build),
            tensors: $file::TENSORS,
            defaults: $file::defaults,
            import: $file::import,
        }
    };
}

static ALL: &[Architecture] = &[
    entry!(Decoder "llama", ["llama", "mistral", "mixtral"], llama),
    entry!(Decoder "granite", ["granite"], granite),
    entry!(Decoder "granitemoe", ["granitemoe"], granite),
    entry!(Decoder "granitehybrid", ["granitemoehybrid"], granite_hybrid),
    entry!(Decoder "qwen2", ["qwen2"], qwen),
    entry!(Decoder "qwen2moe", ["qwen2_moe"], qwen),
    entry!(Decoder "qwen2vl", ["qwen2_5_vl", "qwen2_5_vl_text"], qwen25_vl),
    entry!(Decoder "qwen3", ["qwen3"], qwen),
    entry!(Decoder "qwen3moe", ["qwen3_moe"], qwen),
    entry!(Decoder "qwen3vl", ["qwen3_vl", "qwen3_vl_text"], qwen3_vl),
    entry!(Decoder "qwen3vlmoe", ["qwen3_vl_moe", "qwen3_vl_moe_text"], qwen3_vl),
    entry!(Decoder "qwen3next", ["qwen3_next"], qwen3_next),
    entry!(Decoder "qwen35", ["qwen3_5", "qwen3_5_text"], qwen35),
    entry!(Decoder "qwen35moe", ["qwen3_5_moe", "qwen3_5_moe_text"], qwen35),
    entry!(Decoder "deepseek2", ["deepseek_v2", "deepseek_v3", "glm4_moe_lite", "kimi_k2"], deepseek),
    entry!(Decoder "glm4", ["glm4", "glm_ocr", "glm_ocr_text"], glm4),
    entry!(Decoder "glm4moe", ["glm4_moe"], glm4_moe),
    entry!(Decoder "lfm2", ["lfm2"], lfm2),
    entry!(Decoder "lfm2moe", ["lfm2_moe"], lfm2),
    entry!(Decoder "lfm3", ["lfm3"], lfm3),
    entry!(Decoder "minimax-m2", ["minimax_m2"], minimax_m2),
    entry!(Decoder "nemotron_h", ["nemotron_h"], nemotron_h),
    entry!(Decoder "nemotron_h_moe", [], nemotron_h),
    entry!(Decoder "olmo2", ["olmo2", "olmo3"], olmo2),
    entry!(Decoder "gemma2", ["gemma2"], gemma),
    entry!(Decoder "gemma3", ["gemma3_text", "gemma3"], gemma),
    entry!(Decoder "gemma4", ["gemma4_text", "gemma4", "gemma4_unified_text", "gemma4_unified"], gemma4),
    entry!(Assistant "gemma4-assistant", ["gemma4_assistant", "gemma4_unified_assistant"], gemma4_assistant),
    entry!(Decoder "gpt-oss", ["gpt_oss"], gpt_oss),
    entry!(Decoder "phi2", ["phi"], phi2),
    entry!(Decoder "phi3", ["phi3"], phi3),
    entry!(Decoder "mistral3", ["ministral3", "mistral3"], mistral3),
    entry!(Decoder "mistral4", ["mistral4"], mistral4),
    entry!(Decoder "smollm3", ["smollm3"], smollm3),
    entry!(Decoder "gpt2", ["gpt2"], gpt2),
    entry!(Decoder "bloom", ["bloom"], bloom),
    entry!(Decoder "mpt", ["mpt"], mpt),
    entry!(Encoder "bert", ["bert", "roberta", "xlm-roberta"], bert),
    entry!(Encoder "nomic-bert", ["nomic_bert"], nomic_bert),
    entry!(Encoder "nomic-bert-moe", [], nomic_bert),
    entry!(Encoder "modern-bert", ["modernbert"], modern_bert),
    entry!(Encoder "mpnet", ["mpnet"], mpnet),
    entry!(Encoder "gemma-embedding", [], gemma),
    entry!(Speech "whisper", ["whisper"], whisper),
];

pub fn named(name: &str) -> Result<&'static Architecture, ModelError> {
    find(name, |architecture| std::slice::from_ref(&architecture.name))
}

pub fn for_model_type(name: &str) -> Result<&'static Architecture, ModelError> {
    find(name, |architecture| architecture.model_types)
}

fn find(name: &str, names: fn(&Architecture) -> &[&'static str]) -> Result<&'static Architecture, ModelError> {
    ALL.iter().find(|architecture| names(architecture).contains(&name)).ok_or_else(|| ModelError::UnknownArchitecture {
        name: name.into(),
        nearest: nearest(name, ALL.iter().flat_map(names).copied()),
    })
}
