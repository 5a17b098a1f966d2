//! The registry of vision families.

mod gemma3;
mod gemma4;
mod glm_ocr;
mod idefics3;
mod llava;
mod llava_grid;
mod pixtral;
mod qwen25_vl;
mod qwen3_vl;
mod siglip;
mod smart_resize;

use ingle_gguf::Metadata;

use super::family::Family;
use crate::{ModelError, error::nearest};

static ALL: [&Family; 8] = [
    &idefics3::FAMILY,
    &llava::FAMILY,
    &gemma3::FAMILY,
    &gemma4::FAMILY,
    &qwen25_vl::FAMILY,
    &qwen3_vl::FAMILY,
    &glm_ocr::FAMILY,
    &pixtral::FAMILY,
];

/// The family of an `mmproj` file with these keys.
pub fn of(metadata: &Metadata) -> Result<&'static Family, ModelError> {
    let architecture: &str = metadata.require("general.architecture")?;
    if architecture != "clip" {
        return Err(ModelError::NotProjector(architecture.into()));
    }
    // The first files of LLaVA name no type.
    let name = metadata.optional("clip.vision.projector_type")?.or(metadata.optional("clip.projector_type")?);
    let name: &str = name.unwrap_or(llava::FAMILY.projector_type);
    let known = ALL.map(|family| family.projector_type);
    let family = ALL.into_iter().find(|family| family.projector_type == name);
    family.ok_or_else(|| ModelError::UnknownProjector { name: name.into(), nearest: nearest(name, known) })
}

pub fn for_model_type(model_type: &str) -> Option<&'static Family> {
    ALL.into_iter().find(|family| family.model_types.contains(&model_type))
}
