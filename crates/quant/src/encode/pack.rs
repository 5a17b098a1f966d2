//! A tile's encoding to bytes: the inverse of each function in `decode.rs`.

use std::array::from_fn;

use half::f16;

use super::search::Encoding;
use crate::Format;
use crate::bits::pack;
use crate::decode::{TQ1_RUNS, Tq1Run};

/// Writes block `number` of a tile.
pub fn block(format: Format, tile: &Encoding, number: usize, out: &mut [u8]) {
    match format {
        Format::F32 | Format::F16 | Format::BF16 | Format::Q8_0 => unreachable!("{format} needs no search"),
        Format::Q1_0 => consecutive::<1, 128>(tile, number, out),
        Format::Q2_0 => consecutive::<2, 64>(tile, number, out),
        Format::Q4_0 | Format::Q4_1 | Format::Q5_0 | Format::Q5_1 | Format::IQ4_NL => small(format, tile, number, out),
        Format::MXFP4 => fp4::<16, 32>(tile, number, out),
        Format::NVFP4 => fp4::<8, 64>(tile, number, out),
        Format::Q2_K => q2_k(tile, out),
        Format::Q3_K => q3_k(tile, out),
        Format::Q4_K | Format::Q5_K => q4_k_or_q5_k(format, tile, out),
        Format::Q6_K => q6_k(tile, out),
        Format::IQ1_S => iq1_s(tile, out),
        Format::IQ1_M => iq1_m(tile, out),
        Format::IQ2_XXS => iq2_xxs(tile, out),
        Format::IQ2_XS => iq2_xs(tile, out),
        Format::IQ2_S => iq2_s(tile, out),
        Format::IQ3_XXS => iq3_xxs(tile, out),
        Format::IQ3_S => iq3_s(tile, out),
        Format::IQ4_XS => iq4_xs(tile, out),
        Format::TQ1_0 => tq1_0(tile, out),
        Format::TQ2_0 => {
            pack::<2, 32>(&tile.bytes::<256>(0), out);
            put(out, 64, half(tile.unit.scale));
        }
    }
}

impl Encoding {
    /// The codes of block `number`, for formats whose codes fit a byte.
    fn bytes<const N: usize>(&self, number: usize) -> [u8; N] {
        let codes = &self.codes.as_chunks::<N>().0[number];
        from_fn(|i| codes[i] as u8)
    }

    /// The multipliers of the scale plus `bias`, with any fraction dropped.
    fn multipliers<const N: usize>(&self, bias: i16) -> [u8; N] {
        from_fn(|i| (self.subs[i].scale as i16 + bias) as u8)
    }

    /// The grid indices of `N` equal groups.
    fn indices<const N: usize>(&self) -> [u16; N] {
        from_fn(|group| self.codes[group * 256 / N] >> 1)
    }

    /// The sign or shift bits of each eight weights.
    fn signs(&self) -> [u8; 32] {
        from_fn(|group| (0..8).map(|i| (self.codes[8 * group + i] as u8 & 1) << i).sum())
    }

    /// For each 32 weights, four sets of seven signs and then the multiplier.
    fn sign_words(&self) -> [u32; 8] {
        let signs = self.signs();
        let multipliers = self.multipliers::<8>(0);
        from_fn(|sub| (0..4).rfold(multipliers[sub].into(), |word, i| word << 7 | u32::from(signs[4 * sub + i] & 127)))
    }
}

fn half(value: f32) -> u16 {
    f16::from_f32(value.clamp(-65504.0, 65504.0)).to_bits()
}

fn put(out: &mut [u8], at: usize, word: u16) {
    out[at..at + 2].copy_from_slice(&word.to_le_bytes());
}

fn above<const N: usize>(codes: &[u8; N], bits: u32) -> [u8; N] {
    from_fn(|i| codes[i] >> bits)
}

fn low_bytes<const N: usize>(indices: [u16; N]) -> [u8; N] {
    indices.map(|index| index as u8)
}

fn high_bytes<const N: usize>(indices: [u16; N]) -> [u8; N] {
    indices.map(|index| (index >> 8) as u8)
}

