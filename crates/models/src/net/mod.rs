//! What an architecture builds with: checked access to a source's settings and tensors, and the growing graph.

mod settings;
mod tensors;

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    ops::{Deref, DerefMut, Range},
};

use ingle_gguf::Metadata;
use ingle_graph::{Builder, Graph, Value};
pub use tensors::NormKind;

use crate::{
    ImageInputs, ModelError, Source, Stored,
    architectures::{self, Architecture},
    rearrange::Runs,
};

/// The most that any width, count or length in a model's settings may be.
pub const MAX_SIZE: usize = 1 << 24;
/// The key for the longest input that an encoder was tuned on, which standard GGUF has no place for.
pub const INPUT_LENGTH: &str = "ingle.input_length";

/// For each of a graph's weights that is only some rows of its tensor, by its index, those rows.
pub type Parts = HashMap<usize, Runs>;

/// For each product with a weight that has a `.scale` tensor, the value that is that product times the scale.
pub type Scaled = HashMap<Value, Value>;

/// A graph under construction, with checked access to a source's keys and tensors.
///
/// Keys are named without their architecture, and tensors without their layer. It derefs to the graph's [`Builder`].
pub struct Net<'a> {
    metadata: &'a Metadata,
    asked: RefCell<HashSet<String>>,
    unused: HashMap<&'a str, &'a Stored>,
    layer: Option<usize>,
    scope: String,
    graph: Builder,
    pub architecture: &'static Architecture,
    pub parts: Parts,
    pub scaled: Scaled,
    /// The last hidden state, which becomes [`Model::hidden`](crate::Model::hidden).
    pub hidden: Option<Value>,
    /// The inputs for image embeddings, if the decoder is to take images.
    pub images: Option<ImageInputs>,
    /// Whether the result is logits.
    pub has_logits: bool,
    /// How many rows a decoder's table of positions has.
    pub learned_positions: Option<usize>,
    /// The longest sequence that the graph is wanted for, if the user has said.
    pub context: Option<usize>,
    /// The longest sequence that the graph suits, if it has LongRoPE's short factors.
    pub short_context: Option<usize>,
    /// The context that a user's RoPE scale stretches the model to.
    pub stretched_context: Option<usize>,
}

impl<'a> Net<'a> {
    pub fn new(source: &'a Source) -> Result<Self, ModelError> {
        if source.tensors.is_empty() {
            return Err(ModelError::NoWeights);
        } else if source.metadata.get("adapter.type").is_some() {
            return Err(ModelError::IsAdapter);
        }
        let unused = source.tensors.iter().map(|tensor| (tensor.weight.name.as_str(), tensor)).collect();
        Ok(Self { unused, ..Self::without_tensors(&source.metadata)? })
    }

    /// Makes a `Net` that only reads settings.
    pub fn without_tensors(metadata: &'a Metadata) -> Result<Self, ModelError> {
        Ok(Self {
            metadata,
            asked: RefCell::default(),
            unused: HashMap::new(),
            layer: None,
            scope: String::new(),
            graph: Builder::default(),
            architecture: architectures::named(metadata.require("general.architecture")?)?,
            parts: Parts::new(),
            scaled: Scaled::new(),
            hidden: None,
            images: None,
            has_logits: false,
            learned_positions: None,
            context: None,
            short_context: None,
            stretched_context: None,
        })
    }

    /// Enters a layer, or leaves them all. Within one, a key that has a value for each layer gives that layer's.
    pub fn layer(&mut self, layer: Option<usize>) {
        self.enter(layer.map_or(String::new(), |layer| format!("blk.{layer}.")));
        self.layer = layer;
    }

    /// Puts `scope`, such as `enc.blk.3.`, before the names of the following tensors and values.
    pub fn enter(&mut self, scope: impl Into<String>) {
        self.scope = scope.into();
        self.layer = None;
        self.graph.scope(&self.scope);
    }

    /// How many decoder layers run. A file's multi-token prediction (MTP) layers follow those, and are skipped.
    pub fn layer_count(&mut self) -> Result<usize, ModelError> {
        let stored = self.size("block_count")?;
        let mtp_layers = self.optional_size("nextn_predict_layers")?.unwrap_or(0);
        if mtp_layers >= stored {
            return Err(self.bad_value("nextn_predict_layers", mtp_layers, format!("fewer than the {stored} layers")));
        }
        self.ignore_numbered("blk.", stored - mtp_layers..stored);
        Ok(stored - mtp_layers)
    }

    /// Skips the tensors whose names have one of these `layers` after `prefix`.
    pub fn ignore_numbered(&mut self, prefix: &str, layers: Range<usize>) {
        let layer = |name: &str| name.strip_prefix(prefix)?.split_once('.')?.0.parse().ok();
        self.unused.retain(|name, _| !layer(name).is_some_and(|layer| layers.contains(&layer)));
    }

    /// Gives the graph so far, and starts another.
    pub fn finish(&mut self, output: Value) -> Graph {
        self.layer(None);
        std::mem::take(&mut self.graph).finish(output)
    }

    /// Refuses a tensor that was not taken, and a key that changes the result and was not read.
    pub fn check_all_used(&self) -> Result<(), ModelError> {
        match self.unused.keys().min() {
            Some(name) => Err(ModelError::Unsupported(format!("the tensor {name}"))),
            None => self.check_keys(),
        }
    }
}

impl Deref for Net<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.graph
    }
}

impl DerefMut for Net<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.graph
    }
}
