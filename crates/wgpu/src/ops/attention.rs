//! Attention: caches the step's keys and values, and then takes each role's rows through their positions in passes.
//!
//! A pass ends where its chunks' tallies fill their buffer, where it would run too long, or where the pages gathered
//! from a cache of several segments do. A tally is carried from pass to pass exactly, so none of that changes a bit.

use std::ops::Range;

use ingle_graph::{Attention, CacheShape, CacheTypes, Error, Graph, PAGE_TOKENS, Span, Value};
use ingle_lowering::{List, pages_field, scoring_words, words};

use super::{Needs, Run};
use crate::{
    device::{Device, View},
    pages,
    shaders::{CHUNK, Kernel},
};

/// The most chunks of generated rows that one pass takes, and the most memory for their tallies.
const CHUNKS: usize = 512;
const CHUNK_TALLY_BYTES: usize = 32 << 20;
/// The most numbers of a head that a thread takes through one pass of a prompt. lavapipe ends a loop after 65,535
/// turns, which is also long for a real device.
const PROMPT_NUMBERS: usize = 1 << 20;

/// The size of the tallies of all of a row's heads.
fn tally_bytes(graph: &Graph, op: &Attention) -> usize {
    let head_size = graph.caches[op.cache].head_size;
    graph.width(op.query) / head_size * (head_size.div_ceil(4) + 1) * 16
}

pub fn needs(graph: &Graph, op: &Attention, rows: usize, device: &Device) -> Needs {
    let each = tally_bytes(graph, op);
    let chunks = (CHUNK_TALLY_BYTES.min(device.binding_limit) / each).clamp(1, CHUNKS);
    Needs { prepared: rows * each, tallies: rows * each, chunk_tallies: chunks * each, grouped: 0 }
}

/// One node's attention.
struct Layer<'a> {
    op: &'a Attention,
    shape: CacheShape,
    heads: usize,
    constants: View<'a>,
    output: View<'a>,
}

