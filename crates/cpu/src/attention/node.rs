//! The pieces of an attention node's work: caching one head, and taking a bundle of its queries through chunks.

use std::{
    array::from_fn,
    f32::consts::LOG2_E,
    ops::Range,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use ingle_graph::{Attention, CacheShape, PAGE_TOKENS, Span, Value, encode_cached, hadamard};

use super::{
    cache::Cache,
    chunk::{CHUNK_TOKENS, Factors, PASS_QUERIES, Pass, Scores, Tilt, partial_len},
};
use crate::{
    angles::Rotation,
    rows,
    simd::{LANES, Simd, vectorized},
    values::Values,
};

/// Neighbouring queries of one sequence that share a key head. Queries count through heads, then tokens.
pub struct Bundle {
    pub span: usize,
    pub queries: Range<usize>,
    pub chunks: Range<usize>,
}

/// An attention node in one step.
pub struct Node<'a, S> {
    pub s: S,
    pub op: &'a Attention,
    pub output: Value,
    pub rotation: Rotation<'a>,
    pub values: &'a Values<'a>,
    pub cache: &'a Cache,
    /// For each row. The cache cannot hold a NaN, so the queries carry that of their own keys or values into the output.
    pub has_nan: &'a [AtomicBool],
    pub shape: CacheShape,
    /// Query heads for each key head.
    pub group: usize,
}

impl<S: Simd> Node<'_, S> {
    pub fn spans(&self) -> &[Span] {
        self.values.step.spans_in(self.shape.store)
    }

    pub fn visible(&self, span: &Span, query: usize) -> Range<usize> {
        self.op.visible(self.values.step, span, span.rows.start + query / self.group)
    }

    /// The row of each query of a bundle, and where its head starts in that row.
    fn places(&self, head: usize, bundle: &Bundle) -> impl Iterator<Item = (usize, usize)> {
        let (first, group) = (self.spans()[bundle.span].rows.start, self.group);
        let place = move |query: usize| (first + query / group, (head * group + query % group) * self.shape.head_size);
        bundle.queries.clone().map(place)
    }

    pub fn remember(
        &self,
        new_kv: [Value; 2],
        head: usize,
        span: &Span,
        rows: Range<usize>,
        numbers: &mut [f32],
        bytes: &mut [u8],
    ) {
        let (step, size, parts) = (self.values.step, self.shape.head_size, self.cache.head(self.op.cache, head));
        let numbers = &mut numbers[..size];
        vectorized!(self.s, {
            for (part, (input, is_key)) in parts.into_iter().zip([(new_kv[0], true), (new_kv[1], false)]) {
                let bytes = &mut bytes[..part.format.row_bytes(size)];
                for row in rows.clone() {
                    numbers.copy_from_slice(&self.values.row(input, row)[head * size..][..size]);
                    if numbers.iter().fold(false, |any, number| any | number.is_nan()) {
                        self.has_nan[row].store(true, Relaxed);
                    }
                    if is_key {
                        self.rotation.apply(row, numbers);
                    }
                    encode_cached(part.format, numbers, bytes);
                    let position = step.positions()[row];
                    // SAFETY: this task alone has this head of the page.
                    unsafe { part.write(step.page(self.shape.store, span, position), position % PAGE_TOKENS, bytes) };
                }
            }
        });
    }

    /// Copies a bundle's queries, rotated and scaled, pass after pass.
    pub fn load(&self, head: usize, bundle: &Bundle, numbers: &mut [f32], queries: &mut [Factors]) {
        let (s, query) = (self.s, &mut numbers[..self.shape.head_size]);
        vectorized!(s, {
            let squares = query.len().div_ceil(LANES);
            for (index, (row, start)) in self.places(head, bundle).enumerate() {
                query.copy_from_slice(&self.values.row(self.op.query, row)[start..][..query.len()]);
                self.rotation.apply(row, query);
                hadamard(self.shape.types.keys, query);
                let scale = self.op.scoring.scale_at(self.values.step.positions()[row]) * LOG2_E;
                let scale = if self.has_nan[row].load(Relaxed) { f32::NAN } else { scale };
                for (factors, numbers) in queries[index / PASS_QUERIES * squares..].iter_mut().zip(query.chunks(LANES))
                {
                    factors[index % PASS_QUERIES] = s.to_array(s.mul(s.load_some(numbers), s.splat(scale)));
                }
            }
        });
    }

    /// Asks for one bundle's outputs and the next one's queries, which lie too far apart for the processor to foresee.
    pub fn fetch(&self, this: (usize, &Bundle), next: (usize, &Bundle)) {
        for (value, (head, bundle)) in [(self.output, this), (self.op.query, next)] {
            let (numbers, width) = (self.values.output(value), self.values.width(value));
            for (row, start) in self.places(head, bundle) {
                for column in (start..start + self.shape.head_size).step_by(LANES) {
                    self.s.prefetch(numbers.address(row * width + column).cast());
                }
            }
        }
    }

    /// Writes each query's partial result for one chunk.
    pub fn attend(
        &self,
        head: usize,
        bundle: &Bundle,
        chunk: usize,
        queries: &[Factors],
        scores: &mut Scores,
        partials: &mut [f32],
    ) {
        let (step, size, start) = (self.values.step, self.shape.head_size, chunk * CHUNK_TOKENS);
        let (span, [keys, values]) = (&self.spans()[bundle.span], self.cache.head(self.op.cache, head));
        let last = self.visible(span, bundle.queries.end - 1).end - 1;
        let pages = from_fn(|page| step.page(self.shape.store, span, last.min(start + page * PAGE_TOKENS)));
        let in_chunk = |position: usize| position.saturating_sub(start).min(CHUNK_TOKENS);
        for first in (0..bundle.queries.len()).step_by(PASS_QUERIES) {
            let count = PASS_QUERIES.min(bundle.queries.len() - first);
            let queries_of_pass: [_; PASS_QUERIES] =
                from_fn(|index| bundle.queries.start + first + index.min(count - 1));
            let visible = queries_of_pass.map(|query| {
                let visible = self.visible(span, query);
                in_chunk(visible.start)..in_chunk(visible.end)
            });
            let tilts = self.op.scoring.slopes.as_ref().map(|slopes| {
                queries_of_pass.map(|query| Tilt {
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
                tilts,
                scores,
                partials: &mut partials[first * partial_len(size)..],
            };
            pass.run(self.s);
        }
    }

    pub fn finish(&self, head: usize, bundle: &Bundle, totals: &[f32]) {
        let (size, width) = (self.shape.head_size, self.values.width(self.output));
        vectorized!(self.s, {
            for ((row, start), total) in self.places(head, bundle).zip(totals.chunks(partial_len(size))) {
                // SAFETY: each query is in one bundle.
                let out = unsafe { self.values.output(self.output).part(row * width + start, size) };
                let (highest, mut sum) = (total[total.len() - LANES], total[total.len() - LANES + 1]);
                if let Some(sinks) = &self.op.scoring.sinks {
                    sum += libm::exp2f(sinks[start / size] * LOG2_E - highest);
                }
                rows::scale(self.s, total, 1.0 / sum, out);
                hadamard(self.shape.types.values, out);
            }
        });
    }
}
