//! Matmuls. Projections of one format are stacked, and take one dispatch for each phase: GEMM in prefill, and GEMV in
//! decode.

use ingle_graph::{Epilogue, Error, Graph, MatMul, Value};
use ingle_lowering::{EpilogueParams, List, MAX_STACKED, Phases, StackedMatMul, max_batches, residual};

use super::{Run, ScratchSizes, rows::Preparation};
use crate::{
    device::{Buffer, Device, View},
    params::{GroupParams, MatMulParams},
    shaders::Kernel,
    weights::{PackedWeights, TILE_ROWS},
};

/// The rows, and the items, that a workgroup of `gemm.wgsl` takes.
const TILE: usize = 64;
/// The unrouted items that a workgroup of `gemv.wgsl` takes.
const GEMV_ITEMS: usize = 4;

pub fn needs(graph: &Graph, matmul: &MatMul, rows: usize, device: &Device) -> ScratchSizes {
    let mut needs = ScratchSizes::default();
    let items = rows * graph.experts_used(matmul);
    for weight in matmul.projections.iter().map(|projection| &graph.weights[projection.weight.0]) {
        let groups = rows * graph.width(matmul.input) / weight.columns * weight.columns.div_ceil(32);
        needs.prepared =
            needs.prepared.max(groups * if device.features.quantizes_input(weight.format) { 48 } else { 128 });
        if matmul.routes.is_some() {
            needs.grouped = needs.grouped.max(4 * (3 * max_batches(items, weight.matrices.len(), TILE) + items));
        }
    }
    needs
}

impl<'a> Run<'a> {
    pub(super) fn matmul(
        &mut self,
        matmul: &MatMul,
        matmuls: &'a [StackedMatMul<Buffer>],
        gain: View,
        outputs: &[Value],
    ) -> Result<(), Error> {
        let mut prepared = None;
        for stacked in matmuls {
            let stack = &self.resident.stacks[stacked.stack];
            let columns = stack.columns;
            let quantized = self.commands.device.features.quantizes_input(stack.format);
            let mut input = self.value(matmul.input);
            if quantized || matmul.norm.is_some() || !columns.is_multiple_of(32) {
                input = self.resident.prepared.all();
                if prepared.replace((columns, quantized)) != Some((columns, quantized)) {
                    let norm = matmul.norm.as_ref();
                    let len = self.graph.width(matmul.input);
                    let padded = columns.next_multiple_of(32);
                    self.prepare(matmul.input, Preparation { norm, len, columns, padded, quantized }, gain, input);
                }
            }
            let outputs =
                if matmul.epilogue == Epilogue::Separate { &outputs[stacked.projections.clone()] } else { outputs };
            self.multiply(matmul, stacked, input, outputs)?;
        }
        Ok(())
    }

    fn multiply(
        &mut self,
        matmul: &MatMul,
        stacked: &'a StackedMatMul<Buffer>,
        input: View,
        outputs: &[Value],
    ) -> Result<(), Error> {
        let stack = &self.resident.stacks[stacked.stack];
        let top_k = self.graph.experts_used(matmul);
        let experts = if matmul.routes.is_some() { stack.matrices } else { 0 };
        let output = self.resident.values.of_all(outputs);
        let residual = residual(matmul).map(|value| self.value(value));
        let mut ends = [u32::MAX; MAX_STACKED];
        let mut starts = [0; MAX_STACKED];
        let mut end = 0;
        for (index, &value) in outputs.iter().enumerate() {
            end += self.graph.width(value) / top_k;
            ends[index] = end as u32;
            starts[index] = ((self.value(value).start - output.start) / 4) as u32;
        }
        let has_parts = self.graph.width(matmul.input) != stack.columns;
        let residual = self.or_nothing(residual);
        let bias = self.or_nothing(stacked.bias.as_ref().map(Buffer::all));

        let Phases { prefill, decode } = self.metadata.phases(self.graph.values[matmul.input.0].rows);
        for (list, is_prefill) in [(prefill, true), (decode, false)].into_iter().filter(|(list, _)| !list.is_empty()) {
            let (routing, batches) = match matmul.routes {
                Some(routes) if is_prefill => self.group(routes, &list, stack),
                Some(routes) => (self.value(routes), list.len()),
                None => (self.or_nothing(None), 0),
            };
            let together = if is_prefill { TILE } else { GEMV_ITEMS };
            for shard in &stack.shards {
                let rows = shard.rows.len();
                let work = shard.rows.len() * stack.columns;
                // Routed items are grouped all at once. Others go in as many whole workgroups as a submission takes.
                let in_time = (self.commands.device.work_limit / (together * work) as u64).clamp(1, list.len() as u64);
                let most = if matmul.routes.is_some() { list.len() } else { in_time as usize * together };
                for first in list.clone().step_by(most) {
                    let count = most.min(list.end - first);
                    let batches = if matmul.routes.is_some() { batches } else { count.div_ceil(together) };
                    self.reserve(count * top_k, work)?;
                    let params = MatMulParams {
                        ends,
                        outputs: starts,
                        list: first as u32,
                        count: count as u32,
                        first_row: shard.rows.start as u32,
                        rows: rows as u32,
                        row_words: stack.row_words as u32,
                        groups: stack.columns.div_ceil(32) as u32,
                        experts: experts as u32,
                        top_k: top_k as u32,
                        has_parts: has_parts.into(),
                        has_bias: stacked.bias.is_some().into(),
                        epilogue: EpilogueParams::of(matmul, stacked),
                    };
                    let (kernel, grid) = if is_prefill {
                        (Kernel::Gemm(stack.format), [batches, rows.div_ceil(TILE), 1])
                    } else {
                        (Kernel::Gemv(stack.format), [batches, rows.div_ceil(TILE_ROWS), top_k])
                    };
                    let reads = [shard.buffer.all(), self.resident.codebooks.all(), input, routing, residual, bias];
                    self.dispatch(kernel, &reads, &[output], &params, grid);
                }
            }
        }
        Ok(())
    }

    /// Sorts prefill items by expert. Gives their buffer, and how many batches they may make.
    fn group(&mut self, routes: Value, list: &List, stack: &PackedWeights) -> (View<'a>, usize) {
        let top_k = self.graph.width(routes) / 2;
        let grouped = self.resident.grouped.all();
        let batches = max_batches(list.len() * top_k, stack.matrices, TILE);
        if self.grouped.replace((routes, stack.matrices)) != Some((routes, stack.matrices)) {
            let params = GroupParams {
                list: list.start as u32,
                count: list.len() as u32,
                experts: stack.matrices as u32,
                top_k: top_k as u32,
                batches: batches as u32,
            };
            self.dispatch(Kernel::Group, &[self.value(routes)], &[grouped], &params, [1; 3]);
        }
        (grouped, batches)
    }
}
