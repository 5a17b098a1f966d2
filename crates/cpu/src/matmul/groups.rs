//! Groups a step's tokens by the matrix that they go through.

use std::ops::Range;

use ingle_graph::{MatMul, Matrices};

use crate::values::Values;

/// The most tokens that go past a panel at a time, so that their activations stay in the L2 cache.
pub const GROUP_TOKENS: usize = 256;

/// Rows that go through the same matrix.
pub struct Group {
    /// An index into the weight's matrices.
    pub matrix: usize,
    /// The group's range of [`Groups::inputs`] and [`Groups::outputs`].
    pub members: Range<usize>,
}

/// Every product of a token and a matrix, matrix by matrix.
pub struct Groups {
    pub groups: Vec<Group>,
    /// For each product, its row of activations.
    pub inputs: Vec<usize>,
    /// For each product, its part of the output. Parts count through a token's matrices, then tokens.
    pub outputs: Vec<usize>,
    /// Where each matrix's products end.
    ends: Vec<usize>,
}

impl Groups {
    pub fn with_capacity(products: usize, matrices: usize) -> Self {
        Self {
            groups: Vec::with_capacity(products / GROUP_TOKENS + matrices),
            inputs: Vec::with_capacity(products),
            outputs: Vec::with_capacity(products),
            ends: Vec::with_capacity(matrices),
        }
    }

    /// Groups the step's products with a weight of so many `matrices`. `parts` is 1 if a token's matrices share its
    /// input.
    pub fn arrange(&mut self, matmul: &MatMul, values: &Values, matrices: usize, parts: usize) {
        let tokens = values.rows(matmul.input);
        let used = values.graph.matrices_used(matmul);
        self.outputs.clear();
        self.ends.clear();
        if let Matrices::Routed(routes) = matmul.matrices {
            self.sort_by_expert(values.read(routes), used, matrices);
        } else {
            for matrix in 0..used {
                self.outputs.extend((0..tokens).map(|token| token * used + matrix));
                self.ends.push(self.outputs.len());
            }
        }
        self.inputs.clear();
        self.inputs.extend(self.outputs.iter().map(|&part| if parts == 1 { part / used } else { part }));

        self.groups.clear();
        let mut start = 0;
        for (matrix, &end) in self.ends.iter().enumerate() {
            let count = end - start;
            let size = count.div_ceil(count.div_ceil(GROUP_TOKENS).max(1)).max(1).next_multiple_of(4);
            let members = (start..end).step_by(size).map(|first| first..end.min(first + size));
            self.groups.extend(members.map(|members| Group { matrix, members }));
            start = end;
        }
    }

    /// Fills `outputs` and `ends` by a counting sort of the tokens' choices, which are `used` for each.
    fn sort_by_expert(&mut self, routes: &[f32], used: usize, experts: usize) {
        let choices = routes.chunks(2 * used).flat_map(|row| &row[..used]).map(|&expert| expert as usize);
        self.ends.resize(experts, 0);
        for expert in choices.clone() {
            self.ends[expert] += 1;
        }
        // Each end starts where its expert's products do, and moves up as they are placed.
        let mut total = 0;
        for end in &mut self.ends {
            total += std::mem::replace(end, total);
        }
        self.outputs.resize(total, 0);
        for (part, expert) in choices.enumerate() {
            self.outputs[self.ends[expert]] = part;
            self.ends[expert] += 1;
        }
    }
}
