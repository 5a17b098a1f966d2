//! Weights that follow from a tensor's name. `crates/models/tests/fixtures/weights.py` computes the same ones.

/// A tensor as a safetensors folder has it.
#[derive(Clone, Debug)]
pub struct Tensor {
    /// The tensor's name, such as `model.norm.weight`.
    pub name: String,
    /// The shape, outermost dimension first.
    pub shape: Vec<usize>,
    /// The elements, row after row.
    pub values: Vec<f32>,
}

impl Tensor {
    /// A tensor whose elements follow from its name. Each has eight significant bits at most, so BF16, F16 and F32 all hold it exactly.
    ///
    /// A matrix keeps the size of its input, so that every part of a model has a say in the logits.
    pub fn seeded(name: impl Into<String>, shape: &[usize]) -> Self {
        let name = name.into();
        let seed = name.bytes().fold(0, |seed, byte| mix(seed + u64::from(byte)) >> 1);
        let value = |index: usize| {
            let byte = (mix(seed + index as u64) >> 56) as u8;
            match shape {
                _ if name.ends_with("_blocks") => f32::from(byte),
                _ if name.ends_with("_scales") => f32::from(122 + byte % 3),
                [] if name.ends_with("_min") => -f32::from(64 + byte / 2) / 64.0,
                [] if name.ends_with("_max") => f32::from(64 + byte / 2) / 64.0,
                [_] if name.ends_with(".weight") || name.ends_with("_scalar") => f32::from(64 + byte / 2) / 128.0,
                [_] => f32::from(byte as i8) / 256.0,
                _ => f32::from(byte as i8) / (64 << (shape.last().unwrap_or(&1).ilog2() / 2)) as f32,
            }
        };
        Self { values: (0..shape.iter().product()).map(value).collect(), shape: shape.to_vec(), name }
    }

    /// Whether the tensor is stored as bytes, being the codes or the exponents of an MXFP4 matrix.
    pub fn is_bytes(&self) -> bool {
        self.name.ends_with("_blocks") || self.name.ends_with("_scales")
    }
}

fn mix(number: u64) -> u64 {
    (0..3).fold(number, |number, _| (number ^ number >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}
