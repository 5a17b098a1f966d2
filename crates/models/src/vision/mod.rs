//! Vision encoders: an image in, and out the embeddings of the image tokens that stand for it in a text model's prompt.
//!
//! An image processor cuts the image into tiles. The vision tower turns a tile's patches into hidden states, and the
//! projector turns each square of neighbouring states into one embedding.

pub mod families;
mod family;
mod folder;
mod import;
mod layout;
mod patches;
mod vit;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use family::{Family, Tower};
pub(crate) use import::{CLIP_MEAN, CLIP_STD};
use ingle_graph::{Graph, Limits};
use ingle_media::{RgbImage, Size};
pub use layout::{ImagePart, ImageRun};

use crate::{
    Error, MediaEncoder, MediaInput, ModelError, Pass, Source,
    net::{BuildOptions, Net},
    ollama, ports,
};

/// An image encoder with its projection into a text model: what llama.cpp calls an `mmproj`. Clones share it.
#[derive(Clone)]
pub struct Projector {
    model: Arc<VisionModel>,
    max_tokens: Option<usize>,
}

/// What the clones of a [`Projector`] share.
struct VisionModel {
    source: Source,
    family: &'static Family,
    tower: Tower,
    graph: Graph,
}

/// An image that has been resized and cut up for its projector.
pub struct ProcessedImage {
    projector: Projector,
    size: Size,
    tiles: Vec<RgbImage>,
}

impl Projector {
    /// Where the projector of a model lies, if it has one: in its own folder, or in a GGUF file beside it.
    pub fn beside(model: &Path) -> Option<PathBuf> {
        if !model.is_dir() {
            crate::beside::projector(model)
        } else if folder::has_tower(model) {
            Some(model.into())
        } else {
            None
        }
    }

    /// Where the projector of an open `model` lies: within its file, as Ollama keeps it, or else [beside](Self::beside) it.
    pub fn of(model: &Source) -> Option<PathBuf> {
        let has_keys = model.metadata.get(&format!("{}.vision.block_count", model.architecture())).is_some();
        let is_within = has_keys && Source::open_gguf(&model.path).is_ok_and(|file| ollama::has_tower(&file));
        if is_within { Some(model.path.clone()) } else { Self::beside(&model.path) }
    }

    /// Opens a safetensors folder, an `mmproj` GGUF file or the tower in a file of Ollama's, and checks every setting and tensor.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let mut source = if path.is_dir() { folder::open(path)? } else { Source::open_gguf(path)? };
        if ollama::has_tower(&source) {
            source = ollama::projector(source).map_err(|error| error.at(path))?;
        }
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

    /// What the model's chat template writes for an image. [`Projector::layout`] takes the place of all of it.
    pub fn placeholder(&self) -> &'static str {
        self.model.family.placeholder
    }

    /// A chat template for a model whose files have none.
    pub fn chat_template(&self) -> Option<&'static str> {
        self.model.tower.image_processor.chat_template()
    }

    /// What stands in the prompt for an image of this `size`.
    pub fn layout(&self, size: Size) -> Vec<ImagePart> {
        self.model.tower.image_processor.layout(size.map(|length| length.max(1)), self.max_tokens)
    }

    /// Resizes an image and cuts it into tiles.
    pub fn prepare(&self, image: &RgbImage) -> ProcessedImage {
        let tiles = self.model.tower.image_processor.tiles(image, self.max_tokens);
        ProcessedImage { projector: self.clone(), size: image.size, tiles }
    }

    /// Refuses a text model that the projector was not made for.
    pub(crate) fn check_fits(&self, text_model: &Net) -> Result<(), ModelError> {
        let VisionModel { family, tower, .. } = &*self.model;
        let refuse = |reason: String| Err(ModelError::OtherProjector { path: self.path().into(), reason });
        let name = text_model.architecture;
        let width = text_model.size("embedding_length")?;
        let own_width = self.embedding_width() / (1 + tower.deepstack_layers);
        let layers = text_model.optional_size("n_deepstack_layers")?.unwrap_or(0);
        if !family.architectures.contains(&name) {
            refuse(format!("it is of the type {}, which no {name} model takes", family.projector_type))
        } else if own_width != width {
            refuse(format!("its embeddings have {own_width} elements, and the model's have {width}"))
        } else if tower.deepstack_layers != layers {
            refuse(format!("it feeds {} further layers, and the model expects {layers}", tower.deepstack_layers))
        } else if layers >= text_model.size("block_count")? {
            Err(text_model.bad_value("n_deepstack_layers", layers, "fewer than the layers"))
        } else {
            Ok(())
        }
    }
}

impl MediaEncoder for Projector {
    fn graph(&self) -> &Graph {
        &self.model.graph
    }

    fn limits(&self) -> Limits {
        let Tower { image_processor, patches, .. } = &self.model.tower;
        Limits { tokens: patches.rows(image_processor.tokens_per_tile(self.max_tokens)), outputs: 1 }
    }

    fn embedding_width(&self) -> usize {
        self.model.graph.width(self.model.tower.embeddings)
    }
}

impl VisionModel {
    fn new(source: Source) -> Result<Self, ModelError> {
        let family = families::of(&source.metadata)?;
        let mut net = Net::new(&source, patches::KEY_PREFIX, BuildOptions::default());
        let tower = (family.build)(&mut net)?;
        net.output(ports::EMBEDDINGS, tower.embeddings);
        net.end_entry_point(ports::ENCODER, None);
        let (graph, _) = net.finish()?;
        Ok(Self { source, family, tower, graph })
    }
}

impl ProcessedImage {
    /// The normalised pixels of all tiles, patch by patch. The patches that make one image token lie together.
    pub fn pixel_values(&self) -> Vec<f32> {
        self.tiles.iter().flat_map(|tile| self.projector.model.tower.patches.pixel_values(tile)).collect()
    }
}

impl MediaInput for ProcessedImage {
    fn pass_count(&self) -> usize {
        self.tiles.len()
    }

    fn pass(&self, index: usize) -> Pass {
        self.projector.model.tower.patches.pass(&self.tiles[index])
    }

    fn arrange(&self, embeddings: Vec<f32>) -> Vec<f32> {
        let Tower { image_processor, patches, .. } = &self.projector.model.tower;
        let embeddings = patches.without_class_tokens(embeddings, self.projector.embedding_width());
        image_processor.arrange(embeddings, self.size, self.projector.max_tokens)
    }
}
