//! What the engine needs in order to turn an image, or any other medium, into embeddings for a text model.

use ingle_graph::{Graph, Limits, Step};

/// A tower with its projection into a text model.
pub trait MediaEncoder: Send + Sync {
    /// The graph, not yet fused. Its entry point is [`ENCODER`](crate::ports::ENCODER), whose output is
    /// [`EMBEDDINGS`](crate::ports::EMBEDDINGS).
    fn graph(&self) -> &Graph;

    /// The size of the largest pass.
    fn limits(&self) -> Limits;

    /// The number of elements in an embedding.
    fn embedding_width(&self) -> usize;
}

/// One item, such as an image, that has been preprocessed for its [`MediaEncoder`].
pub trait MediaInput: Send + Sync {
    /// How many times the encoder runs, such as once for each tile. It is at least 1.
    fn pass_count(&self) -> usize;

    /// What the encoder takes in the pass with this `index`.
    fn pass(&self, index: usize) -> Pass;

    /// Takes the `embeddings` of all passes, one after another, and gives them as the prompt has them.
    fn arrange(&self, embeddings: Vec<f32>) -> Vec<f32>;
}

/// One run of a [`MediaEncoder`]'s entry point.
pub struct Pass {
    /// The rows, and their coordinates.
    pub step: Step,
    /// The elements of each input, by its name.
    pub inputs: Vec<(&'static str, Vec<f32>)>,
}
