//! A folder's vision tower, projector and image processor, as an `mmproj` file would have them.

use std::path::{Path, PathBuf};

use ingle_gguf::{Metadata, Tensor, Value};
use serde_json::{Value as Json, json};

use super::{families::ProjectorType, patches::RESAMPLE};
use crate::{
    Error, ModelError, Source,
    folder::{self, Config, Names, read_json},
};

/// What a projector type reads of a folder, and the keys and tensors that it makes of that.
pub struct Import<'a> {
    pub model_type: &'a str,
    /// All of `config.json`.
    pub config: Config<'a>,
    /// The `vision_config`, over the projector type's defaults.
    pub vision: Config<'a>,
    /// The image processor's config, over the projector type's defaults.
    pub processor: Config<'a>,
    /// The tensors, under the folder's names, without the modules that only wrap the tower.
    pub tensors: Vec<Tensor>,
    pub metadata: Metadata,
}

/// Whether `model_type` names a supported vision-language model.
pub fn is_known(model_type: &str) -> bool {
    ProjectorType::for_model_type(model_type).is_some()
}

/// Whether a folder has a tower of a known family, and the settings of its processor.
pub fn has_tower(folder: &Path) -> bool {
    let has_vision =
        |config: Json| config["model_type"].as_str().is_some_and(is_known) && config["vision_config"].is_object();
    read_json(&folder.join("config.json")).is_ok_and(has_vision) && !matches!(processor(folder), Ok(None))
}

/// Reads the image processor's config. `transformers` 5 saves that within `processor_config.json`.
fn processor(folder: &Path) -> Result<Option<Json>, Error> {
    let read = |path: PathBuf| if path.exists() { read_json(&path).map(Some) } else { Ok(None) };
    match read(folder.join("processor_config.json"))?.and_then(|all| all.get("image_processor").cloned()) {
        None => read(folder.join("preprocessor_config.json")),
        nested => Ok(nested),
    }
}

fn with_overrides(mut defaults: Json, given: &Json) -> Json {
    for (key, value) in given.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        defaults[key] = value.clone();
    }
    defaults
}

/// A tensor's name within the tower or its head, if it is not the text model's.
fn own_name(name: &str) -> Option<&str> {
    const HEADS: [&str; 4] = ["connector.", "multi_modal_projector.", "image_newline", "visual."];
    let name = name.strip_prefix("model.").unwrap_or(name);
    let inner = name.trim_start_matches("vision_tower.").trim_start_matches("vision_model.");
    // SigLIP's own pooling head plays no part.
    (inner != name && !inner.starts_with("head.") || HEADS.iter().any(|head| name.starts_with(head))).then_some(inner)
}

pub fn open(path: &Path) -> Result<Source, Error> {
    if !path.join("config.json").exists() {
        return Err(ModelError::NotInFolder("config.json").at(path));
    }
    let config = read_json(&path.join("config.json"))?;
    let model_type = config["model_type"].as_str().unwrap_or_default();
    let kind =
        ProjectorType::for_model_type(model_type).ok_or_else(|| ModelError::NoTower(model_type.into()).at(path))?;
    let given = processor(path)?.ok_or_else(|| ModelError::NoProcessor.at(path))?;
    let defaults = (kind.defaults)(&config);
    let vision = with_overrides(defaults.vision, &config["vision_config"]);
    let processor = with_overrides(defaults.processor, &given);
    let tensors = folder::read_some(path, own_name)?;
    let config = Config(&config);
    let vision = Config(&vision);
    let processor = Config(&processor);
    let import = Import { model_type, config, vision, processor, tensors, metadata: Metadata::default() };
    import.finish(path, kind).map_err(|error| error.at(path))
}

impl Import<'_> {
    /// Sets one of the tower's keys.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.metadata.set(format!("clip.vision.{key}"), value);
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

    fn finish(mut self, path: &Path, kind: &ProjectorType) -> Result<Source, ModelError> {
        let vision = self.vision;
        let processor = self.processor;
        self.metadata.set("general.architecture", "clip");
        self.metadata.set("general.type", "mmproj");
        self.metadata.set("clip.has_vision_encoder", true);
        self.metadata.set("clip.projector_type", kind.name);
        vision.require_one_of("hidden_act", &["quick_gelu", "gelu_pytorch_tanh", "gelu_new"])?;
        self.metadata.set("clip.use_gelu", vision.text("hidden_act")? != Some("quick_gelu"));
        self.sizes(&[
            ("patch_size", "patch_size"),
            ("hidden_size", "embedding_length"),
            ("intermediate_size", "feed_forward_length"),
        ])?;

        for key in ["do_resize", "do_rescale", "do_normalize"] {
            processor.require(key, &json!(true))?;
        }
        if let Some(factor) = processor.optional_factor("rescale_factor")?
            && (factor * 255.0 - 1.0).abs() > 1e-6
        {
            return Err(ModelError::Unsupported(format!("rescale_factor = {factor}")));
        }
        for key in ["image_mean", "image_std"] {
            let given = processor.get(key).cloned().unwrap_or_default();
            let numbers = serde_json::from_value::<[f32; 3]>(given.clone());
            self.set(key, numbers.map_err(|_| ModelError::bad_value(key, given, "three numbers"))?.to_vec());
        }
        self.set(RESAMPLE, processor.count("resample")?.unwrap_or(kind.filter as u32));

        (kind.import)(&mut self)?;
        let tensors = Names::of(&self.metadata)?.rename(self.tensors, true)?;
        Ok(Source { path: path.into(), metadata: self.metadata, tensors })
    }
}
