//! The tables that codes index, in the form that vector kernels gather from.
//!
//! A grid entry holds one byte for each weight, the first weight in the lowest byte.

mod grids;

macro_rules! expand {
    ($word:ty, $entries:expr, $levels:expr) => {{
        let entries = $entries;
        let levels = $levels;
        let mut words = [0; $entries.len()];
        let mut index = 0;
        while index < words.len() {
            let mut digits = entries[index] as usize;
            let mut shift = 0;
            while shift < <$word>::BITS {
                words[index] |= (levels[digits % levels.len()] as u8 as $word) << shift;
                digits /= levels.len();
                shift += 8;
            }
            index += 1;
        }
        words
    }};
}

/// The grid of IQ1_S and IQ1_M: eight signed bytes, each -1, 0 or 1.
pub static IQ1: [u64; 2048] = expand!(u64, grids::IQ1, grids::IQ1_LEVELS);
/// The grid of IQ2_XXS: eight magnitudes.
pub static IQ2_XXS: [u64; 256] = expand!(u64, grids::IQ2_XXS, grids::IQ2_XXS_LEVELS);
/// The grid of IQ2_XS: eight magnitudes.
pub static IQ2_XS: [u64; 512] = expand!(u64, grids::IQ2_XS, grids::IQ2_XS_LEVELS);
/// The grid of IQ2_S: eight magnitudes.
pub static IQ2_S: [u64; 1024] = expand!(u64, grids::IQ2_S, grids::IQ2_S_LEVELS);
/// The grid of IQ3_XXS: four magnitudes.
pub static IQ3_XXS: [u32; 256] = expand!(u32, grids::IQ3_XXS, grids::IQ3_XXS_LEVELS);
/// The grid of IQ3_S: four magnitudes.
pub static IQ3_S: [u32; 512] = expand!(u32, grids::IQ3_S, grids::IQ3_S_LEVELS);
/// The levels of IQ4_NL and IQ4_XS.
pub static IQ4: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
/// The E2M1 values of MXFP4 and NVFP4, doubled to make them integers.
pub static FP4: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// The factor for [`FP4`] that an MXFP4 scale byte stands for: half of its E8M0 value, so `2^(byte - 128)`.
#[inline]
pub fn mxfp4_scale(byte: u8) -> f32 {
    let exponent = u32::from(byte);
    f32::from_bits(if exponent >= 2 { (exponent - 1) << 23 } else { 1 << (21 + exponent) })
}

/// The factor for [`FP4`] that an NVFP4 scale byte stands for: half of its unsigned E4M3 value, with NaN read as zero.
#[inline]
pub fn nvfp4_scale(byte: u8) -> f32 {
    match (byte >> 3 & 15, byte & 7) {
        _ if byte == 0x7f => 0.0,
        (0, mantissa) => f32::from(mantissa) / 1024.0,
        (exponent, mantissa) => (u32::from(8 + mantissa) << exponent) as f32 / 2048.0,
    }
}
