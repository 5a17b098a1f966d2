//! Formats that store an index into a grid, and signs, for each *octet* of eight columns.
//!
//! Gathers are slow, so a grid is kept with one word per entry. Byte `i` has column `i` in its low half and column
//! `4 + i` in its high one. A half has the rank of the column's level in its top three bits, and gets the sign in its
//! lowest; one table look-up then gives the code.

use ingle_quant::codebooks;

use super::{SPREAD, Shape, bits, format_is, table};
use crate::{packed::Tile, simd::Simd};

const IQ2_LEVELS: [i8; 8] = [8, 25, 43, 0, 0, 0, 0, 0];
const IQ3_XXS_LEVELS: [i8; 8] = [4, 12, 20, 28, 36, 44, 52, 62];
const IQ3_S_LEVELS: [i8; 8] = [1, 3, 5, 7, 9, 11, 13, 15];

macro_rules! grids {
    ($($name:ident: $len:literal, $levels:expr;)+) => {$(
        pub static $name: [u32; $len] = {
            let (mut grid, mut entry) = ([0; $len], 0);
            while entry < $len {
                grid[entry] = ranks(&codebooks::$name[entry].to_le_bytes(), $levels);
                entry += 1;
            }
            grid
        };
    )+};
}

mod grid {
    use super::*;

    grids! {
        IQ1: 2048, [-1, 0, 1, 0, 0, 0, 0, 0];
        IQ2_XXS: 256, IQ2_LEVELS;
        IQ2_XS: 512, IQ2_LEVELS;
        IQ2_S: 1024, IQ2_LEVELS;
        IQ3_XXS: 256, IQ3_XXS_LEVELS;
        IQ3_S: 512, IQ3_S_LEVELS;
    }
}

const fn ranks(entry: &[u8], levels: [i8; 8]) -> u32 {
    let (mut word, mut column) = (0, 0);
    while column < entry.len() {
        let mut rank = 0;
        while levels[rank] != entry[column] as i8 {
            rank += 1;
        }
        word |= (rank as u32) << (column % 4 * 8 + column / 4 * 4 + 1);
        column += 1;
    }
    word
}

/// Each level and its negative, plus `offset`.
const fn with_negatives(levels: [i8; 8], offset: u8) -> [u8; 16] {
    let (mut values, mut rank) = ([0; 16], 0);
    while rank < 8 {
        (values[2 * rank], values[2 * rank + 1]) = (levels[rank], -levels[rank]);
        rank += 1;
    }
    table(values, offset)
}

const IQ2_CODES: [u8; 16] = with_negatives(IQ2_LEVELS, 43);
/// In eighths: each of −1, 0 and 1, moved up or down by one.
const IQ1_CODES: [u8; 16] = table([-7, -9, 1, -1, 9, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0], 9);
const SIGN_BITS: u32 = 0x1111_1111;

#[inline(always)]
fn codes<S: Simd>(s: S, entry: S::I, signs: S::I, word: usize, table: [u8; 16]) -> S::I {
    s.look_up(s.byte_field(s.or(entry, signs), word % 2 * 4, 4), table)
}

#[inline(always)]
fn seven_signs<S: Simd>(s: S, seven: S::I) -> S::I {
    s.and(s.mul_words(seven, s.word(SPREAD)), s.word(SIGN_BITS))
}

/// Seven stored signs, and an eighth that makes the number of minuses even.
#[inline(always)]
fn even_signs<S: Simd>(s: S, seven: S::I) -> S::I {
    let signs = seven_signs(s, seven);
    s.or(signs, s.and(s.mul_words(signs, s.word(SIGN_BITS)), s.word(1 << 28)))
}

/// The signs of an octet, from one byte for each from word `base` on.
#[inline(always)]
fn stored_signs<S: Simd>(s: S, tile: Tile, base: usize, octet: usize) -> S::I {
    s.or(seven_signs(s, bits(s, tile, base, 8 * octet, 7)), s.shl(bits(s, tile, base, 8 * octet + 7, 1), 28))
}

/// The `index`th byte of the block, under `high`.
#[inline(always)]
fn index<S: Simd>(s: S, tile: Tile, index: usize, high: S::I) -> S::I {
    s.or(bits(s, tile, 0, 8 * index, 8), s.shl(high, 8))
}

#[inline(always)]
fn odd<S: Simd>(s: S, a: S::I) -> S::I {
    s.or(s.shl(a, 1), s.word(1))
}

#[inline(always)]
fn eighth<S: Simd>(s: S, a: S::F) -> S::F {
    s.mul(a, s.splat(0.125))
}

