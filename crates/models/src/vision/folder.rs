//! Shows a folder's vision tower, projector and image processor as an `mmproj` file would have them.

use std::path::{Path, PathBuf};

use ingle_gguf::Metadata;
use serde_json::Value as Json;

use super::{families, family::Family, import::Import, patches::KEY_PREFIX};
use crate::{
    Error, ModelError, Source,
    folder::{self, Config, Names, read_json},
    net::Net,
};

/// Whether a folder has a tower of a known family, and the settings of its processor.
pub fn has_tower(folder: &Path) -> bool {
    let Ok(config) = read_json(&folder.join("config.json")) else { return false };
    let is_known = config["model_type"].as_str().and_then(families::for_model_type).is_some();
    is_known && config["vision_config"].is_object() && !matches!(processor(folder), Ok(None))
}

pub fn open(path: &Path) -> Result<Source, Error> {
    if !path.join("config.json").exists() {
        return Err(ModelError::NotInFolder("config.json").at(path));
    }
    let config = read_json(&path.join("config.json"))?;
    let model_type = config["model_type"].as_str().unwrap_or_default();
    let family = families::for_model_type(model_type).ok_or_else(|| ModelError::NoTower(model_type.into()).at(path))?;
    let given = processor(path)?.ok_or_else(|| ModelError::NoProcessor.at(path))?;
    let defaults = (family.defaults)(&config);
    let vision = with_overrides(defaults.vision, &config["vision_config"]);
    let processor = with_overrides(defaults.processor, &given);
    let import = Import {
        folder: path,
        model_type,
        config: Config(&config),
        vision: Config(&vision),
        processor: Config(&processor),
        tensors: folder::read_some(path, |name| own_name(name, family))?,
        metadata: Metadata::default(),
    };
    convert(import, family, path).map_err(|error| error.at(path))
}

fn convert(mut import: Import, family: &Family, path: &Path) -> Result<Source, ModelError> {
    import.common(family.projector_type, family.default_filter)?;
    (family.import)(&mut import)?;
    let Import { metadata, tensors, .. } = import;
    let tensors = Names::new(Net::without_tensors(&metadata, KEY_PREFIX), family.tensors).rename(tensors, true)?;
    Ok(Source { path: path.into(), metadata, tensors })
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

/// A tensor's name within the tower or its projector, if it is not the text model's.
fn own_name<'a>(name: &'a str, family: &Family) -> Option<&'a str> {
    let name = name.strip_prefix("model.").unwrap_or(name);
    let inner = name.trim_start_matches("vision_tower.").trim_start_matches("vision_model.");
    // SigLIP's own pooling head plays no part.
    let is_in_tower = inner != name && !inner.starts_with("head.");
    if is_in_tower || family.modules.iter().any(|module| name.starts_with(module)) { Some(inner) } else { None }
}
