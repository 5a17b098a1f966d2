//! The ops that make a row from one or two others, or from a table.

use ingle_graph::{Index, Norm, Op, Routing, Value};
use ingle_lowering::{RowOp, index_field, route_words, words};

use super::Run;
use crate::{device::View, shaders::Kernel, weights::Stack};

/// What `norm.wgsl` does to each part of a row.
pub struct Preparation<'a> {
    pub norm: Option<&'a Norm>,
    /// Numbers in a part.
    pub len: usize,
    /// Each run of `columns` is filled up to `padded` with zeros.
    pub columns: usize,
    pub padded: usize,
    pub rounded: bool,
}

impl Run<'_> {
    pub(super) fn number_by_number(&mut self, op: &Op, constants: View, output: Value) {
        let RowOp { left, right, words: params } = RowOp::of(self.graph, self.tables, op, output);
        let width = self.graph.width(output);
        let (reads, grid) =
            ([self.value(left), self.value(right), constants], [width.div_ceil(256), self.rows(output), 1]);
        self.dispatch(Kernel::Rows, &reads, &[self.value(output)], &params, grid);
    }

    pub(super) fn embed(&mut self, table: &Stack, by: Index, output: Value) {
        for shard in &table.shards {
            let params = words![index_field(by), shard.rows.start, shard.rows.len(), table.row_words, table.columns];
            let reads = [shard.buffer.all(), self.resident.codebooks.all()];
            let grid = [table.columns.div_ceil(16 * 64), self.rows(output), 1];
            self.dispatch(Kernel::Embed(table.format), &reads, &[self.value(output)], &params, grid);
        }
    }

    pub(super) fn norm(&mut self, input: Value, norm: &Norm, gain: View, output: Value) {
        let len = norm.gain.len();
        let preparation = Preparation { norm: Some(norm), len, columns: len, padded: len, rounded: false };
        self.prepare(input, preparation, gain, self.value(output));
    }

    pub(super) fn prepare(&mut self, input: Value, preparation: Preparation, gain: View, output: View) {
        let Preparation { norm, len, columns, padded, rounded } = preparation;
        let (centered, epsilon) = norm.map_or((false, 0.0), |norm| (norm.centered, norm.epsilon));
        let parts = self.graph.width(input) / len;
        let params = words![len, parts, columns, padded, norm.is_some(), centered, epsilon, rounded];
        let grid = [(len / columns * padded).div_ceil(1024), parts, self.rows(input)];
        self.dispatch(Kernel::Norm, &[self.value(input), gain], &[output], &params, grid);
    }

    pub(super) fn route(&mut self, scores: Value, used: usize, routing: &Routing, constants: View, output: Value) {
        let params = route_words(self.graph.width(scores), used, routing);
        let grid = [self.rows(output), 1, 1];
        self.dispatch(Kernel::Route, &[self.value(scores), constants], &[self.value(output)], &params, grid);
    }
}
