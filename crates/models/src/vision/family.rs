//! What each family of vision models provides.

use ingle_graph::Value;
use ingle_media::{Filter, RgbImage, Size};
use serde_json::Value as Json;

use super::{import::Import, layout::ImagePart, patches::Patches};
use crate::{ModelError, folder::Rename, net::Net};

/// A family of vision models: a line of the registry.
pub struct Family {
    /// GGUF's `clip.projector_type`.
    pub projector_type: &'static str,
    /// The values of `model_type` in a `config.json` that it covers.
    pub model_types: &'static [&'static str],
    /// The text models that it goes with.
    pub architectures: &'static [&'static str],
    /// What its chat templates write for an image.
    pub placeholder: &'static str,
    /// The resampling filter where a file names none.
    pub default_filter: Filter,
    /// How the names of its tensors start in a folder, besides those in a `vision_tower` or a `vision_model`.
    pub modules: &'static [&'static str],
    /// The tables from tensor names in folders to those in GGUF.
    pub tensors: &'static [&'static [Rename]],
    /// Gives the defaults for a folder, from its whole config.
    pub defaults: fn(&Json) -> Defaults,
    /// Gives a folder's settings their GGUF names.
    pub import: fn(&mut Import) -> Result<(), ModelError>,
    /// Builds the tower and its projector.
    pub build: fn(&mut Net) -> Result<Tower, ModelError>,
}

/// The values that `transformers` assumes for keys that a folder leaves out.
pub struct Defaults {
    /// The defaults of `vision_config`.
    pub vision: Json,
    /// The defaults of the image processor's config.
    pub processor: Json,
}

/// What a family builds from a file.
pub struct Tower {
    pub image_processor: Box<dyn ImageProcessor>,
    /// How a tile becomes the tower's inputs.
    pub patches: Patches,
    /// The projector's output, with a row for each image token, and then one for any class token.
    pub embeddings: Value,
    /// How many DeepStack parts follow the first part of each embedding, one for each of the text model's next layers.
    pub deepstack_layers: usize,
}

/// An image processor: how an image becomes tiles, and their embeddings a part of the prompt. `max_tokens` is the
/// user's limit on an image's tokens.
pub trait ImageProcessor: Send + Sync {
    /// The markers and image tokens that stand in the prompt for an image of this `size`.
    fn layout(&self, size: Size, max_tokens: Option<usize>) -> Vec<ImagePart>;

    /// Resizes `image` and cuts it into the tiles that the vision tower takes.
    fn tiles(&self, image: &RgbImage, max_tokens: Option<usize>) -> Vec<RgbImage>;

    /// The most image tokens that one tile makes.
    fn tokens_per_tile(&self, max_tokens: Option<usize>) -> usize;

    /// Puts the embeddings of all tiles into the order that the prompt has them in.
    fn arrange(&self, embeddings: Vec<f32>, _size: Size, _max_tokens: Option<usize>) -> Vec<f32> {
        embeddings
    }

    /// A chat template for a model whose files have none.
    fn chat_template(&self) -> Option<&'static str> {
        None
    }
}
