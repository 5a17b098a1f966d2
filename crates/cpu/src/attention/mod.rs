//! Runs an attention node: appends the step's keys and values to the KV cache, then shares out blocks of queries.

mod cache;
mod kv_tile;
mod node;

use std::{
    ops::Range,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use bytemuck::cast_slice_mut;
use cache::KvCache;
use ingle_graph::{Attention, Graph, Limits, PAGE_TOKENS, Store, Value};
use kv_tile::{Factors, KV_TILE_TOKENS, PASS_QUERIES, Scores, merge, partial_len};
use node::{Node, QueryBlock};

use crate::{
    memory::Disjoint,
    pool::Pool,
    rope::Rotation,
    simd::{LANES, Simd, vectorized},
    values::Values,
};

/// The most queries in a query block, which reads each KV tile of its KV head from memory once.
const BLOCK_QUERIES: usize = 8 * PASS_QUERIES;
/// With fewer query blocks than this for each thread, their KV tiles become tasks of their own (split-KV).
const BLOCKS_PER_THREAD: usize = 8;
/// The capacity for the softmax partials of split-KV tasks, in `f32`s.
const SPLIT_KV_CAPACITY: usize = 1 << 21;

#[repr(C, align(64))]
struct Scratch {
    scores: Scores,
    head: Vec<f32>,
    queries: Vec<Factors>,
    partials: Vec<f32>,
    totals: Vec<f32>,
}

/// Rows of one span that fall in one page.
struct PageRun {
    span: usize,
    rows: Range<usize>,
}

/// Runs attention nodes. It owns the KV caches and the scratch that attending to them takes.
pub struct AttentionRunner {
    /// The paged stores, in the order of [`Store`].
    pub caches: [KvCache; 3],
    runs: Vec<PageRun>,
    has_nan: Vec<AtomicBool>,
    blocks: Vec<QueryBlock>,
    split: Vec<f32>,
    scratch: Vec<Scratch>,
}

impl AttentionRunner {
    pub fn new(graph: &Graph, limits: Limits, threads: usize) -> Self {
        let longest = graph.caches.iter().map(|shape| shape.head_size).max().unwrap_or(0);
        let partials = || vec![0.0; BLOCK_QUERIES * partial_len(longest)];
        let scratch = |_| Scratch {
            scores: Scores::default(),
            head: vec![0.0; longest],
            queries: vec![Factors::default(); BLOCK_QUERIES / PASS_QUERIES * longest.div_ceil(LANES)],
            partials: partials(),
            totals: partials(),
        };
        Self {
            caches: std::array::from_fn(|store| KvCache::new(&graph.caches, Store::ALL[store])),
            runs: Vec::with_capacity(limits.tokens),
            has_nan: (0..limits.tokens).map(|_| AtomicBool::new(false)).collect(),
            blocks: Vec::with_capacity(limits.tokens),
            split: vec![0.0; SPLIT_KV_CAPACITY],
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
        let shape = values.graph.caches[op.cache];
        let step = values.step;
        let group = values.width(op.query) / (shape.heads * shape.head_size);
        let cache = &self.caches[shape.store as usize];
        let node = Node { s, op, output, rotation, values, cache, has_nan: &self.has_nan, shape, group };

        // A task has a page's rows of one head, so that threads never write the same line of keys.
        self.runs.clear();
        for (index, span) in step.spans().iter().enumerate() {
            let page = |row: usize| step.positions()[row] / PAGE_TOKENS;
            for row in span.rows.clone() {
                self.has_nan[row].store(false, Relaxed);
                match self.runs.last_mut() {
                    Some(PageRun { span, rows }) if *span == index && page(rows.start) == page(row) => rows.end += 1,
                    _ => self.runs.push(PageRun { span: index, rows: row..row + 1 }),
                }
            }
        }
        if let Some(new_kv) = op.new_kv {
            pool.share_with(&mut self.scratch, self.runs.len() * shape.heads, |tasks, Scratch { head, totals, .. }| {
                for task in tasks {
                    let PageRun { span, rows } = &self.runs[task / shape.heads];
                    node.append_kv(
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

        arrange(&node, pool.threads(), &mut self.blocks);
        let blocks = &self.blocks;
        let len = partial_len(shape.head_size);
        let tasks = shape.heads * blocks.len();
        let task = |task: usize| (task / blocks.len(), &blocks[task % blocks.len()]);
        let kv_tiles = blocks.iter().map(|block| block.kv_tiles.len()).max().unwrap_or(0);
        let stride = blocks.iter().map(|block| block.queries.len() * len).max().unwrap_or(0);
        let is_split = kv_tiles > 1
            && tasks < BLOCKS_PER_THREAD * pool.threads()
            && tasks * kv_tiles * stride <= SPLIT_KV_CAPACITY;

        if is_split {
            let split = Disjoint::new(&mut self.split);
            pool.share_with(
                &mut self.scratch,
                tasks * kv_tiles,
                |indices, Scratch { scores, head: elements, queries, .. }| {
                    for index in indices.clone() {
                        let (head, block) = task(index / kv_tiles);
                        if index == indices.start || index % kv_tiles == 0 {
                            node.load(head, block, elements, queries);
                        }
                        if let Some(kv_tile) = block.kv_tiles.clone().nth(index % kv_tiles) {
                            // SAFETY: each task has a part of its own.
                            node.attend(head, block, kv_tile, queries, scores, unsafe {
                                split.part(index * stride, stride)
                            });
                        }
                    }
                },
            );
        }
        pool.share_with(
            &mut self.scratch,
            tasks,
            |indices, Scratch { scores, head: elements, queries, partials, totals }| {
                for index in indices {
                    let (head, block) = task(index);
                    let totals = &mut totals[..block.queries.len() * len];
                    if !is_split {
                        node.load(head, block, elements, queries);
                        node.prefetch((head, block), task((index + 1) % tasks));
                    }
                    for (nth, kv_tile) in block.kv_tiles.clone().enumerate() {
                        if !is_split {
                            node.attend(head, block, kv_tile, queries, scores, partials);
                        }
                        let partials =
                            if is_split { &self.split[(index * kv_tiles + nth) * stride..] } else { &partials[..] };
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
                    node.finish(head, block, totals);
                }
            },
        );
    }
}

/// Cuts a step's queries into blocks. A GQA group is split only if threads would otherwise be idle.
fn arrange<S: Simd>(node: &Node<S>, threads: usize, blocks: &mut Vec<QueryBlock>) {
    let mut size = BLOCK_QUERIES;
    loop {
        blocks.clear();
        for (index, span) in node.spans().iter().enumerate() {
            let all = span.rows.len() * node.group;
            for queries in (0..all).step_by(size).map(|first| first..all.min(first + size)) {
                let visible = node.visible(span, queries.start).start..node.visible(span, queries.end - 1).end;
                blocks.push(QueryBlock {
                    span: index,
                    queries,
                    kv_tiles: visible.start / KV_TILE_TOKENS..visible.end.div_ceil(KV_TILE_TOKENS),
                });
            }
        }
        if size == 1 || node.shape.heads * blocks.iter().map(|block| block.kv_tiles.len()).sum::<usize>() >= threads {
            return;
        }
        size = if size > PASS_QUERIES { size / 2 } else { size - 1 };
    }
}
