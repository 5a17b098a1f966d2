//! What models and devices agree on: a graph of coarse ops, and the trait that runs one.
//!
//! Every value is a matrix of `f32`. Its width is fixed, and its rows follow from the step's tokens.

mod attention;
mod backend;
mod builder;
mod cache;
mod elementwise;
mod fusion;
mod gather;
mod graph;
mod op;
mod plan;
mod quota;
mod recurrent;
mod reference;
mod step;
mod task;
mod top_k;
mod weight;

pub use attention::{Attention, KvAppend, Mask, NewKv, Scoring, Temperature};
pub use backend::{Backend, Error, KernelTime, Program, Residence};
pub use builder::{Builder, Qkv};
pub use cache::{CacheShape, CacheTypes, Store, encode_cached, hadamard};
pub use elementwise::{Activation, Elementwise, Gating, Operand, Stage};
pub use gather::{Selection, Windows};
pub use graph::{EntryPoint, Graph, Limits, Node, Port, Rows, Value, ValueInfo, Vector, WeightId};
pub use ingle_gguf::MappedFiles;
pub use op::{Epilogue, ExpertGroups, Index, MatMul, Matrices, Norm, Op, Projection, Rope, RopeLayout, Routing};
pub use plan::MemoryPlan;
pub use quota::{Footprint, Quota};
pub use recurrent::{Convolution, HeadStarts, LinearRecurrence, Update};
pub use reference::Reference;
pub use step::{PAGE_TOKENS, Span, Step};
pub use task::{Observer, Task};
pub use top_k::{Ranked, top_k};
pub use weight::Weight;
