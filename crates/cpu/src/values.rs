//! A graph's values in their planned places, during one step.

use ingle_graph::{Graph, MemoryPlan, Step, Value};

use crate::memory::Disjoint;

pub struct Values<'a> {
    pub graph: &'a Graph,
    pub step: &'a Step,
    pub plan: &'a MemoryPlan,
    pub memory: Disjoint<'a, f32>,
}

impl Values<'_> {
    pub fn width(&self, value: Value) -> usize {
        self.graph.width(value)
    }

    pub fn rows(&self, value: Value) -> usize {
        self.step.count(self.graph.values[value.0].rows)
    }

    /// All the rows of a value that an earlier node wrote.
    #[inline]
    pub fn read(&self, value: Value) -> &[f32] {
        // SAFETY: a node writes only its outputs, and the plan keeps those clear of whatever is still to be read.
        unsafe { self.memory.shared(self.plan.offsets[value.0], self.rows(value) * self.width(value)) }
    }

    #[inline]
    pub fn row(&self, value: Value, row: usize) -> &[f32] {
        &self.read(value)[row * self.width(value)..][..self.width(value)]
    }

    /// All the rows of an output of the running node, for its tasks to write.
    #[inline]
    pub fn output(&self, value: Value) -> Disjoint<'_, f32> {
        self.memory.narrowed(self.plan.offsets[value.0], self.rows(value) * self.width(value))
    }
}
