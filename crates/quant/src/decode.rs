//! Blocks to floats. These functions are the definition of each layout.

use std::array::from_fn;
use std::ops::Range;

use half::f16;
use half::slice::HalfFloatSliceExt;

use crate::bits::unpack;
use crate::{Format, codebooks};

impl Format {
    /// Decodes whole blocks. `bytes` needs no alignment.
    ///
    /// # Panics
    /// If `bytes` and `out` do not hold the same whole number of blocks.
    pub fn decode(self, bytes: &[u8], out: &mut [f32]) {
        self.check_lengths(out.len(), bytes.len());
        match self {
            Self::F32 => blocks(bytes, out, |block, [x]| *x = f32::from_le_bytes(*block)),
            Self::F16 => halves(bytes, out),
            Self::BF16 => blocks(bytes, out, |b, [x]| *x = f32::from_bits(u32::from(u16::from_le_bytes(*b)) << 16)),
            Self::Q1_0 => blocks(bytes, out, q1_0),
            Self::Q2_0 => blocks(bytes, out, q2_0),
            Self::Q4_0 => blocks(bytes, out, q4_0),
            Self::Q4_1 => blocks(bytes, out, q4_1),
            Self::Q5_0 => blocks(bytes, out, q5_0),
            Self::Q5_1 => blocks(bytes, out, q5_1),
            Self::Q8_0 => blocks(bytes, out, q8_0),
            Self::Q2_K => blocks(bytes, out, q2_k),
            Self::Q3_K => blocks(bytes, out, q3_k),
            Self::Q4_K => blocks(bytes, out, q4_k),
            Self::Q5_K => blocks(bytes, out, q5_k),
            Self::Q6_K => blocks(bytes, out, q6_k),
            Self::IQ1_S => blocks(bytes, out, iq1_s),
            Self::IQ1_M => blocks(bytes, out, iq1_m),
            Self::IQ2_XXS => blocks(bytes, out, iq2_xxs),
            Self::IQ2_XS => blocks(bytes, out, iq2_xs),
            Self::IQ2_S => blocks(bytes, out, iq2_s),
            Self::IQ3_XXS => blocks(bytes, out, iq3_xxs),
            Self::IQ3_S => blocks(bytes, out, iq3_s),
            Self::IQ4_NL => blocks(bytes, out, iq4_nl),
            Self::IQ4_XS => blocks(bytes, out, iq4_xs),
            Self::TQ1_0 => blocks(bytes, out, tq1_0),
            Self::TQ2_0 => blocks(bytes, out, tq2_0),
            Self::MXFP4 => blocks(bytes, out, mxfp4),
            Self::NVFP4 => blocks(bytes, out, nvfp4),
        }
    }
}

fn blocks<const B: usize, const N: usize>(bytes: &[u8], out: &mut [f32], decode: impl Fn(&[u8; B], &mut [f32; N])) {
    for (block, out) in bytes.as_chunks().0.iter().zip(out.as_chunks_mut().0) {
        decode(block, out);
    }
}

/// Goes through an aligned buffer, because `half` uses the CPU's vector conversion only on slices of `f16`.
fn halves(bytes: &[u8], out: &mut [f32]) {
    let mut aligned = [f16::ZERO; 256];
    for (pairs, out) in bytes.as_chunks().0.chunks(aligned.len()).zip(out.chunks_mut(aligned.len())) {
        for (half, pair) in aligned.iter_mut().zip(pairs) {
            *half = f16::from_le_bytes(*pair);
        }
        aligned[..out.len()].convert_to_f32_slice(out);
    }
}

fn u16_at(block: &[u8], at: usize) -> u16 {
    u16::from_le_bytes([block[at], block[at + 1]])
}

fn u32_at(block: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(from_fn(|i| block[at + i]))
}

fn f16_at(block: &[u8], at: usize) -> f32 {
    f16::from_bits(u16_at(block, at)).to_f32()
}

/// Codes stored in two parts, of which the low one has `low_bits` bits.
fn join<const N: usize>(low: [u8; N], low_bits: u32, high: [u8; N]) -> [u8; N] {
    from_fn(|i| low[i] | high[i] << low_bits)
}

fn centred(code: u8, zero: i16) -> f32 {
    f32::from(i16::from(code) - zero)
}

