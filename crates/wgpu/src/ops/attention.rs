//! Attention: appends the step's keys and values to the KV cache, and then takes each phase's rows through their
//! positions in passes.
//!
//! A pass ends where its chunks' softmax partials fill their buffer, where it would run too long, or where the pages
//! gathered from a cache of several segments do. A partial is carried from pass to pass exactly, so none of that
//! changes a bit.

use std::ops::Range;

use ingle_graph::{Attention, CacheShape, CacheTypes, Error, Graph, PAGE_TOKENS, Span, Value};
use ingle_lowering::{List, RopeParams, ScoringParams, Visible, pages_field};

use super::{Run, ScratchSizes};
use crate::{
    device::{Device, View},
    pages,
    params::AttentionParams,
    shaders::{CHUNK, Kernel},
};

/// The most chunks of decode rows that one pass takes.
const CHUNKS: usize = 512;
/// The most memory for those chunks' partials.
const CHUNK_PARTIAL_BYTES: usize = 32 << 20;
/// The most elements of a head that a thread takes through one prefill pass. lavapipe ends a loop after 65,535
/// iterations, which is also long for a real device.
const PREFILL_ELEMENTS: usize = 1 << 20;

/// The size of the partials of all of a row's heads.
fn partial_bytes(graph: &Graph, op: &Attention) -> usize {
    let head_size = graph.caches[op.cache].head_size;
    graph.width(op.query) / head_size * (head_size.div_ceil(4) + 1) * 16
}

pub fn needs(graph: &Graph, op: &Attention, rows: usize, device: &Device) -> ScratchSizes {
    let each = partial_bytes(graph, op);
    let chunks = (CHUNK_PARTIAL_BYTES.min(device.binding_limit) / each).clamp(1, CHUNKS);
    ScratchSizes { prepared: rows * each, partials: rows * each, chunk_partials: chunks * each, grouped: 0 }
}

/// One node's attention.
struct Layer<'a> {
    op: &'a Attention,
    shape: CacheShape,
    heads: usize,
    constants: View<'a>,
    output: View<'a>,
}

/// The fields of [`AttentionParams`] that change from one dispatch to the next.
#[derive(Clone, Default)]
struct Pass {
    pages_field: usize,
    pages: Range<usize>,
    list: usize,
    chunks: Range<usize>,
    slots: usize,
    is_first: bool,
    is_last: bool,
}

impl<'a> Run<'a> {
    pub(super) fn attention(&mut self, op: &'a Attention, constants: View<'a>, output: Value) -> Result<(), Error> {
        let shape = self.graph.caches[op.cache];
        let heads = self.graph.width(output) / shape.head_size;
        let layer = Layer { op, shape, heads, constants, output: self.value(output) };
        self.kv_append(&layer);
        let phases = self.metadata.phases(self.graph.values[output.0].rows);
        let tiles = self.metadata.tiles.clone();
        if self.stores.cache(op.cache).segments().len() <= 1 {
            self.attend_prefill(&layer, phases.prefill, tiles, None)?;
            return self.attend_decode(&layer, phases.decode, None);
        }
        for span in self.step.spans_in(shape.store) {
            self.attend_prefill(
                &layer,
                self.within(&phases.prefill, 1, span),
                self.within(&tiles, 2, span),
                Some(span),
            )?;
            self.attend_decode(&layer, self.within(&phases.decode, 1, span), Some(span))?;
        }
        Ok(())
    }

    /// The part of a list that is a span's. Each entry is `words` long, and starts with a row.
    fn within(&self, list: &List, words: usize, span: &Span) -> List {
        let rows = self.metadata.words[list.clone()].iter().step_by(words);
        let place = |end: usize| list.start + words * rows.clone().take_while(|&&row| (row as usize) < end).count();
        place(span.rows.start)..place(span.rows.end)
    }

    fn params(&self, layer: &Layer, pass: &Pass) -> AttentionParams {
        let Layer { op, shape, heads, .. } = *layer;
        let pages::LineUnits { key_units, value_units } = pages::line_units(shape);
        AttentionParams {
            heads: heads as u32,
            kv_heads: shape.heads as u32,
            head_size: shape.head_size as u32,
            key_units: key_units as u32,
            value_units: value_units as u32,
            hadamard_scale: 1.0 / ((1_usize << shape.head_size.trailing_zeros()) as f32).sqrt(),
            scoring: ScoringParams::of(op, self.step),
            rope: RopeParams::of(op.rope.as_ref(), self.metadata),
            pages_field: pass.pages_field as u32,
            first_page: pass.pages.start as u32,
            pages: pass.pages.len() as u32,
            list: pass.list as u32,
            first_chunk: pass.chunks.start as u32,
            end_chunk: pass.chunks.end as u32,
            slots: pass.slots as u32,
            is_first: pass.is_first.into(),
            is_last: pass.is_last.into(),
        }
    }

    fn kv_append(&mut self, layer: &Layer) {
        let Layer { op, shape, heads, .. } = *layer;
        let [key, value] = op.new_kv.unwrap_or([op.query; 2]);
        let reads = [op.query, key, value].map(|value| self.value(value));
        let segments = self.stores.cache(op.cache).segments();
        let has_new_kv = op.new_kv.is_some();
        let grid = [heads + if has_new_kv { 2 * shape.heads } else { 0 }, self.rows(op.query), 1];
        for (pages, cache) in segments.take(if has_new_kv { usize::MAX } else { 1 }) {
            let params = self.params(layer, &Pass { pages_field: pages_field(shape.store), pages, ..Pass::default() });
            let kernel = Kernel::KvAppend(shape.types.keys, shape.types.values);
            self.dispatch(kernel, &reads, &[self.resident.prepared.all(), cache], &params, grid);
        }
    }

