//! The pieces of an attention node's work: one head's KV append, and taking a block of its queries through KV tiles.

use std::{
    array::from_fn,
    f32::consts::LOG2_E,
    ops::Range,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use ingle_graph::{Attention, CacheShape, PAGE_TOKENS, Span, Value, encode_cached, hadamard};

use super::{
    cache::KvCache,
    kv_tile::{Alibi, Factors, KV_TILE_TOKENS, PASS_QUERIES, Pass, Scores, partial_len},
};
use crate::{
    rope::Rotation,
    rows,
    simd::{LANES, Simd, vectorized},
    values::Values,
};

/// Neighbouring queries of one sequence that share a KV head. Queries count through the GQA group, then tokens.
pub struct QueryBlock {
    pub span: usize,
    pub queries: Range<usize>,
    pub kv_tiles: Range<usize>,
}

/// An attention node in one step.
pub struct Node<'a, S> {
    pub s: S,
    pub op: &'a Attention,
    pub output: Value,
    pub rotation: Rotation<'a>,
    pub values: &'a Values<'a>,
    pub cache: &'a KvCache,
    /// Whether each row's new keys or values had a NaN. The KV cache cannot hold one, so the queries carry it on.
    pub has_nan: &'a [AtomicBool],
    pub shape: CacheShape,
    /// The size of a GQA group: query heads for each KV head.
    pub group: usize,
}

