//! The registry of projector types.

mod gemma3;
mod idefics3;
mod llava;
mod llava_grid;
mod qwen3_vl;

use ingle_gguf::Metadata;
use ingle_graph::{Activation, Value};
use serde_json::Value as Json;

use super::{
    ImagePart,
    import::Import,
    patches::Patches,
    raster::{Raster, Size},
    resample::Filter,
};
use crate::{ModelError, net::Net};

/// An image processor: how an image becomes tiles, and their embeddings a part of the prompt. `max_tokens` is the
/// user's limit on an image's tokens.
pub trait ImageProcessor: Send + Sync {
    /// The markers and image tokens that stand in the prompt for an image of this `size`.
    fn layout(&self, size: Size, max_tokens: Option<usize>) -> Vec<ImagePart>;

    /// Resizes `image` and cuts it into the tiles that the vision tower takes.
    fn tiles(&self, image: &Raster, max_tokens: Option<usize>) -> Vec<Raster>;

    /// The most image tokens that one tile makes.
    fn tokens_per_tile(&self, max_tokens: Option<usize>) -> usize;

    /// Puts the embeddings of all tiles into the order that the prompt has them in.
    fn arrange(&self, rows: Vec<f32>, _size: Size, _max_tokens: Option<usize>) -> Vec<f32> {
        rows
    }

    fn chat_template(&self) -> Option<&'static str> {
        None
    }
}

/// What a projector type builds from a file.
pub struct Loaded {
    pub image_processor: Box<dyn ImageProcessor>,
    /// The projector's output, with a row for each image token.
    pub embeddings: Value,
}

/// The values that `transformers` assumes for keys that a folder leaves out.
pub struct Defaults {
    /// The defaults of `vision_config`.
    pub vision: Json,
    /// The defaults of the image processor's config.
    pub processor: Json,
}

/// Builds a projector on a row that has the tower's states for a square of patches, given the DeepStack layers.
type Load = fn(&mut Net, &Patches, Value, &[usize]) -> Result<Loaded, ModelError>;

/// One type of projector: a line of the registry.
pub struct ProjectorType {
    /// GGUF's `clip.projector_type`.
    pub name: &'static str,
    model_types: &'static [&'static str],
    /// The text models that it goes with.
    pub architectures: &'static [&'static str],
    pub placeholder: &'static str,
    /// The key for [`Patches::merge`].
    pub merge_key: &'static str,
    /// The value of [`Patches::merge`] where a file has none.
    pub default_merge: usize,
    /// The resampling filter where a file names none.
    pub filter: Filter,
    pub has_rope: bool,
    /// Gives the defaults for a folder, from its whole config.
    pub defaults: fn(&Json) -> Defaults,
    pub import: fn(&mut Import) -> Result<(), ModelError>,
    pub load: Load,
}

static ALL: [&ProjectorType; 4] =
    [&idefics3::PROJECTOR_TYPE, &llava::PROJECTOR_TYPE, &gemma3::PROJECTOR_TYPE, &qwen3_vl::PROJECTOR_TYPE];

impl ProjectorType {
    pub fn of(metadata: &Metadata) -> Result<&'static Self, ModelError> {
        let architecture: &str = metadata.require("general.architecture")?;
        if architecture != "clip" {
            return Err(ModelError::NotProjector(architecture.into()));
        }
        // The first files of LLaVA name no type.
        let name = metadata.optional("clip.vision.projector_type")?.or(metadata.optional("clip.projector_type")?);
        let name: &str = name.unwrap_or("mlp");
        let known = || ALL.map(|kind| kind.name).join(", ");
        let kind = ALL.into_iter().find(|kind| kind.name == name);
        kind.ok_or_else(|| ModelError::UnknownProjector { name: name.into(), known: known() })
    }

    pub fn for_model_type(model_type: &str) -> Option<&'static Self> {
        ALL.into_iter().find(|kind| kind.model_types.contains(&model_type))
    }
}

/// A linear layer with as many outputs as its matrix has rows.
fn linear(net: &mut Net, name: &str, input: Value) -> Result<Value, ModelError> {
    net.linear(name, input, net.rows(&format!("{name}.weight")).unwrap_or(1))
}

/// A two-layer MLP, from the linear layers called `first` and `second`.
fn mlp(net: &mut Net, [first, second]: [&str; 2], input: Value, activation: Activation) -> Result<Value, ModelError> {
    let up = linear(net, first, input)?;
    let activated = net.activate(up, activation);
    linear(net, second, activated)
}
