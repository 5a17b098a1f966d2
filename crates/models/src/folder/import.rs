//! Gives a folder's settings their GGUF names.

use std::{ops::Range, path::PathBuf};

use ingle_gguf::{Metadata, Tensor, TensorInfo, Value};
use ingle_quant::Format;
use serde_json::Value as Json;

use super::{Config, heads, packed};
use crate::{
    ModelError, Stored,
    architectures::{self, Architecture},
    blocks::MAX_HEAD_SIZE,
    vision,
};

/// What an architecture says about a folder, given its config.
pub struct Import<'a> {
    /// The text model's settings, with its class's defaults for the keys that are absent.
    pub config: Config<'a>,
    pub model_type: &'a str,
    pub architecture: &'static Architecture,
    /// Whether the config calls for the tensors of [`View::Head`](super::View::Head).
    pub has_head: bool,
    /// The layers that the folder may hold and that are not loaded, such as MTP layers.
    pub skipped_layers: Range<usize>,
    /// The modules that the folder may hold and that are not loaded, as a name table spells them.
    pub skipped_modules: &'static [&'static str],
    /// For an MTP head that is stored as several layers, the starts of its tensors' names and what replaces each, to
    /// make them those of one layer.
    pub mtp_renames: &'static [(&'static str, &'static str)],
    /// For a reranker, the tokens for yes and no.
    pub(super) answers: Option<heads::Answers>,
    /// The folders of sentence-transformers' `Dense` modules, in order.
    pub(super) dense_folders: Vec<PathBuf>,
    pub(super) metadata: Metadata,
    pub(super) computed: Vec<Stored>,
}

/// Merges a config into one object: its `text_config`, over its other keys, over the architecture's defaults.
pub fn flattened(config: Config) -> Result<Json, ModelError> {
    let outer = config.text("model_type")?.ok_or_else(|| ModelError::bad_value("model_type", "missing", "a name"))?;
    // What wraps a text model may change how it runs, so that must be known too.
    let is_assistant =
        vision::families::for_model_type(outer).is_none() && architectures::for_model_type(outer)?.is_assistant();
    let inner = config.section("text_config")?.unwrap_or(config);
    let model_type = if is_assistant { outer } else { inner.text("model_type")?.unwrap_or(outer) };
    let mut flat = (architectures::for_model_type(model_type)?.defaults)(model_type);
    if outer != model_type && model_type == "llama" {
        // LLaVA's configs leave out all that is as in Llama 7B.
        let sizes = [
            ("hidden_size", 4096),
            ("intermediate_size", 11008),
            ("num_hidden_layers", 32),
            ("num_attention_heads", 32),
            ("vocab_size", 32000),
        ];
        for (key, size) in sizes {
            flat[key] = size.into();
        }
    }
    for (key, value) in [config, inner].into_iter().filter_map(|config| config.0.as_object()).flatten() {
        flat[key] = value.clone();
    }
    // The LM head is the wrapper's, and so is what the whole is for.
    for key in ["tie_word_embeddings", "architectures"] {
        if let Some(value) = config.get(key) {
            flat[key] = value.clone();
        }
    }
    flat["model_type"] = model_type.into();
    Ok(flat)
}

impl<'a> Import<'a> {
    /// Runs the architecture's `import` on a `config` that has been [`flattened`].
    pub(super) fn new(config: Config<'a>) -> Result<Self, ModelError> {
        let model_type = config.text("model_type")?.unwrap_or_default();
        let architecture = architectures::for_model_type(model_type)?;
        packed::check(config)?;

        let mut import = Self {
            config,
            model_type,
            architecture,
            has_head: true,
            skipped_layers: 0..0,
            answers: None,
            dense_folders: Vec::new(),
            skipped_modules: &[],
            mtp_renames: &[],
            metadata: Metadata::default(),
            computed: Vec::new(),
        };
        import.metadata.set("general.architecture", architecture.name);
        (architecture.import)(&mut import)?;
        Ok(import)
    }

    /// Makes the model one of the architecture called `name`, which shares its model type. No key may have been set.
    pub fn switch_to(&mut self, name: &str) -> Result<(), ModelError> {
        self.architecture = architectures::named(name)?;
        self.metadata.set("general.architecture", name);
        Ok(())
    }

