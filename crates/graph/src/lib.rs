//! What models and devices agree on: a graph of coarse ops, and the trait that runs one.
//!
//! Every value is a matrix of `f32` with one row per token, and the token count is the one dynamic dimension.

mod attention;
mod backend;
mod builder;
mod cache;
mod fusion;
mod op;
mod plan;
mod recurrent;
mod reference;
mod step;
mod weight;

pub use attention::{Attention, Mask, Scoring, Temperature};
pub use backend::{Backend, Error, Limits, Observer, Program};
pub use builder::Builder;
pub use cache::{CacheShape, CacheTypes, Store, encode_cached, hadamard};
pub use ingle_gguf::MappedFiles;
pub use op::{
    Activation, Epilogue, ExpertGroups, Gating, Graph, Index, MatMul, Node, Norm, Op, Projection, Rope, RopeLayout,
    Routing, Rows, Value, ValueInfo, Vector, WeightId,
};
pub use plan::MemoryPlan;
pub use recurrent::{Convolution, Delta};
pub use reference::Reference;
pub use step::{PAGE_TOKENS, Span, Step};
pub use weight::Weight;
