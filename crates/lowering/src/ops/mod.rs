//! Turns nodes into launches.

mod attention;
mod matmul;
mod recurrent;
mod rows;

use ingle_graph::{Error, Graph, Limits, Node, Op};
pub use matmul::{GroupArgs, consumer};
pub use recurrent::{ConvolutionArgs, LinearRecurrenceArgs};
pub use rows::{Chain, ElementwiseArgs, EmbedArgs, FoldedSum, RearrangeArgs, RouteArgs, RouteParams};

use crate::{dispatcher::Dispatcher, kernels::Kernels, plans::NodePlan, queue::Grid};

/// The bytes that a node needs of the two scratch buffers that all nodes share.
#[derive(Clone, Copy, Default)]
pub struct ScratchSizes {
    /// A matmul's input or attention's queries, as their kernels read them.
    pub prepared: usize,
    /// Prefill items, sorted by expert.
    pub grouped: usize,
}

impl ScratchSizes {
    /// What a node needs in the largest step that `limits` allow.
    pub fn of<K: Kernels>(kernels: &K, graph: &Graph, node: &Node, limits: Limits) -> Self {
        match &node.op {
            Op::MatMul(op) => {
                let rows = limits.rows(graph.values[op.input.0].rows);
                Self {
                    prepared: rows * matmul::prepared_row_bytes(kernels, graph, op),
                    grouped: matmul::grouped_bytes::<K>(graph, op, rows),
                }
            }
            Op::Attention(op) => {
                let key_size = graph.caches[op.cache].key_size;
                let heads = graph.width(op.query) / key_size;
                Self { prepared: limits.tokens * heads * K::query_bytes(key_size), grouped: 0 }
            }
            _ => Self::default(),
        }
    }
}

/// Queues a node's launches.
pub fn lower<K: Kernels>(
    kernels: &mut K,
    dispatcher: &mut Dispatcher<K::Queue>,
    node: &Node,
    plan: &NodePlan,
) -> Result<(), Error> {
    let constants = plan.constants;
    if let Op::KvAppend(op) = node.op {
        return attention::kv_append::<K>(dispatcher, op);
    }
    let Some(&output) = node.outputs.first() else { return Ok(()) };
    if dispatcher.rows(output) == 0 {
        return Ok(());
    }
    match &node.op {
        Op::Input | Op::Keep { .. } | Op::KvAppend(_) => Ok(()),
        Op::Embed { by, .. } => dispatcher.embed(plan.matmuls[0].stack, *by, output),
        Op::Gather { .. } | Op::Slice { .. } | Op::Concat { .. } | Op::Rope { .. } | Op::Sum { .. } => {
            dispatcher.rearrange(&node.op, constants, output)
        }
        Op::Elementwise(op) => {
            let chain = dispatcher.chain(op, constants, output);
            kernels.apply_chain(dispatcher, chain)
        }
        Op::Route { scores, used, routing } => {
            let args = dispatcher.route_args(*scores, *used, routing, constants, output);
            let grid = Grid::new([dispatcher.rows(output), 1, 1], args.base.experts as usize, 256);
            kernels.route(dispatcher, grid, args)
        }
        Op::Convolution(op) => dispatcher.convolution(op, constants, output),
        Op::LinearRecurrence(op) => dispatcher.linear_recurrence(op, constants, output),
        Op::Norm { input, norm } => matmul::norm::<K>(dispatcher, *input, norm, constants, output),
        Op::MatMul(op) => matmul::matmul(kernels, dispatcher, op, plan, &node.outputs),
        Op::Attention(op) => attention::attention(kernels, dispatcher, op, constants, output),
    }
}
