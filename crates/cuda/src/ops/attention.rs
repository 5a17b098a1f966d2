//! Attention: appends the step's keys and values to the KV cache, computes each phase's softmax partials, and merges
//! those.

use ingle_graph::{Attention, CacheShape, Error, Graph, Value};
use ingle_lowering::{List, Phases, RopeParams, ScoringParams, pages_field};
use ingle_quant::Format;

use super::{Run, threads};
use crate::{
    Module,
    args::{AttentionArgs, CacheFormat, CacheType},
    device::Address,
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

fn cache_type(format: Format, head_size: usize) -> CacheType {
    let head_bytes = format.row_bytes(head_size) as u32;
    let format = match format {
        Format::F16 => CacheFormat::F16,
        Format::Q8_0 => CacheFormat::Q8_0,
        Format::Q4_0 => CacheFormat::Q4_0,
        _ => unreachable!("a KV cache has one of `CacheTypes::FORMATS`"),
    };
    CacheType { format, head_bytes }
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
        let args = self.attention_args(&layer, &(0..0), 0);
        self.stream.launch((Module::Attention, c"kv_append"), grid, threads(shape.head_size, 128), &args)?;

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
        let args = self.attention_args(layer, list, slots);
        self.stream.launch((Module::Attention, c"attend"), grid, 2 * ATTEND_ITEMS, &args)?;
        let grid = [rows.len(), layer.heads, 1];
        let args = self.attention_args(layer, rows, slots);
        self.stream.launch((Module::Attention, c"merge"), grid, threads(head_size, 128), &args)
    }

    fn attention_args(&self, layer: &Layer, list: &List, slots: usize) -> AttentionArgs {
        let Layer { op, shape, heads, constants, output } = *layer;
        let [key, value] = op.new_kv.map_or([0; 2], |new_kv| new_kv.map(|value| self.value(value)));
        AttentionArgs {
            metadata: self.device_metadata.at(0).into(),
            query: self.value(op.query).into(),
            key: key.into(),
            value: value.into(),
            constants: constants.into(),
            cache: self.stores.cache(op.cache).into(),
            queries: self.scratch.prepared.at(0).into(),
            partials: self.scratch.partials.at(0).into(),
            output: self.value(output).into(),
            list: self.list(list).into(),
            heads: heads as u32,
            kv_heads: shape.heads as u32,
            head_size: shape.head_size as u32,
            keys: cache_type(shape.types.keys, shape.head_size),
            values: cache_type(shape.types.values, shape.head_size),
            pages_field: pages_field(shape.store) as u32,
            rope: RopeParams::of(op.rope.as_ref(), self.metadata),
            slots: slots as u32,
            scoring: ScoringParams::of(op, self.step),
        }
    }
}
