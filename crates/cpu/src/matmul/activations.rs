//! Quantizes a matmul's input to the form that a weight format multiplies: int8 blocks, or padded floats.

use std::array::from_fn;

use bytemuck::{cast, cast_slice, cast_slice_mut};

use crate::{
    formats::Unpack,
    simd::{Dot, LANES, Simd},
    tile::FLOAT_BLOCK,
};

/// The layout of a block of activations, in words: its codes, its scale, its starts, then its sums.
///
/// The codes and the scale depend on `columns` alone. Starts and sums are exact integers derived from the codes.
#[derive(Clone, Copy, PartialEq)]
pub struct ActivationLayout {
    /// Columns that share a scale: the weight's block. [`ActivationLayout::FLOAT`] has only the columns, as they are.
    pub columns: usize,
    /// The order of the codes, as [`Shape::column_step`](crate::formats::Shape::column_step) gives it.
    pub column_step: usize,
    /// 2 if each word of codes is kept as two words of 16-bit halves, as [`Simd::halves`] gives them; otherwise 1.
    pub parts: usize,
    /// Words whose products are summed before they are scaled.
    pub run: usize,
    /// What each weight's code is too large by. A run's *start* is the sum that cancels it.
    pub offset: u32,
    /// Columns in each of the 16-bit sums that multiply a weight's mins; 0 if it has none.
    pub summed: usize,
}

impl ActivationLayout {
    pub const FLOAT: Self = Self { columns: FLOAT_BLOCK, column_step: 1, parts: 1, run: 0, offset: 0, summed: 0 };

    /// A block's 16-bit codes in column order, and then its scale, as [`int16`](super::int16) writes them.
    pub const INT16: Self = Self { columns: 128, column_step: 1, parts: 2, run: 32, offset: 0, summed: 0 };

    pub const fn of<S: Simd, U: Unpack>() -> Self {
        let shape = U::SHAPE;
        let mut parts = 1;
        let mut run = shape.group / 4;
        let mut offset = shape.offset;
        match S::DOT {
            // Two products of whole bytes do not fit in 16 bits.
            Dot::Pairs if shape.signed() => parts = 2,
            // The true sum of each pair of bytes must fit. On the way, it may wrap.
            Dot::Pairs => {
                while run as u32 * 2 * 127 * shape.peak > i16::MAX as u32 {
                    run /= 2;
                }
            }
            Dot::Unsigned if shape.signed() => offset = 128,
            _ => {}
        }
        Self {
            columns: U::FORMAT.block_len(),
            column_step: shape.column_step,
            parts,
            run,
            offset,
            summed: if shape.has_mins { shape.group } else { 0 },
        }
    }

    pub const fn scale_at(self) -> usize {
        self.columns / 4 * self.parts
    }

    pub const fn starts_at(self) -> usize {
        self.scale_at() + 1
    }

    pub const fn sums_at(self) -> usize {
        self.starts_at() + if self.offset == 0 { 0 } else { self.columns / 4 / self.run }
    }

    pub const fn sum_pairs(self) -> usize {
        match self.columns.checked_div(self.summed) {
            Some(sums) => sums.div_ceil(2),
            None => 0,
        }
    }

    pub const fn words(self) -> usize {
        if self.run == 0 { self.columns } else { self.sums_at() + self.sum_pairs() }
    }

    /// Words from one row to the next: an odd number of cache lines, so that neighbours fall in different sets.
    pub const fn stride(self, columns: usize) -> usize {
        ((columns.div_ceil(self.columns) * self.words()).div_ceil(LANES) | 1) * LANES
    }

    /// Writes one row of activations in this layout. `self` should be a constant.
    #[inline(always)]
    pub fn encode<S: Simd>(self, s: S, row: &[f32], out: &mut [u32]) {
        if self.run == 0 {
            let (values, padding) = out.split_at_mut(row.len());
            values.copy_from_slice(cast_slice(row));
            return padding.fill(0);
        }
        let mut zero_if_finite = s.splat(0.0);
        for (values, out) in row.chunks_exact(self.columns).zip(out.chunks_exact_mut(self.words())) {
            let values = values.as_chunks().0;
            let mut peaks = s.splat(0.0);
            for values in values {
                zero_if_finite = s.add(zero_if_finite, s.mul(s.load(values), s.splat(0.0)));
                peaks = s.max(s.with_bits(s.field(s.to_bits(s.load(values)), 0, 31)), peaks);
            }
            // The floor keeps the inverse finite.
            let peak = s.max_across(peaks).max(1e-30);
            let inverse = s.splat(127.0 / peak);
            let (codes, tail) = out.split_at_mut(self.scale_at());
            for (values, codes) in values.iter().zip(codes.chunks_exact_mut(4 * self.parts)) {
                let bytes = s.to_i8(s.round(s.mul(s.load(values), inverse)));
                if self.parts == 1 {
                    codes.copy_from_slice(&cast::<_, [u32; 4]>(bytes));
                } else {
                    let halves: [i16; LANES] = from_fn(|place| bytes[place & !3 | [0, 2, 1, 3][place % 4]].into());
                    codes.copy_from_slice(&cast::<_, [u32; 8]>(halves));
                }
            }
            if self.column_step > 1 {
                for strip in codes.as_chunks_mut().0 {
                    *strip = transposed(*strip, self.column_step);
                }
            }
            tail[0] = (peak / 127.0).to_bits();
            let (starts, sums) = tail[1..].split_at_mut(self.sums_at() - self.starts_at());
            for (start, codes) in starts.iter_mut().zip(codes.chunks_exact(self.run)) {
                let [low, high] = pair_sums(codes).map(|sum| (-sum * self.offset as i32) as u32);
                *start = if matches!(S::DOT, Dot::Pairs) { low & 0xffff | high << 16 } else { low.wrapping_add(high) };
            }
            if self.summed > 0 {
                for (sum, codes) in cast_slice_mut(sums).iter_mut().zip(codes.chunks_exact(self.summed / 4)) {
                    *sum = pair_sums(codes).iter().sum::<i32>() as i16;
                }
            }
        }
        // Codes cannot hold a NaN, so a scale carries it into the products.
        if s.sum_across(zero_if_finite).is_nan() {
            out[self.scale_at()] = f32::NAN.to_bits();
        }
    }
}

/// A strip's codes, reordered so that the bytes of each word are `step` columns apart.
#[inline(always)]
fn transposed(strip: [u32; 8], step: usize) -> [u32; 8] {
    let codes: [u8; 32] = cast(strip);
    let mut reordered = [[0; 4]; 8];
    for (word, bytes) in reordered.iter_mut().enumerate() {
        for (place, byte) in bytes.iter_mut().enumerate() {
            *byte = codes[(word / step * 4 + place) * step + word % step];
        }
    }
    cast(reordered)
}

/// The sum of bytes 0 and 1 of all `words`, and that of bytes 2 and 3, as signed numbers.
#[inline(always)]
fn pair_sums(words: &[u32]) -> [i32; 2] {
    let unsigned = words.iter().map(|word| word ^ 0x8080_8080);
    let sums: u32 = unsigned.map(|word| (word & 0x00ff_00ff) + (word >> 8 & 0x00ff_00ff)).sum();
    [sums & 0xffff, sums >> 16].map(|sum| sum as i32 - 256 * words.len() as i32)
}
