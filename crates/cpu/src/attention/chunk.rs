//! Attention of a few queries to one chunk of positions, and the merging of chunks.
//!
//! Chunks are fixed ranges of absolute positions. Each gives its own maximum, sum and output, every sum runs in
//! position order, and a masked position adds an exact zero. So a query's result does not depend on its company.

use std::{array::from_fn, ops::Range};

use ingle_graph::PAGE_TOKENS;

use super::cache::{Head, Line};
use crate::{
    rows,
    simd::{LANES, Simd, vectorized},
};

pub const CHUNK_TOKENS: usize = 256;
pub const CHUNK_PAGES: usize = CHUNK_TOKENS / PAGE_TOKENS;
/// The most queries that one pass takes.
pub const PASS_QUERIES: usize = 6;

pub type Scores = [[[f32; LANES]; CHUNK_PAGES]; PASS_QUERIES];

/// A partial result is a head's output in whole vectors, then a vector that starts with the maximum and the sum.
pub fn partial_len(head_size: usize) -> usize {
    head_size.next_multiple_of(LANES) + LANES
}

/// Folds `other`, which covers later positions, into `total`. A sum of zero marks one that covers none.
#[inline(always)]
pub fn merge<S: Simd>(s: S, total: &mut [f32], other: &[f32]) {
    let end = total.len() - LANES;
    if total[end + 1] == 0.0 {
        total.copy_from_slice(other);
    } else if other[end + 1] != 0.0 {
        let highest = total[end].max(other[end]);
        let [own, share, ..] = s.to_array(s.exp(s.load_some(&[total[end] - highest, other[end] - highest])));
        rows::blend(total, own, other, share);
        total[end] = highest;
    }
}

/// Up to [`PASS_QUERIES`] queries, and one chunk.
pub struct Pass<'a> {
    pub head: Head<'a>,
    /// The chunk's pages, up to the last that any of the queries sees.
    pub pages: &'a [usize],
    /// One head for each query, already scaled.
    pub queries: &'a [f32],
    /// The places in the chunk that each query sees.
    pub visible: &'a [Range<usize>],
    pub scores: &'a mut Scores,
    /// One partial result for each query.
    pub partials: &'a mut [f32],
}