    /// Sets one of the architecture's keys.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.metadata.set(format!("{}.{key}", self.architecture.name), value);
    }

    /// Copies sizes from the config's keys to the architecture's. Of `one|other`, the first that is there counts.
    pub fn sizes(&mut self, keys: &[(&str, &str)]) -> Result<(), ModelError> {
        for (theirs, ours) in keys {
            let size = self.config.size(self.present(theirs))?;
            self.set(ours, size);
        }
        Ok(())
    }

    /// Copies positive numbers from the config's keys to the architecture's, skipping those that are absent or null.
    pub fn factors(&mut self, keys: &[(&str, &str)]) -> Result<(), ModelError> {
        for (theirs, ours) in keys {
            if let Some(factor) = self.config.optional_factor(self.present(theirs))? {
                self.set(ours, factor as f32);
            }
        }
        Ok(())
    }

    /// Of the config's `keys`, given as `one|other`, the first that is there, or else the first.
    pub fn present<'k>(&self, keys: &'k str) -> &'k str {
        let mut names = keys.split('|');
        names.clone().find(|key| self.config.get(key).is_some()).or(names.next()).unwrap_or(keys)
    }

    /// Imports the sizes that encoders since BERT share, and whether there is a classifier.
    pub fn encoder(&mut self) -> Result<(), ModelError> {
        self.has_head = heads::is_classifier(self.config);
        self.set("attention.causal", false);
        self.sizes(&[
            ("num_hidden_layers", "block_count"),
            ("max_position_embeddings", "context_length"),
            ("hidden_size", "embedding_length"),
            ("intermediate_size", "feed_forward_length"),
            ("num_attention_heads", "attention.head_count"),
        ])
    }

    /// Imports the settings that decoders since Llama share, except RoPE and the activation. Returns the head size.
    pub fn decoder(&mut self) -> Result<u32, ModelError> {
        let config = self.config;
        self.decoder_without_heads()?;
        self.sizes(&[("num_key_value_heads|num_attention_heads", "attention.head_count_kv")])?;
        let default_size = config.size("hidden_size")? / config.size("num_attention_heads")?;
        let head_size = config.optional_size("head_dim")?.unwrap_or(default_size);
        if !(2..=MAX_HEAD_SIZE).contains(&(head_size as usize)) || !head_size.is_multiple_of(2) {
            return Err(ModelError::bad_value(
                "the head size",
                head_size,
                format!("even, and from 2 to {MAX_HEAD_SIZE}"),
            ));
        }
        self.set("attention.key_length", head_size);
        self.set("attention.value_length", head_size);
        Ok(head_size)
    }

    /// Imports the settings of [`Import::decoder`] except the KV head count and the head size, which MLA has its own
    /// of.
    pub fn decoder_without_heads(&mut self) -> Result<(), ModelError> {
        self.has_head = self.config.flag("tie_word_embeddings")? != Some(true);
        self.sizes(&[
            ("vocab_size", "vocab_size"),
            ("num_hidden_layers", "block_count"),
            ("max_position_embeddings", "context_length"),
            ("hidden_size", "embedding_length"),
            ("intermediate_size|moe_intermediate_size", "feed_forward_length"),
            ("num_attention_heads", "attention.head_count"),
        ])?;
        self.factors(&[("rms_norm_eps", "attention.layer_norm_rms_epsilon")])
    }

    /// If the config has `layer_types`, whether each layer is of the first of two `kinds`. A third is refused.
    pub fn layer_types(&self, kinds: [&str; 2]) -> Result<Option<Vec<bool>>, ModelError> {
        Ok(self.layer_kinds(&kinds)?.map(|layers| layers.into_iter().map(|kind| kind == kinds[0]).collect()))
    }

    /// If the config has `layer_types`, which of the `known` kinds each layer is. Any other is refused.
    pub fn layer_kinds<'k>(&self, known: &[&'k str]) -> Result<Option<Vec<&'k str>>, ModelError> {
        let Some(types) = self.config.list("layer_types", self.config.size("num_hidden_layers")? as usize)? else {
            return Ok(None);
        };
        let recognize = |kind: &Json| match known.iter().find(|&known| kind == known) {
            Some(&kind) => Ok(kind),
            None => Err(ModelError::Unsupported(format!("{kind} in layer_types"))),
        };
        types.iter().map(recognize).collect::<Result<_, _>>().map(Some)
    }

    /// Adds a tensor that GGUF stores and folders do not.
    pub fn add_vector(&mut self, name: &str, values: impl ExactSizeIterator<Item = f32>) {
        let info = TensorInfo { name: name.into(), format: Format::F32, shape: vec![values.len()] };
        self.computed.push(Tensor { info, data: values.flat_map(f32::to_le_bytes).collect::<Vec<_>>().into() }.into());
    }
}
