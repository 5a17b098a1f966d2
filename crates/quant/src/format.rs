//! The list of formats, with their ids, names and block sizes.

use std::fmt;
use std::str::FromStr;

macro_rules! formats {
    ($($(#[$doc:meta])* $name:ident = $id:literal: $len:literal in $bytes:literal,)*) => {
        /// How the weights of a tensor are stored. Names, ids and layouts are those of GGUF files.
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Format {
            $($(#[$doc])* $name = $id,)*
        }

        impl Format {
            /// Every format.
            pub const ALL: &[Format] = &[$(Self::$name),*];

            /// The usual name, such as `Q4_K`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$name => stringify!($name),)* }
            }

            /// The number of weights in a block.
            #[inline]
            pub const fn block_len(self) -> usize {
                match self { $(Self::$name => $len,)* }
            }

            /// The size of a block in bytes.
            #[inline]
            pub const fn block_bytes(self) -> usize {
                match self { $(Self::$name => $bytes,)* }
            }
        }
    };
}

formats! {
    /// IEEE single precision.
    F32 = 0: 1 in 4,
    /// IEEE half precision.
    F16 = 1: 1 in 2,
    /// The upper half of a single-precision number.
    BF16 = 30: 1 in 2,
    /// 4-bit integers with a scale.
    Q4_0 = 2: 32 in 18,
    /// 4-bit integers with a scale and an offset.
    Q4_1 = 3: 32 in 20,
    /// 5-bit integers with a scale.
    Q5_0 = 6: 32 in 22,
    /// 5-bit integers with a scale and an offset.
    Q5_1 = 7: 32 in 24,
    /// 8-bit integers with a scale.
    Q8_0 = 8: 32 in 34,
    /// 2-bit integers with a 4-bit scale and offset for every 16.
    Q2_K = 10: 256 in 84,
    /// 3-bit integers with a 6-bit scale for every 16.
    Q3_K = 11: 256 in 110,
    /// 4-bit integers with a 6-bit scale and offset for every 32.
    Q4_K = 12: 256 in 144,
    /// 5-bit integers with a 6-bit scale and offset for every 32.
    Q5_K = 13: 256 in 176,
    /// 6-bit integers with an 8-bit scale for every 16.
    Q6_K = 14: 256 in 210,
    /// Groups of 8 from a ternary codebook, with a scale and a shift for every 32.
    IQ1_S = 19: 256 in 50,
    /// Groups of 8 from a ternary codebook, each with a shift, and a scale for every 16.
    IQ1_M = 29: 256 in 56,
    /// Groups of 8 from a codebook of 256, with 7 sign bits each and a scale for every 32.
    IQ2_XXS = 16: 256 in 66,
    /// Groups of 8 from a codebook of 512, with 7 sign bits each and a scale for every 16.
    IQ2_XS = 17: 256 in 74,
    /// Groups of 8 from a codebook of 1024, with all signs and a scale for every 16.
    IQ2_S = 22: 256 in 82,
    /// Groups of 4 from a codebook of 256, with 7 sign bits for every 8 and a scale for every 32.
    IQ3_XXS = 18: 256 in 98,
    /// Groups of 4 from a codebook of 512, with all signs and a scale for every 32.
    IQ3_S = 21: 256 in 110,
    /// 16 unevenly spaced levels with a scale.
    IQ4_NL = 20: 32 in 18,
    /// 16 unevenly spaced levels with a 6-bit scale for every 32.
    IQ4_XS = 23: 256 in 136,
    /// Ternary weights, five to a byte.
    TQ1_0 = 34: 256 in 54,
    /// Ternary weights, four to a byte.
    TQ2_0 = 35: 256 in 66,
    /// 4-bit floats with a power-of-two scale.
    MXFP4 = 39: 32 in 17,
    /// 4-bit floats with an 8-bit float scale for every 16.
    NVFP4 = 40: 64 in 36,
    /// Signs with a scale.
    Q1_0 = 41: 128 in 18,
    /// The integers from −1 to 2 with a scale.
    Q2_0 = 42: 64 in 18,
}

impl Format {
    /// The format with this tensor type id, if it is a known one.
    pub fn from_id(id: u32) -> Option<Format> {
        Self::ALL.iter().copied().find(|format| format.id() == id)
    }

    /// The tensor type id in a GGUF file.
    pub const fn id(self) -> u32 {
        self as u32
    }

    /// Whether weights are stored one by one as floating-point numbers.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::BF16)
    }

    /// The size of a row in bytes. `columns` should be a multiple of [`block_len`](Self::block_len).
    #[inline]
    pub const fn row_bytes(self, columns: usize) -> usize {
        columns / self.block_len() * self.block_bytes()
    }

    /// Whether the format is too coarse to give a usable model without an importance matrix.
    pub const fn needs_importance(self) -> bool {
        matches!(self, Self::IQ1_S | Self::IQ2_XXS | Self::IQ2_XS)
    }

    #[track_caller]
    pub(crate) fn check_lengths(self, weights: usize, bytes: usize) {
        assert!(
            weights.is_multiple_of(self.block_len()) && bytes == self.row_bytes(weights),
            "{weights} weights and {bytes} bytes are not the same whole number of {self} blocks"
        );
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A name that belongs to no [`Format`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown weight format '{0}'; the formats are {names}", names = names())]
pub struct UnknownFormat(String);

fn names() -> String {
    Format::ALL.iter().map(|format| format.name()).collect::<Vec<_>>().join(", ")
}

impl FromStr for Format {
    type Err = UnknownFormat;

    fn from_str(name: &str) -> Result<Self, UnknownFormat> {
        let found = Self::ALL.iter().find(|format| format.name().eq_ignore_ascii_case(name));
        found.copied().ok_or_else(|| UnknownFormat(name.to_owned()))
    }
}
