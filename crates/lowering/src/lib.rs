//! Lowers a graph to kernel launches, for both GPU back ends.
//!
//! [`Compiled`] is the program of either. It keeps the weights, the stores and each step's metadata, and lowers most
//! ops by itself, to kernels that have the same name, arguments and grid in WGSL and in CUDA. A back end supplies a
//! [`Queue`] for its API, a [`Layout`] for its memory, and [`Kernels`] for matmuls and attention.

mod args;
mod attention_layer;
mod cache_file;
mod constants;
mod declarations;
mod dispatcher;
mod folding;
mod functions;
mod kernel;
mod kernels;
mod layout;
mod limits;
mod metadata;
mod ops;
mod plans;
mod product;
mod program;
mod queue;
mod stacks;
mod stores;
mod top_k;
mod variant;
mod view;
mod weights;

pub use args::{Args, BufferArg, MAX_PARAM_WORDS, Param, Signature, Type};
pub use attention_layer::{AttentionLayer, AttentionParams, HeadNorm};
pub use cache_file::CacheFile;
pub use constants::constant_words;
pub use declarations::{declare_in_cuda, declare_in_wgsl, shared_constants};
pub use dispatcher::Dispatcher;
pub use functions::StageParams;
pub use kernel::{Constant, Constants, Kernel};
pub use kernels::Kernels;
pub use layout::{Layout, PageRun};
pub use limits::{accept, out_of_memory, stopped, too_many, unsupported_op, value_bytes};
pub use metadata::{List, Phase};
pub use ops::{
    Chain, ConvolutionArgs, ElementwiseArgs, EmbedArgs, FoldedSum, GroupArgs, LinearRecurrenceArgs, RearrangeArgs,
    RouteArgs, RouteParams, ScratchSizes,
};
pub use product::{Consumer, EpilogueKind, Form, InputLayout, PrepareArgs, Product, ProductParams, SourceParams};
pub use program::{Compiled, Transfers};
pub use queue::{DeviceLimits, Grid, Queue};
pub use stacks::{MAX_STACKED, StackedWeights, stacks};
pub use top_k::TopKArgs;
pub use variant::{Knob, Variant};
pub use view::{Buffers, View};
pub use weights::Shard;