/// The formats that have a scale and then `N` codes in column order.
fn consecutive<const BITS: usize, const N: usize>(tile: &Encoding, number: usize, out: &mut [u8]) {
    put(out, 0, half(tile.subs[number * N / 32].scale));
    pack::<BITS, 1>(&tile.bytes::<N>(number), &mut out[2..]);
}

/// The formats of 32 weights: a scale, perhaps an offset, perhaps fifth bits, and the low four bits.
fn small(format: Format, tile: &Encoding, number: usize, out: &mut [u8]) {
    let codes = tile.bytes::<32>(number);
    let line = tile.subs[number];
    let low_at = out.len() - 16;
    put(out, 0, half(line.scale));
    if matches!(format, Format::Q4_1 | Format::Q5_1) {
        put(out, 2, half(line.offset));
    }
    if matches!(format, Format::Q5_0 | Format::Q5_1) {
        pack::<1, 1>(&above(&codes, 4), &mut out[low_at - 4..]);
    }
    pack::<4, 16>(&codes, &mut out[low_at..]);
}

fn fp4<const STRIDE: usize, const N: usize>(tile: &Encoding, number: usize, out: &mut [u8]) {
    let (scales, out) = out.split_at_mut(N / STRIDE / 2);
    for (byte, sub) in scales.iter_mut().zip(&tile.subs[number * N / STRIDE / 2..]) {
        *byte = sub.scale as u8;
    }
    // The search counts up from the lowest level; the format stores a sign bit and a magnitude.
    let codes = tile.bytes::<N>(number).map(|place| if place < 7 { 15 - place } else { (place - 7).min(7) });
    pack::<4, STRIDE>(&codes, out);
}

fn q2_k(tile: &Encoding, out: &mut [u8]) {
    for (byte, sub) in out.iter_mut().zip(&tile.subs) {
        *byte = sub.scale as u8 | (sub.offset as u8) << 4;
    }
    pack::<2, 32>(&tile.bytes::<256>(0), &mut out[16..]);
    put(out, 80, half(tile.unit.scale));
    put(out, 82, half(-tile.unit.offset));
}

fn q3_k(tile: &Encoding, out: &mut [u8]) {
    let codes = tile.bytes::<256>(0);
    let multipliers = tile.multipliers::<16>(32);
    pack::<1, 32>(&above(&codes, 2), out);
    pack::<2, 32>(&codes, &mut out[32..]);
    pack::<4, 8>(&multipliers, &mut out[96..]);
    pack::<2, 4>(&above(&multipliers, 4), &mut out[104..]);
    put(out, 108, half(tile.unit.scale));
}

fn q4_k_or_q5_k(format: Format, tile: &Encoding, out: &mut [u8]) {
    put(out, 0, half(tile.unit.scale));
    put(out, 2, half(-tile.unit.offset));
    let codes = tile.bytes::<256>(0);
    let multipliers = tile.multipliers::<8>(0);
    let low_at = out.len() - 128;
    let mins: [u8; 8] = from_fn(|i| tile.subs[i].offset as u8);
    for i in 0..4 {
        out[4 + i] = multipliers[i] | multipliers[i + 4] >> 4 << 6;
        out[8 + i] = mins[i] | mins[i + 4] >> 4 << 6;
        out[12 + i] = multipliers[i + 4] & 15 | mins[i + 4] << 4;
    }
    if format == Format::Q5_K {
        pack::<1, 32>(&above(&codes, 4), &mut out[16..]);
    }
    pack::<4, 32>(&codes, &mut out[low_at..]);
}

fn q6_k(tile: &Encoding, out: &mut [u8]) {
    let codes = tile.bytes::<256>(0);
    pack::<4, 64>(&codes, out);
    pack::<2, 32>(&above(&codes, 4), &mut out[128..]);
    out[192..208].copy_from_slice(&tile.multipliers::<16>(0));
    put(out, 208, half(tile.unit.scale));
}

fn iq4_xs(tile: &Encoding, out: &mut [u8]) {
    let multipliers = tile.multipliers::<8>(32);
    put(out, 0, half(tile.unit.scale));
    pack::<2, 1>(&above(&multipliers, 4), &mut out[2..]);
    pack::<4, 1>(&multipliers, &mut out[4..]);
    pack::<4, 16>(&tile.bytes::<256>(0), &mut out[8..]);
}

