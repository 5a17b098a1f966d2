//! Quantized weights times int8 activations, one output row to a lane.
//!
//! A block's sum is an exact integer, and blocks are folded into a float in column order. That leaves nothing for the
//! instruction set or the number of tokens to change. For a few tokens, blocks are unpacked in registers. For many,
//! they are first *widened* into a slab that stays in the L1 cache, and the same code runs on that.

use std::{array::from_fn, marker::PhantomData};

use super::{Product, SLAB_LINES, activations::Rule};
use crate::{
    formats::{SubScales, Unpack, with_entries},
    simd::{LANES, Simd, eight_times, vectorized},
    tile::{Cut, Tile},
};

/// Where the kernel gets a tile's numbers, in the form that it multiplies.
trait Source<S: Simd> {
    fn codes(s: S, tile: Tile, strip: usize, word: usize) -> S::I;
    fn multiplier(s: S, tile: Tile, group: usize) -> S::I;
    fn sub_mins(s: S, tile: Tile, pair: usize) -> S::I;
    /// The scale and the min scale.
    fn scales(s: S, tile: Tile) -> [S::F; 2];
}

struct InPlace<U>(PhantomData<U>);

impl<S: Simd, U: Unpack> Source<S> for InPlace<U> {
    #[inline(always)]
    fn codes(s: S, tile: Tile, strip: usize, word: usize) -> S::I {
        // A long block is not read in order, which defeats the processor's own prefetching.
        if word == 0 && const { U::FORMAT.block_len() == 256 } {
            let lines = const { Cut::of(U::FORMAT).lines() };
            let first = lines + strip * lines / 8;
            tile.prefetch(s, first..first + lines.div_ceil(8));
        }
        let codes = U::codes(s, tile, strip, word);
        if const { U::SHAPE.signed() && !S::PAIRS } { s.xor(codes, s.word(0x8080_8080)) } else { codes }
    }

    #[inline(always)]
    fn multiplier(s: S, tile: Tile, group: usize) -> S::I {
        let sub_scale = U::sub_scale(s, tile, group);
        if const { matches!(U::SHAPE.sub_scales, SubScales::Float) } { sub_scale } else { s.multiplier(sub_scale) }
    }

    #[inline(always)]
    fn sub_mins(s: S, tile: Tile, pair: usize) -> S::I {
        U::sub_mins(s, tile, pair)
    }

    #[inline(always)]
    fn scales(s: S, tile: Tile) -> [S::F; 2] {
        [U::scale(s, tile), U::min_scale(s, tile)]
    }
}

/// A widened tile is lines of: codes, multipliers, sub-mins, the scale, and the min scale.
struct Widened<S, U>(PhantomData<(S, U)>);

impl<S: Simd, U: Unpack> Widened<S, U> {
    const RULE: Rule = Rule::of::<S, U>();
    const GROUPS: usize = match U::SHAPE.sub_scales {
        SubScales::None => 0,
        _ => Self::RULE.columns / U::SHAPE.group,
    };
    const MULTIPLIERS: usize = Self::RULE.columns / 4;
    const MINS: usize = Self::MULTIPLIERS + Self::GROUPS;
    const SCALES: usize = Self::MINS + Self::RULE.sum_pairs();
    const LINES: usize = Self::SCALES + 1 + U::SHAPE.has_mins as usize;

    #[inline(always)]
    fn fill(s: S, tile: Tile, lines: &mut [[u32; LANES]]) {
        for (strip, lines) in lines[..Self::MULTIPLIERS].as_chunks_mut::<8>().0.iter_mut().enumerate() {
            // All are read before any is written, so that neighbours can share their work.
            let mut codes = [s.word(0); 8];
            eight_times!(WORD, { codes[WORD] = InPlace::<U>::codes(s, tile, strip, WORD) });
            eight_times!(WORD, { lines[WORD] = s.to_words(codes[WORD]) });
        }
        for group in 0..Self::GROUPS {
            lines[Self::MULTIPLIERS + group] = s.to_words(InPlace::<U>::multiplier(s, tile, group));
        }
        for pair in 0..Self::RULE.sum_pairs() {
            lines[Self::MINS + pair] = s.to_words(U::sub_mins(s, tile, pair));
        }
        for (line, scale) in lines[Self::SCALES..Self::LINES].iter_mut().zip(InPlace::<U>::scales(s, tile)) {
            *line = s.to_words(s.to_bits(scale));
        }
    }
}

