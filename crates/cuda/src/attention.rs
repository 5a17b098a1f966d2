//! Launches attention: appends to the KV cache, computes each phase's softmax partials, and merges those.

use ingle_graph::{CacheShape, Error, Mask, Rows};
use ingle_lowering::{AttentionLayer, Dispatcher, Grid, List, Phase, Queue, View};

use crate::{
    args::AttentionArgs,
    sources::{ATTEND_ITEMS, CHUNK, PREFILL_ROWS, SLAB},
    stream::Stream,
};

/// Decode rows attend together until their partials take this much.
const PARTIAL_BYTES: usize = 32 << 20;
/// Enough blocks to fill any GPU. Beyond it a block takes several chunks, so that short rows beside a long one cost
/// little.
const BLOCKS: usize = 4096;

/// The size of one partial for each of a row's `heads`.
pub fn partial_bytes(shape: CacheShape, heads: usize) -> usize {
    size_of::<f32>() * heads * (2 + shape.value_size.next_multiple_of(16))
}

/// The arguments of a launch that has no partials.
fn layer_args(dispatcher: &Dispatcher<Stream>, layer: &AttentionLayer) -> AttentionArgs {
    AttentionArgs {
        metadata: dispatcher.device_metadata,
        query: layer.query,
        key: layer.key,
        value: layer.value,
        constants: layer.constants,
        cache: layer.cache.segments.first().map_or(View::NONE, |only| only.buffer),
        queries: dispatcher.prepared,
        partials: View::NONE,
        output: layer.output,
        base: layer.params,
        key_bytes: (layer.shape.key_bytes() / layer.shape.heads) as u32,
        value_bytes: (layer.shape.value_bytes() / layer.shape.heads) as u32,
        list: 0,
        slots: 0,
    }
}

pub fn append_kv(dispatcher: &mut Dispatcher<Stream>, layer: &AttentionLayer) -> Result<(), Error> {
    let blocks = [dispatcher.step.tokens().len(), layer.heads + layer.appended_heads, 1];
    let args = layer_args(dispatcher, layer);
    dispatcher.queue.launch(layer.kernel("kv_append"), Grid::new(blocks, layer.shape.key_size, 128), &args)
}

pub fn attend(
    dispatcher: &mut Dispatcher<Stream>,
    partials: &mut View,
    layer: &AttentionLayer,
    mask: Mask,
) -> Result<(), Error> {
    let prefill = dispatcher.metadata.rows_in(Rows::Tokens, Phase::Prefill);
    if !prefill.is_empty() {
        attend_from(dispatcher, *partials, layer, prefill, 0)?;
    }
    let decode = dispatcher.metadata.rows_in(Rows::Tokens, Phase::Decode);
    // Rounding up lets the same launches serve until the context has doubled. Spare blocks end at once.
    let slots = dispatcher.metadata.visible(mask, &decode, CHUNK).max_chunks.next_power_of_two();
    let row_bytes = slots * partial_bytes(layer.shape, layer.heads);
    let together = (PARTIAL_BYTES / row_bytes).max(1);
    dispatcher.queue.ensure_capacity(partials, together.min(decode.len()) * row_bytes)?;
    for first in decode.clone().step_by(together) {
        attend_from(dispatcher, *partials, layer, first..decode.end.min(first + together), slots)?;
    }
    Ok(())
}

/// Attends from `rows` and merges the result. Decode rows have `slots` for their chunks' partials, and prefill rows
/// have none.
fn attend_from(
    dispatcher: &mut Dispatcher<Stream>,
    partials: View,
    layer: &AttentionLayer,
    rows: List,
    slots: usize,
) -> Result<(), Error> {
    let CacheShape { heads: kv_heads, value_size, .. } = layer.shape;
    let tiles = &dispatcher.metadata.tiles;
    let (list, entries, entry_rows) =
        if slots == 0 { (tiles.start, tiles.len() / 2, PREFILL_ROWS) } else { (rows.start, rows.len(), 1) };
    let blocks = entries * (entry_rows * layer.heads / kv_heads).div_ceil(ATTEND_ITEMS);
    let slabs = kv_heads * value_size.div_ceil(SLAB);
    let grid = Grid { blocks: [blocks, slots.min(BLOCKS / (blocks * slabs)).max(1), slabs], threads: 2 * ATTEND_ITEMS };
    let args = AttentionArgs { partials, list: list as u32, slots: slots as u32, ..layer_args(dispatcher, layer) };
    dispatcher.queue.launch(layer.kernel("attend"), grid, &args)?;
    let grid = Grid::new([rows.len(), layer.heads, 1], value_size, 128);
    dispatcher.queue.launch(layer.kernel("merge"), grid, &AttentionArgs { list: rows.start as u32, ..args })
}
