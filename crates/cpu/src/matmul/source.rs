//! The two places that the integer kernel takes weights from: the packed tile itself, or a widened copy.

use std::marker::PhantomData;

use super::activations::ActivationLayout;
use crate::{
    formats::{SubScales, Unpack, with_entries},
    simd::{Dot, LANES, Simd, eight_times},
    tile::Tile,
};

/// Where the kernel gets a tile's codes and scales, in the form that it multiplies.
pub trait Source<S: Simd> {
    const IN_PLACE: bool;
    /// Whether each two words of codes have been through [`Simd::zip`], for [`Simd::dot_square`].
    const SQUARES: bool = false;

    fn codes(s: S, tile: Tile, strip: usize, word: usize, part: usize) -> S::I;
    fn multiplier(s: S, tile: Tile, group: usize) -> S::I;
    fn sub_mins(s: S, tile: Tile, pair: usize) -> S::I;
    fn scale(s: S, tile: Tile) -> S::F;
    fn min_scale(s: S, tile: Tile) -> S::F;
}

pub struct InPlace<U>(PhantomData<U>);

impl<S: Simd, U: Unpack> Source<S> for InPlace<U> {
    const IN_PLACE: bool = true;

    #[inline(always)]
    fn codes(s: S, tile: Tile, strip: usize, word: usize, part: usize) -> S::I {
        let codes = U::codes(s, tile, strip, word);
        match S::DOT {
            Dot::Pairs if const { U::SHAPE.signed() } => s.halves(codes, part),
            Dot::Unsigned if const { U::SHAPE.signed() } => s.xor(codes, s.word(0x8080_8080)),
            _ => codes,
        }
    }

    #[inline(always)]
    fn multiplier(s: S, tile: Tile, group: usize) -> S::I {
        let sub_scale = U::sub_scale(s, tile, group);
        if const { matches!(U::SHAPE.sub_scales, SubScales::Float) || ActivationLayout::of::<S, U>().parts == 2 } {
            sub_scale
        } else {
            s.multiplier(sub_scale)
        }
    }

    #[inline(always)]
    fn sub_mins(s: S, tile: Tile, pair: usize) -> S::I {
        U::sub_mins(s, tile, pair)
    }

    #[inline(always)]
    fn scale(s: S, tile: Tile) -> S::F {
        U::scale(s, tile)
    }

    #[inline(always)]
    fn min_scale(s: S, tile: Tile) -> S::F {
        U::min_scale(s, tile)
    }
}

/// A widened tile is lines of: codes, multipliers, sub-mins, the scale, and the min scale.
pub struct Widened<S, U, const SQUARES: bool>(PhantomData<(S, U)>);

impl<S: Simd, U: Unpack, const SQUARES: bool> Widened<S, U, SQUARES> {
    const LAYOUT: ActivationLayout = ActivationLayout::of::<S, U>();
    const GROUPS: usize = match U::SHAPE.sub_scales {
        SubScales::None => 0,
        _ => Self::LAYOUT.columns / U::SHAPE.group,
    };
    const MULTIPLIERS: usize = Self::LAYOUT.scale_at();
    const MINS: usize = Self::MULTIPLIERS + Self::GROUPS;
    const SCALES: usize = Self::MINS + Self::LAYOUT.sum_pairs();
    pub const LINES: usize = Self::SCALES + 1 + U::SHAPE.has_mins as usize;

    #[inline(always)]
    pub fn fill(s: S, tile: Tile, lines: &mut [[u32; LANES]]) {
        let parts = Self::LAYOUT.parts;
        for (strip, lines) in lines[..Self::MULTIPLIERS].chunks_exact_mut(8 * parts).enumerate() {
            let mut entries = [[0; LANES]; 8];
            let tile = with_entries::<S, U>(s, tile, strip, &mut entries);
            for part in 0..parts {
                // All are read before any is written, so that neighbours can share their work.
                let mut codes = [s.word(0); 8];
                eight_times!(WORD, { codes[WORD] = InPlace::<U>::codes(s, tile, strip, WORD, part) });
                if SQUARES {
                    for pair in codes.as_chunks_mut().0 {
                        *pair = s.zip(*pair);
                    }
                }
                eight_times!(WORD, { lines[WORD * parts + part] = s.to_words(codes[WORD]) });
            }
        }
        eight_times!(PAIR, {
            for group in (2 * PAIR..2 * PAIR + 2).filter(|&group| group < Self::GROUPS) {
                lines[Self::MULTIPLIERS + group] = s.to_words(InPlace::<U>::multiplier(s, tile, group));
            }
            if PAIR < Self::LAYOUT.sum_pairs() {
                lines[Self::MINS + PAIR] = s.to_words(U::sub_mins(s, tile, PAIR));
            }
        });
        let scale = U::scale(s, tile);
        let min_scale = U::min_scale(s, tile);
        lines[Self::SCALES] = s.to_words(s.to_bits(scale));
        if U::SHAPE.has_mins {
            lines[Self::SCALES + 1] = s.to_words(s.to_bits(min_scale));
        }
    }
}

impl<S: Simd, U: Unpack, const SQUARES: bool> Source<S> for Widened<S, U, SQUARES> {
    const IN_PLACE: bool = false;
    const SQUARES: bool = SQUARES;

    #[inline(always)]
    fn codes(s: S, tile: Tile, strip: usize, word: usize, part: usize) -> S::I {
        tile.flat_line(s, (8 * strip + word) * Self::LAYOUT.parts + part)
    }

    #[inline(always)]
    fn multiplier(s: S, tile: Tile, group: usize) -> S::I {
        if const { Self::GROUPS == 0 } {
            InPlace::<U>::multiplier(s, tile, group)
        } else {
            tile.flat_line(s, Self::MULTIPLIERS + group)
        }
    }

    #[inline(always)]
    fn sub_mins(s: S, tile: Tile, pair: usize) -> S::I {
        tile.flat_line(s, Self::MINS + pair)
    }

    #[inline(always)]
    fn scale(s: S, tile: Tile) -> S::F {
        s.with_bits(tile.flat_line(s, Self::SCALES))
    }

    #[inline(always)]
    fn min_scale(s: S, tile: Tile) -> S::F {
        s.with_bits(tile.flat_line(s, Self::LINES - 1))
    }
}
