//! Lowers a graph and a step to what the kernels of both GPU back ends take. Nothing here touches a device.

mod constants;
mod declarations;
mod limits;
mod metadata;
mod params;
mod plans;
mod stacks;

pub use constants::constant_words;
pub use declarations::{Param, Type, declare_in_cuda, declare_in_wgsl};
pub use limits::{
    MAX_EXPERTS, MAX_HEAD_SIZE, accept, capacity_for, max_rows, out_of_memory, stopped, too_many, unsupported_op,
};
pub use metadata::{List, Phases, RECORD_WORDS, StepMetadata, Visible, index_field, pages_field};
pub use params::{
    ElementwiseKind, ElementwiseOp, ElementwiseParams, EpilogueKind, EpilogueParams, FunctionKind, FunctionParams,
    MaskKind, RopeParams, RouteParams, ScoringParams, residual,
};
pub use plans::{GraphPlan, Plan, StackedMatMul, plan_graph};
pub use stacks::{MAX_STACKED, StackedWeights, max_batches, pack_on_threads};
