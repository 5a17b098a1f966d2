//! Floats to blocks.

use half::{bf16, f16};

use crate::Format;

impl Format {
    /// Encodes whole blocks of finite values. `importance` has one value for each of `row`.
    pub fn encode(self, row: &[f32], importance: Option<&[f32]>, out: &mut [u8]) {
        self.check_lengths(row.len(), out.len());
        assert!(importance.is_none_or(|importance| importance.len() == row.len()));
        for (x, out) in row.chunks_exact(self.block_len()).zip(out.chunks_exact_mut(self.block_bytes())) {
            match self {
                Self::F32 => out.copy_from_slice(&x[0].to_le_bytes()),
                Self::F16 => out.copy_from_slice(&f16::from_f32(x[0].clamp(-65504.0, 65504.0)).to_le_bytes()),
                Self::BF16 => out.copy_from_slice(&bf16::from_f32(x[0]).to_le_bytes()),
                Self::Q8_0 => {
                    let scale = (x.iter().fold(0f32, |peak, x| peak.max(x.abs())) / 127.0).min(65504.0);
                    let inverse = if scale > 0.0 { 1.0 / scale } else { 0.0 };
                    out[..2].copy_from_slice(&f16::from_f32(scale).to_le_bytes());
                    for (code, x) in out[2..].iter_mut().zip(x) {
                        *code = (x * inverse).round() as i8 as u8;
                    }
                }
                _ => panic!("there is no encoder for {self}"),
            }
        }
    }
}