fn q1_0(block: &[u8; 18], out: &mut [f32; 128]) {
    let scale = f16_at(block, 0);
    *out = unpack::<1, 1, 128>(&block[2..]).map(|bit| scale * centred(2 * bit, 1));
}

fn q2_0(block: &[u8; 18], out: &mut [f32; 64]) {
    let scale = f16_at(block, 0);
    *out = unpack::<2, 1, 64>(&block[2..]).map(|code| scale * centred(code, 1));
}

fn q4_0(block: &[u8; 18], out: &mut [f32; 32]) {
    let scale = f16_at(block, 0);
    *out = unpack::<4, 16, 32>(&block[2..]).map(|code| scale * centred(code, 8));
}

fn q4_1(block: &[u8; 20], out: &mut [f32; 32]) {
    let scale = f16_at(block, 0);
    let offset = f16_at(block, 2);
    *out = unpack::<4, 16, 32>(&block[4..]).map(|code| scale * f32::from(code) + offset);
}

fn five_bit_codes(bytes: &[u8]) -> [u8; 32] {
    join(unpack::<4, 16, 32>(&bytes[4..]), 4, unpack::<1, 1, 32>(bytes))
}

fn q5_0(block: &[u8; 22], out: &mut [f32; 32]) {
    let scale = f16_at(block, 0);
    *out = five_bit_codes(&block[2..]).map(|code| scale * centred(code, 16));
}

fn q5_1(block: &[u8; 24], out: &mut [f32; 32]) {
    let scale = f16_at(block, 0);
    let offset = f16_at(block, 2);
    *out = five_bit_codes(&block[4..]).map(|code| scale * f32::from(code) + offset);
}

fn q8_0(block: &[u8; 34], out: &mut [f32; 32]) {
    let scale = f16_at(block, 0);
    *out = from_fn(|i| scale * f32::from(block[2 + i] as i8));
}

/// Fills equal sub-blocks with `scale × multiplier × level`.
fn scaled<const SUBS: usize>(scale: f32, multipliers: [f32; SUBS], levels: [f32; 256], out: &mut [f32; 256]) {
    *out = from_fn(|i| scale * multipliers[i * SUBS / 256] * levels[i]);
}

/// Fills equal sub-blocks with `scale × multiplier × code − min_scale × min`. `header` holds the two scales.
fn offset<const SUBS: usize>(header: &[u8], subs: [(u8, u8); SUBS], codes: [u8; 256], out: &mut [f32; 256]) {
    let scale = f16_at(header, 0);
    let min_scale = f16_at(header, 2);
    let subs = subs.map(|(multiplier, min)| (scale * f32::from(multiplier), min_scale * f32::from(min)));
    *out = from_fn(|i| subs[i * SUBS / 256].0 * f32::from(codes[i]) - subs[i * SUBS / 256].1);
}

fn q2_k(block: &[u8; 84], out: &mut [f32; 256]) {
    offset::<16>(&block[80..], from_fn(|i| (block[i] & 15, block[i] >> 4)), unpack::<2, 32, 256>(&block[16..]), out);
}

fn q3_k(block: &[u8; 110], out: &mut [f32; 256]) {
    let codes = join(unpack::<2, 32, 256>(&block[32..]), 2, unpack::<1, 32, 256>(block));
    let multipliers = join(unpack::<4, 8, 16>(&block[96..]), 4, unpack::<2, 4, 16>(&block[104..]));
    scaled(f16_at(block, 108), multipliers.map(|m| centred(m, 32)), codes.map(|code| centred(code, 4)), out);
}

/// Eight 6-bit multipliers and mins in 12 bytes. The first four of each fill the low bits of bytes 0 to 7. The last
/// four keep their top two bits above those, and their low four bits in bytes 8 to 11.
fn six_bit_pairs(bytes: &[u8]) -> [(u8, u8); 8] {
    from_fn(|i| match i {
        0..4 => (bytes[i] & 63, bytes[i + 4] & 63),
        _ => (bytes[i - 4] >> 6 << 4 | bytes[i + 4] & 15, bytes[i] >> 6 << 4 | bytes[i + 4] >> 4),
    })
}

fn q4_k(block: &[u8; 144], out: &mut [f32; 256]) {
    offset(block, six_bit_pairs(&block[4..]), unpack::<4, 32, 256>(&block[16..]), out);
}

