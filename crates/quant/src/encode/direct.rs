//! The formats that need no search: floats and Q8_0.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::lanes::{Lanes, ROUNDER};

#[inline(always)]
pub fn to_f32(row: &[f32], out: &mut [u8]) {
    for (out, value) in out.as_chunks_mut().0.iter_mut().zip(row) {
        *out = value.to_le_bytes();
    }
}

#[inline(always)]
pub fn to_f16(row: &[f32], out: &mut [u8]) {
    let mut clamped = [0.0; 256];
    let mut halves = [f16::ZERO; 256];
    let limit = f16::MAX.to_f32_const();
    for (row, out) in row.chunks(256).zip(out.as_chunks_mut().0.chunks_mut(256)) {
        for (clamped, value) in clamped.iter_mut().zip(row) {
            *clamped = value.clamp(-limit, limit);
        }
        halves[..row.len()].convert_from_f32_slice(&clamped[..row.len()]);
        for (out, half) in out.iter_mut().zip(&halves) {
            *out = half.to_le_bytes();
        }
    }
}

#[inline(always)]
pub fn to_bf16(row: &[f32], out: &mut [u8]) {
    let limit = bf16::MAX.to_f32_const();
    for (out, value) in out.as_chunks_mut().0.iter_mut().zip(row) {
        *out = bf16::from_f32(value.clamp(-limit, limit)).to_le_bytes();
    }
}

/// Quantizes to Q8_0: a block's largest magnitude becomes 127, and halves round away from zero.
#[inline(always)]
pub fn to_q8_0<V: Lanes>(row: &[f32], out: &mut [u8]) {
    for (block, out) in row.as_chunks::<32>().0.iter().zip(out.as_chunks_mut::<34>().0) {
        let mut peak = V::splat(0.0);
        for &eight in block.as_chunks().0 {
            peak = peak.max(V::load(eight).abs());
        }
        let scale = (peak.furthest().array()[0] / 127.0).min(f16::MAX.to_f32_const());
        let inverse = V::splat(if scale.is_normal() { 1.0 / scale } else { 0.0 });
        out[..2].copy_from_slice(&f16::from_f32(scale).to_le_bytes());
        for (&eight, out) in block.as_chunks().0.iter().zip(out[2..].as_chunks_mut::<8>().0) {
            // Setting the lowest bit moves a tie just past the half, and carries no other value across one.
            let exact = (V::load(eight) * inverse).clamp(-127.0, 127.0) | V::bits(1);
            for (code, value) in out.iter_mut().zip((exact + V::splat(ROUNDER)).array()) {
                *code = value.to_bits() as u8;
            }
        }
    }
}