impl Pass<'_> {
    pub fn run<S: Simd>(&mut self, s: S) {
        match self.visible.len() {
            1 => self.shaped::<S, 4, 1>(s),
            2 => self.shaped::<S, 2, 2>(s),
            3 => self.shaped::<S, 2, 3>(s),
            4 if const { S::ROOMY } => self.shaped::<S, 4, 4>(s),
            5 if const { S::ROOMY } => self.shaped::<S, 4, 5>(s),
            _ if const { S::ROOMY } => self.shaped::<S, 4, 6>(s),
            4 => self.shaped::<S, 1, 4>(s),
            5 => self.shaped::<S, 1, 5>(s),
            _ => self.shaped::<S, 1, 6>(s),
        }
    }

    /// Works on `R` vectors for each of `T` queries at a time.
    fn shaped<S: Simd, const R: usize, const T: usize>(&mut self, s: S) {
        assert!(self.visible.len() == T && self.queries.len() == T * self.head.size);
        let first = self.visible.iter().map(|visible| visible.start).min().unwrap_or(0) / PAGE_TOKENS;
        let pages = first..self.visible.iter().map(|visible| visible.end).max().unwrap_or(0).div_ceil(PAGE_TOKENS);
        vectorized!(s, {
            let whole = pages.end - pages.len() % R;
            for page in (pages.start..whole).step_by(R) {
                self.score::<S, R, T>(s, page);
            }
            for page in whole..pages.end {
                self.score::<S, 1, T>(s, page);
            }
            for query in 0..T {
                self.soften(s, query, pages.clone());
            }
            let whole = self.head.vectors / R * R;
            for vector in (0..whole).step_by(R) {
                self.weigh::<S, R, T>(s, pages.clone(), vector);
            }
            for vector in whole..self.head.vectors {
                self.weigh::<S, 1, T>(s, pages.clone(), vector);
            }
        });
    }

    /// The scores of `R` pages.
    #[inline(always)]
    fn score<S: Simd, const R: usize, const T: usize>(&mut self, s: S, page: usize) {
        let keys: [_; R] = from_fn(|r| self.head.keys(self.pages[page + r]));
        let queries: [_; T] = from_fn(|t| self.queries[t * self.head.size..].as_ptr());
        let ahead: [_; R] = from_fn(|r| self.head.keys(self.pages[(page + R + r).min(self.pages.len() - 1)]));
        let mut sums = [[s.splat(0.0); R]; T];
        for index in 0..self.head.size {
            // A head's keys and values together are one cache line for each index.
            ahead.iter().for_each(|ahead| s.prefetch(ahead.wrapping_add(2 * index).cast()));
            // SAFETY: each page has `size` lines of keys, and each query `size` numbers.
            unsafe { accumulate(s, &mut sums, from_fn(|r| keys[r].add(index)), queries, index) };
        }
        for (scores, sums) in self.scores.iter_mut().zip(sums) {
            for (scores, sum) in scores[page..page + R].iter_mut().zip(sums) {
                *scores = s.to_array(sum);
            }
        }
    }

    /// Turns a query's scores into `e^(score − maximum)`, with zeros where it sees nothing.
    #[inline(always)]
    fn soften<S: Simd>(&mut self, s: S, query: usize, pages: Range<usize>) {
        let (visible, scores) = (self.visible[query].clone(), &mut self.scores[query]);
        scores.as_flattened_mut()[pages.start * LANES..visible.start].fill(f32::NEG_INFINITY);
        scores.as_flattened_mut()[visible.end..pages.end * LANES].fill(f32::NEG_INFINITY);
        let mut highest = s.splat(f32::MIN);
        for scores in &scores[pages.clone()] {
            highest = s.max(s.load(scores), highest);
        }
        let (highest, mut sums) = (s.max_across(highest), s.splat(0.0));
        for scores in &mut scores[pages] {
            let powers = s.exp(s.sub(s.load(scores), s.splat(highest)));
            (*scores, sums) = (s.to_array(powers), s.add(sums, powers));
        }
        let end = (query + 1) * partial_len(self.head.size) - LANES;
        self.partials[end..end + 2].copy_from_slice(&[highest, s.sum_across(sums)]);
    }

    /// `R` vectors of each query's output.
    #[inline(always)]
    fn weigh<S: Simd, const R: usize, const T: usize>(&mut self, s: S, pages: Range<usize>, vector: usize) {
        let mut sums = [[s.splat(0.0); R]; T];
        for page in pages {
            let values = self.head.values(self.pages[page]);
            let shares: [_; T] = from_fn(|t| self.scores[t][page].as_ptr());
            for place in 0..PAGE_TOKENS {
                // SAFETY: a page has `vectors` lines of values, and one share, for each place.
                unsafe {
                    let values = from_fn(|r| values.add(place * self.head.vectors + vector + r));
                    accumulate(s, &mut sums, values, shares, place);
                }
            }
        }
        for (partial, sums) in self.partials.chunks_mut(partial_len(self.head.size)).zip(sums) {
            for (out, sum) in partial.as_chunks_mut().0[vector..vector + R].iter_mut().zip(sums) {
                *out = s.to_array(sum);
            }
        }
    }
}

/// Adds each line times each `factors[t][index]`.
///
/// # Safety
/// All of those can be read.
#[inline(always)]
unsafe fn accumulate<S: Simd, const R: usize, const T: usize>(
    s: S,
    sums: &mut [[S::F; R]; T],
    lines: [*const Line; R],
    factors: [*const f32; T],
    index: usize,
) {
    for r in 0..R {
        // SAFETY: as the caller promises.
        let line = s.load_f16(unsafe { &*lines[r] });
        for t in 0..T {
            // SAFETY: as the caller promises.
            sums[t][r] = s.fma_in_order(line, s.splat(unsafe { factors[t].add(index).read() }), sums[t][r]);
        }
    }
}