fn q5_k(block: &[u8; 176], out: &mut [f32; 256]) {
    let codes = join(unpack::<4, 32, 256>(&block[48..]), 4, unpack::<1, 32, 256>(&block[16..]));
    offset(block, six_bit_pairs(&block[4..]), codes, out);
}

fn q6_k(block: &[u8; 210], out: &mut [f32; 256]) {
    let codes = join(unpack::<4, 64, 256>(block), 4, unpack::<2, 32, 256>(&block[128..]));
    let multipliers: [f32; 16] = from_fn(|i| f32::from(block[192 + i] as i8));
    scaled(f16_at(block, 208), multipliers, codes.map(|code| centred(code, 32)), out);
}

fn groups(out: &mut [f32; 256]) -> impl Iterator<Item = (usize, &mut [f32; 8])> {
    out.as_chunks_mut().0.iter_mut().enumerate()
}

/// A ternary grid entry, moved an eighth down or up.
fn shifted(scale: f32, multiplier: u16, index: usize, down: bool) -> [f32; 8] {
    let scale = scale * f32::from(2 * (multiplier & 7) + 1);
    let shift = if down { -0.125 } else { 0.125 };
    codebooks::IQ1[index].to_le_bytes().map(|level| scale * (f32::from(level as i8) + shift))
}

fn iq1_s(block: &[u8; 50], out: &mut [f32; 256]) {
    let scale = f16_at(block, 0);
    for (group, out) in groups(out) {
        let word = u16_at(block, 34 + group / 4 * 2);
        let index = usize::from(block[2 + group]) | usize::from(word >> (group % 4 * 3) & 7) << 8;
        *out = shifted(scale, word >> 12, index, word >> 15 == 1);
    }
}

fn iq1_m(block: &[u8; 56], out: &mut [f32; 256]) {
    // Each word has four 3-bit multipliers and, above them, a quarter of the block's scale.
    let words: [u16; 4] = from_fn(|i| u16_at(block, 48 + 2 * i));
    let scale = f16::from_bits((0..4).map(|i| words[i] >> 12 << (4 * i)).sum()).to_f32();
    let high = unpack::<4, 1, 32>(&block[32..]);
    for (group, out) in groups(out) {
        let index = usize::from(block[group]) | usize::from(high[group] & 7) << 8;
        *out = shifted(scale, words[group / 8] >> (group / 2 % 4 * 3), index, high[group] >= 8);
    }
}

/// Eight magnitudes, negative where `signs` has a bit set, times `unit × (2 × multiplier + 1)`.
fn signed(unit: f32, multiplier: u8, magnitudes: u64, signs: u8) -> [f32; 8] {
    let scale = unit * f32::from(2 * multiplier + 1);
    from_fn(|i| scale * f32::from(magnitudes.to_le_bytes()[i]) * if signs >> i & 1 == 1 { -1.0 } else { 1.0 })
}

/// Completes the low seven bits with an eighth that makes the number of minus signs even.
fn even_signs(bits: u32) -> u8 {
    (bits & 127 | (bits & 127).count_ones() << 7) as u8
}

fn iq2_xxs(block: &[u8; 66], out: &mut [f32; 256]) {
    let unit = f16_at(block, 0) / 8.0;
    for (group, out) in groups(out) {
        let sub = &block[2 + group / 4 * 8..];
        let entry = codebooks::IQ2_XXS[usize::from(sub[group % 4])];
        let word = u32_at(sub, 4);
        *out = signed(unit, (word >> 28) as u8, entry, even_signs(word >> (group % 4 * 7)));
    }
}

fn iq2_xs(block: &[u8; 74], out: &mut [f32; 256]) {
    let unit = f16_at(block, 0) / 8.0;
    let multipliers = unpack::<4, 1, 16>(&block[66..]);
    for (group, out) in groups(out) {
        let word = u16_at(block, 2 + 2 * group);
        let entry = codebooks::IQ2_XS[usize::from(word & 511)];
        *out = signed(unit, multipliers[group / 2], entry, even_signs(u32::from(word >> 9)));
    }
}

