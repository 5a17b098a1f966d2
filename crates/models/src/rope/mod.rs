//! Rotary position embeddings (RoPE; Su et al., 2021): the frequencies and their scalings, from GGUF's keys to the op.
//!
//! The arithmetic goes through `libm`, so the frequencies have the same bits on every system.

mod import;
mod overrides;

use std::f64::consts::TAU;

pub use import::{import, import_partial, import_sections, import_whole_score_yarn, parameters};
use ingle_graph::{Rope, RopeLayout};
pub use overrides::{RopeOverrides, RopeScaling};

use crate::{
    ModelError,
    blocks::head_size,
    net::{MAX_SIZE, Net},
};

/// The key for [`Rotary::truncated`].
const TRUNCATED: &str = "rope.scaling.yarn_truncate";
const SECTIONS: &str = "rope.dimension_sections";
/// The key for [`RopeOverrides::yarn_ext_factor`].
const EXT_FACTOR: &str = "ingle.rope.yarn_ext_factor";
/// The key for [`RopeOverrides::yarn_original_context`]. GGUF's own key also sets LongRoPE's switch and the period of
/// Mistral's attention temperature.
const RAMP_CONTEXT: &str = "ingle.rope.yarn_original_context";
/// The key that is true if `context_length` does not yet allow for the scale.
const STRETCHES_CONTEXT: &str = "ingle.rope.stretches_context";

fn base_frequency(base: f64, pair: usize, pairs: usize) -> f64 {
    libm::pow(base, -(pair as f64) / pairs as f64)
}

/// YaRN's attention factor (Peng et al., 2023) for a context that is scaled by `factor`.
pub fn yarn_mscale(factor: f64, mscale: f64) -> f64 {
    1.0 + 0.1 * mscale * libm::log(factor.max(1.0))
}

/// Loads the RoPE of a model that has only one, with its scaling.
pub fn load(net: &mut Net, layout: RopeLayout) -> Result<Rope, ModelError> {
    let mut rope = Rotary::load(net, head_size(net)?, layout, "")?.scaled(net)?;
    if let Some(&[time, height, width, ..]) = net.optional::<&[i32]>(SECTIONS)?
        && net.options.media_width.is_some()
    {
        let axis = if matches!(net.architecture, "qwen2vl" | "glm4") { axis_by_section } else { interleaved_axis };
        rope.axes = Some((0..rope.frequencies.len() as i32).map(|pair| axis(pair, [time, height, width])).collect());
    }
    Ok(rope)
}

/// Whether the model has M-RoPE. Files write sections of 0 for one that has not.
pub fn has_sections(net: &Net) -> Result<bool, ModelError> {
    Ok(net.optional::<&[i32]>(SECTIONS)?.is_some_and(|sections| sections.iter().any(|&pairs| pairs > 0)))
}

/// M-RoPE (Wang et al., 2024): a section of the pairs follows time, the next height, and the rest width.
fn axis_by_section(pair: i32, [time, height, _]: [i32; 3]) -> u8 {
    u8::from(pair >= time) + u8::from(pair >= time.saturating_add(height))
}

/// Interleaved M-RoPE: the pairs follow time, height and width in turn, until the last two sections are used up.
fn interleaved_axis(pair: i32, sections: [i32; 3]) -> u8 {
    if pair / 3 < sections[pair as usize % 3] { (pair % 3) as u8 } else { 0 }
}

/// The keys that say how RoPE is scaled.
struct Scaling<'a> {
    scaling_type: &'a str,
    factor: f64,
    /// The context that the model had before it was scaled.
    original: usize,
    /// The context that YaRN's ramp goes by.
    ramp_context: f64,
}

impl<'a> Scaling<'a> {
    fn load(net: &Net<'a>) -> Result<Self, ModelError> {
        let factor = net.factor("rope.scaling.factor")?.or(net.factor("rope.scale_linear")?);
        let original =
            net.optional_size("rope.scaling.original_context_length")?.unwrap_or(net.size("context_length")?);
        Ok(Self {
            scaling_type: net.optional("rope.scaling.type")?.unwrap_or("linear"),
            factor: factor.map_or(1.0, f64::from),
            original,
            ramp_context: net.optional_size(RAMP_CONTEXT)?.unwrap_or(original) as f64,
        })
    }
}

/// The context that a user's RoPE scale stretches the model to, if there is such a scale.
pub fn stretched_context(net: &Net) -> Result<Option<usize>, ModelError> {
    let Scaling { scaling_type, factor, ramp_context, .. } = Scaling::load(net)?;
    if scaling_type == "none" || net.optional(STRETCHES_CONTEXT)? != Some(true) {
        return Ok(None);
    }
    Ok(Some(((ramp_context * factor) as usize).min(MAX_SIZE)))
}

