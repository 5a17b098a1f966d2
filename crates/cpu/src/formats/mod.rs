//! How each quantized format's bits become integer codes and scales, for 16 rows at once.
//!
//! Every format is read as `scale × sub_scale × (code − OFFSET) − min_scale × sub_min`. A format says where those
//! numbers are, and the kernels do the rest.

mod codebook;
mod grid;
mod k_quants;
mod simple;
mod ternary;

use grid::Grid;
pub use grid::{Indices, with_entries, with_indices};
use ingle_quant::Format;

use crate::{
    matmul::{Kernel, float},
    simd::{LANES, Simd},
    tile::Tile,
};

/// The kernel for a weight.
pub fn kernel<S: Simd>(format: Format, columns: usize, is_in_encoder: bool) -> Kernel<S> {
    macro_rules! kernels {
        ($($module:ident: $($name:ident)+;)+) => {
            match format {
                Format::F32 => Kernel::float::<float::F32>(columns, is_in_encoder),
                Format::F16 => Kernel::float::<float::F16>(columns, is_in_encoder),
                Format::BF16 => Kernel::float::<float::Bf16>(columns, is_in_encoder),
                $($(Format::$name => Kernel::integer::<$module::$name>(columns),)+)+
            }
        };
    }
    kernels! {
        simple: Q1_0 Q2_0 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 IQ4_NL MXFP4 NVFP4;
        k_quants: Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_XS;
        codebook: IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S;
        ternary: TQ1_0 TQ2_0;
    }
}

/// What a format's sub-scales are.
#[derive(Clone, Copy)]
pub enum SubScales {
    /// The format has no sub-scales: all count as 1.
    None,
    /// Sub-scales are signed integers within 16 bits.
    Integer,
    /// Sub-scales are the bits of an `f32`.
    Float,
}

/// The numbers that choose a format's arithmetic.
#[derive(Clone, Copy)]
pub struct Shape {
    /// Columns that share a sub-scale and a sub-min: 16 or 32.
    pub group: usize,
    /// Columns from one byte of a word of codes to the next. Above 1, each `4 × column_step` columns come transposed,
    /// and activations are put in the same order.
    pub column_step: usize,
    /// Subtracted from each unsigned code.
    pub offset: u32,
    /// The largest magnitude of `code − offset`. Above 64, the codes are signed bytes and `offset` is 0.
    pub peak: u32,
    pub sub_scales: SubScales,
    pub has_mins: bool,
    /// What the format's indices stand for, if it has any.
    pub grid: Option<Grid>,
}

impl Shape {
    /// Codes with one scale for the whole block.
    const fn plain(offset: u32, peak: u32) -> Self {
        Self { group: 32, column_step: 1, offset, peak, sub_scales: SubScales::None, has_mins: false, grid: None }
    }

    /// Codes with an integer sub-scale for each `group` columns.
    const fn grouped(group: usize, offset: u32, peak: u32) -> Self {
        Self { group, sub_scales: SubScales::Integer, ..Self::plain(offset, peak) }
    }

    const fn with_mins(self) -> Self {
        Self { has_mins: true, ..self }
    }

    pub const fn signed(self) -> bool {
        self.peak > 64
    }
}

/// A quantized format. A *strip* is 32 columns of a block, and a *word* is 4 columns of a strip.
pub trait Unpack {
    const FORMAT: Format;
    const SHAPE: Shape;

    /// Four codes of each row, a byte each. `word` is a constant after inlining; `strip` may not be.
    fn codes<S: Simd>(s: S, tile: Tile, strip: usize, word: usize) -> S::I;

    /// One of a strip's indices into the grid. Bits above the grid's length are ignored.
    #[inline(always)]
    fn index<S: Simd>(s: S, _tile: Tile, _strip: usize, _entry: usize) -> S::I {
        s.word(0)
    }

    #[inline(always)]
    fn scale<S: Simd>(s: S, tile: Tile) -> S::F {
        tile.odd_half(s)
    }

    #[inline(always)]
    fn sub_scale<S: Simd>(s: S, _tile: Tile, _group: usize) -> S::I {
        s.word(1)
    }

    #[inline(always)]
    fn min_scale<S: Simd>(s: S, _tile: Tile) -> S::F {
        s.splat(0.0)
    }

    /// The sub-mins of groups `2 × pair` and `2 × pair + 1`, in the two halves of each word.
    #[inline(always)]
    fn sub_mins<S: Simd>(s: S, _tile: Tile, _pair: usize) -> S::I {
        s.word(1)
    }
}

/// Declares a format, with `#[inline(always)]` and the usual arguments on each of its methods.
macro_rules! format_is {
    ($(#[$doc:meta])* $name:ident: $shape:expr; $(fn $method:ident($s:ident, $tile:pat $(, $index:ident)*) -> $out:ident $body:block)+) => {
        $(#[$doc])*
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        pub struct $name;

        impl super::Unpack for $name {
            const FORMAT: ingle_quant::Format = ingle_quant::Format::$name;
            const SHAPE: super::Shape = $shape;
            $(
                #[inline(always)]
                fn $method<S: crate::simd::Simd>($s: S, $tile: crate::tile::Tile $(, $index: usize)*) -> S::$out $body
            )+
        }
    };
}
use format_is;

/// `count` bits of each row's block, `first` bits after the start of word `base`. They lie in one word.
#[inline(always)]
fn bits<S: Simd>(s: S, tile: Tile, base: usize, first: usize, count: usize) -> S::I {
    s.field(tile.word(s, base + first / 32), first % 32, count)
}

/// The F16 in the low (0) or high (1) half of a word.
#[inline(always)]
fn half<S: Simd>(s: S, tile: Tile, word: usize, half: usize) -> S::F {
    s.f16_to_float(bits(s, tile, word, 16 * half, 16))
}

/// The codes of a strip whose 16 bytes, from word `base` on, hold 16 columns in their low halves and 16 in their high.
#[inline(always)]
fn nibbles<S: Simd>(s: S, tile: Tile, base: usize, word: usize) -> S::I {
    s.byte_field(tile.word(s, base + word % 4), word / 4 * 4, 4)
}

/// Multiplies up to seven bits so that bit `i` of them lands on bit 0 of byte `i`, and bit `4 + i` on its bit 4.
const SPREAD: u32 = 0x0020_4081;

/// `values + offset`, as a table for [`Simd::look_up`].
const fn table(values: [i8; LANES], offset: u8) -> [u8; LANES] {
    let mut table = [0; LANES];
    let mut index = 0;
    while index < LANES {
        table[index] = offset.wrapping_add_signed(values[index]);
        index += 1;
    }
    table
}
