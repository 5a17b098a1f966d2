//! Estimates the memory that some of a graph's nodes take on a device.

use std::collections::HashSet;

use ingle_graph::{Convolution, Delta, Graph, Limits, MemoryPlan, Node, Op, PAGE_TOKENS, Store, WeightId};

use crate::PlacementOptions;

/// The sizes that do not depend on which nodes a device has.
pub struct MemoryEstimate<'a> {
    graph: &'a Graph,
    activations: u64,
    context: usize,
    window: usize,
    sequences: usize,
}

impl<'a> MemoryEstimate<'a> {
    pub fn new(
        graph: &'a Graph,
        limits: Limits,
        &PlacementOptions { context, sequences, .. }: &PlacementOptions,
    ) -> Self {
        // As much again is allowed for a back end's scratch and its transfers.
        let activations = 2 * (size_of::<f32>() * MemoryPlan::new(graph, limits).len) as u64;
        // Both ends of a window may lie in partly used pages.
        let windows = sequences * (graph.window().unwrap_or(0) + 2 * PAGE_TOKENS);
        Self { graph, activations, context, window: context.min(windows + limits.tokens), sequences }
    }

    /// The bytes for `nodes`. What several of them share is counted once.
    pub fn of(&self, nodes: impl Iterator<Item = &'a Node>) -> u64 {
        let mut tables = HashSet::new();
        let mut caches = HashSet::new();
        let mut states = 0;
        let mut activations = 0;
        for node in nodes {
            activations = self.activations;
            tables.extend(weights(node).iter().map(|weight| weight.0));
            match node.op {
                Op::Attention(ref attention) => _ = caches.insert(attention.cache),
                Op::Convolution(Convolution { state, .. }) | Op::Delta(Delta { state, .. }) => {
                    states += self.sequences as u64 * (size_of::<f32>() * self.graph.states[state]) as u64;
                }
                _ => {}
            }
        }
        let weights = tables.into_iter().map(|index| &self.graph.weights[index]).map(|weight| {
            (weight.matrices.len() * weight.rows) as u64 * weight.format.row_bytes(weight.columns) as u64
        });
        let caches = caches.into_iter().map(|index| self.graph.caches[index]).map(|shape| {
            let positions = if shape.store == Store::WindowPages { self.window } else { self.context };
            positions as u64 * shape.token_bytes() as u64
        });
        activations + states + weights.chain(caches).sum::<u64>()
    }
}

/// The weights that a node uses.
pub fn weights(node: &Node) -> Vec<WeightId> {
    match &node.op {
        Op::Embed { table, .. } => vec![*table],
        Op::MatMul(matmul) => matmul.projections.iter().map(|projection| projection.weight).collect(),
        _ => Vec::new(),
    }
}
