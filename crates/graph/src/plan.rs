//! Places a graph's values in one buffer, reusing the memory of those that are no longer read.

use std::ops::Range;

use crate::{EntryPoint, Graph, Limits, Op};

/// Where each value lives, counted in `f32`s. A node's outputs never overlap its inputs or each other, and each
/// entry point has a region of its own.
pub struct MemoryPlan {
    /// The start of each value, a multiple of [`MemoryPlan::ALIGNMENT`].
    pub offsets: Vec<usize>,
    /// The size of the buffer.
    pub len: usize,
}

impl MemoryPlan {
    /// 256 bytes, which suits cache lines and GPU bindings.
    pub const ALIGNMENT: usize = 64;

    /// Plans for the largest steps of a program that is compiled for `limits`.
    pub fn new(graph: &Graph, limits: Limits) -> Self {
        let mut plan = Self { offsets: vec![0; graph.values.len()], len: 0 };
        for entry_point in &graph.entry_points {
            plan.add_region(graph, entry_point, entry_point.limits(limits));
        }
        plan
    }

    fn add_region(&mut self, graph: &Graph, entry_point: &EntryPoint, limits: Limits) {
        let nodes = &graph.nodes[entry_point.nodes.clone()];
        // Inputs are written in any order, so even one that nothing reads keeps its memory until all have been.
        let inputs = nodes.iter().take_while(|node| matches!(node.op, Op::Input)).count();
        let mut last_use = vec![0; graph.values.len()];
        for (place, node) in nodes.iter().enumerate() {
            node.op.inputs().iter().chain(&node.outputs).for_each(|value| last_use[value.0] = place.max(inputs));
        }
        for output in &entry_point.outputs {
            last_use[output.value.0] = usize::MAX;
        }

        let base = self.len;
        // Sorted by start.
        let mut live: Vec<Allocation> = Vec::new();
        for (place, node) in nodes.iter().enumerate() {
            live.retain(|allocation| allocation.last_use >= place);
            for output in &node.outputs {
                let info = &graph.values[output.0];
                let size = (limits.rows(info.rows) * info.width).next_multiple_of(Self::ALIGNMENT);
                let start_of_gap = |gap: usize| gap.checked_sub(1).map_or(base, |before| live[before].range.end);
                let fits = |&gap: &usize| start_of_gap(gap) + size <= live[gap].range.start;
                let gap = (0..live.len()).find(fits).unwrap_or(live.len());
                let start = start_of_gap(gap);
                live.insert(gap, Allocation { range: start..start + size, last_use: last_use[output.0] });
                self.offsets[output.0] = start;
                self.len = self.len.max(start + size);
            }
        }
    }
}

/// A live value's memory, and the place of its last reader.
struct Allocation {
    range: Range<usize>,
    last_use: usize,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Builder;

    const LIMITS: Limits = Limits { tokens: 4, outputs: 4 };

    #[test]
    fn an_input_that_nothing_reads_does_not_share_its_memory_with_another() {
        let mut graph = Builder::default();
        let unused = graph.input("unused", 8);
        let used = graph.input("used", 8);
        let output = graph.scale(used, 2.0);
        let plan = MemoryPlan::new(&graph.finish(output), LIMITS);
        assert!(plan.offsets[unused.0].abs_diff(plan.offsets[used.0]) >= 4 * 8);
    }

    #[test]
    fn each_entry_point_has_its_own_memory_for_its_own_limits() {
        let mut graph = Builder::default();
        graph.input("frames", 64);
        graph.end_entry_point("encoder", Some(Limits { tokens: 100, outputs: 1 }));
        let second = graph.input("rows", 64);
        graph.end_entry_point("decoder", None);
        let plan = MemoryPlan::new(&graph.into_graph(), LIMITS);
        assert_eq!([plan.offsets[second.0], plan.len], [100 * 64, 104 * 64]);
    }
}
