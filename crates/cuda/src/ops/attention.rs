//! Attention: caches the step's keys and values, takes each role's rows to their tallies, and merges those.

use ingle_graph::{Attention, CacheShape, CacheTypes, Error, Graph, Value};
use ingle_lowering::{List, Phases, pages_field, scoring_words, words};
use ingle_quant::Format;

use super::{Run, threads};
use crate::{
    Module,
    device::Address,
    launches::Params,
    sources::{ATTEND_ITEMS, CHUNK, PROMPT_ROWS, SLAB},
};

/// Generated rows attend together until their tallies take this much.
const TALLY_BYTES: usize = 32 << 20;
/// Enough to fill any card. Beyond it a block takes several chunks, so that short rows beside a long one cost little.
const BLOCKS: usize = 4096;

/// The size of one tally for each of a row's heads.
pub fn tally_bytes(graph: &Graph, op: &Attention) -> usize {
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
        let grid = [self.rows(output), layer.heads + op.new_kv.map_or(0, |_| 2 * shape.heads), 1];
        let params = self.params(&layer, &(0..0), 0);
        self.stream.launch((Module::Attention, c"remember"), grid, threads(shape.head_size, 128), params)?;

        let Phases { prefill: prompt, decode: generated } = self.tables.phases(self.graph.values[output.0].rows);
        if !prompt.is_empty() {
            self.attend(&layer, &prompt, 0)?;
        }
        // Rounding up lets the same launches serve until the context has doubled. Spare blocks end at once.
        let slots = self.tables.seen(self.step, op, &generated, CHUNK).1.next_power_of_two();
        let row_bytes = slots * tally_bytes(self.graph, op);
        let together = (TALLY_BYTES / row_bytes).max(1);
        self.stream.make_room(&mut self.scratch.tallies, together.min(generated.len()) * row_bytes)?;
        let mut runs = generated.clone().step_by(together).map(|first| first..generated.end.min(first + together));
        runs.try_for_each(|rows| self.attend(&layer, &rows, slots))
    }

    /// Generated `rows` have `slots` for their chunks' tallies, and a prompt's have none.
    fn attend(&mut self, layer: &Layer, rows: &List, slots: usize) -> Result<(), Error> {
        let (CacheShape { heads: key_heads, head_size, .. }, tiles) = (layer.shape, &self.tables.tiles);
        let (list, entries, entry_rows) =
            if slots == 0 { (tiles, tiles.len() / 2, PROMPT_ROWS) } else { (rows, rows.len(), 1) };
        let blocks = entries * (entry_rows * layer.heads / key_heads).div_ceil(ATTEND_ITEMS);
        let slabs = key_heads * head_size.div_ceil(SLAB);
        let (grid, params) =
            ([blocks, slots.min(BLOCKS / (blocks * slabs)).max(1), slabs], self.params(layer, list, slots));
        self.stream.launch((Module::Attention, c"attend"), grid, 2 * ATTEND_ITEMS, params)?;
        let (grid, params) = ([rows.len(), layer.heads, 1], self.params(layer, rows, slots));
        self.stream.launch((Module::Attention, c"merge"), grid, threads(head_size, 128), params)
    }

    fn params(&self, &Layer { op, shape, heads, constants, output }: &Layer, list: &List, slots: usize) -> Params {
        let [key, value] = op.new_kv.map_or([0; 2], |fresh| fresh.map(|value| self.value(value)));
        let cached = |format: Format| {
            let number = CacheTypes::FORMATS.iter().position(|&own| own == format).expect("a cache has one of them");
            words![number, format.row_bytes(shape.head_size)]
        };
        let [angles, pairs, halves] = self.tables.rope_words(op.rope.as_ref());
        Params::new(&[self.sent.at(0), self.value(op.query), key, value, constants, self.stores.cache(op.cache)])
            .addresses(&[self.scratch.prepared.at(0), self.scratch.tallies.at(0), self.value(output), self.list(list)])
            .words(&words![heads, shape.heads, shape.head_size])
            .words(&cached(shape.types.keys))
            .words(&cached(shape.types.values))
            .words(&words![pages_field(shape.store), angles, pairs, halves, slots])
            .words(&scoring_words(op, self.step))
    }
}
