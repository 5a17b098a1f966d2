//! A user's RoPE settings, written over a model's keys.

use ingle_gguf::Value;

use super::{EXT_FACTOR, RAMP_CONTEXT, STRETCHES_CONTEXT};
use crate::{Error, ModelError, Source, net::Net};

/// How RoPE is stretched over a longer context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RopeScaling {
    /// No scaling, whatever the scale.
    None,
    /// Every frequency is divided by the scale (position interpolation).
    Linear,
    /// YaRN (Peng et al., 2023): only the low frequencies are divided by the scale.
    Yarn,
}

/// RoPE settings in place of a model's own. Sliding-window layers that have a RoPE of their own, as Gemma's do, keep it.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct RopeOverrides {
    /// The kind of scaling. A model that names none scales linearly.
    pub scaling: Option<RopeScaling>,
    /// How many times longer the context gets. The default context grows to that many times the original one.
    pub scale: Option<f32>,
    /// The base of the frequencies, theta.
    pub freq_base: Option<f32>,
    /// The context that YaRN takes the model to have been trained on.
    pub yarn_original_context: Option<usize>,
    /// How far YaRN leaves the high frequencies unscaled. 0 is linear scaling, and any other value turns YaRN on.
    pub yarn_ext_factor: Option<f32>,
    /// Multiplies rotated queries and keys, on top of YaRN's own correction and with any kind of scaling.
    pub yarn_attn_factor: Option<f32>,
    /// YaRN leaves a pair unscaled that rotates more often than this in the original context. Usually 32.
    pub yarn_beta_fast: Option<f32>,
    /// YaRN fully scales a pair that rotates less often than this in the original context. Usually 1.
    pub yarn_beta_slow: Option<f32>,
}

impl RopeOverrides {
    /// Writes the settings into the keys of `source`, and warns of those that its kind of scaling has no use for.
    #[doc(hidden)]
    pub fn apply(&self, source: &mut Source) -> Result<(), Error> {
        let keys = self.check().and_then(|()| self.keys(source)).map_err(|error| error.at(&source.path))?;
        for (key, value) in keys {
            source.metadata.set(key, value);
        }
        Ok(())
    }

    fn check(&self) -> Result<(), ModelError> {
        let positive = [
            ("the RoPE scale", self.scale),
            ("the RoPE frequency base", self.freq_base),
            ("YaRN's original context", self.yarn_original_context.map(|tokens| tokens as f32)),
            ("YaRN's attention factor", self.yarn_attn_factor),
            ("YaRN's fast beta", self.yarn_beta_fast),
            ("YaRN's slow beta", self.yarn_beta_slow),
        ];
        for (name, value) in positive {
            if let Some(value) = value
                && !(value.is_finite() && value > 0.0)
            {
                return Err(ModelError::bad_value(name, value, "a positive number"));
            }
        }
        match self.yarn_ext_factor {
            Some(factor) if !(0.0..=1.0).contains(&factor) => {
                Err(ModelError::bad_value("YaRN's extrapolation factor", factor, "from 0 to 1"))
            }
            _ => Ok(()),
        }
    }

    /// The `rope.scaling.type` that results from these settings and the model's `own`.
    fn scaling_type<'a>(&self, own: &'a str) -> &'a str {
        let named = match self.scaling {
            Some(RopeScaling::None) => "none",
            Some(RopeScaling::Linear) => "linear",
            Some(RopeScaling::Yarn) => "yarn",
            None if own == "longrope" && self.scale.is_some() => "linear",
            None => own,
        };
        match (named, self.yarn_ext_factor) {
            ("linear" | "yarn", Some(0.0)) => "linear",
            ("linear" | "yarn", Some(_)) => "yarn",
            _ => named,
        }
    }

    fn keys(&self, source: &Source) -> Result<Vec<(String, Value)>, ModelError> {
        let net = Net::without_tensors(&source.metadata, source.metadata.require("general.architecture")?);
        let own_type = net.optional("rope.scaling.type")?.unwrap_or("linear");
        let scaling_type = self.scaling_type(own_type);
        let own_scale = net.factor("rope.scaling.factor")?.or(net.factor("rope.scale_linear")?);
        self.warn_of_unused(scaling_type, self.scale.or(own_scale).unwrap_or(1.0));

        let own_attn_factor = net.factor("rope.scaling.attn_factor")?.unwrap_or(1.0);
        let keys = [
            ("rope.scaling.type", (scaling_type != own_type).then(|| scaling_type.into())),
            ("rope.scaling.factor", self.scale.map(Value::F32)),
            (STRETCHES_CONTEXT, self.scale.map(|_| Value::Bool(true))),
            ("rope.freq_base", self.freq_base.map(Value::F32)),
            (RAMP_CONTEXT, self.yarn_original_context.map(|tokens| Value::U64(tokens as u64))),
            (EXT_FACTOR, self.yarn_ext_factor.map(Value::F32)),
            ("rope.scaling.attn_factor", self.yarn_attn_factor.map(|factor| Value::F32(factor * own_attn_factor))),
            ("rope.scaling.yarn_beta_fast", self.yarn_beta_fast.map(Value::F32)),
            ("rope.scaling.yarn_beta_slow", self.yarn_beta_slow.map(Value::F32)),
        ];
        Ok(keys.into_iter().filter_map(|(key, value)| Some((net.full_key(key), value?))).collect())
    }

    fn warn_of_unused(&self, scaling_type: &str, scale: f32) {
        let shapes_ramp =
            self.yarn_original_context.is_some() || self.yarn_beta_fast.is_some() || self.yarn_beta_slow.is_some();
        let asks_to_scale = matches!(self.scaling, Some(RopeScaling::Linear | RopeScaling::Yarn));
        if scaling_type == "none" && (self.scale.is_some() || self.yarn_ext_factor.is_some()) {
            tracing::warn!("The RoPE scale has no effect, as the scaling is \"none\". Choose linear or yarn.");
        } else if scale == 1.0 && (asks_to_scale || shapes_ramp || self.yarn_ext_factor.is_some()) {
            tracing::warn!("The RoPE scaling has no effect, as the scale is 1. Give a scale too.");
        } else if scaling_type != "yarn" && shapes_ramp {
            tracing::warn!("YaRN's settings have no effect, as the RoPE scaling is \"{scaling_type}\". Choose yarn.");
        }
    }
}
