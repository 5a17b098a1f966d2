//! Stacks a matmul's weights, such as Q, K and V, so that one kernel multiplies by several at once.

use std::ops::Range;

use ingle_graph::{Epilogue, Graph, MatMul, Projection, WeightId};

/// The most weights in a stack.
pub const MAX_STACKED: usize = 4;

/// Weights of one format and width that one kernel multiplies at once, as a *stack*.
#[derive(Clone, PartialEq)]
pub struct StackedWeights {
    /// The weights, in the order of their projections.
    pub weights: Vec<WeightId>,
    /// Whether the rows of two weights are interleaved, as those of gate and up are, or follow each other.
    pub interleaved: bool,
}

impl StackedWeights {
    /// Which member, and which of its rows, a row of the stack is.
    fn locate(&self, graph: &Graph, mut row: usize) -> (usize, usize) {
        if self.interleaved {
            return (row % 2, row / 2);
        }
        let mut member = 0;
        while row >= graph.weights[self.weights[member].0].rows {
            row -= graph.weights[self.weights[member].0].rows;
            member += 1;
        }
        (member, row)
    }

    /// The rows of the stack.
    pub fn rows(&self, graph: &Graph) -> usize {
        self.weights.iter().map(|id| graph.weights[id.0].rows).sum()
    }

    /// The encoded bytes of one row of the stack.
    pub fn row<'a>(&self, graph: &'a Graph, matrix: usize, row: usize) -> &'a [u8] {
        let (member, row) = self.locate(graph, row);
        graph.weights[self.weights[member].0].row(matrix, row)
    }

    /// Lets the system take back the weights' memory, once a device has them.
    pub fn release(&self, graph: &Graph) {
        for weight in self.weights.iter().map(|id| &graph.weights[id.0]) {
            (0..weight.matrices.len()).for_each(|matrix| weight.release(matrix, 0..weight.rows));
        }
    }

    /// One element for each row of the stack, if any of its `projections` has a bias.
    pub fn bias(&self, graph: &Graph, projections: &[Projection]) -> Option<Vec<f32>> {
        let of_row = |row: usize| {
            let (member, row) = self.locate(graph, row);
            // Adding minus zero changes no bit.
            projections[member].bias.as_ref().map_or(-0.0, |bias| bias[row])
        };
        let has_bias = projections.iter().any(|projection| projection.bias.is_some());
        if has_bias { Some((0..self.rows(graph)).map(of_row).collect()) } else { None }
    }
}

/// A matmul's stacks, each with the projections that it holds.
pub fn stacks(graph: &Graph, matmul: &MatMul) -> Vec<(Range<usize>, StackedWeights)> {
    let kind = |projection: &Projection| {
        let weight = &graph.weights[projection.weight.0];
        (weight.format, weight.columns, weight.matrices.len())
    };
    let alike = matmul.projections.chunk_by(|left, right| kind(left) == kind(right));
    let mut stacks = Vec::new();
    let mut start = 0;
    for projections in alike.flat_map(|alike| alike.chunks(MAX_STACKED)) {
        let weights = projections.iter().map(|projection| projection.weight).collect();
        let interleaved = matches!(matmul.epilogue, Epilogue::Gated(_)) && projections.len() == 2;
        stacks.push((start..start + projections.len(), StackedWeights { weights, interleaved }));
        start += projections.len();
    }
    stacks
}
