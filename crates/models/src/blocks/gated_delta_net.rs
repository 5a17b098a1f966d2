//! Gated DeltaNet (Yang et al., 2024): linear attention by the gated delta rule, up to the output projection.

use ingle_graph::{Activation, LinearRecurrence, Value};

use super::MAX_HEAD_SIZE;
use crate::{
    ModelError,
    net::{Net, NormKind},
    rearrange::Runs,
};

/// The sizes of a Gated DeltaNet layer, which GGUF stores under Mamba's `ssm.*` keys.
pub struct GatedDeltaNet {
    key_heads: usize,
    key_size: usize,
    value_heads: usize,
    value_size: usize,
}

impl GatedDeltaNet {
    pub fn load(net: &Net) -> Result<Self, ModelError> {
        let key_heads = net.size("ssm.group_count")?;
        let key_size = net.size("ssm.state_size")?;
        let value_heads = net.size("ssm.time_step_rank")?;
        let inner = net.size("ssm.inner_size")?;
        if key_size > LinearRecurrence::MAX_KEY_SIZE {
            Err(net.bad_value("ssm.state_size", key_size, format!("at most {}", LinearRecurrence::MAX_KEY_SIZE)))
        } else if !value_heads.is_multiple_of(key_heads) {
            Err(net.bad_value("ssm.group_count", key_heads, format!("a divisor of the {value_heads} value heads")))
        } else if !inner.is_multiple_of(value_heads) || inner / value_heads > MAX_HEAD_SIZE {
            Err(net.bad_value(
                "ssm.inner_size",
                inner,
                format!("{value_heads} heads of up to {MAX_HEAD_SIZE} elements"),
            ))
        } else {
            Ok(Self { key_heads, key_size, value_heads, value_size: inner / value_heads })
        }
    }

    pub fn apply(&self, net: &mut Net, input: Value) -> Result<Value, ModelError> {
        let &Self { key_heads, key_size, value_heads, value_size } = self;
        let qkv = net.linear("attn_qkv", input, (2 * key_heads * key_size) + value_heads * value_size)?;
        let gate = net.linear("attn_gate", input, value_heads * value_size)?;
        let beta = net.linear("ssm_beta", input, value_heads)?;
        let decay = net.linear("ssm_alpha", input, value_heads)?;
        let bias = net.vector("ssm_dt.bias", value_heads)?;
        let decay = net.bias(decay, bias);

        let convolved = net.convolve("ssm_conv1d", qkv, "ssm.conv_kernel")?;
        let qkv = net.activate(convolved, Activation::Silu);
        let rates = net.vector("ssm_a", value_heads)?;
        let output = net.delta([qkv, decay, beta], rates, key_heads, key_size);
        let normed = net.norm_parts(NormKind::RmsNorm, "ssm_norm", output, value_size)?;
        Ok(net.gated(gate, normed))
    }

    /// GGUF's order for `length` rows or columns that end with `size` for each value head.
    ///
    /// A folder groups the value heads by their key head, where GGUF interleaves the groups.
    fn gguf_order(&self, length: usize, size: usize) -> Runs {
        let first = length.saturating_sub(self.value_heads * size);
        let group_size = self.value_heads / self.key_heads;
        if group_size == 1 || length < self.value_heads * size {
            return std::iter::once(0..length).collect();
        }
        let start = |head: usize| first + (head % self.key_heads * group_size + head / self.key_heads) * size;
        std::iter::once(0..first).chain((0..self.value_heads).map(|head| start(head)..start(head) + size)).collect()
    }

    /// Reorders `length` rows or columns that end with the value heads, from a folder's order to GGUF's.
    pub fn reorder_values(net: &Net, length: usize) -> Result<Runs, ModelError> {
        let layer = Self::load(net)?;
        Ok(layer.gguf_order(length, layer.value_size))
    }

    /// Reorders `length` rows that are one for each value head, from a folder's order to GGUF's.
    pub fn reorder_heads(net: &Net, length: usize) -> Result<Runs, ModelError> {
        Ok(Self::load(net)?.gguf_order(length, 1))
    }
}
