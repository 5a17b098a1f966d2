//! Runs an attention node: caches the step's keys and values, then shares out bundles of queries.

mod cache;
mod chunk;

use std::{array::from_fn, ops::Range, sync::Mutex};

use bytemuck::cast_slice_mut;
use cache::Cache;
use chunk::{CHUNK_PAGES, CHUNK_TOKENS, PASS_QUERIES, Pass, Scores, merge, partial_len};
use ingle_graph::{Attention, CacheShape, Graph, Limits, PAGE_TOKENS, Span, Value, encode_cached, spread};

use crate::{
    angles::Rotation,
    memory::Disjoint,
    pool::{Pool, lock},
    rows,
    simd::{LANES, Simd, vectorized},
    values::Values,
};

/// The most queries in a bundle, which reads each chunk of its key head from memory once.
const BUNDLE_QUERIES: usize = 4 * PASS_QUERIES;
/// With fewer bundles than this for each thread, their chunks become tasks of their own.
const BUNDLES_PER_THREAD: usize = 8;
/// Room for the partial results of such tasks, in `f32`s.
const SPLIT_ROOM: usize = 1 << 20;

/// Neighbouring queries of one sequence that share a key head. Queries count through heads, then tokens.
struct Bundle {
    span: usize,
    queries: Range<usize>,
    chunks: Range<usize>,
}

#[repr(C, align(64))]
struct Scratch {
    scores: Scores,
    queries: Vec<f32>,
    partials: Vec<f32>,
    totals: Vec<f32>,
}

/// The cache, and the memory that attending to it takes.
pub struct Attender {
    pub cache: Cache,
    /// Rows of one span that fall in one page.
    runs: Vec<(usize, Range<usize>)>,
    bundles: Vec<Bundle>,
    split: Vec<f32>,
    scratch: Vec<Mutex<Scratch>>,
}

impl Attender {
    pub fn new(graph: &Graph, limits: Limits, threads: usize) -> Self {
        let longest = graph.caches.iter().map(|shape| shape.head_size).max().unwrap_or(0);
        let room = || vec![0.0; BUNDLE_QUERIES * partial_len(longest)];
        let scratch = || Scratch { scores: Scores::default(), queries: room(), partials: room(), totals: room() };
        Self {
            cache: Cache::new(&graph.caches),
            runs: Vec::with_capacity(limits.tokens),
            bundles: Vec::with_capacity(limits.tokens),
            split: vec![0.0; SPLIT_ROOM],
            scratch: (0..threads).map(|_| Mutex::new(scratch())).collect(),
        }
    }

    pub fn run<S: Simd>(
        &mut self,
        s: S,
        pool: &mut Pool,
        op: &Attention,
        output: Value,
        rotation: Rotation,
        values: &Values,
    ) {
        let (shape, step) = (values.graph.caches[op.cache], values.step);
        let group = values.width(op.query) / values.width(op.key);
        let node = Node { s, op, output, rotation, values, cache: &self.cache, shape, group };
        let scratch = |thread: usize| lock(&self.scratch[thread]);

        // A task has a page's rows of one head, so that threads never write the same line of keys.
        self.runs.clear();
        for (index, span) in step.spans().iter().enumerate() {
            let page = |&row: &usize| step.positions()[row] / PAGE_TOKENS;
            for row in span.rows.clone() {
                match self.runs.last_mut() {
                    Some((span, rows)) if *span == index && page(&rows.start) == page(&row) => rows.end += 1,
                    _ => self.runs.push((index, row..row + 1)),
                }
            }
        }
        let runs = self.runs.len();
        pool.share(shape.heads * runs, |tasks, thread| {
            let Scratch { queries, totals, .. } = &mut *scratch(thread);
            for task in tasks {
                let (span, rows) = &self.runs[task % runs];
                node.remember(task / runs, &step.spans()[*span], rows.clone(), queries, cast_slice_mut(totals));
            }
        });

        self.bundles.clear();
        for (index, span) in step.spans().iter().enumerate() {
            for first in (0..span.rows.len() * group).step_by(BUNDLE_QUERIES) {
                let queries = first..(first + BUNDLE_QUERIES).min(span.rows.len() * group);
                let seen = node.visible(span, queries.start).start..node.visible(span, queries.end - 1).end;
                let chunks = seen.start / CHUNK_TOKENS..seen.end.div_ceil(CHUNK_TOKENS);
                self.bundles.push(Bundle { span: index, queries, chunks });
            }
        }
        let (bundles, len) = (&self.bundles, partial_len(shape.head_size));
        let (tasks, task) =
            (shape.heads * bundles.len(), |task: usize| (task / bundles.len(), &bundles[task % bundles.len()]));
        let chunks = bundles.iter().map(|bundle| bundle.chunks.len()).max().unwrap_or(0);
        let room = bundles.iter().map(|bundle| bundle.queries.len() * len).max().unwrap_or(0);
        let is_split = chunks > 1 && tasks < BUNDLES_PER_THREAD * pool.threads() && tasks * chunks * room <= SPLIT_ROOM;

        if is_split {
            let split = Disjoint::new(&mut self.split);
            pool.share(tasks * chunks, |indices, thread| {
                let Scratch { scores, queries, .. } = &mut *scratch(thread);
                for index in indices {
                    let (head, bundle) = task(index / chunks);
                    if let Some(chunk) = bundle.chunks.clone().nth(index % chunks) {
                        node.load(head, bundle, queries);
                        // SAFETY: each task has a room of its own.
                        node.attend(head, bundle, chunk, queries, scores, unsafe { split.part(index * room, room) });
                    }
                }
            });
        }
        pool.share(tasks, |indices, thread| {
            let Scratch { scores, queries, partials, totals } = &mut *scratch(thread);
            for index in indices {
                let (head, bundle) = task(index);
                let totals = &mut totals[..bundle.queries.len() * len];
                totals.fill(0.0);
                if !is_split {
                    node.load(head, bundle, queries);
                }
                for (nth, chunk) in bundle.chunks.clone().enumerate() {
                    if !is_split {
                        node.attend(head, bundle, chunk, queries, scores, partials);
                    }
                    let partials = if is_split { &self.split[(index * chunks + nth) * room..] } else { &partials[..] };
                    vectorized!(s, {
                        for (total, partial) in totals.chunks_mut(len).zip(partials.chunks(len)) {
                            merge(s, total, partial);
                        }
                    });
                }
                node.finish(head, bundle, totals);
            }
        });
    }
}

