//! Attention of a few queries to one chunk of positions, and the merging of chunks.
//!
//! Chunks are fixed ranges of absolute positions. Each gives its own maximum, sum and output, every sum runs in
//! position order, and a masked position adds an exact zero. So a query's result does not depend on its company.

use std::{array::from_fn, ops::Range};

use ingle_graph::{CacheTypes, PAGE_TOKENS};
use ingle_quant::Format;

use super::cache::{BLOCK, Part, line};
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
    pub keys: Part<'a>,
    pub values: Part<'a>,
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
        assert!(self.visible.len() == T && self.queries.len() == T * self.keys.size);
        let first = self.visible.iter().map(|visible| visible.start).min().unwrap_or(0) / PAGE_TOKENS;
        let pages = first..self.visible.iter().map(|visible| visible.end).max().unwrap_or(0).div_ceil(PAGE_TOKENS);
        // Calls a method for each `R` of a range, then for each one left over, with the part's type as a constant.
        macro_rules! over {
            ($range:expr, $part:expr, $method:ident $(, $more:expr)?) => {
                match $part.format {
                    Format::Q8_0 => over!(1; $range, $method $(, $more)?),
                    Format::Q4_0 => over!(2; $range, $method $(, $more)?),
                    _ => over!(0; $range, $method $(, $more)?),
                }
            };
            ($type:literal; $range:expr, $method:ident $(, $more:expr)?) => {
                vectorized!(s, {
                    let whole = $range.end - $range.len() % R;
                    for first in ($range.start..whole).step_by(R) {
                        self.$method::<S, $type, R, T>(s, first $(, $more)?);
                    }
                    for first in whole..$range.end {
                        self.$method::<S, $type, 1, T>(s, first $(, $more)?);
                    }
                })
            };
        }
        over!(pages, self.keys, score);
        self.soften(s, pages.clone());
        over!(0..self.values.vectors(), self.values, weigh, pages.clone());
    }

    /// The scores of `R` pages.
    #[inline(always)]
    fn score<S: Simd, const TYPE: usize, const R: usize, const T: usize>(&mut self, s: S, page: usize) {
        let (format, size) = (const { CacheTypes::FORMATS[TYPE] }, self.keys.size);
        let keys: [_; R] = from_fn(|r| self.keys.start(self.pages[page + r]));
        let queries: [_; T] = from_fn(|t| self.queries[t * size..].as_ptr());
        let ahead: [_; R] = from_fn(|r| self.keys.start(self.pages[(page + R + r).min(self.pages.len() - 1)]));
        let (mut sums, mut lines, mut scales) = ([[s.splat(0.0); R]; T], [s.splat(0.0); R], [s.splat(0.0); R]);
        for index in 0..size {
            // A head's keys and values together are at most one cache line for each index.
            let step = 2 * LANES * format.block_bytes() / format.block_len();
            // SAFETY: each page has `size` lines of keys with their scales, and each query `size` numbers.
            unsafe {
                for r in 0..R {
                    s.prefetch(ahead[r].wrapping_add(index * step));
                    lines[r] = line(s, format, keys[r], index, LANES);
                    if !format.is_float() {
                        if index % BLOCK == 0 {
                            scales[r] = s.load_f16(&*self.keys.scales(self.pages[page + r], index / BLOCK));
                        }
                        lines[r] = s.mul(lines[r], scales[r]);
                    }
                }
                accumulate(s, &mut sums, lines, queries, index);
            }
        }
        for (scores, sums) in self.scores.iter_mut().zip(sums) {
            for (scores, sum) in scores[page..page + R].iter_mut().zip(sums) {
                *scores = s.to_array(sum);
            }
        }
    }

    /// Turns each query's scores into `e^(score − maximum)`, with zeros where it sees nothing.
    fn soften<S: Simd>(&mut self, s: S, pages: Range<usize>) {
        let partials = self.partials.chunks_mut(partial_len(self.keys.size));
        vectorized!(s, {
            for ((visible, scores), partial) in self.visible.iter().zip(&mut *self.scores).zip(partials) {
                scores.as_flattened_mut()[pages.start * LANES..visible.start].fill(f32::NEG_INFINITY);
                scores.as_flattened_mut()[visible.end..pages.end * LANES].fill(f32::NEG_INFINITY);
                let mut highest = s.splat(f32::MIN);
                for scores in &scores[pages.clone()] {
                    highest = s.max(s.load(scores), highest);
                }
                let (highest, mut sums) = (s.max_across(highest), s.splat(0.0));
                for scores in &mut scores[pages.clone()] {
                    let powers = s.exp(s.sub(s.load(scores), s.splat(highest)));
                    (*scores, sums) = (s.to_array(powers), s.add(sums, powers));
                }
                let end = partial.len() - LANES;
                partial[end..end + 2].copy_from_slice(&[highest, s.sum_across(sums)]);
            }
        });
    }

    /// `R` vectors of each query's output.
    #[inline(always)]
    fn weigh<S: Simd, const TYPE: usize, const R: usize, const T: usize>(
        &mut self,
        s: S,
        vector: usize,
        pages: Range<usize>,
    ) {
        let (format, vectors) = (const { CacheTypes::FORMATS[TYPE] }, self.values.vectors());
        let (mut sums, mut lines, mut scales) = ([[s.splat(0.0); R]; T], [s.splat(0.0); R], [[0.0; LANES]; R]);
        for page in pages {
            let values = self.values.start(self.pages[page]);
            let shares: [_; T] = from_fn(|t| self.scores[t][page].as_ptr());
            // SAFETY: a page has `vectors` lines of values with their scales, and one share, for each place.
            unsafe {
                for r in (0..R).filter(|_| !format.is_float()) {
                    let block = (vector + r) * LANES / BLOCK;
                    scales[r] = s.to_array(s.load_f16(&*self.values.scales(self.pages[page], block)));
                }
                for place in 0..PAGE_TOKENS {
                    for r in 0..R {
                        lines[r] = line(s, format, values, place * vectors + vector + r, 1);
                        if !format.is_float() {
                            lines[r] = s.mul(lines[r], s.splat(scales[r][place]));
                        }
                    }
                    accumulate(s, &mut sums, lines, shares, place);
                }
            }
        }
        for (partial, sums) in self.partials.chunks_mut(partial_len(self.keys.size)).zip(sums) {
            for (out, sum) in partial.as_chunks_mut().0[vector..vector + R].iter_mut().zip(sums) {
                *out = s.to_array(sum);
            }
        }
    }
}

/// Adds each line times each `factors[t][index]`.
///
/// # Safety
/// All of those factors can be read.
#[inline(always)]
unsafe fn accumulate<S: Simd, const R: usize, const T: usize>(
    s: S,
    sums: &mut [[S::F; R]; T],
    lines: [S::F; R],
    factors: [*const f32; T],
    index: usize,
) {
    for t in 0..T {
        // SAFETY: as the caller promises.
        let factor = s.splat(unsafe { factors[t].add(index).read() });
        for r in 0..R {
            sums[t][r] = s.fma_in_order(lines[r], factor, sums[t][r]);
        }
    }
}
