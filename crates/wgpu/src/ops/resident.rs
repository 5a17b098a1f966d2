//! What is put on the device when a graph is compiled: weights, constants, and memory for values and scratch.

use ingle_graph::{Error, Graph, Limits, Node, Op};
use ingle_lowering::{GraphPlan, Plan, max_rows, plan_graph};

use super::{attention, matmul};
use crate::{
    commands::Commands,
    device::{Buffer, Device},
    shaders::CODEBOOKS,
    values::Values,
    weights::PackedWeights,
};

pub struct Resident {
    pub values: Values,
    pub(super) stacks: Vec<PackedWeights>,
    pub(super) plans: Vec<Plan<Buffer>>,
    pub(super) codebooks: Buffer,
    /// The four scratch buffers are sized by [`ScratchSizes`].
    pub(super) prepared: Buffer,
    pub(super) grouped: Buffer,
    pub(super) partials: Buffer,
    pub(super) chunk_partials: Buffer,
}

/// The scratch bytes that a node works in. All nodes use the same four buffers.
#[derive(Clone, Copy, Default)]
pub struct ScratchSizes {
    /// A matmul's input or attention's queries, as their kernels read them.
    pub(super) prepared: usize,
    /// Prefill items, sorted by expert.
    pub(super) grouped: usize,
    /// Attention's running softmax partial for each row.
    pub(super) partials: usize,
    /// Attention's softmax partials of single chunks.
    pub(super) chunk_partials: usize,
}

impl ScratchSizes {
    pub fn of(graph: &Graph, node: &Node, limits: Limits, device: &Device) -> Self {
        match &node.op {
            Op::MatMul(op) => matmul::needs(graph, op, max_rows(graph, op.input, limits), device),
            Op::Attention(op) => attention::needs(graph, op, limits.tokens, device),
            _ => Self::default(),
        }
    }

    pub fn sizes(self) -> [usize; 4] {
        [self.prepared, self.grouped, self.partials, self.chunk_partials]
    }
}

impl Resident {
    pub fn new(commands: &mut Commands, graph: &Graph, limits: Limits) -> Result<Self, Error> {
        let device = commands.device.clone();
        let needs: Vec<_> = graph.nodes.iter().map(|node| ScratchSizes::of(graph, node, limits, &device)).collect();
        let scratch = |size: fn(&ScratchSizes) -> usize| {
            device.buffer("a batch of tokens", needs.iter().map(size).max().unwrap_or(0))
        };
        let prepared = scratch(|needs| needs.prepared)?;
        let grouped = scratch(|needs| needs.grouped)?;
        let partials = scratch(|needs| needs.partials)?;
        let chunk_partials = scratch(|needs| needs.chunk_partials)?;
        let GraphPlan { plans, stacks } = plan_graph(graph, |words| upload_constants(commands, words))?;
        Ok(Self {
            values: Values::new(&device, graph, limits)?,
            codebooks: upload_constants(commands, &CODEBOOKS.words)?,
            prepared,
            grouped,
            partials,
            chunk_partials,
            stacks: stacks
                .into_iter()
                .map(|members| PackedWeights::new(commands, graph, members))
                .collect::<Result<_, _>>()?,
            plans,
        })
    }
}

fn upload_constants(commands: &mut Commands, words: &[u32]) -> Result<Buffer, Error> {
    let buffer = commands.device.buffer("the weights", 4 * words.len())?;
    commands.upload(buffer.all(), bytemuck::cast_slice(words))?;
    Ok(buffer)
}
