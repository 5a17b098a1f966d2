//! Lowers a graph and a step to what the kernels of both GPU back ends take. Nothing here touches a device.

mod limits;
mod metadata;
mod params;
mod plans;
mod stacks;

pub use limits::{
    MAX_EXPERTS, MAX_HEAD_SIZE, accept, capacity_for, max_rows, out_of_memory, stopped, too_many, unsupported_op,
};
pub use metadata::{List, Phases, RECORD_WORDS, StepMetadata, Visible, index_field, pages_field};
pub use params::{ElementwiseOp, Word, constant_words, route_params, scoring_params};
pub use plans::{GraphPlan, Plan, StackedMatMul, plan_graph};
pub use stacks::{EpilogueParams, MAX_STACKED, StackedWeights, max_batches, pack_on_threads};
