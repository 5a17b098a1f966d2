//! Mamba-2 (Dao and Gu, 2024): a selective state space layer, up to the output projection.

use ingle_graph::{Activation, Operand, Stage, Update, Value, Weight};
use serde_json::Value as Json;

use super::ssm_sizes::SsmSizes;
use crate::{
    ModelError, Stored,
    folder::{Config, View},
    net::Net,
};

/// A Mamba-2 layer.
pub struct Mamba2 {
    sizes: SsmSizes,
}

impl Mamba2 {
    /// The view of a vector with an element for each head, of which GGUF has each in a row of its own.
    pub const BY_HEAD: View = View::Other(|net, vector| Ok(in_rows(vector, SsmSizes::load(net)?.value_heads)));
    /// The view of the norm's gain, of which GGUF has a row for each group.
    pub const BY_GROUP: View = View::Other(|net, vector| Ok(in_rows(vector, SsmSizes::load(net)?.key_heads)));

    pub fn load(net: &Net) -> Result<Self, ModelError> {
        Ok(Self { sizes: SsmSizes::load(net)? })
    }

    pub fn apply(&self, net: &mut Net, input: Value) -> Result<Value, ModelError> {
        let SsmSizes { key_heads: groups, key_size: state_size, value_heads: heads, value_size } = self.sizes;
        let inner = heads * value_size;
        let [gate, xbc, dt] = net.split_linear("ssm_in", input, [inner, inner + 2 * groups * state_size, heads])?;
        let dt_bias = net.vector("ssm_dt.bias", heads)?;
        let dt = net.bias(dt, dt_bias);

        let convolved = net.convolve("ssm_conv1d", xbc, "ssm.conv_kernel")?;
        let xbc = net.activate(convolved, Activation::Silu);
        let rates = net.elements("ssm_a", &[1, heads])?;
        let update = Update::Mamba2 { skips: net.elements("ssm_d", &[1, heads])? };
        let output = net.linear_recurrence([xbc, dt], update, rates, groups, state_size);
        let gated = net.gated(gate, output);
        group_norm(net, gated, groups)
    }

    /// Refuses a config that clamps the time steps, which GGUF has no key for.
    pub fn require_unclamped(config: Config, key: &str) -> Result<(), ModelError> {
        let is_unbounded = |limit: &Json| limit.is_null() || limit["__float__"] == "Infinity";
        match config.list(key, 2)? {
            Some(limits) if limits[0].as_f64() != Some(0.0) || !is_unbounded(&limits[1]) => {
                Err(ModelError::Unsupported(format!("{key} = [{}, {}]", limits[0], limits[1])))
            }
            _ => Ok(()),
        }
    }
}

/// An RMSNorm of each of so many `groups` of columns, with a gain for every column.
fn group_norm(net: &mut Net, input: Value, groups: usize) -> Result<Value, ModelError> {
    if groups == 1 {
        return net.rms_norm("ssm_norm", input);
    }
    let group_size = net.width(input) / groups;
    let gain = net.elements("ssm_norm.weight", &[group_size, groups])?;
    let normed = net.rms_norm_with(vec![1.0; group_size].into(), input)?;
    Ok(net.stage("ssm_norm", normed, Stage::Multiply(Operand::Vector(gain))))
}

/// Cuts a vector into so many `rows`. Any other tensor is left as it is, for building to refuse.
fn in_rows(tensor: Stored, rows: usize) -> Stored {
    let Stored { shape, weight } = &tensor;
    match shape[..] {
        [len] if len.is_multiple_of(rows) && weight.format.is_float() => Stored {
            shape: vec![len / rows, rows],
            weight: Weight::new(&weight.name, weight.format, [1, rows, len / rows], &weight.matrices[0]),
        },
        _ => tensor,
    }
}
