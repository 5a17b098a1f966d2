//! Formats with short blocks and no integer sub-scales.

use ingle_quant::codebooks::{FP4, IQ4};

use super::{SPREAD, Shape, SubScales, bits, format_is, half, nibbles, table};
use crate::{simd::Simd, tile::Tile};

/// Nibbles from word `base + 1` on, under fifth bits that word `base` holds in column order.
#[inline(always)]
fn five_bits<S: Simd>(s: S, tile: Tile, base: usize, word: usize) -> S::I {
    let fifth = s.mul_words(bits(s, tile, base, 4 * word, 4), s.word(SPREAD << 4));
    s.or(nibbles(s, tile, base + 1, word), s.and(fifth, s.word(0x1010_1010)))
}

format_is! {
    /// A byte holds eight neighbouring columns. Each bit is doubled, so that −1 and 1 are the codes 0 and 2.
    Q1_0: Shape { column_step: 8, ..Shape::plain(1, 1) };
    fn codes(s, tile, strip, word) -> I {
        let signs = tile.word(s, strip);
        let doubled = if word == 0 { s.shl(signs, 1) } else { s.shr(signs, word - 1) };
        s.and(doubled, s.word(0x0202_0202))
    }
}

format_is! {
    /// A byte holds four neighbouring columns.
    Q2_0: Shape { column_step: 4, ..Shape::plain(1, 2) };
    fn codes(s, tile, strip, word) -> I { s.byte_field(tile.word(s, 2 * strip + word / 4), word % 4 * 2, 2) }
}

format_is! {
    Q4_0: Shape::plain(8, 8);
    fn codes(s, tile, _strip, word) -> I { nibbles(s, tile, 0, word) }
}

format_is! {
    Q4_1: Shape::plain(0, 15).with_mins();
    fn codes(s, tile, _strip, word) -> I { nibbles(s, tile, 1, word) }
    fn scale(s, tile) -> F { half(s, tile, 0, 0) }
    fn min_scale(s, tile) -> F { s.sub(s.splat(0.0), half(s, tile, 0, 1)) }
}

format_is! {
    Q5_0: Shape::plain(16, 16);
    fn codes(s, tile, _strip, word) -> I { five_bits(s, tile, 0, word) }
}

format_is! {
    Q5_1: Shape::plain(0, 31).with_mins();
    fn codes(s, tile, _strip, word) -> I { five_bits(s, tile, 1, word) }
    fn scale(s, tile) -> F { half(s, tile, 0, 0) }
    fn min_scale(s, tile) -> F { s.sub(s.splat(0.0), half(s, tile, 0, 1)) }
}

format_is! {
    Q8_0: Shape::plain(0, 128);
    fn codes(s, tile, _strip, word) -> I { tile.word(s, word) }
}

format_is! {
    IQ4_NL: Shape::plain(0, 127);
    fn codes(s, tile, _strip, word) -> I { s.look_up(nibbles(s, tile, 0, word), const { table(IQ4, 0) }) }
}

format_is! {
    /// The scale is a bare exponent, and the levels are doubled to make them whole.
    MXFP4: Shape::plain(12, 12);
    fn codes(s, tile, _strip, word) -> I { s.look_up(nibbles(s, tile, 0, word), const { table(FP4, 12) }) }
    fn scale(s, tile) -> F { s.mul(s.with_bits(s.shl(tile.odd_byte(s), 23)), s.splat(0.5)) }
}

format_is! {
    /// Each 16 columns have an 8-bit float of their own, and 8 bytes of codes.
    NVFP4: Shape { sub_scales: SubScales::Float, ..Shape::grouped(16, 12, 12) };
    fn codes(s, tile, strip, word) -> I {
        let codes = s.byte_field(tile.word(s, 1 + 4 * strip + word / 4 * 2 + word % 2), word / 2 % 2 * 4, 4);
        s.look_up(codes, const { table(FP4, 12) })
    }
    // A sub-scale's seven bits are read as the top of an F16, whose exponent has a bias greater by 8.
    fn scale(s, _) -> F { s.splat(128.0) }
    fn sub_scale(s, tile, group) -> I {
        let byte = bits(s, tile, 0, 8 * group, 8);
        let unless_nan = s.sar(s.add_words(s.xor(byte, s.word(0x7f)), s.word(0x7fff_ffff)), 31);
        s.to_bits(s.f16_to_float(s.shl(s.field(s.and(byte, unless_nan), 0, 7), 7)))
    }
}