fn iq2_s(block: &[u8; 82], out: &mut [f32; 256]) {
    let unit = f16_at(block, 0) / 8.0;
    let multipliers = unpack::<4, 1, 16>(&block[74..]);
    let high = unpack::<2, 1, 32>(&block[66..]);
    for (group, out) in groups(out) {
        let entry = codebooks::IQ2_S[usize::from(block[2 + group]) | usize::from(high[group]) << 8];
        *out = signed(unit, multipliers[group / 2], entry, block[34 + group]);
    }
}

/// The two four-weight entries of a group as one of eight.
fn entry_pair(group: usize, entry: impl Fn(usize) -> u32) -> u64 {
    u64::from(entry(2 * group)) | u64::from(entry(2 * group + 1)) << 32
}

fn iq3_xxs(block: &[u8; 98], out: &mut [f32; 256]) {
    let unit = f16_at(block, 0) / 4.0;
    for (group, out) in groups(out) {
        let entry = entry_pair(group, |i| codebooks::IQ3_XXS[usize::from(block[2 + i])]);
        let word = u32_at(block, 66 + group / 4 * 4);
        *out = signed(unit, (word >> 28) as u8, entry, even_signs(word >> (group % 4 * 7)));
    }
}

fn iq3_s(block: &[u8; 110], out: &mut [f32; 256]) {
    let unit = f16_at(block, 0);
    let multipliers = unpack::<4, 1, 8>(&block[106..]);
    let high = unpack::<1, 1, 64>(&block[66..]);
    for (group, out) in groups(out) {
        let entry = entry_pair(group, |i| codebooks::IQ3_S[usize::from(block[2 + i]) | usize::from(high[i]) << 8]);
        *out = signed(unit, multipliers[group / 4], entry, block[74 + group]);
    }
}

fn level(table: &[i8; 16], code: u8) -> f32 {
    f32::from(table[usize::from(code)])
}

fn iq4_nl(block: &[u8; 18], out: &mut [f32; 32]) {
    let scale = f16_at(block, 0);
    *out = unpack::<4, 16, 32>(&block[2..]).map(|code| scale * level(&codebooks::IQ4, code));
}

fn iq4_xs(block: &[u8; 136], out: &mut [f32; 256]) {
    let multipliers = join(unpack::<4, 1, 8>(&block[4..]), 4, unpack::<2, 1, 8>(&block[2..]));
    let levels = unpack::<4, 16, 256>(&block[8..]).map(|code| level(&codebooks::IQ4, code));
    scaled(f16_at(block, 0), multipliers.map(|m| centred(m, 32)), levels, out);
}

/// A run of a TQ1_0 block. Its weights are dealt to its bytes in turn.
pub(crate) struct Tq1Run {
    pub bytes: Range<usize>,
    pub weights: Range<usize>,
}

/// The runs of a TQ1_0 block.
pub(crate) const TQ1_RUNS: [Tq1Run; 3] = [
    Tq1Run { bytes: 0..32, weights: 0..160 },
    Tq1Run { bytes: 32..48, weights: 160..240 },
    Tq1Run { bytes: 48..52, weights: 240..256 },
];

fn tq1_0(block: &[u8; 54], out: &mut [f32; 256]) {
    let scale = f16_at(block, 52);
    for Tq1Run { bytes, weights } in TQ1_RUNS {
        let run = &block[bytes];
        for (i, out) in out[weights].iter_mut().enumerate() {
            // A byte is a fraction of 256 whose leading digits in base three are the codes.
            let fraction = run[i % run.len()].wrapping_mul(3u8.pow((i / run.len()) as u32));
            *out = scale * f32::from(i16::from(fraction) * 3 / 256 - 1);
        }
    }
}

fn tq2_0(block: &[u8; 66], out: &mut [f32; 256]) {
    let scale = f16_at(block, 64);
    *out = unpack::<2, 32, 256>(block).map(|code| scale * centred(code, 1));
}

fn mxfp4(block: &[u8; 17], out: &mut [f32; 32]) {
    let scale = codebooks::mxfp4_scale(block[0]);
    *out = unpack::<4, 16, 32>(&block[1..]).map(|code| scale * level(&codebooks::FP4, code));
}

fn nvfp4(block: &[u8; 36], out: &mut [f32; 64]) {
    let scales: [f32; 4] = from_fn(|i| codebooks::nvfp4_scale(block[i]));
    let codes = unpack::<4, 8, 64>(&block[4..]);
    *out = from_fn(|i| scales[i / 16] * level(&codebooks::FP4, codes[i]));
}
