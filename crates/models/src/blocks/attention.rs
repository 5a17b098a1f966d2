//! Multi-head and grouped-query attention (GQA; Ainslie et al., 2023), up to the output projection.

use ingle_graph::{Activation, Gating, Mask, Qkv, Rope, Scoring, Value, Vector};

use crate::{
    ModelError,
    net::{Net, NormKind},
    rearrange::split_runs,
};

/// The most elements in an attention head.
pub const MAX_HEAD_SIZE: usize = 1024;
const HEADS: &str = "attention.head_count";
const KV_HEADS: &str = "attention.head_count_kv";

/// One layer's self-attention. [`SelfAttention::load`] gives causal GQA, and an architecture then changes its fields.
#[derive(Clone)]
pub struct SelfAttention {
    pub heads: usize,
    /// How many KV heads there are: as many as `heads` in MHA, fewer in GQA, and one in MQA.
    pub kv_heads: usize,
    pub head_size: usize,
    pub scoring: Scoring,
    pub mask: Mask,
    pub rope: Option<Rope>,
    /// Whether each query and key head goes through an RMSNorm, `attn_q_norm` or `attn_k_norm`, before RoPE.
    pub qk_norm: bool,
}

/// The widths of a layer's projections, over all heads.
struct Widths {
    q: usize,
    kv: usize,
}

impl SelfAttention {
    /// Reads the head counts and size. The result has the scale `1 / √head_size`, a causal mask and no QK norm.
    pub fn load(net: &Net, rope: Option<&Rope>) -> Result<Self, ModelError> {
        let HeadCounts { heads, kv_heads } = head_counts(net)?;
        let head_size = match rope {
            Some(rope) => rope.head_size,
            None => head_size(net)?,
        };
        let scoring = (1.0 / (head_size as f32).sqrt()).into();
        Ok(Self { heads, kv_heads, head_size, scoring, mask: Mask::Causal, rope: rope.cloned(), qk_norm: false })
    }

    /// Reads the settings of an encoder's attention, as [`SelfAttention::load`] does a decoder's.
    pub fn bidirectional(net: &Net, rope: Option<&Rope>) -> Result<Self, ModelError> {
        Ok(Self { mask: Mask::Bidirectional, ..Self::load(net, rope)? })
    }

    /// The widths of this layer's queries and keys. A file may list other head counts for each layer.
    fn widths(&self, net: &Net) -> Result<Widths, ModelError> {
        let HeadCounts { heads, kv_heads } = head_counts(net)?;
        if heads != self.heads && (self.scoring.slopes.is_some() || self.scoring.sinks.is_some()) {
            return Err(net.bad_value(HEADS, "different from layer to layer", "the same in all"));
        }
        Ok(Widths { q: heads * self.head_size, kv: kv_heads * self.head_size })
    }

    /// Projects `input` to queries, keys and values, and attends.
    pub fn apply(&self, net: &mut Net, input: Value) -> Result<Value, ModelError> {
        let projected = self.project_qkv(net, input)?;
        self.attend(net, projected)
    }

    /// Applies attention whose QK norm is over all of a token's heads together, and not over each.
    pub fn apply_with_joint_qk_norm(&self, net: &mut Net, input: Value) -> Result<Value, ModelError> {
        let Qkv { query, key, value } = self.project_qkv(net, input)?;
        let query = net.rms_norm("attn_q_norm", query)?;
        let key = net.rms_norm("attn_k_norm", key)?;
        self.attend(net, Qkv { query, key, value })
    }

    /// Gated attention (Qiu et al., 2025): each head of `attn_q` is followed by a sigmoid gate for that head's output.
    pub fn apply_gated(&self, net: &mut Net, input: Value) -> Result<Value, ModelError> {
        let widths = self.widths(net)?;
        let [query, gate] = split_runs([self.head_size; 2], widths.q / self.head_size);
        let [query, gate, key, value] = if net.has("attn_qkv.weight") {
            let [_, key, value] = split_runs([2 * widths.q, widths.kv, widths.kv], 1);
            net.linear_parts("attn_qkv", input, [query, gate, key, value])?
        } else {
            let [query, gate] = net.linear_parts("attn_q", input, [query, gate])?;
            [query, gate, net.linear("attn_k", input, widths.kv)?, net.linear("attn_v", input, widths.kv)?]
        };
        let attended = self.attend(net, Qkv { query, key, value })?;
        Ok(net.gated_by(gate, attended, Gating::By(Activation::Sigmoid)))
    }

