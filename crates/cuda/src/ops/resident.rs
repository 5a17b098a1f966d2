//! What is put on the GPU when a graph is compiled: kernels, weights, constants, and memory for values and scratch.

use std::sync::Arc;

use ingle_graph::{Error, Graph, Limits, MemoryPlan, Op, Value};
use ingle_lowering::{GraphPlan, Plan, max_rows, plan_graph};

use super::{attention, matmul};
use crate::{
    Module,
    device::{Buffer, Device},
    stream::Stream,
    weights::PackedWeights,
};

pub struct Resident {
    values: Buffer,
    /// Where each value starts, in elements.
    offsets: Vec<usize>,
    pub(super) stacks: Vec<PackedWeights>,
    pub(super) plans: Vec<Plan<Buffer>>,
}

impl Resident {
    pub fn new(stream: &mut Stream, graph: &Graph, limits: Limits) -> Result<Self, Error> {
        let MemoryPlan { offsets, len } = MemoryPlan::new(graph, limits);
        let values = stream.device.buffer("a batch of tokens", size_of::<f32>() * len)?;
        let GraphPlan { plans, stacks } = plan_graph(graph, |words| stream.upload_constants(words))?;
        for members in &stacks {
            stream.device.module(Module::Weights(graph.weights[members.weights[0].0].format))?;
        }
        stream.device.module(Module::Rows)?;
        if !graph.caches.is_empty() {
            stream.device.module(Module::Attention)?;
        }
        let stacks =
            stacks.into_iter().map(|members| PackedWeights::new(stream, graph, members)).collect::<Result<_, _>>()?;
        Ok(Self { values, offsets, stacks, plans })
    }

    /// A value's buffer, and its first byte there.
    pub fn place(&self, value: Value) -> (&Buffer, usize) {
        (&self.values, size_of::<f32>() * self.offsets[value.0])
    }
}

/// The scratch memory that all nodes work in.
pub struct Scratch {
    /// A matmul's input or attention's queries, as their kernels read them.
    pub(super) prepared: Buffer,
    /// Prefill items, sorted by expert.
    pub(super) grouped: Buffer,
    /// Attention's softmax partials, which grow with the context.
    pub(super) partials: Buffer,
}

impl Scratch {
    pub fn new(device: &Arc<Device>, graph: &Graph, limits: Limits) -> Result<Self, Error> {
        let mut prepared = 0;
        let mut grouped = 0;
        let mut partials = 0;
        for node in &graph.nodes {
            if let Op::MatMul(op) = &node.op {
                let rows = max_rows(graph, op.input, limits);
                prepared = prepared.max(rows * matmul::prepared_bytes(graph, op));
                grouped = grouped.max(matmul::grouped_bytes(graph, op, rows));
            } else if let Op::Attention(op) = &node.op {
                // A query is no larger than a partial.
                partials = partials.max(limits.tokens * attention::partial_bytes(graph, op));
                prepared = prepared.max(partials);
            }
        }
        let buffer = |bytes: usize| device.buffer("a batch of tokens", bytes);
        Ok(Self { prepared: buffer(prepared)?, grouped: buffer(grouped)?, partials: buffer(partials)? })
    }
}
