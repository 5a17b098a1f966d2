//! Gated DeltaNet (Yang et al., 2024): linear attention by the gated delta rule, up to the output projection.

use ingle_graph::{Activation, Value};

use super::ssm_sizes::SsmSizes;
use crate::{
    ModelError,
    net::{Net, NormKind},
    rearrange::{Runs, split_runs},
};

/// A Gated DeltaNet layer.
pub struct GatedDeltaNet {
    sizes: SsmSizes,
}

/// A layer's projections of its input.
struct Projections {
    qkv: Value,
    gate: Value,
    beta: Value,
    decay: Value,
}

impl GatedDeltaNet {
    pub fn load(net: &Net) -> Result<Self, ModelError> {
        Ok(Self { sizes: SsmSizes::load(net)? })
    }

    pub fn apply(&self, net: &mut Net, input: Value) -> Result<Value, ModelError> {
        let SsmSizes { key_heads, key_size, value_heads, value_size } = self.sizes;
        // Qwen3-Next's files, which alone have this tensor, keep a folder's order of the value heads.
        let is_grouped = net.has("ssm_ba.weight");
        let Projections { qkv, gate, beta, decay } = self.project(net, input)?;
        let bias = net.vector("ssm_dt.bias", value_heads)?;
        let decay = net.bias(decay, bias);

        let convolved = net.convolve("ssm_conv1d", qkv, "ssm.conv_kernel")?;
        let qkv = net.activate(convolved, Activation::Silu);
        let rates = net.vector("ssm_a", value_heads)?;
        let output = if is_grouped {
            let repeated = net.slice(qkv, self.with_key_heads_repeated());
            net.delta([repeated, decay, beta], rates, value_heads, key_size)
        } else {
            net.delta([qkv, decay, beta], rates, key_heads, key_size)
        };
        let normed = net.norm_parts(NormKind::RmsNorm, "ssm_norm", output, value_size)?;
        Ok(net.gated(gate, normed))
    }

    fn project(&self, net: &mut Net, input: Value) -> Result<Projections, ModelError> {
        let SsmSizes { key_heads, key_size, value_heads, value_size } = self.sizes;
        let [qkv, gate] = if net.has("ssm_in.weight") {
            net.linear_parts("ssm_in", input, self.fused_rows())?
        } else {
            let values = value_heads * value_size;
            [net.linear("attn_qkv", input, 2 * key_heads * key_size + values)?, net.linear("attn_gate", input, values)?]
        };
        let [beta, decay] = if net.has("ssm_ba.weight") {
            net.split_linear_by_head("ssm_ba", input, [value_heads / key_heads; 2], key_heads)?
        } else {
            [net.linear("ssm_beta", input, value_heads)?, net.linear("ssm_alpha", input, value_heads)?]
        };
        Ok(Projections { qkv, gate, beta, decay })
    }

    /// The columns of queries, keys and values, with each query and key head once for each value head in its group.
    fn with_key_heads_repeated(&self) -> Runs {
        let SsmSizes { key_heads, key_size, value_heads, value_size } = self.sizes;
        let group_size = value_heads / key_heads;
        let starts = (0..2 * value_heads).map(|head| head / group_size * key_size);
        let first_value = 2 * key_heads * key_size;
        let values = first_value..first_value + value_heads * value_size;
        starts.map(|start| start..start + key_size).chain([values]).collect()
    }

    /// The rows of the queries, keys and values, and those of the gates, where each key head has all four in turn.
    fn fused_rows(&self) -> [Runs; 2] {
        let SsmSizes { key_heads, key_size, value_heads, value_size } = self.sizes;
        let values = value_heads / key_heads * value_size;
        let [query, key, value, gate] = split_runs([key_size, key_size, values, values], key_heads);
        [[query, key, value].concat(), gate]
    }

    /// The rows of a folder's `in_proj_qkvz` that are GGUF's `attn_qkv`.
    pub fn qkv_rows(net: &Net, length: usize) -> Result<Runs, ModelError> {
        Self::checked_fused_rows(net, length).map(|[qkv, _]| qkv)
    }

    /// The rows of a folder's `in_proj_qkvz` that are GGUF's `attn_gate`.
    pub fn gate_rows(net: &Net, length: usize) -> Result<Runs, ModelError> {
        Self::checked_fused_rows(net, length).map(|[_, gate]| gate)
    }

    fn checked_fused_rows(net: &Net, length: usize) -> Result<[Runs; 2], ModelError> {
        let rows = Self::load(net)?.fused_rows();
        match rows.iter().flatten().map(|run| run.len()).sum::<usize>() {
            expected if expected == length => Ok(rows),
            expected => Err(ModelError::bad_value("the length of in_proj_qkvz", length, expected)),
        }
    }

    /// GGUF's order for `length` rows or columns that end with `size` for each value head.
    ///
    /// A folder groups the value heads by their key head, where GGUF interleaves the groups.
    fn gguf_order(&self, length: usize, size: usize) -> Runs {
        let SsmSizes { key_heads, value_heads, .. } = self.sizes;
        let first = length.saturating_sub(value_heads * size);
        let group_size = value_heads / key_heads;
        if group_size == 1 || length < value_heads * size {
            return std::iter::once(0..length).collect();
        }
        let start = |head: usize| first + (head % key_heads * group_size + head / key_heads) * size;
        std::iter::once(0..first).chain((0..value_heads).map(|head| start(head)..start(head) + size)).collect()
    }

    /// Reorders `length` rows or columns that end with the value heads, from a folder's order to GGUF's.
    pub fn reorder_values(net: &Net, length: usize) -> Result<Runs, ModelError> {
        let layer = Self::load(net)?;
        Ok(layer.gguf_order(length, layer.sizes.value_size))
    }

    /// Reorders `length` rows that are one for each value head, from a folder's order to GGUF's.
    pub fn reorder_heads(net: &Net, length: usize) -> Result<Runs, ModelError> {
        Ok(Self::load(net)?.gguf_order(length, 1))
    }
}