    /// Projects `input` to queries, keys and values, with the fused `attn_qkv` or with a matrix for each.
    pub fn project_qkv(&self, net: &mut Net, input: Value) -> Result<Qkv, ModelError> {
        let widths = self.widths(net)?;
        if net.has("attn_qkv.weight") {
            let [query, key, value] = net.split_linear("attn_qkv", input, [widths.q, widths.kv, widths.kv])?;
            return Ok(Qkv { query, key, value });
        }
        Ok(Qkv {
            query: net.linear("attn_q", input, widths.q)?,
            key: net.linear("attn_k", input, widths.kv)?,
            value: net.linear("attn_v", input, widths.kv)?,
        })
    }

    /// Applies the QK norm called `norm`, and then RoPE, to query or key `heads`, as far as the layer has them.
    pub fn norm_and_rope(&self, net: &mut Net, norm: &str, heads: Value) -> Result<Value, ModelError> {
        let heads = if self.qk_norm { net.norm_parts(NormKind::RmsNorm, norm, heads, self.head_size)? } else { heads };
        Ok(match &self.rope {
            Some(rope) => net.rope(heads, rope),
            None => heads,
        })
    }

    /// Attends with the results of [`SelfAttention::project_qkv`], after their QK norm and RoPE.
    pub fn attend(&self, net: &mut Net, Qkv { query, key, value }: Qkv) -> Result<Value, ModelError> {
        let query = self.norm_and_rope(net, "attn_q_norm", query)?;
        let key = self.norm_and_rope(net, "attn_k_norm", key)?;
        let qkv = Qkv { query, key, value };
        let scoring = self.scoring.clone();
        Ok(match self.mask {
            Mask::Bidirectional | Mask::Local(_) | Mask::Block => {
                net.encoder_attention(qkv, self.head_size, scoring, self.mask)
            }
            _ => net.attention(qkv, self.head_size, scoring, self.mask),
        })
    }
}

/// A causal mask, within a sliding `window` if there is one.
pub fn causal_mask(window: Option<usize>) -> Mask {
    window.map_or(Mask::Causal, Mask::Sliding)
}

struct HeadCounts {
    heads: usize,
    kv_heads: usize,
}

/// The query heads and KV heads of this layer or, outside any, of the first that has attention.
fn head_counts(net: &Net) -> Result<HeadCounts, ModelError> {
    let heads = net.first_size(HEADS)?.ok_or_else(|| net.bad_value(HEADS, "missing or 0", "a positive number"))?;
    let kv_heads = net.first_size(KV_HEADS)?.unwrap_or(heads);
    if !heads.is_multiple_of(kv_heads) {
        return Err(net.bad_value(KV_HEADS, kv_heads, format!("a divisor of the {heads} heads")));
    }
    Ok(HeadCounts { heads, kv_heads })
}

/// The number of elements in an attention head.
pub fn head_size(net: &Net) -> Result<usize, ModelError> {
    let size = match net.optional_size("attention.key_length")? {
        Some(size) => size,
        None => net.size("embedding_length")? / head_counts(net)?.heads,
    };
    match size {
        2..=MAX_HEAD_SIZE => Ok(size),
        _ => Err(ModelError::bad_value("the head size", size, format!("from 2 to {MAX_HEAD_SIZE}"))),
    }
}

/// Whether `layer` has a sliding window. Unless the file says otherwise, all do but the last of every `period`.
pub fn has_sliding_window(net: &Net, layer: usize, period: usize) -> Result<bool, ModelError> {
    const KEY: &str = "attention.sliding_window_pattern";
    Ok(match net.layer_entry(KEY)? {
        Some(flag) => flag != 0,
        None => !(layer + 1).is_multiple_of(net.optional(KEY)?.unwrap_or(period)),
    })
}

/// ALiBi's slope for each head (Press et al., 2021). The heads past a power of two fill the gaps between those before
/// it.
pub fn alibi_slopes(heads: usize, max_bias: f32) -> Vector {
    let first = 1 << heads.ilog2();
    let steps = |head: usize| if head < first { 2 * head + 2 } else { 2 * (head - first) + 1 };
    (0..heads).map(|head| libm::exp2f(-max_bias * steps(head) as f32 / (2 * first) as f32)).collect()
}
