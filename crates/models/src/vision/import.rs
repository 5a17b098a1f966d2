//! Gives a folder's vision settings their GGUF names.

use std::path::Path;

use ingle_gguf::{Metadata, Tensor, Value};
use ingle_media::Filter;
use serde_json::{Value as Json, json};

use super::patches::{KEY_PREFIX, RESAMPLE};
use crate::{ModelError, folder::Config};

/// The mean of each channel by which CLIP's processor normalises pixels, as many others do.
pub const CLIP_MEAN: [f64; 3] = [0.481_454_66, 0.457_827_5, 0.408_210_73];
/// The standard deviation that goes with [`CLIP_MEAN`].
pub const CLIP_STD: [f64; 3] = [0.268_629_54, 0.261_302_58, 0.275_777_11];

/// What a family reads of a folder, and the keys and tensors that it makes of that.
pub struct Import<'a> {
    pub folder: &'a Path,
    pub model_type: &'a str,
    /// All of `config.json`.
    pub config: Config<'a>,
    /// The `vision_config`, over the family's defaults.
    pub vision: Config<'a>,
    /// The image processor's config, over the family's defaults.
    pub processor: Config<'a>,
    /// The tensors, under the folder's names, without the modules that only wrap the tower.
    pub tensors: Vec<Tensor>,
    pub metadata: Metadata,
}

impl Import<'_> {
    /// Sets one of the tower's keys.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.metadata.set(format!("{KEY_PREFIX}.{key}"), value);
    }

    /// Imports the keys of a CLIP or SigLIP tower. `head` names a matrix with a row for each element of a text
    /// embedding.
    pub fn tower(&mut self, head: &str) -> Result<(), ModelError> {
        self.sizes(&[
            ("image_size", "image_size"),
            ("num_hidden_layers", "block_count"),
            ("num_attention_heads", "attention.head_count"),
        ])?;
        self.set("attention.layer_norm_epsilon", self.vision.factor("layer_norm_eps")? as f32);
        self.vision.require("num_channels", &3.into())?;
        self.projection(head, 1)
    }

    pub fn sizes(&mut self, keys: &[(&str, &str)]) -> Result<(), ModelError> {
        for (theirs, ours) in keys {
            let size = self.vision.size(theirs)?;
            self.set(ours, size);
        }
        Ok(())
    }

    /// Takes the text model's width from one `axis` of a tensor.
    pub fn projection(&mut self, tensor: &str, axis: usize) -> Result<(), ModelError> {
        let found =
            self.tensors.iter().find(|found| found.info.name == tensor).and_then(|found| found.info.shape.get(axis));
        self.set("projection_dim", *found.ok_or_else(|| ModelError::MissingTensor(tensor.into()))? as u32);
        Ok(())
    }

    /// Refuses a processor whose `key` gives another size than the tower's.
    pub fn require_tile_size(&self, key: &str) -> Result<(), ModelError> {
        let tile = self.vision.size("image_size")?;
        let given = self.processor.get(key);
        let is_tile = |size: &Json| {
            size.as_object().map_or(size == tile, |sides| sides.values().all(|side| side.is_null() || side == tile))
        };
        match given {
            Some(size) if !is_tile(size) => Err(ModelError::bad_value(key, size, format!("the tower's {tile} pixels"))),
            _ => Ok(()),
        }
    }

    /// Refuses a tower whose RoPE has another base than its family's `usual`, as GGUF has no key for it.
    pub fn require_rope_base(&self, usual: f64) -> Result<(), ModelError> {
        let parameters = self.vision.section("rope_parameters")?.unwrap_or(self.vision);
        match parameters.optional_factor("rope_theta")? {
            Some(base) if base != usual => Err(ModelError::Unsupported(format!("rope_theta = {base}"))),
            _ => Ok(()),
        }
    }

    /// Imports the keys that every family has.
    pub fn common(&mut self, projector_type: &str, default_filter: Filter) -> Result<(), ModelError> {
        let vision = self.vision;
        let processor = self.processor;
        self.metadata.set("general.architecture", "clip");
        self.metadata.set("general.type", "mmproj");
        self.metadata.set("clip.has_vision_encoder", true);
        self.metadata.set("clip.projector_type", projector_type);
        vision.require_one_of("hidden_act", &["quick_gelu", "gelu_pytorch_tanh", "gelu_new", "silu"])?;
        match vision.text("hidden_act")? {
            Some("silu") => self.metadata.set("clip.use_silu", true),
            name => self.metadata.set("clip.use_gelu", name != Some("quick_gelu")),
        }
        self.sizes(&[
            ("patch_size", "patch_size"),
            ("hidden_size", "embedding_length"),
            ("intermediate_size", "feed_forward_length"),
        ])?;

        for key in ["do_resize", "do_rescale"] {
            processor.require(key, &json!(true))?;
        }
        if let Some(factor) = processor.optional_factor("rescale_factor")?
            && (factor * 255.0 - 1.0).abs() > 1e-6
        {
            return Err(ModelError::Unsupported(format!("rescale_factor = {factor}")));
        }
        let normalizes = processor.flag("do_normalize")? != Some(false);
        for (key, neutral) in [("image_mean", [0; 3]), ("image_std", [1; 3])] {
            let given = if normalizes { processor.get(key).cloned().unwrap_or_default() } else { json!(neutral) };
            let numbers = serde_json::from_value::<[f32; 3]>(given.clone());
            self.set(key, numbers.map_err(|_| ModelError::bad_value(key, given, "three numbers"))?.to_vec());
        }
        self.set(RESAMPLE, processor.count("resample")?.unwrap_or(default_filter as u32));
        Ok(())
    }
}
