//! Linear attention by the gated delta rule, up to its output projection.

use ingle_graph::{Activation, Delta, Value};

use super::MAX_HEAD_SIZE;
use crate::{
    Fault,
    net::{Net, Norming},
    rearrange::Runs,
};

/// GGUF describes these layers with the keys that it has for Mamba.
pub struct GatedDelta {
    key_heads: usize,
    key_size: usize,
    value_heads: usize,
    value_size: usize,
}

impl GatedDelta {
    pub fn load(net: &Net) -> Result<Self, Fault> {
        let (key_heads, key_size) = (net.size("ssm.group_count")?, net.size("ssm.state_size")?);
        let (value_heads, inner) = (net.size("ssm.time_step_rank")?, net.size("ssm.inner_size")?);
        if key_size > Delta::MAX_KEY_SIZE {
            Err(net.bad_value("ssm.state_size", key_size, format!("at most {}", Delta::MAX_KEY_SIZE)))
        } else if !value_heads.is_multiple_of(key_heads) {
            Err(net.bad_value("ssm.group_count", key_heads, format!("a divisor of the {value_heads} value heads")))
        } else if !inner.is_multiple_of(value_heads) || inner / value_heads > MAX_HEAD_SIZE {
            Err(net.bad_value("ssm.inner_size", inner, format!("{value_heads} heads of up to {MAX_HEAD_SIZE} numbers")))
        } else {
            Ok(Self { key_heads, key_size, value_heads, value_size: inner / value_heads })
        }
    }

    pub fn apply(&self, net: &mut Net, input: Value) -> Result<Value, Fault> {
        let &Self { key_heads, key_size, value_heads, value_size } = self;
        let heads = net.linear("attn_qkv", input, (2 * key_heads * key_size) + value_heads * value_size)?;
        let gate = net.linear("attn_gate", input, value_heads * value_size)?;
        let beta = net.linear("ssm_beta", input, value_heads)?;
        let (decay, bias) = (net.linear("ssm_alpha", input, value_heads)?, net.vector("ssm_dt.bias", value_heads)?);
        let decay = net.bias(decay, bias);

        let mixed = net.convolve("ssm_conv1d", heads, "ssm.conv_kernel")?;
        let (heads, rates) = (net.activate(mixed, Activation::Silu), net.vector("ssm_a", value_heads)?);
        let recalled = net.delta([heads, decay, beta], rates, key_heads, key_size);
        let normed = net.norm_parts(Norming::Rms, "ssm_norm", recalled, value_size)?;
        Ok(net.gated(gate, normed))
    }

    /// A folder has the value heads of each key head together, where GGUF deals them out to the key heads in turn.
    /// This gives GGUF's order for `length` rows or columns that end with `size` for each value head.
    fn dealt(&self, length: usize, size: usize) -> Runs {
        let (first, each) = (length.saturating_sub(self.value_heads * size), self.value_heads / self.key_heads);
        if each == 1 || length < self.value_heads * size {
            return std::iter::once(0..length).collect();
        }
        let start = |head: usize| first + (head % self.key_heads * each + head / self.key_heads) * size;
        std::iter::once(0..first).chain((0..self.value_heads).map(|head| start(head)..start(head) + size)).collect()
    }

    /// For a view of something that ends with the value heads.
    pub fn values(net: &Net, length: usize) -> Result<Runs, Fault> {
        Self::load(net).map(|own| own.dealt(length, own.value_size))
    }

    /// For a view of something with a number for each value head.
    pub fn heads(net: &Net, length: usize) -> Result<Runs, Fault> {
        Self::load(net).map(|own| own.dealt(length, 1))
    }
}
