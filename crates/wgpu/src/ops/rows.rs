//! The ops that take each row alone: element-wise ops, embedding, norms and routing.

use ingle_graph::{Index, Norm, Op, Routing, Value};
use ingle_lowering::{ElementwiseOp, RouteParams, index_field};

use super::Run;
use crate::{
    device::View,
    params::{EmbedParams, NormParams},
    shaders::Kernel,
    weights::PackedWeights,
};

/// What `norm.wgsl` does to each part of a row.
pub struct Preparation<'a> {
    pub norm: Option<&'a Norm>,
    /// Elements in a part.
    pub len: usize,
    /// Each run of `columns` is padded to `padded` with zeros.
    pub columns: usize,
    pub padded: usize,
    pub quantized: bool,
}

impl Run<'_> {
    pub(super) fn elementwise(&mut self, op: &Op, constants: View, output: Value) {
        let ElementwiseOp { left, right, params } = ElementwiseOp::of(self.graph, self.metadata, op, output);
        let width = self.graph.width(output);
        let reads = [self.value(left), self.value(right), constants];
        let grid = [width.div_ceil(256), self.rows(output), 1];
        self.dispatch(Kernel::Elementwise, &reads, &[self.value(output)], &params, grid);
    }

    pub(super) fn embed(&mut self, table: &PackedWeights, by: Index, output: Value) {
        for shard in &table.shards {
            let params = EmbedParams {
                by: index_field(by) as u32,
                first_row: shard.rows.start as u32,
                rows: shard.rows.len() as u32,
                row_words: table.row_words as u32,
                width: table.columns as u32,
            };
            let reads = [shard.buffer.all(), self.resident.codebooks.all()];
            let grid = [table.columns.div_ceil(16 * 64), self.rows(output), 1];
            self.dispatch(Kernel::Embed(table.format), &reads, &[self.value(output)], &params, grid);
        }
    }

    pub(super) fn norm(&mut self, input: Value, norm: &Norm, gain: View, output: Value) {
        let len = norm.gain.len();
        let preparation = Preparation { norm: Some(norm), len, columns: len, padded: len, quantized: false };
        self.prepare(input, preparation, gain, self.value(output));
    }

    pub(super) fn prepare(&mut self, input: Value, preparation: Preparation, gain: View, output: View) {
        let Preparation { norm, len, columns, padded, quantized } = preparation;
        let parts = self.graph.width(input) / len;
        let params = NormParams {
            len: len as u32,
            parts: parts as u32,
            columns: columns as u32,
            padded: padded as u32,
            normed: norm.is_some().into(),
            centered: norm.is_some_and(|norm| norm.centered).into(),
            epsilon: norm.map_or(0.0, |norm| norm.epsilon),
            quantized: quantized.into(),
        };
        let grid = [(len / columns * padded).div_ceil(1024), parts, self.rows(input)];
        self.dispatch(Kernel::Norm, &[self.value(input), gain], &[output], &params, grid);
    }

    pub(super) fn route(&mut self, scores: Value, top_k: usize, routing: &Routing, constants: View, output: Value) {
        let params = RouteParams::of(self.graph.width(scores), top_k, routing);
        let grid = [self.rows(output), 1, 1];
        self.dispatch(Kernel::Route, &[self.value(scores), constants], &[self.value(output)], &params, grid);
    }
}