impl<S: Simd, U: Unpack> Source<S> for Widened<S, U> {
    #[inline(always)]
    fn codes(s: S, tile: Tile, strip: usize, word: usize) -> S::I {
        tile.flat_line(s, 8 * strip + word)
    }

    #[inline(always)]
    fn multiplier(s: S, tile: Tile, group: usize) -> S::I {
        if const { Self::GROUPS == 0 } { s.multiplier(s.word(1)) } else { tile.flat_line(s, Self::MULTIPLIERS + group) }
    }

    #[inline(always)]
    fn sub_mins(s: S, tile: Tile, pair: usize) -> S::I {
        tile.flat_line(s, Self::MINS + pair)
    }

    #[inline(always)]
    fn scales(s: S, tile: Tile) -> [S::F; 2] {
        [s.with_bits(tile.flat_line(s, Self::SCALES)), s.with_bits(tile.flat_line(s, Self::LINES - 1))]
    }
}

/// Adds one block of `R` tiles × `T` tokens to `totals`.
///
/// # Safety
/// Each of `inputs` points to a block of activations under `U`'s rule.
#[inline(always)]
unsafe fn block<S: Simd, U: Unpack, W: Source<S>, const R: usize, const T: usize>(
    s: S,
    tiles: [Tile; R],
    inputs: [*const u32; T],
    totals: &mut [[S::F; R]; T],
) {
    let rule = const { Rule::of::<S, U>() };
    macro_rules! input {
        ($token:expr, $index:expr) => {
            // SAFETY: every index comes from the rule.
            s.word(unsafe { inputs[$token].add($index).read() })
        };
    }
    let zero = s.word(0);
    let mut dots = [[zero; R]; T];
    for strip in 0..rule.columns / 32 {
        let mut sums = [[zero; R]; T];
        eight_times!(WORD, {
            let index = 8 * strip + WORD;
            let mut codes = [zero; R];
            for r in 0..R {
                codes[r] = W::codes(s, tiles[r], strip, WORD);
            }
            for t in 0..T {
                if const { WORD.is_multiple_of(Rule::of::<S, U>().run) } {
                    let start = rule.starts_at() + strip * (8 / rule.run) + WORD / rule.run;
                    sums[t] = [if rule.offset == 0 { zero } else { input!(t, start) }; R];
                }
                let four = input!(t, index);
                for r in 0..R {
                    sums[t][r] = if const { U::SHAPE.signed() } {
                        s.dot_signed(sums[t][r], codes[r], four)
                    } else {
                        s.dot(sums[t][r], codes[r], four)
                    };
                }
            }
            if const { (WORD + 1).is_multiple_of(Rule::of::<S, U>().run) } {
                for r in 0..R {
                    let group = strip * (32 / U::SHAPE.group) + 4 * WORD / U::SHAPE.group;
                    let multiplier = W::multiplier(s, tiles[r], group);
                    for t in 0..T {
                        dots[t][r] = if const { matches!(U::SHAPE.sub_scales, SubScales::Float) } {
                            let sum = s.to_float(s.add_scaled(zero, sums[t][r], s.multiplier(s.word(1))));
                            s.to_bits(s.fma(sum, s.with_bits(multiplier), s.with_bits(dots[t][r])))
                        } else {
                            s.add_scaled(dots[t][r], sums[t][r], multiplier)
                        };
                    }
                }
            }
        });
    }
    for r in 0..R {
        let [scale, min_scale] = W::scales(s, tiles[r]);
        for t in 0..T {
            let is_float = matches!(U::SHAPE.sub_scales, SubScales::Float);
            let mut value = s.mul(if is_float { s.with_bits(dots[t][r]) } else { s.to_float(dots[t][r]) }, scale);
            if const { U::SHAPE.has_mins } {
                let mut mins = zero;
                for pair in 0..rule.sum_pairs() {
                    mins = s.dot_halves(mins, W::sub_mins(s, tiles[r], pair), input!(t, rule.sums_at() + pair));
                }
                value = s.fnma(s.to_float(mins), min_scale, value);
            }
            totals[t][r] = s.fma(value, s.with_bits(input!(t, rule.scale_at())), totals[t][r]);
        }
    }
}

