//! Runs an attention node: caches the step's keys and values, then shares out bundles of queries.

mod cache;
mod chunk;
mod node;

use std::{
    ops::Range,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use bytemuck::cast_slice_mut;
use cache::Cache;
use chunk::{CHUNK_TOKENS, Factors, PASS_QUERIES, Scores, merge, partial_len};
use ingle_graph::{Attention, Graph, Limits, PAGE_TOKENS, Store, Value};
use node::{Bundle, Node};

use crate::{
    angles::Rotation,
    memory::Disjoint,
    pool::Pool,
    simd::{LANES, Simd, vectorized},
    values::Values,
};

/// The most queries in a bundle, which reads each chunk of its key head from memory once.
const BUNDLE_QUERIES: usize = 8 * PASS_QUERIES;
/// With fewer bundles than this for each thread, their chunks become tasks of their own.
const BUNDLES_PER_THREAD: usize = 8;
/// Room for the partial results of such tasks, in `f32`s.
const SPLIT_ROOM: usize = 1 << 21;

#[repr(C, align(64))]
struct Scratch {
    scores: Scores,
    head: Vec<f32>,
    queries: Vec<Factors>,
    partials: Vec<f32>,
    totals: Vec<f32>,
}

/// The caches, and the memory that attending to them takes.
pub struct Attender {
    /// In the order of [`Store`].
    pub caches: [Cache; 3],
    /// Rows of one span that fall in one page.
    runs: Vec<(usize, Range<usize>)>,
    has_nan: Vec<AtomicBool>,
    bundles: Vec<Bundle>,
    split: Vec<f32>,
    scratch: Vec<Scratch>,
}

impl Attender {
    pub fn new(graph: &Graph, limits: Limits, threads: usize) -> Self {
        let longest = graph.caches.iter().map(|shape| shape.head_size).max().unwrap_or(0);
        let room = || vec![0.0; BUNDLE_QUERIES * partial_len(longest)];
        let scratch = |_| Scratch {
            scores: Scores::default(),
            head: vec![0.0; longest],
            queries: vec![Factors::default(); BUNDLE_QUERIES / PASS_QUERIES * longest.div_ceil(LANES)],
            partials: room(),
            totals: room(),
        };
        Self {
            caches: std::array::from_fn(|store| Cache::new(&graph.caches, Store::ALL[store])),
            runs: Vec::with_capacity(limits.tokens),
            has_nan: (0..limits.tokens).map(|_| AtomicBool::new(false)).collect(),
            bundles: Vec::with_capacity(limits.tokens),
            split: vec![0.0; SPLIT_ROOM],
            scratch: (0..threads).map(scratch).collect(),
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
        let (group, cache) =
            (values.width(op.query) / (shape.heads * shape.head_size), &self.caches[shape.store as usize]);
        let node = Node { s, op, output, rotation, values, cache, has_nan: &self.has_nan, shape, group };

        // A task has a page's rows of one head, so that threads never write the same line of keys.
        self.runs.clear();
        for (index, span) in step.spans().iter().enumerate() {
            let page = |row: usize| step.positions()[row] / PAGE_TOKENS;
            for row in span.rows.clone() {
                self.has_nan[row].store(false, Relaxed);
                match self.runs.last_mut() {
                    Some((span, rows)) if *span == index && page(rows.start) == page(row) => rows.end += 1,
                    _ => self.runs.push((index, row..row + 1)),
                }
            }
        }
        if let Some(new_kv) = op.new_kv {
            pool.share_with(&mut self.scratch, self.runs.len() * shape.heads, |tasks, Scratch { head, totals, .. }| {
                for task in tasks {
                    let (span, rows) = &self.runs[task / shape.heads];
                    node.remember(
                        new_kv,
                        task % shape.heads,
                        &step.spans()[*span],
                        rows.clone(),
                        head,
                        cast_slice_mut(totals),
                    );
                }
            });
        }

        arrange(&node, pool.threads(), &mut self.bundles);
        let (bundles, len) = (&self.bundles, partial_len(shape.head_size));
        let (tasks, task) =
            (shape.heads * bundles.len(), |task: usize| (task / bundles.len(), &bundles[task % bundles.len()]));
        let chunks = bundles.iter().map(|bundle| bundle.chunks.len()).max().unwrap_or(0);
        let room = bundles.iter().map(|bundle| bundle.queries.len() * len).max().unwrap_or(0);
        let is_split = chunks > 1 && tasks < BUNDLES_PER_THREAD * pool.threads() && tasks * chunks * room <= SPLIT_ROOM;

        if is_split {
            let split = Disjoint::new(&mut self.split);
            pool.share_with(
                &mut self.scratch,
                tasks * chunks,
                |indices, Scratch { scores, head: numbers, queries, .. }| {
                    for index in indices.clone() {
                        let (head, bundle) = task(index / chunks);
                        if index == indices.start || index % chunks == 0 {
                            node.load(head, bundle, numbers, queries);
                        }
                        if let Some(chunk) = bundle.chunks.clone().nth(index % chunks) {
                            // SAFETY: each task has a room of its own.
                            node.attend(head, bundle, chunk, queries, scores, unsafe {
                                split.part(index * room, room)
                            });
                        }
                    }
                },
            );
        }
        pool.share_with(
            &mut self.scratch,
            tasks,
            |indices, Scratch { scores, head: numbers, queries, partials, totals }| {
                for index in indices {
                    let (head, bundle) = task(index);
                    let totals = &mut totals[..bundle.queries.len() * len];
                    if !is_split {
                        node.load(head, bundle, numbers, queries);
                        node.fetch((head, bundle), task((index + 1) % tasks));
                    }
                    for (nth, chunk) in bundle.chunks.clone().enumerate() {
                        if !is_split {
                            node.attend(head, bundle, chunk, queries, scores, partials);
                        }
                        let partials =
                            if is_split { &self.split[(index * chunks + nth) * room..] } else { &partials[..] };
                        if nth == 0 {
                            totals.copy_from_slice(&partials[..totals.len()]);
                            continue;
                        }
                        vectorized!(s, {
                            for (total, partial) in totals.chunks_mut(len).zip(partials.chunks(len)) {
                                merge(s, total, partial);
                            }
                        });
                    }
                    node.finish(head, bundle, totals);
                }
            },
        );
    }
}

/// Cuts a step's queries into bundles. Those that share a key head part ways only if threads would otherwise be idle.
fn arrange<S: Simd>(node: &Node<S>, threads: usize, bundles: &mut Vec<Bundle>) {
    let mut size = BUNDLE_QUERIES;
    loop {
        bundles.clear();
        for (index, span) in node.spans().iter().enumerate() {
            let all = span.rows.len() * node.group;
            for queries in (0..all).step_by(size).map(|first| first..all.min(first + size)) {
                let seen = node.visible(span, queries.start).start..node.visible(span, queries.end - 1).end;
                bundles.push(Bundle {
                    span: index,
                    queries,
                    chunks: seen.start / CHUNK_TOKENS..seen.end.div_ceil(CHUNK_TOKENS),
                });
            }
        }
        if size == 1 || node.shape.heads * bundles.iter().map(|bundle| bundle.chunks.len()).sum::<usize>() >= threads {
            return;
        }
        size = if size > PASS_QUERIES { size / 2 } else { size - 1 };
    }
}
