//! Formats with blocks of 256 plain codes under small integer sub-scales.

use ingle_quant::codebooks::IQ4;

use super::{Shape, bits, format_is, half, nibbles, table};
use crate::{simd::Simd, tile::Tile};

/// Codes of `COUNT` bits from word `base` on, where each 32 bytes hold as many whole strips as fit.
#[inline(always)]
pub fn layered<S: Simd, const COUNT: usize>(s: S, tile: Tile, base: usize, strip: usize, word: usize) -> S::I {
    let layers = 8 / COUNT;
    s.byte_field(tile.word(s, base + strip / layers * 8 + word), strip % layers * COUNT, COUNT)
}

#[inline(always)]
fn joined<S: Simd>(s: S, low: S::I, low_bits: usize, high: S::I) -> S::I {
    s.or(low, s.shl(high, low_bits))
}

#[inline(always)]
fn less_32<S: Simd>(s: S, a: S::I) -> S::I {
    s.add_words(a, s.word(32_u32.wrapping_neg()))
}

/// One of the eight 6-bit sub-scales (`kind` 0) or sub-mins (1) that Q4_K and Q5_K keep in words 1 to 3.
#[inline(always)]
fn six_bits<S: Simd>(s: S, tile: Tile, kind: usize, group: usize) -> S::I {
    let first = tile.word(s, 1 + kind);
    let bytes = if group < 4 {
        s.byte_field(first, 0, 6)
    } else {
        joined(s, s.byte_field(tile.word(s, 3), 4 * kind, 4), 4, s.byte_field(first, 6, 2))
    };
    s.field(bytes, group % 4 * 8, 8)
}

#[inline(always)]
fn six_bit_mins<S: Simd>(s: S, tile: Tile, pair: usize) -> S::I {
    joined(s, six_bits(s, tile, 1, 2 * pair), 16, six_bits(s, tile, 1, 2 * pair + 1))
}

format_is! {
    Q2_K: Shape::grouped(16, 0, 3).with_mins();
    fn codes(s, tile, strip, word) -> I { layered::<S, 2>(s, tile, 4, strip, word) }
    fn scale(s, tile) -> F { half(s, tile, 20, 0) }
    fn min_scale(s, tile) -> F { half(s, tile, 20, 1) }
    fn sub_scale(s, tile, group) -> I { bits(s, tile, 0, 8 * group, 4) }
    fn sub_mins(s, tile, pair) -> I { joined(s, bits(s, tile, 0, 16 * pair + 4, 4), 16, bits(s, tile, 0, 16 * pair + 12, 4)) }
}

format_is! {
    Q3_K: Shape::grouped(16, 4, 4);
    fn codes(s, tile, strip, word) -> I {
        joined(s, layered::<S, 2>(s, tile, 8, strip, word), 2, layered::<S, 1>(s, tile, 0, strip, word))
    }
    fn sub_scale(s, tile, group) -> I {
        let low = bits(s, tile, 24, group % 8 * 8 + group / 8 * 4, 4);
        less_32(s, joined(s, low, 4, bits(s, tile, 26, group % 4 * 8 + group / 4 * 2, 2)))
    }
}

format_is! {
    Q4_K: Shape::grouped(32, 0, 15).with_mins();
    fn codes(s, tile, strip, word) -> I { layered::<S, 4>(s, tile, 4, strip, word) }
    fn scale(s, tile) -> F { half(s, tile, 0, 0) }
    fn min_scale(s, tile) -> F { half(s, tile, 0, 1) }
    fn sub_scale(s, tile, group) -> I { six_bits(s, tile, 0, group) }
    fn sub_mins(s, tile, pair) -> I { six_bit_mins(s, tile, pair) }
}

format_is! {
    Q5_K: Shape::grouped(32, 0, 31).with_mins();
    fn codes(s, tile, strip, word) -> I {
        joined(s, layered::<S, 4>(s, tile, 12, strip, word), 4, layered::<S, 1>(s, tile, 4, strip, word))
    }
    fn scale(s, tile) -> F { half(s, tile, 0, 0) }
    fn min_scale(s, tile) -> F { half(s, tile, 0, 1) }
    fn sub_scale(s, tile, group) -> I { six_bits(s, tile, 0, group) }
    fn sub_mins(s, tile, pair) -> I { six_bit_mins(s, tile, pair) }
}

format_is! {
    Q6_K: Shape::grouped(16, 32, 32);
    fn codes(s, tile, strip, word) -> I {
        let low = s.byte_field(tile.word(s, strip / 4 * 16 + strip % 2 * 8 + word), strip / 2 % 2 * 4, 4);
        joined(s, low, 4, layered::<S, 2>(s, tile, 32, strip, word))
    }
    fn sub_scale(s, tile, group) -> I { s.sar(s.shl(tile.word(s, 48 + group / 4), 24 - group % 4 * 8), 24) }
}

format_is! {
    IQ4_XS: Shape::grouped(32, 0, 127);
    fn codes(s, tile, strip, word) -> I { s.look_up(nibbles(s, tile, 2 + 4 * strip, word), const { table(IQ4, 0) }) }
    fn scale(s, tile) -> F { half(s, tile, 0, 0) }
    fn sub_scale(s, tile, group) -> I {
        less_32(s, joined(s, bits(s, tile, 1, 4 * group, 4), 4, bits(s, tile, 0, 16 + 2 * group, 2)))
    }
}