/// The longest sequence that the graph will suit, if it is to take LongRoPE's short factors. Call it before they are
/// taken.
pub fn short_context(net: &Net) -> Result<Option<usize>, ModelError> {
    if !has_long_rope(net) {
        return Ok(None);
    }
    let original = Scaling::load(net)?.original;
    Ok(if wants_more_than(net, original) { None } else { Some(original) })
}

/// Whether the model has LongRoPE's factors (Ding et al., 2024).
fn has_long_rope(net: &Net) -> bool {
    net.has("rope_factors_long.weight") || net.has("rope_factors_short.weight")
}

fn wants_more_than(net: &Net, tokens: usize) -> bool {
    net.options.context.is_some_and(|context| context > tokens)
}

/// A RoPE before any scaling.
pub struct Rotary {
    head_size: usize,
    layout: RopeLayout,
    pairs: usize,
    base: f64,
    /// Whether YaRN's ramp starts and ends on whole pairs, where the file does not say.
    pub truncated: bool,
}

impl Rotary {
    /// Reads the base and the rotary dimension. `suffix` follows their keys, and is `_swa` for sliding-window layers.
    pub fn load(net: &Net, head_size: usize, layout: RopeLayout, suffix: &str) -> Result<Self, ModelError> {
        let key = format!("rope.dimension_count{suffix}");
        let rotary_dim = net.optional_size(&key)?.unwrap_or(head_size);
        if rotary_dim > head_size || !rotary_dim.is_multiple_of(2) {
            return Err(net.bad_value(&key, rotary_dim, format!("even and at most {head_size}")));
        }
        let base = net.factor(&format!("rope.freq_base{suffix}"))?.map_or(10_000.0, f64::from);
        Ok(Self { head_size, layout, pairs: rotary_dim / 2, base, truncated: true })
    }

    /// The RoPE op with no scaling.
    pub fn unscaled(&self) -> Rope {
        self.with_scaling(1.0, |_| 1.0)
    }

    fn with_scaling(&self, magnitude: f64, frequency_scale: impl Fn(usize) -> f64) -> Rope {
        let frequency = |pair: usize| (base_frequency(self.base, pair, self.pairs) * frequency_scale(pair)) as f32;
        let frequencies = (0..self.pairs).map(frequency).collect();
        Rope { head_size: self.head_size, layout: self.layout, frequencies, magnitude: magnitude as f32, axes: None }
    }

    /// The RoPE op with the scaling that the model's keys and tensors give. Call it outside any layer.
    pub fn scaled(&self, net: &mut Net) -> Result<Rope, ModelError> {
        let pairs = self.pairs as f64;
        let rotary_dim = 2.0 * self.pairs as f64;
        let number = |key: &str, default: f64| Ok::<_, ModelError>(net.factor(key)?.map_or(default, f64::from));
        let Scaling { scaling_type, factor, original, ramp_context } = Scaling::load(net)?;
        let mut magnitude = number("rope.scaling.attn_factor", 1.0)?;
        let extrapolation = if scaling_type == "yarn" { number(EXT_FACTOR, 1.0)? } else { 1.0 };

        // The pairs from `ramp.end` on are interpolated by `factor`, those up to `ramp.start` are kept, and the rest
        // are blended.
        let ramp = match scaling_type {
            "none" | "longrope" => rotary_dim..rotary_dim,
            "linear" => -1.0..0.0,
            "yarn" => {
                let correction_pair =
                    |rotations: f64| pairs * libm::log(ramp_context / (rotations * TAU)) / libm::log(self.base);
                let mut first = correction_pair(number("rope.scaling.yarn_beta_fast", 32.0)?);
                let mut last = correction_pair(number("rope.scaling.yarn_beta_slow", 1.0)?);
                if net.optional(TRUNCATED)?.unwrap_or(self.truncated) {
                    first = first.floor();
                    last = last.ceil();
                }
                magnitude *= yarn_mscale(factor, 1.0);
                first.max(0.0)..last.min(rotary_dim - 1.0)
            }
            other => return Err(ModelError::Unsupported(format!("the RoPE scaling \"{other}\""))),
        };
        let divisors = if has_long_rope(net) {
            let long = net.vector("rope_factors_long.weight", self.pairs)?;
            let short = net.vector("rope_factors_short.weight", self.pairs)?;
            Some(if wants_more_than(net, original) { long } else { short })
        } else {
            net.optional_vector("rope_freqs.weight", self.pairs)?
        };
        Ok(self.with_scaling(magnitude, |pair| {
            let interpolated = ((pair as f64 - ramp.start) / (ramp.end - ramp.start).max(0.001)).clamp(0.0, 1.0);
            let interpolated = interpolated + (1.0 - interpolated) * (1.0 - extrapolation);
            (1.0 - interpolated + interpolated / factor)
                / divisors.as_ref().map_or(1.0, |divisors| f64::from(divisors[pair]))
        }))
    }
}
