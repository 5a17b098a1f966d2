//! Places a graph's values in one buffer, reusing the memory of those that are no longer read.

use std::ops::Range;

use crate::{Graph, Limits, Op, Rows};

/// Where each value lives, counted in `f32`s. A node's outputs never overlap its inputs or each other.
pub struct MemoryPlan {
    /// The start of each value, a multiple of [`MemoryPlan::ALIGNMENT`].
    pub offsets: Vec<usize>,
    /// The size of the buffer.
    pub len: usize,
}

impl MemoryPlan {
    /// 256 bytes, which suits cache lines and GPU bindings.
    pub const ALIGNMENT: usize = 64;

    /// Plans for the largest step that `limits` allows.
    pub fn new(graph: &Graph, limits: Limits) -> Self {
        // Inputs are written in any order, so even one that nothing reads keeps its memory until all have been.
        let inputs = graph.nodes.iter().take_while(|node| matches!(node.op, Op::Input)).count();
        let mut last_use = vec![0; graph.values.len()];
        for (place, node) in graph.nodes.iter().enumerate() {
            node.op.inputs().iter().chain(&node.outputs).for_each(|value| last_use[value.0] = place.max(inputs));
        }
        last_use[graph.output.0] = usize::MAX;

        let mut plan = Self { offsets: vec![0; graph.values.len()], len: 0 };
        // Sorted by start, each with the place of its last reader.
        let mut live: Vec<(Range<usize>, usize)> = Vec::new();
        for (place, node) in graph.nodes.iter().enumerate() {
            live.retain(|&(_, last)| last >= place);
            for output in &node.outputs {
                let info = &graph.values[output.0];
                let rows = if info.rows == Rows::Tokens { limits.tokens } else { limits.outputs };
                let size = (rows * info.width).next_multiple_of(Self::ALIGNMENT);
                let start_of_gap = |gap: usize| gap.checked_sub(1).map_or(0, |before| live[before].0.end);
                let fits = |&gap: &usize| start_of_gap(gap) + size <= live[gap].0.start;
                let gap = (0..live.len()).find(fits).unwrap_or(live.len());
                let start = start_of_gap(gap);
                live.insert(gap, (start..start + size, last_use[output.0]));
                plan.offsets[output.0] = start;
                plan.len = plan.len.max(start + size);
            }
        }
        plan
    }
}

#[test]
fn an_input_that_nothing_reads_does_not_share_its_memory_with_another() {
    let mut graph = crate::Builder::default();
    let unused = graph.input(8);
    let used = graph.input(8);
    let output = graph.scale(used, 2.0);
    let plan = MemoryPlan::new(&graph.finish(output), Limits { tokens: 4, outputs: 4 });
    assert!(plan.offsets[unused.0].abs_diff(plan.offsets[used.0]) >= 4 * 8);
}
