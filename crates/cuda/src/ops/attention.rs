//! Attention: appends the step's keys and values to the KV cache, computes each phase's softmax partials, and merges
//! those.

use ingle_graph::{Attention, CacheShape, CacheTypes, Error, Graph, Value};
use ingle_lowering::{List, Phases, pages_field, scoring_params, words};
use ingle_quant::Format;

use super::{Run, threads};
use crate::{
    Module,
    device::Address,
    launches::Params,
    sources::{ATTEND_ITEMS, CHUNK, PREFILL_ROWS, SLAB},
};

/// Decode rows attend together until their partials take this much.
const PARTIAL_BYTES: usize = 32 << 20;
/// Enough blocks to fill any GPU. Beyond it a block takes several chunks, so that short rows beside a long one cost
/// little.
const BLOCKS: usize = 4096;

/// The size of one partial for each of a row's heads.
pub fn partial_bytes(graph: &Graph, op: &Attention) -> usize {
    let head_size = graph.caches[op.cache].head_size;
    size_of::<f32>() * graph.width(op.query) / head_size * (2 + head_size.next_multiple_of(16))
}

/// One node's attention.
struct Layer<'a> {
    op: &'a Attention,
    shape: CacheShape,
    heads: usize,
    constants: Address,
    output: Value,
}

impl Run<'_> {
    pub(super) fn attention(&mut self, op: &Attention, constants: Address, output: Value) -> Result<(), Error> {
        let shape = self.graph.caches[op.cache];
        let layer = Layer { op, shape, heads: self.graph.width(output) / shape.head_size, constants, output };
        let appended_heads = if op.new_kv.is_some() { 2 * shape.heads } else { 0 };
        let grid = [self.rows(output), layer.heads + appended_heads, 1];
        let params = self.params(&layer, &(0..0), 0);
        self.stream.launch((Module::Attention, c"kv_append"), grid, threads(shape.head_size, 128), params)?;

        let Phases { prefill, decode } = self.metadata.phases(self.graph.values[output.0].rows);
        if !prefill.is_empty() {
            self.attend(&layer, &prefill, 0)?;
        }
        // Rounding up lets the same launches serve until the context has doubled. Spare blocks end at once.
        let slots = self.metadata.seen(self.step, op, &decode, CHUNK).max_chunks.next_power_of_two();
        let row_bytes = slots * partial_bytes(self.graph, op);
        let together = (PARTIAL_BYTES / row_bytes).max(1);
        self.stream.ensure_capacity(&mut self.scratch.partials, together.min(decode.len()) * row_bytes)?;
        for first in decode.clone().step_by(together) {
            self.attend(&layer, &(first..decode.end.min(first + together)), slots)?;
        }
        Ok(())
    }

    /// Attends from `rows` and merges the result. Decode rows have `slots` for their chunks' partials, and prefill rows
    /// have none.
    fn attend(&mut self, layer: &Layer, rows: &List, slots: usize) -> Result<(), Error> {
        let CacheShape { heads: kv_heads, head_size, .. } = layer.shape;
        let tiles = &self.metadata.tiles;
        let (list, entries, entry_rows) =
            if slots == 0 { (tiles, tiles.len() / 2, PREFILL_ROWS) } else { (rows, rows.len(), 1) };
        let blocks = entries * (entry_rows * layer.heads / kv_heads).div_ceil(ATTEND_ITEMS);
        let slabs = kv_heads * head_size.div_ceil(SLAB);
        let grid = [blocks, slots.min(BLOCKS / (blocks * slabs)).max(1), slabs];
        let params = self.params(layer, list, slots);
        self.stream.launch((Module::Attention, c"attend"), grid, 2 * ATTEND_ITEMS, params)?;
        let grid = [rows.len(), layer.heads, 1];
        let params = self.params(layer, rows, slots);
        self.stream.launch((Module::Attention, c"merge"), grid, threads(head_size, 128), params)
    }

    fn params(&self, &Layer { op, shape, heads, constants, output }: &Layer, list: &List, slots: usize) -> Params {
        let [key, value] = op.new_kv.map_or([0; 2], |fresh| fresh.map(|value| self.value(value)));
        let cached = |format: Format| {
            let number = CacheTypes::FORMATS.iter().position(|&own| own == format).expect("a cache has one of them");
            words![number, format.row_bytes(shape.head_size)]
        };
        let [angles, pairs, halves] = self.metadata.rope_params(op.rope.as_ref());
        Params::new(&[
            self.device_metadata.at(0),
            self.value(op.query),
            key,
            value,
            constants,
            self.stores.cache(op.cache),
        ])
        .addresses(&[self.scratch.prepared.at(0), self.scratch.partials.at(0), self.value(output), self.list(list)])
        .words(&words![heads, shape.heads, shape.head_size])
        .words(&cached(shape.types.keys))
        .words(&cached(shape.types.values))
        .words(&words![pages_field(shape.store), angles, pairs, halves, slots])
        .words(&scoring_params(op, self.step))
    }
}
