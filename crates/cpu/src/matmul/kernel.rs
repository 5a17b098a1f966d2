//! What the matmul kernels of all formats have in common: their arguments, and the pair of functions for each.

use ingle_quant::Format;

use super::{activations::Rule, float, integer};
use crate::{
    formats::{Entries, Unpack},
    simd::{LANES, Simd, vectorized},
    tile::Tile,
};

/// Lines in a thread's slab of widened weights: 20 kB, which leaves room for activations in a 32 kB cache.
pub const SLAB_LINES: usize = 320;

/// Kernels take tokens in whole passes, so they may write the results of up to this many that are not there.
pub const SPARE_TOKENS: usize = 5;

/// A panel's outputs for one token.
pub type Totals = [[f32; LANES]; 2];

/// One panel of weights times some rows of activations.
pub struct Product<'a> {
    pub panel: Tile<'a>,
    /// Blocks in a row.
    pub blocks: usize,
    pub rule: Rule,
    pub activations: &'a [u32],
    /// Words from one row of `activations` to the next.
    pub stride: usize,
    /// The row of each token.
    pub rows: &'a [usize],
    /// The result for each token, and room for [`SPARE_TOKENS`] more.
    pub totals: &'a mut [Totals],
    pub slab: &'a mut [[u32; LANES]],
    pub entries: &'a mut Entries,
}

#[expect(clippy::needless_range_loop, reason = "the indices stand for registers")]
impl Product<'_> {
    /// The activations of `T` tokens, checked to be a whole row each. Past the last token, that one is repeated.
    #[inline(always)]
    pub fn inputs<const T: usize>(&self, first: usize) -> [*const u32; T] {
        let mut inputs = [std::ptr::null(); T];
        for t in 0..T {
            inputs[t] = self.activations[self.rows[(first + t).min(self.rows.len() - 1)] * self.stride..]
                [..self.stride]
                .as_ptr();
        }
        inputs
    }

    #[inline(always)]
    pub fn load<S: Simd, const R: usize, const T: usize>(&self, s: S, first: usize, half: usize) -> [[S::F; R]; T] {
        let mut totals = [[s.splat(0.0); R]; T];
        for t in 0..T {
            for r in 0..R {
                totals[t][r] = s.load(&self.totals[first + t][half + r]);
            }
        }
        totals
    }

    #[inline(always)]
    pub fn store<S: Simd, const R: usize, const T: usize>(
        &mut self,
        s: S,
        first: usize,
        half: usize,
        totals: [[S::F; R]; T],
    ) {
        for t in 0..T {
            for r in 0..R {
                self.totals[first + t][half + r] = s.to_array(totals[t][r]);
            }
        }
    }
}

/// The code for one weight on one instruction set.
pub struct Kernel<S> {
    pub rule: Rule,
    /// Words from one row of activations to the next.
    pub stride: usize,
    /// Writes a row of activations under `rule`.
    pub encode: fn(S, &[f32], &mut [u32]),
    pub multiply: fn(S, &mut Product),
}

impl<S: Simd> Kernel<S> {
    pub fn integer<U: Unpack>(columns: usize) -> Self {
        Self {
            rule: Rule::of::<S, U>(),
            stride: Rule::of::<S, U>().stride(columns),
            encode: |s, row, out| vectorized!(s, const { Rule::of::<S, U>() }.encode(s, row, out)),
            multiply: integer::multiply::<S, U>,
        }
    }

    pub fn float(format: Format, columns: usize) -> Self {
        let multiply = match format {
            Format::F16 => float::multiply::<S, float::F16>,
            Format::BF16 => float::multiply::<S, float::Bf16>,
            _ => float::multiply::<S, float::F32>,
        };
        Self {
            rule: Rule::FLOAT,
            stride: Rule::FLOAT.stride(columns),
            encode: |s, row, out| Rule::FLOAT.encode(s, row, out),
            multiply,
        }
    }
}