/// An attention node in one step.
struct Node<'a, S> {
    s: S,
    op: &'a Attention,
    output: Value,
    rotation: Rotation<'a>,
    values: &'a Values<'a>,
    cache: &'a Cache,
    shape: CacheShape,
    /// Query heads for each key head.
    group: usize,
}

impl<S: Simd> Node<'_, S> {
    fn visible(&self, span: &Span, query: usize) -> Range<usize> {
        self.op.visible(self.values.step.positions()[span.rows.start + query / self.group])
    }

    /// The row of each query of a bundle, and where its head starts in that row.
    fn places(&self, head: usize, bundle: &Bundle) -> impl Iterator<Item = (usize, usize)> {
        let (first, group) = (self.values.step.spans()[bundle.span].rows.start, self.group);
        let place = move |query: usize| (first + query / group, (head * group + query % group) * self.shape.head_size);
        bundle.queries.clone().map(place)
    }

    fn remember(&self, head: usize, span: &Span, rows: Range<usize>, numbers: &mut [f32], bytes: &mut [u8]) {
        let (step, size, parts) = (self.values.step, self.shape.head_size, self.cache.head(self.op.cache, head));
        let numbers = &mut numbers[..size];
        vectorized!(self.s, {
            for (part, (input, is_key)) in parts.into_iter().zip([(self.op.key, true), (self.op.value, false)]) {
                let bytes = &mut bytes[..part.format.row_bytes(size)];
                for row in rows.clone() {
                    numbers.copy_from_slice(&self.values.row(input, row)[head * size..][..size]);
                    if is_key {
                        self.rotation.apply(row, numbers);
                    }
                    encode_cached(part.format, numbers, bytes);
                    let position = step.positions()[row];
                    // SAFETY: this task alone has this head of the page.
                    unsafe { part.write(step.page(span, position), position % PAGE_TOKENS, bytes) };
                }
            }
        });
    }

    /// Copies a bundle's queries, rotated and scaled.
    fn load(&self, head: usize, bundle: &Bundle, queries: &mut [f32]) {
        vectorized!(self.s, {
            for ((row, start), query) in self.places(head, bundle).zip(queries.chunks_mut(self.shape.head_size)) {
                query.copy_from_slice(&self.values.row(self.op.query, row)[start..][..self.shape.head_size]);
                self.rotation.apply(row, query);
                spread(self.shape.types.keys, query);
                // The cache cannot hold a NaN, so the query carries that of its own key or value into the output.
                let [key, value] = [self.op.key, self.op.value]
                    .map(|input| &self.values.row(input, row)[head * query.len()..][..query.len()]);
                let has_nan =
                    key.iter().zip(value).fold(false, |any, (key, value)| any | key.is_nan() | value.is_nan());
                let scale = if has_nan { f32::NAN } else { self.op.scale };
                query.iter_mut().for_each(|number| *number *= scale);
            }
        });
    }

    /// Writes each query's partial result for one chunk.
    fn attend(
        &self,
        head: usize,
        bundle: &Bundle,
        chunk: usize,
        queries: &[f32],
        scores: &mut Scores,
        partials: &mut [f32],
    ) {
        let (step, size, start) = (self.values.step, self.shape.head_size, chunk * CHUNK_TOKENS);
        let (span, [keys, values]) = (&step.spans()[bundle.span], self.cache.head(self.op.cache, head));
        let last = self.visible(span, bundle.queries.end - 1).end - 1;
        let pages: [_; CHUNK_PAGES] = from_fn(|page| step.page(span, last.min(start + page * PAGE_TOKENS)));
        let in_chunk = |position: usize| position.saturating_sub(start).min(CHUNK_TOKENS);
        for first in (0..bundle.queries.len()).step_by(PASS_QUERIES) {
            let count = PASS_QUERIES.min(bundle.queries.len() - first);
            let visible: [_; PASS_QUERIES] = from_fn(|index| {
                let visible = self.visible(span, bundle.queries.start + first + index.min(count - 1));
                in_chunk(visible.start)..in_chunk(visible.end)
            });
            let mut pass = Pass {
                keys,
                values,
                pages: &pages[..in_chunk(last + 1).div_ceil(PAGE_TOKENS)],
                queries: &queries[first * size..][..count * size],
                visible: &visible[..count],
                scores,
                partials: &mut partials[first * partial_len(size)..],
            };
            pass.run(self.s);
        }
    }

    fn finish(&self, head: usize, bundle: &Bundle, totals: &[f32]) {
        let (size, width) = (self.shape.head_size, self.values.width(self.output));
        vectorized!(self.s, {
            for ((row, start), total) in self.places(head, bundle).zip(totals.chunks(partial_len(size))) {
                // SAFETY: each query is in one bundle.
                let out = unsafe { self.values.output(self.output).part(row * width + start, size) };
                rows::scale(self.s, total, 1.0 / total[total.len() - LANES + 1], out);
                spread(self.shape.types.values, out);
            }
        });
    }
}
