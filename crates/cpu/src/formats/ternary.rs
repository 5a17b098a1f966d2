//! Formats whose weights are −1, 0 or 1 times a scale.

use super::{Shape, format_is, k_quants::layered};
use crate::simd::Simd;

/// A digit of bytes 0 and 2, each a fraction of 256 in base three. `shift` is three to the power of the digit's place.
#[inline(always)]
fn digits<S: Simd>(s: S, bytes: S::I, shift: u32) -> S::I {
    let mask = s.word(0x00ff_00ff);
    let fractions = s.and(s.mul_words(s.and(bytes, mask), s.word(shift)), mask);
    s.and(s.add_words(fractions, s.add_words(fractions, fractions)), s.word(0x0300_0300))
}

format_is! {
    /// Runs of 8, 4 and 1 words give their first digits, then their second, and so on.
    TQ1_0: Shape::plain(1, 1);
    fn codes(s, tile, strip, word) -> I {
        let (index, place) = match strip {
            0..5 => (word, strip),
            7 if word >= 4 => (12, word - 4),
            _ => (8 + word % 4, 2 * (strip - 5) + word / 4),
        };
        let bytes = tile.word(s, index);
        let shift = [1, 3, 9, 27, 81][place];
        s.or(s.shr(digits(s, bytes, shift), 8), digits(s, s.shr(bytes, 8), shift))
    }
}

format_is! {
    TQ2_0: Shape::plain(1, 2);
    fn codes(s, tile, strip, word) -> I { layered::<S, 2>(s, tile, 0, strip, word) }
}