impl<S: Simd> Node<'_, S> {
    pub fn spans(&self) -> &[Span] {
        self.values.step.spans_in(self.shape.store)
    }

    pub fn visible(&self, span: &Span, query: usize) -> Range<usize> {
        self.op.visible(self.values.step, span, span.rows.start + query / self.group)
    }

    /// The row of each query of a block, and where its head starts in that row.
    fn places(&self, head: usize, block: &QueryBlock) -> impl Iterator<Item = (usize, usize)> {
        let first = self.spans()[block.span].rows.start;
        let group = self.group;
        let place = move |query: usize| (first + query / group, (head * group + query % group) * self.shape.head_size);
        block.queries.clone().map(place)
    }

    /// Appends one KV head of some rows, which fall in one page, to the KV cache.
    pub fn append_kv(
        &self,
        new_kv: [Value; 2],
        head: usize,
        span: &Span,
        rows: Range<usize>,
        elements: &mut [f32],
        bytes: &mut [u8],
    ) {
        let step = self.values.step;
        let size = self.shape.head_size;
        let parts = self.cache.head(self.op.cache, head);
        let elements = &mut elements[..size];
        vectorized!(self.s, {
            for (part, (input, is_key)) in parts.into_iter().zip([(new_kv[0], true), (new_kv[1], false)]) {
                let bytes = &mut bytes[..part.format.row_bytes(size)];
                for row in rows.clone() {
                    elements.copy_from_slice(&self.values.row(input, row)[head * size..][..size]);
                    if elements.iter().fold(false, |any, element| any | element.is_nan()) {
                        self.has_nan[row].store(true, Relaxed);
                    }
                    if is_key {
                        self.rotation.apply(row, elements);
                    }
                    encode_cached(part.format, elements, bytes);
                    let position = step.positions()[row];
                    // SAFETY: this task alone has this head of the page.
                    unsafe { part.write(step.page(self.shape.store, span, position), position % PAGE_TOKENS, bytes) };
                }
            }
        });
    }

    /// Copies a block's queries, rotated and scaled, pass after pass.
    pub fn load(&self, head: usize, block: &QueryBlock, elements: &mut [f32], queries: &mut [Factors]) {
        let s = self.s;
        let query = &mut elements[..self.shape.head_size];
        vectorized!(s, {
            let squares = query.len().div_ceil(LANES);
            for (index, (row, start)) in self.places(head, block).enumerate() {
                query.copy_from_slice(&self.values.row(self.op.query, row)[start..][..query.len()]);
                self.rotation.apply(row, query);
                hadamard(self.shape.types.keys, query);
                let scale = self.op.scoring.scale_at(self.values.step.positions()[row]) * LOG2_E;
                let scale = if self.has_nan[row].load(Relaxed) { f32::NAN } else { scale };
                for (factors, elements) in queries[index / PASS_QUERIES * squares..].iter_mut().zip(query.chunks(LANES))
                {
                    factors[index % PASS_QUERIES] = s.to_array(s.mul(s.load_some(elements), s.splat(scale)));
                }
            }
        });
    }

    /// Prefetches one block's outputs and the next one's queries, which lie too far apart for the processor to foresee.
    pub fn prefetch(&self, this: (usize, &QueryBlock), next: (usize, &QueryBlock)) {
        for (value, (head, block)) in [(self.output, this), (self.op.query, next)] {
            let elements = self.values.output(value);
            let width = self.values.width(value);
            for (row, start) in self.places(head, block) {
                for column in (start..start + self.shape.head_size).step_by(LANES) {
                    self.s.prefetch(elements.address(row * width + column).cast());
                }
            }
        }
    }

    /// Writes each query's softmax partial for one KV tile.
    pub fn attend(
        &self,
        head: usize,
        block: &QueryBlock,
        kv_tile: usize,
        queries: &[Factors],
        scores: &mut Scores,
        partials: &mut [f32],
    ) {
        let step = self.values.step;
        let size = self.shape.head_size;
        let start = kv_tile * KV_TILE_TOKENS;
        let span = &self.spans()[block.span];
        let [keys, values] = self.cache.head(self.op.cache, head);
        let last = self.visible(span, block.queries.end - 1).end - 1;
        let pages = from_fn(|page| step.page(self.shape.store, span, last.min(start + page * PAGE_TOKENS)));
        let in_tile = |position: usize| position.saturating_sub(start).min(KV_TILE_TOKENS);
        for first in (0..block.queries.len()).step_by(PASS_QUERIES) {
            let count = PASS_QUERIES.min(block.queries.len() - first);
            let queries_of_pass: [_; PASS_QUERIES] =
                from_fn(|index| block.queries.start + first + index.min(count - 1));
            let visible = queries_of_pass.map(|query| {
                let visible = self.visible(span, query);
                in_tile(visible.start)..in_tile(visible.end)
            });
            let alibi = self.op.scoring.slopes.as_ref().map(|slopes| {
                queries_of_pass.map(|query| Alibi {
                    slope: slopes[head * self.group + query % self.group] * LOG2_E,
                    place: step.positions()[span.rows.start + query / self.group] as f32 - start as f32,
                })
            });
            let mut pass = Pass {
                keys,
                values,
                pages: &pages,
                queries: &queries[first / PASS_QUERIES * keys.squares()..][..keys.squares()],
                visible: &visible[..count],
                soft_cap: self.op.scoring.soft_cap.map(|cap| cap * LOG2_E),
                alibi,
                scores,
                partials: &mut partials[first * partial_len(size)..],
            };
            pass.run(self.s);
        }
    }

    /// Divides the merged softmax partials by their sums, attention sinks included, and writes the output.
    pub fn finish(&self, head: usize, block: &QueryBlock, totals: &[f32]) {
        let size = self.shape.head_size;
        let width = self.values.width(self.output);
        vectorized!(self.s, {
            for ((row, start), total) in self.places(head, block).zip(totals.chunks(partial_len(size))) {
                // SAFETY: each query is in one block.
                let out = unsafe { self.values.output(self.output).part(row * width + start, size) };
                let highest = total[total.len() - LANES];
                let mut sum = total[total.len() - LANES + 1];
                if let Some(sinks) = &self.op.scoring.sinks {
                    sum += libm::exp2f(sinks[start / size] * LOG2_E - highest);
                }
                rows::scale(self.s, total, 1.0 / sum, out);
                hadamard(self.shape.types.values, out);
            }
        });
    }
}