/// The fields of `Params` in `shape.wgsl` that change from one dispatch to the next.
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
        self.remember(&layer);
        let (phases, tiles) = (self.tables.phases(self.graph.values[output.0].rows), self.tables.tiles.clone());
        if self.stores.cache(op.cache).segments().len() <= 1 {
            self.attend_prompt(&layer, phases.prefill, tiles, None)?;
            return self.attend_generated(&layer, phases.decode, None);
        }
        for span in self.step.spans_in(shape.store) {
            self.attend_prompt(
                &layer,
                self.within(&phases.prefill, 1, span),
                self.within(&tiles, 2, span),
                Some(span),
            )?;
            self.attend_generated(&layer, self.within(&phases.decode, 1, span), Some(span))?;
        }
        Ok(())
    }

    /// The part of a list that is a span's. Each entry is `words` long, and starts with a row.
    fn within(&self, list: &List, words: usize, span: &Span) -> List {
        let rows = self.tables.words[list.clone()].iter().step_by(words);
        let place = |end: usize| list.start + words * rows.clone().take_while(|&&row| (row as usize) < end).count();
        place(span.rows.start)..place(span.rows.end)
    }

    fn params(&self, layer: &Layer, pass: &Pass) -> Vec<u32> {
        let Layer { op, shape, heads, .. } = *layer;
        let [key_units, value_units] = pages::line_units(shape);
        let spread_factor = 1.0 / ((1_usize << shape.head_size.trailing_zeros()) as f32).sqrt();
        let [angles, pairs, halves] = self.tables.rope_words(op.rope.as_ref());
        let sizes = words![heads, shape.heads, shape.head_size, key_units, value_units, spread_factor];
        #[rustfmt::skip]
        let rest = words![
            angles, pairs, halves, pass.pages_field, pass.pages.start, pass.pages.len(),
            pass.list, pass.chunks.start, pass.chunks.end, pass.slots, pass.is_first, pass.is_last,
        ];
        [&sizes[..], &scoring_words(op, self.step), &rest].concat()
    }

    fn remember(&mut self, layer: &Layer) {
        let Layer { op, shape, heads, .. } = *layer;
        let [key, value] = op.new_kv.unwrap_or([op.query; 2]);
        let reads = [op.query, key, value].map(|value| self.value(value));
        let (segments, is_fresh) = (self.stores.cache(op.cache).segments(), op.new_kv.is_some());
        let grid = [heads + if is_fresh { 2 * shape.heads } else { 0 }, self.rows(op.query), 1];
        for (pages, cache) in segments.take(if is_fresh { usize::MAX } else { 1 }) {
            let params = self.params(layer, &Pass { pages_field: pages_field(shape.store), pages, ..Pass::default() });
            let kernel = Kernel::Remember(shape.types.keys, shape.types.values);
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
        let (shelf, store) = (self.stores.cache(layer.op.cache), layer.shape.store);
        let gathering = span.zip(self.stores.gathered.as_ref());
        if let Some((_, gathered)) = gathering {
            length = length.min(gathered.bytes / shelf.entry_bytes / (CHUNK / PAGE_TOKENS));
        }
        let all = seen.start / CHUNK..seen.end.div_ceil(CHUNK).max(1);
        for first in all.clone().step_by(length) {
            let chunks = first..all.end.min(first.saturating_add(length));
            let (is_first, is_last) = (first == all.start, chunks.end == all.end);
            let mut pass = Pass { chunks, is_first, is_last, pages_field: pages_field(store), ..Pass::default() };
            let mut cache = self.or_nothing(shelf.segments().next().map(|(_, cache)| cache));
            if let Some((span, gathered)) = gathering {
                let end = seen.end.min(pass.chunks.end * CHUNK).div_ceil(PAGE_TOKENS);
                (pass.pages, pass.pages_field) = (seen.start.max(first * CHUNK) / PAGE_TOKENS..end, 0);
                cache = gathered.all();
                for (index, place) in pass.pages.clone().enumerate() {
                    let page = shelf.entry(self.step.page(store, span, place * PAGE_TOKENS));
                    self.commands.copy(page, cache.part(index * page.bytes, page.bytes));
                }
            }
            attend(self, pass, cache)?;
        }
        Ok(())
    }

    fn attend_prompt(&mut self, layer: &Layer, rows: List, tiles: List, span: Option<&Span>) -> Result<(), Error> {
        if rows.is_empty() {
            return Ok(());
        }
        let (CacheTypes { keys, values }, head_size) = (layer.shape.types, layer.shape.head_size);
        let ((seen, most), work) =
            (self.tables.seen(self.step, layer.op, &rows, CHUNK), 2 * CHUNK * layer.heads * head_size);
        let in_time = (self.commands.device.work_limit / (rows.len() * work) as u64) as usize;
        let length = in_time.clamp(1, PROMPT_NUMBERS / CHUNK / head_size.max(128));
        self.passes(layer, seen, length, span, |run, pass, cache| {
            run.reserve(rows.len(), pass.chunks.len().min(most) * work)?;
            let params = run.params(layer, &Pass { list: tiles.start, ..pass });
            let (reads, writes) = ([run.resident.prepared.all(), cache, layer.constants], [run.resident.tallies.all()]);
            run.dispatch(
                Kernel::AttendPrompt(keys, values),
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

    fn attend_generated(&mut self, layer: &Layer, rows: List, span: Option<&Span>) -> Result<(), Error> {
        let CacheShape { heads: key_heads, head_size, types, .. } = layer.shape;
        let tallies = self.resident.chunk_tallies.all();
        let room = (tallies.bytes / tally_bytes(self.graph, layer.op)).min(CHUNKS);
        let together = (room / self.tables.seen(self.step, layer.op, &rows, CHUNK).1).max(1);
        for first in rows.clone().step_by(together) {
            let rows = first..rows.end.min(first + together);
            let (seen, most) = self.tables.seen(self.step, layer.op, &rows, CHUNK);
            self.passes(layer, seen, if most <= room { usize::MAX } else { room }, span, |run, pass, cache| {
                let pass = Pass { list: rows.start, slots: pass.chunks.len().min(most), ..pass };
                run.reserve(rows.len(), pass.slots * 2 * CHUNK * layer.heads * head_size)?;
                let grid = [pass.slots, key_heads * (layer.heads / key_heads).div_ceil(4), rows.len()];
                let (reads, params) = ([run.resident.prepared.all(), cache, layer.constants], run.params(layer, &pass));
                run.dispatch(Kernel::AttendGenerated(types.keys, types.values), &reads, &[tallies], &params, grid);
                run.merge(layer, &rows, pass);
                Ok(())
            })?;
        }
        Ok(())
    }

    fn merge(&mut self, layer: &Layer, rows: &List, pass: Pass) {
        let params = self.params(layer, &Pass { list: rows.start, ..pass });
        let reads = [self.resident.chunk_tallies.all(), layer.constants];
        let (writes, grid) = ([self.resident.tallies.all(), layer.output], [layer.heads, rows.len(), 1]);
        self.dispatch(Kernel::Merge(layer.shape.types.values), &reads, &writes, &params, grid);
    }
}