    /// Calls `attend` for each pass of at most `length` chunks over `seen`, with the pages that it is to bind. If those
    /// lie in several segments, the rows are all of one `span`, and its pages are gathered first.
    fn passes(
        &mut self,
        layer: &Layer,
        seen: Range<usize>,
        mut length: usize,
        span: Option<&Span>,
        mut attend: impl FnMut(&mut Self, Pass, View) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let layer_store = self.stores.cache(layer.op.cache);
        let store = layer.shape.store;
        let gathering = span.zip(self.stores.gathered.as_ref());
        if let Some((_, gathered)) = gathering {
            length = length.min(gathered.bytes / layer_store.entry_bytes / (CHUNK / PAGE_TOKENS));
        }
        let all = seen.start / CHUNK..seen.end.div_ceil(CHUNK).max(1);
        for first in all.clone().step_by(length) {
            let chunks = first..all.end.min(first.saturating_add(length));
            let is_first = first == all.start;
            let is_last = chunks.end == all.end;
            let mut pass = Pass { chunks, is_first, is_last, pages_field: pages_field(store), ..Pass::default() };
            let mut cache = self.or_nothing(layer_store.segments().next().map(|(_, cache)| cache));
            if let Some((span, gathered)) = gathering {
                let end = seen.end.min(pass.chunks.end * CHUNK).div_ceil(PAGE_TOKENS);
                pass.pages = seen.start.max(first * CHUNK) / PAGE_TOKENS..end;
                pass.pages_field = 0;
                cache = gathered.all();
                for (index, place) in pass.pages.clone().enumerate() {
                    let page = layer_store.entry(self.step.page(store, span, place * PAGE_TOKENS));
                    self.commands.copy(page, cache.part(index * page.bytes, page.bytes));
                }
            }
            attend(self, pass, cache)?;
        }
        Ok(())
    }

    fn attend_prefill(&mut self, layer: &Layer, rows: List, tiles: List, span: Option<&Span>) -> Result<(), Error> {
        if rows.is_empty() {
            return Ok(());
        }
        let CacheTypes { keys, values } = layer.shape.types;
        let head_size = layer.shape.head_size;
        let Visible { positions: seen, max_chunks } = self.metadata.seen(self.step, layer.op, &rows, CHUNK);
        let work = 2 * CHUNK * layer.heads * head_size;
        let in_time = (self.commands.device.work_limit / (rows.len() * work) as u64) as usize;
        let length = in_time.clamp(1, PREFILL_ELEMENTS / CHUNK / head_size.max(128));
        self.passes(layer, seen, length, span, |run, pass, cache| {
            run.reserve(rows.len(), pass.chunks.len().min(max_chunks) * work)?;
            let params = run.params(layer, &Pass { list: tiles.start, ..pass });
            let reads = [run.resident.prepared.all(), cache, layer.constants];
            let writes = [run.resident.partials.all()];
            run.dispatch(
                Kernel::AttendPrefill(keys, values),
                &reads,
                &writes,
                &params,
                [tiles.len() / 2, layer.heads, 1],
            );
            Ok(())
        })?;
        self.merge(layer, &rows, Pass { is_last: true, ..Pass::default() });
        Ok(())
    }

    fn attend_decode(&mut self, layer: &Layer, rows: List, span: Option<&Span>) -> Result<(), Error> {
        let CacheShape { heads: kv_heads, head_size, types, .. } = layer.shape;
        let partials = self.resident.chunk_partials.all();
        let capacity = (partials.bytes / partial_bytes(self.graph, layer.op)).min(CHUNKS);
        let together = (capacity / self.metadata.seen(self.step, layer.op, &rows, CHUNK).max_chunks).max(1);
        for first in rows.clone().step_by(together) {
            let rows = first..rows.end.min(first + together);
            let Visible { positions: seen, max_chunks } = self.metadata.seen(self.step, layer.op, &rows, CHUNK);
            let length = if max_chunks <= capacity { usize::MAX } else { capacity };
            self.passes(layer, seen, length, span, |run, pass, cache| {
                let pass = Pass { list: rows.start, slots: pass.chunks.len().min(max_chunks), ..pass };
                run.reserve(rows.len(), pass.slots * 2 * CHUNK * layer.heads * head_size)?;
                let grid = [pass.slots, kv_heads * (layer.heads / kv_heads).div_ceil(4), rows.len()];
                let reads = [run.resident.prepared.all(), cache, layer.constants];
                let params = run.params(layer, &pass);
                run.dispatch(Kernel::AttendDecode(types.keys, types.values), &reads, &[partials], &params, grid);
                run.merge(layer, &rows, pass);
                Ok(())
            })?;
        }
        Ok(())
    }

    fn merge(&mut self, layer: &Layer, rows: &List, pass: Pass) {
        let params = self.params(layer, &Pass { list: rows.start, ..pass });
        let reads = [self.resident.chunk_partials.all(), layer.constants];
        let writes = [self.resident.partials.all(), layer.output];
        let grid = [layer.heads, rows.len(), 1];
        self.dispatch(Kernel::Merge(layer.shape.types.values), &reads, &writes, &params, grid);
    }
}