fn tq1_0(tile: &Encoding, out: &mut [u8]) {
    for Tq1Run { bytes, weights } in TQ1_RUNS {
        let stride = bytes.len();
        let codes = &tile.codes[weights];
        for (i, byte) in out[bytes].iter_mut().enumerate() {
            let digits = (0..5).fold(0, |high, place| 3 * high + codes.get(i + place * stride).unwrap_or(&0));
            *byte = (digits * 256).div_ceil(243) as u8;
        }
    }
    put(out, 52, half(tile.unit.scale));
}

// The grid formats multiply by `2 × m + 1`, which the search sees as `m + ½` times a unit twice as large.

/// Four 3-bit fields below a 4-bit one.
fn threes(fields: &[u8], top: u16) -> u16 {
    fields[..4].iter().rfold(top & 15, |word, &field| word << 3 | u16::from(field))
}

fn iq1_s(tile: &Encoding, out: &mut [u8]) {
    let indices = tile.indices::<32>();
    let shifts = tile.signs();
    put(out, 0, half(tile.unit.scale / 2.0));
    out[2..34].copy_from_slice(&low_bytes(indices));
    for (sub, multiplier) in tile.multipliers::<8>(0).into_iter().enumerate() {
        put(out, 34 + 2 * sub, threes(&high_bytes(indices)[4 * sub..], (multiplier | shifts[4 * sub] & 8).into()));
    }
}

fn iq1_m(tile: &Encoding, out: &mut [u8]) {
    let indices = tile.indices::<32>();
    let shifts = tile.signs();
    let multipliers = tile.multipliers::<16>(0);
    out[..32].copy_from_slice(&low_bytes(indices));
    pack::<4, 1>(&from_fn::<_, 32, _>(|i| (indices[i] >> 8) as u8 | shifts[i] & 8), &mut out[32..]);
    for i in 0..4 {
        put(out, 48 + 2 * i, threes(&multipliers[4 * i..], half(tile.unit.scale / 2.0) >> (4 * i)));
    }
}

fn iq2_xxs(tile: &Encoding, out: &mut [u8]) {
    let indices = low_bytes(tile.indices::<32>());
    put(out, 0, half(tile.unit.scale * 4.0));
    for ((out, indices), word) in out[2..].chunks_exact_mut(8).zip(indices.chunks_exact(4)).zip(tile.sign_words()) {
        out[..4].copy_from_slice(indices);
        out[4..].copy_from_slice(&word.to_le_bytes());
    }
}

fn iq2_xs(tile: &Encoding, out: &mut [u8]) {
    put(out, 0, half(tile.unit.scale * 4.0));
    for (group, (index, signs)) in tile.indices::<32>().into_iter().zip(tile.signs()).enumerate() {
        put(out, 2 + 2 * group, index | u16::from(signs) << 9);
    }
    pack::<4, 1>(&tile.multipliers::<16>(0), &mut out[66..]);
}

fn iq2_s(tile: &Encoding, out: &mut [u8]) {
    let indices = tile.indices::<32>();
    put(out, 0, half(tile.unit.scale * 4.0));
    out[2..34].copy_from_slice(&low_bytes(indices));
    out[34..66].copy_from_slice(&tile.signs());
    pack::<2, 1>(&high_bytes(indices), &mut out[66..]);
    pack::<4, 1>(&tile.multipliers::<16>(0), &mut out[74..]);
}

fn iq3_xxs(tile: &Encoding, out: &mut [u8]) {
    put(out, 0, half(tile.unit.scale * 2.0));
    out[2..66].copy_from_slice(&low_bytes(tile.indices::<64>()));
    out[66..].copy_from_slice(tile.sign_words().map(u32::to_le_bytes).as_flattened());
}

fn iq3_s(tile: &Encoding, out: &mut [u8]) {
    let indices = tile.indices::<64>();
    put(out, 0, half(tile.unit.scale / 2.0));
    out[2..66].copy_from_slice(&low_bytes(indices));
    pack::<1, 1>(&high_bytes(indices), &mut out[66..]);
    out[74..106].copy_from_slice(&tile.signs());
    pack::<4, 1>(&tile.multipliers::<8>(0), &mut out[106..]);
}
