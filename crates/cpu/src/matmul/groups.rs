//! Sorts a step's tokens by the expert that they go to.

use std::ops::Range;

use ingle_graph::MatMul;

use crate::values::Values;

/// The most tokens that go past a panel at a time, so that their activations stay in the L2 cache.
pub const GROUP_TOKENS: usize = 256;

/// Rows that go through the same matrix.
pub struct Group {
    /// The weight's matrix, which is the expert's index.
    pub matrix: usize,
    /// The group's range of [`Groups::inputs`] and [`Groups::outputs`].
    pub members: Range<usize>,
}

/// Every choice of an expert by a token, sorted by expert. A plain matmul has one expert, which all tokens choose.
pub struct Groups {
    pub groups: Vec<Group>,
    /// For each choice, its row of activations.
    pub inputs: Vec<usize>,
    /// For each choice, its part of the output.
    pub outputs: Vec<usize>,
    ends: Vec<usize>,
}

impl Groups {
    pub fn with_capacity(choices: usize, experts: usize) -> Self {
        Self {
            groups: Vec::with_capacity(choices / GROUP_TOKENS + experts),
            inputs: Vec::with_capacity(choices),
            outputs: Vec::with_capacity(choices),
            ends: Vec::with_capacity(experts),
        }
    }

    /// Sorts the step's choices by expert. `parts` is 1 if a token's experts share its input.
    pub fn arrange(&mut self, matmul: &MatMul, values: &Values, experts: usize, parts: usize) {
        let routes = matmul.routes.map(|routes| values.read(routes));
        let used = values.graph.experts_used(matmul);
        let expert =
            |choice: usize| routes.map_or(0, |routes| routes[choice / used * 2 * used + choice % used] as usize);
        let choices = values.rows(matmul.input) * used;

        self.ends.clear();
        self.ends.resize(experts, 0);
        (0..choices).for_each(|choice| self.ends[expert(choice)] += 1);
        self.groups.clear();
        let mut start = 0;
        for (matrix, end) in self.ends.iter_mut().enumerate() {
            let count = std::mem::replace(end, start);
            let size = count.div_ceil(count.div_ceil(GROUP_TOKENS).max(1)).max(1).next_multiple_of(4);
            let members = (start..start + count).step_by(size).map(|first| first..(first + size).min(start + count));
            self.groups.extend(members.map(|members| Group { matrix, members }));
            start += count;
        }
        self.inputs.resize(choices, 0);
        self.outputs.resize(choices, 0);
        for choice in 0..choices {
            let end = &mut self.ends[expert(choice)];
            self.inputs[*end] = if parts == 1 { choice / used } else { choice };
            self.outputs[*end] = choice;
            *end += 1;
        }
    }
}
