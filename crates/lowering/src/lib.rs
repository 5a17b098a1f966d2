//! What both GPU back ends make of a graph and a step for their kernels. Nothing here touches a device.

mod limits;
mod plans;
mod stacks;
mod tables;
mod words;

pub use limits::{
    MAX_EXPERTS, MAX_HEAD_SIZE, accept, capacity_for, most_rows, out_of_memory, stopped, too_many, unsupported_op,
};
pub use plans::{Plan, Product, plans};
pub use stacks::{Ending, Members, STACKED, most_batches, pack_on_threads};
pub use tables::{List, Phases, RECORD_WORDS, Tables, index_field, pages_field};
pub use words::{RowOp, Word, constant_words, route_words, scoring_words};
