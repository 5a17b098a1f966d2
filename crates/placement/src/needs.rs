//! Estimates the memory that some of a graph's nodes take on a device.

use std::collections::HashSet;

use ingle_graph::{Graph, Limits, MemoryPlan, Node, PAGE_TOKENS, Store};

use crate::PlacementOptions;

/// The sizes that do not depend on which nodes a device has.
pub struct MemoryEstimate<'a> {
    graph: &'a Graph,
    activations: u64,
    context: usize,
    window: usize,
    /// The tokens in the largest step of any entry point, which is the most that an encoder takes.
    encoder_tokens: usize,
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
        let window = context.min(windows + limits.tokens);
        let encoder_tokens = graph.entry_points.iter().map(|entry| entry.limits(limits).tokens).max().unwrap_or(0);
        Self { graph, activations, context, window, encoder_tokens, sequences }
    }

    /// The bytes for `nodes`. What several of them share is counted once.
    pub fn of(&self, nodes: impl Iterator<Item = &'a Node>) -> u64 {
        let mut tables = HashSet::new();
        let mut caches = HashSet::new();
        let mut states = 0;
        let mut activations = 0;
        for node in nodes {
            activations = self.activations;
            tables.extend(node.op.weights().iter().map(|weight| weight.0));
            caches.extend(node.op.cache());
            if let Some(state) = node.op.state() {
                states += self.sequences as u64 * (size_of::<f32>() * self.graph.states[state]) as u64;
            }
        }
        let weights = tables.into_iter().map(|index| &self.graph.weights[index]).map(|weight| {
            (weight.matrices.len() * weight.rows) as u64 * weight.format.row_bytes(weight.columns) as u64
        });
        let caches = caches.into_iter().map(|index| self.graph.caches[index]).map(|shape| {
            let positions = match shape.store {
                Store::WindowPages => self.window,
                Store::Context => self.sequences * self.encoder_tokens,
                Store::Scratch => self.encoder_tokens,
                Store::Pages | Store::States => self.context,
            };
            positions as u64 * shape.token_bytes() as u64
        });
        activations + states + weights.chain(caches).sum::<u64>()
    }
}

/// The bytes that a program of `graph` takes however long its sequences are: all but its KV cache and its states.
pub fn fixed_bytes(graph: &Graph, limits: Limits) -> usize {
    let without_sequences = MemoryEstimate::new(graph, limits, &PlacementOptions::default());
    usize::try_from(without_sequences.of(graph.nodes.iter())).unwrap_or(usize::MAX)
}
