//! Products with weights. Projections of one format are stacked, and go through one dispatch for each role.

use ingle_graph::{Epilogue, Error, Graph, MatMul, Value};
use ingle_lowering::{Ending, List, Phases, Product, STACKED, most_batches, words};

use super::{Needs, Run, rows::Preparation};
use crate::{
    device::{Buffer, Device, View},
    shaders::Kernel,
    weights::{Stack, TILE_ROWS},
};

/// The rows, and the items, that a workgroup of `tiled.wgsl` takes.
const TILE: usize = 64;
/// The unrouted items that a workgroup of `vector.wgsl` takes.
const VECTORS: usize = 4;

pub fn needs(graph: &Graph, matmul: &MatMul, rows: usize, device: &Device) -> Needs {
    let (mut needs, items) = (Needs::default(), rows * graph.experts_used(matmul));
    for weight in matmul.projections.iter().map(|projection| &graph.weights[projection.weight.0]) {
        let groups = rows * graph.width(matmul.input) / weight.columns * weight.columns.div_ceil(32);
        needs.prepared = needs.prepared.max(groups * if device.features.rounds(weight.format) { 48 } else { 128 });
        if matmul.routes.is_some() {
            needs.grouped = needs.grouped.max(4 * (3 * most_batches(items, weight.matrices.len(), TILE) + items));
        }
    }
    needs
}

impl<'a> Run<'a> {
    pub(super) fn matmul(
        &mut self,
        matmul: &MatMul,
        products: &'a [Product<Buffer>],
        gain: View,
        outputs: &[Value],
    ) -> Result<(), Error> {
        let mut prepared = None;
        for product in products {
            let stack = &self.resident.stacks[product.stack];
            let (columns, rounded) = (stack.columns, self.commands.device.features.rounds(stack.format));
            let mut input = self.value(matmul.input);
            if rounded || matmul.norm.is_some() || !columns.is_multiple_of(32) {
                input = self.resident.prepared.all();
                if prepared.replace((columns, rounded)) != Some((columns, rounded)) {
                    let (norm, len, padded) =
                        (matmul.norm.as_ref(), self.graph.width(matmul.input), columns.next_multiple_of(32));
                    self.prepare(matmul.input, Preparation { norm, len, columns, padded, rounded }, gain, input);
                }
            }
            let outputs =
                if matmul.epilogue == Epilogue::Separate { &outputs[product.projections.clone()] } else { outputs };
            self.multiply(matmul, product, input, outputs)?;
        }
        Ok(())
    }

    fn multiply(
        &mut self,
        matmul: &MatMul,
        product: &'a Product<Buffer>,
        input: View,
        outputs: &[Value],
    ) -> Result<(), Error> {
        let stack = &self.resident.stacks[product.stack];
        let (used, experts) = (self.graph.experts_used(matmul), matmul.routes.map_or(0, |_| stack.matrices));
        let Ending { residual, words: [ending, factor, function, limit] } = Ending::of(matmul, &product.projections);
        let (output, residual) = (self.resident.values.of_all(outputs), residual.map(|value| self.value(value)));
        let (mut ends, mut starts, mut end) = ([usize::MAX; STACKED], [0; STACKED], 0);
        for (index, &value) in outputs.iter().enumerate() {
            end += self.graph.width(value) / used;
            (ends[index], starts[index]) = (end, (self.value(value).start - output.start) / 4);
        }
        let has_parts = self.graph.width(matmul.input) != stack.columns;
        let (residual, bias) = (self.or_nothing(residual), self.or_nothing(product.bias.as_ref().map(Buffer::all)));

        let Phases { prefill: prompt, decode: generated } = self.tables.phases(self.graph.values[matmul.input.0].rows);
        for (list, is_prompt) in [(prompt, true), (generated, false)].into_iter().filter(|(list, _)| !list.is_empty()) {
            let (routing, batches) = match matmul.routes {
                Some(routes) if is_prompt => self.group(routes, &list, stack),
                Some(routes) => (self.value(routes), list.len()),
                None => (self.or_nothing(None), 0),
            };
            let together = if is_prompt { TILE } else { VECTORS };
            for shard in &stack.shards {
                let (rows, work) = (shard.rows.len(), shard.rows.len() * stack.columns);
                // Routed items are grouped all at once. Others go in as many whole workgroups as a submission takes.
                let in_time = (self.commands.device.work_limit / (together * work) as u64).clamp(1, list.len() as u64);
                let most = if matmul.routes.is_some() { list.len() } else { in_time as usize * together };
                for first in list.clone().step_by(most) {
                    let count = most.min(list.end - first);
                    let batches = if matmul.routes.is_some() { batches } else { count.div_ceil(together) };
                    self.reserve(count * used, work)?;
                    #[rustfmt::skip]
                    let params = words![
                        ends[0], ends[1], ends[2], ends[3], starts[0], starts[1], starts[2], starts[3],
                        first, count, shard.rows.start, rows, stack.row_words, stack.columns.div_ceil(32),
                        experts, used, has_parts, product.bias.is_some(), ending, factor, function, limit,
                    ];
                    let (kernel, grid) = if is_prompt {
                        (Kernel::Tiled(stack.format), [batches, rows.div_ceil(TILE), 1])
                    } else {
                        (Kernel::Vector(stack.format), [batches, rows.div_ceil(TILE_ROWS), used])
                    };
                    let reads = [shard.buffer.all(), self.resident.codebooks.all(), input, routing, residual, bias];
                    self.dispatch(kernel, &reads, &[output], &params, grid);
                }
            }
        }
        Ok(())
    }

    /// A prompt's items, sorted by expert, and how many batches they may make.
    fn group(&mut self, routes: Value, list: &List, stack: &Stack) -> (View<'a>, usize) {
        let (used, grouped) = (self.graph.width(routes) / 2, self.resident.grouped.all());
        let batches = most_batches(list.len() * used, stack.matrices, TILE);
        if self.grouped.replace((routes, stack.matrices)) != Some((routes, stack.matrices)) {
            let params = words![list.start, list.len(), stack.matrices, used, batches];
            self.dispatch(Kernel::Group, &[self.value(routes)], &[grouped], &params, [1; 3]);
        }
        (grouped, batches)
    }
}
