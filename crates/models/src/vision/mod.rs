//! Vision encoders: an image in, and out the embeddings of the image tokens that stand for it in a text model's prompt.
//!
//! An image processor cuts the image into tiles. The vision tower turns a tile's patches into hidden states, and the
//! projector turns each square of neighbouring states into one embedding.

mod beside;
mod encoder;
mod families;
pub mod import;
mod inputs;
mod layout;
mod patches;
mod raster;
mod resample;
mod tower;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

pub use encoder::ImageEncoder;
use families::{ImageProcessor, ProjectorType};
use ingle_graph::{Backend, Graph};
pub use inputs::ImageInputs;
pub use layout::{ImagePart, ImageRun};
use patches::Patches;
use raster::{Raster, Size};

use crate::{Error, ModelError, Source, net::Net};

/// An image encoder with its projection into a text model: what llama.cpp calls an `mmproj`. Clones share it.
#[derive(Clone)]
pub struct Projector {
    model: Arc<VisionModel>,
    max_tokens: Option<usize>,
}

/// What the clones of a [`Projector`] share.
struct VisionModel {
    source: Source,
    kind: &'static ProjectorType,
    image_processor: Box<dyn ImageProcessor>,
    patches: Patches,
    tower: Graph,
    /// The projector proper, from the tower's states to image embeddings.
    head: Graph,
    /// How many of the text model's layers take a DeepStack part of each image embedding.
    deepstack_layers: usize,
}

/// An image that has been resized and cut up for its projector.
pub struct ProcessedImage {
    projector: Projector,
    size: Size,
    tiles: Vec<Raster>,
}

impl Projector {
    /// Where the projector of a model lies, if it has one: in its own folder, or in a GGUF file beside it.
    pub fn beside(model: &Path) -> Option<PathBuf> {
        if !model.is_dir() {
            beside::find(model)
        } else if import::has_tower(model) {
            Some(model.into())
        } else {
            None
        }
    }

    /// Opens a safetensors folder or an `mmproj` GGUF file, and checks every setting and tensor.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let source = if path.is_dir() { import::open(path)? } else { Source::open(path)? };
        Ok(Self { model: Arc::new(VisionModel::new(source).map_err(|error| error.at(path))?), max_tokens: None })
    }

    /// The file or folder.
    pub fn path(&self) -> &Path {
        &self.model.source.path
    }

    /// The projector's settings and tensors, as an `mmproj` file has them.
    pub fn source(&self) -> &Source {
        &self.model.source
    }

    /// Gives an image at most `max_tokens` tokens, where its processor has a choice, and never fewer than one tile's.
    pub fn limit_tokens(&mut self, max_tokens: usize) {
        self.max_tokens = Some(max_tokens.max(1));
    }

    /// The number of elements in an image token's embedding, with its DeepStack parts.
    pub fn embedding_width(&self) -> usize {
        self.model.head.width(self.model.head.output)
    }

    /// What the model's chat template writes for an image. [`Projector::layout`] takes the place of all of it.
    pub fn placeholder(&self) -> &'static str {
        self.model.kind.placeholder
    }

    /// A chat template for a model whose files have none.
    pub fn chat_template(&self) -> Option<&'static str> {
        self.model.image_processor.chat_template()
    }

    /// What stands in the prompt for an image of this size.
    pub fn layout(&self, width: usize, height: usize) -> Vec<ImagePart> {
        self.model.image_processor.layout(Size { width: width.max(1), height: height.max(1) }, self.max_tokens)
    }

    /// Resizes and cuts up an image that has at least one pixel, and three bytes for each.
    pub fn prepare(&self, width: usize, height: usize, rgb: &[u8]) -> ProcessedImage {
        let image = Raster::new(Size { width, height }, rgb.to_vec());
        let tiles = self.model.image_processor.tiles(&image, self.max_tokens);
        ProcessedImage { projector: self.clone(), size: Size { width, height }, tiles }
    }

    /// Takes the weights onto a device.
    pub fn compile(&self, backend: &dyn Backend) -> Result<ImageEncoder, ingle_graph::Error> {
        ImageEncoder::new(&self.model, self.model.image_processor.tokens_per_tile(self.max_tokens), backend)
    }
}

impl VisionModel {
    fn new(source: Source) -> Result<Self, ModelError> {
        let kind = ProjectorType::of(&source.metadata)?;
        let mut net = Net::new(&source)?;
        let patches = Patches::load(&mut net, &source.metadata, kind)?;
        let deepstack = tower::deepstack_layers(&net)?;
        let tower = tower::build(&mut net, &source.metadata, kind, &patches, &deepstack)?;

        let states = net.input(patches.merge.pow(2) * tower.width(tower.output));
        let families::Loaded { image_processor, embeddings } = (kind.load)(&mut net, &patches, states, &deepstack)?;
        let head = net.finish(embeddings);
        net.check_all_used()?;
        Ok(Self { source, kind, image_processor, patches, tower, head, deepstack_layers: deepstack.len() })
    }
}

impl ProcessedImage {
    /// How many tiles the image was cut into.
    pub fn tiles(&self) -> usize {
        self.tiles.len()
    }

    /// A tile's normalised pixels, patch by patch. The patches that make one image token lie together.
    pub fn pixel_values(&self, tile: usize) -> Vec<f32> {
        self.projector.model.patches.pixel_values(&self.tiles[tile])
    }
}
