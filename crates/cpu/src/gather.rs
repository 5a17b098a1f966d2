//! Runs a gather node.

use ingle_graph::{Graph, Limits, Op, Selection, Value};

use crate::{pool::Pool, values::Values};

/// Runs gather nodes. It owns the list of the rows to copy.
pub struct GatherRunner {
    sources: Vec<Option<usize>>,
}

impl GatherRunner {
    pub fn new(graph: &Graph, limits: Limits) -> Self {
        let mut longest = 0;
        for (node, limits) in graph.nodes_with_limits(limits) {
            if let Op::Gather { selection, .. } = node.op {
                longest = longest.max(limits.rows(selection.rows()) * selection.parts());
            }
        }
        Self { sources: Vec::with_capacity(longest) }
    }

    pub fn run(&mut self, pool: &mut Pool, input: Value, selection: Selection, output: Value, values: &Values) {
        self.sources.clear();
        selection.sources(values.step, |source| self.sources.push(source));
        let width = values.width(input);
        let input = values.read(input);
        let out = values.output(output);
        pool.share(values.rows(output), |rows| {
            for part in rows.start * selection.parts()..rows.end * selection.parts() {
                // SAFETY: each row is one task's.
                let out = unsafe { out.part(part * width, width) };
                match self.sources[part] {
                    Some(row) => out.copy_from_slice(&input[row * width..][..width]),
                    None => out.fill(0.0),
                }
            }
        });
    }
}