format_is! {
    /// Each strip has 16 bits from word 8 on: the tops of four indices, a sub-scale, and the direction of the shift.
    IQ1_S: Shape::grouped(32, 9, 9);
    fn codes(s, tile, strip, word) -> I {
        let high = bits(s, tile, 8, 16 * strip + word / 2 * 3, 3);
        let down = s.mul_words(bits(s, tile, 8, 16 * strip + 15, 1), s.word(SIGN_BITS));
        codes(s, s.gather(&grid::IQ1, index(s, tile, 4 * strip + word / 2, high)), down, word, IQ1_CODES)
    }
    fn scale(s, tile) -> F { eighth(s, tile.odd_half(s)) }
    fn sub_scale(s, tile, group) -> I { odd(s, bits(s, tile, 8, 16 * group + 12, 3)) }
}

format_is! {
    /// Each 16 bits of words 12 and 13 hold four sub-scales and a quarter of the scale.
    IQ1_M: Shape::grouped(16, 9, 9);
    fn codes(s, tile, strip, word) -> I {
        let octet = 4 * strip + word / 2;
        let down = s.mul_words(bits(s, tile, 8, 4 * octet + 3, 1), s.word(SIGN_BITS));
        codes(s, s.gather(&grid::IQ1, index(s, tile, octet, bits(s, tile, 8, 4 * octet, 3))), down, word, IQ1_CODES)
    }
    fn scale(s, tile) -> F {
        let mut scale = s.word(0);
        for quarter in 0..4 {
            scale = s.or(scale, s.shl(bits(s, tile, 12, 16 * quarter + 12, 4), 4 * quarter));
        }
        eighth(s, s.f16_to_float(scale))
    }
    fn sub_scale(s, tile, group) -> I { odd(s, bits(s, tile, 12, group / 4 * 16 + group % 4 * 3, 3)) }
}

format_is! {
    /// Each strip has a word of indices, then one of signs and its sub-scale.
    IQ2_XXS: Shape::grouped(32, 43, 43);
    fn codes(s, tile, strip, word) -> I {
        let entry = s.gather(&grid::IQ2_XXS, s.shr(tile.word(s, 2 * strip), word / 2 * 8));
        codes(s, entry, even_signs(s, bits(s, tile, 2 * strip + 1, word / 2 * 7, 7)), word, IQ2_CODES)
    }
    fn scale(s, tile) -> F { eighth(s, tile.odd_half(s)) }
    fn sub_scale(s, tile, group) -> I { odd(s, bits(s, tile, 2 * group + 1, 28, 4)) }
}

format_is! {
    /// Each octet has a 9-bit index under 7 signs.
    IQ2_XS: Shape::grouped(16, 43, 43);
    fn codes(s, tile, strip, word) -> I {
        let entry = s.gather(&grid::IQ2_XS, bits(s, tile, 2 * strip, word / 2 * 16, 9));
        codes(s, entry, even_signs(s, bits(s, tile, 2 * strip, word / 2 * 16 + 9, 7)), word, IQ2_CODES)
    }
    fn scale(s, tile) -> F { eighth(s, tile.odd_half(s)) }
    fn sub_scale(s, tile, group) -> I { odd(s, bits(s, tile, 16, 4 * group, 4)) }
}

format_is! {
    IQ2_S: Shape::grouped(16, 43, 43);
    fn codes(s, tile, strip, word) -> I {
        let octet = 4 * strip + word / 2;
        let entry = s.gather(&grid::IQ2_S, index(s, tile, octet, bits(s, tile, 16, 2 * octet, 2)));
        codes(s, entry, stored_signs(s, tile, 8, octet), word, IQ2_CODES)
    }
    fn scale(s, tile) -> F { eighth(s, tile.odd_half(s)) }
    fn sub_scale(s, tile, group) -> I { odd(s, bits(s, tile, 18, 4 * group, 4)) }
}

format_is! {
    /// An entry has four columns. Each strip has a word of signs and its sub-scale, from word 16 on.
    IQ3_XXS: Shape::grouped(32, 62, 62);
    fn codes(s, tile, strip, word) -> I {
        let entry = s.shl(s.gather(&grid::IQ3_XXS, bits(s, tile, 2 * strip, 8 * word, 8)), word % 2 * 4);
        let signs = even_signs(s, bits(s, tile, 16 + strip, word / 2 * 7, 7));
        codes(s, entry, signs, word, const { with_negatives(IQ3_XXS_LEVELS, 62) })
    }
    fn scale(s, tile) -> F { s.mul(tile.odd_half(s), s.splat(0.25)) }
    fn sub_scale(s, tile, group) -> I { odd(s, bits(s, tile, 16 + group, 28, 4)) }
}

format_is! {
    /// An entry has four columns.
    IQ3_S: Shape::grouped(32, 15, 15);
    fn codes(s, tile, strip, word) -> I {
        let quad = 8 * strip + word;
        let entry = s.shl(s.gather(&grid::IQ3_S, index(s, tile, quad, bits(s, tile, 16, quad, 1))), word % 2 * 4);
        codes(s, entry, stored_signs(s, tile, 18, quad / 2), word, const { with_negatives(IQ3_S_LEVELS, 15) })
    }
    fn sub_scale(s, tile, group) -> I { odd(s, bits(s, tile, 26, 4 * group, 4)) }
}