pub fn multiply<S: Simd, U: Unpack>(s: S, product: &mut Product) {
    assert!(product.rule == const { Rule::of::<S, U>() });
    match product.rows.len() {
        1 => few_tokens::<S, U, 1>(s, product, 0),
        2 => few_tokens::<S, U, 2>(s, product, 0),
        3 | 4 => few_tokens::<S, U, 4>(s, product, 0),
        // Unpacking twice is cheaper than widening, unless it goes through a grid.
        5..=8 if U::SHAPE.grid.is_none() => {
            [0, 4].into_iter().for_each(|first| few_tokens::<S, U, 4>(s, product, first))
        }
        _ if const { S::ROOMY } => many_tokens::<S, U, 2, 6>(s, product),
        _ => many_tokens::<S, U, 1, 4>(s, product),
    }
}

/// Does up to `T` tokens straight from the packed weights.
fn few_tokens<S: Simd, U: Unpack, const T: usize>(s: S, product: &mut Product, first: usize) {
    vectorized!(s, {
        let (cut, words) = const { (Cut::of(U::FORMAT), Rule::of::<S, U>().words()) };
        let inputs = product.inputs::<T>(first);
        for half in 0..2 {
            let mut totals = [[s.splat(0.0)]; T];
            for index in 0..product.blocks {
                // SAFETY: each input has `blocks` blocks, and the panel twice as many tiles.
                unsafe {
                    let inputs = from_fn(|t| inputs[t].add(index * words));
                    let tile = product.panel.skip(cut, half * product.blocks + index);
                    block::<S, U, InPlace<U>, 1, T>(
                        s,
                        [with_entries::<S, U>(s, tile, product.entries)],
                        inputs,
                        &mut totals,
                    );
                }
            }
            product.store(s, first, half, totals);
        }
    });
}

/// Does `T` tokens and `R` tiles at a time, from widened weights.
fn many_tokens<S: Simd, U: Unpack, const R: usize, const T: usize>(s: S, product: &mut Product) {
    let passes = product.rows.len().div_ceil(T);
    vectorized!(s, {
        let (cut, words, lines) = const { (Cut::of(U::FORMAT), Rule::of::<S, U>().words(), Widened::<S, U>::LINES) };
        let per_slab = product.blocks.div_ceil(product.blocks.div_ceil(SLAB_LINES / lines / R));
        // The weights of the next slab are fetched little by little during this one.
        let fetched = (per_slab * cut.lines()).div_ceil(passes);
        for half in (0..2).step_by(R) {
            for start in (0..product.blocks).step_by(per_slab) {
                let count = per_slab.min(product.blocks - start);
                let (panel, blocks) = (product.panel, product.blocks);
                // SAFETY: the panel has `2 × blocks` tiles, and one past those is only prefetched.
                let tile = |r: usize, index: usize| unsafe { panel.skip(cut, (half + r) * blocks + start + index) };
                for (place, lines) in product.slab.chunks_exact_mut(lines).take(count * R).enumerate() {
                    Widened::<S, U>::fill(
                        s,
                        with_entries::<S, U>(s, tile(place % R, place / R), product.entries),
                        lines,
                    );
                }
                for (pass, first) in (0..passes * T).step_by(T).enumerate() {
                    for r in 0..R {
                        let next = if start + count < blocks { tile(r, count) } else { tile(r + R - 1, count) };
                        next.prefetch(s, pass * fetched..(pass + 1) * fetched);
                    }
                    let inputs = product.inputs::<T>(first);
                    let mut totals = if start == 0 { [[s.splat(0.0); R]; T] } else { product.load(s, first, half) };
                    for (index, slab) in product.slab.chunks_exact(R * lines).take(count).enumerate() {
                        let tiles = from_fn(|r| Tile::flat(&slab[r * lines..]));
                        // SAFETY: each input has `blocks` blocks.
                        unsafe {
                            let inputs = from_fn(|t| inputs[t].add((start + index) * words));
                            block::<S, U, Widened<S, U>, R, T>(s, tiles, inputs, &mut totals);
                        }
                    }
                    product.store(s, first, half, totals);
                }
            }
        }
    });
}
