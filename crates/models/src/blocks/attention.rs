//! Self-attention, up to its output projection.

use ingle_graph::{Activation, Gating, Graph, Op, Rope, Scoring, Value, Vector};

use crate::{
    Fault,
    net::{Net, Norming},
    rearrange::dealt,
};

/// The most numbers in an attention head.
pub const MAX_HEAD_SIZE: usize = 1024;
const HEADS: &str = "attention.head_count";
const KV_HEADS: &str = "attention.head_count_kv";

/// One layer's attention. [`SelfAttention::load`] gives the plain kind, and an architecture changes its fields.
#[derive(Clone)]
pub struct SelfAttention {
    pub heads: usize,
    pub key_heads: usize,
    pub head_size: usize,
    pub scoring: Scoring,
    pub window: Option<usize>,
    pub rope: Option<Rope>,
    /// Whether each head goes through `attn_q_norm` or `attn_k_norm` before it is rotated.
    pub head_norms: bool,
}

impl SelfAttention {
    /// With grouped queries and no window.
    pub fn load(net: &Net, rope: Option<&Rope>) -> Result<Self, Fault> {
        let (heads, key_heads) = head_counts(net)?;
        let head_size = rope.map_or_else(|| head_size(net), |rope| Ok(rope.head_size))?;
        let scoring = (1.0 / (head_size as f32).sqrt()).into();
        Ok(Self { heads, key_heads, head_size, scoring, window: None, rope: rope.cloned(), head_norms: false })
    }

    /// The widths of this layer's queries and keys. A file may list other head counts for each layer.
    fn widths(&self, net: &Net) -> Result<(usize, usize), Fault> {
        let (heads, key_heads) = head_counts(net)?;
        if heads != self.heads && (self.scoring.slopes.is_some() || self.scoring.sinks.is_some()) {
            return Err(net.bad_value(HEADS, "different from layer to layer", "the same in all"));
        }
        Ok((heads * self.head_size, key_heads * self.head_size))
    }

    pub fn apply(&self, net: &mut Net, input: Value) -> Result<Value, Fault> {
        let projected = self.project(net, input)?;
        self.attend(net, projected)
    }

    /// As [`SelfAttention::apply`], where each head of `attn_q` is followed by a gate for that head's output.
    pub fn apply_gated(&self, net: &mut Net, input: Value) -> Result<Value, Fault> {
        let (queries, keys) = self.widths(net)?;
        let [query, gate] = dealt([self.head_size; 2], queries / self.head_size);
        let [query, gate, key, value] = if net.has("attn_qkv.weight") {
            let [_, key, value] = dealt([2 * queries, keys, keys], 1);
            net.linear_parts("attn_qkv", input, [query, gate, key, value])?
        } else {
            let [query, gate] = net.linear_parts("attn_q", input, [query, gate])?;
            [query, gate, net.linear("attn_k", input, keys)?, net.linear("attn_v", input, keys)?]
        };
        let attended = self.attend(net, [query, key, value])?;
        Ok(net.gated_by(gate, attended, Gating::By(Activation::Sigmoid)))
    }

    /// Queries, keys and values, from `attn_qkv` or from a matrix each.
    pub fn project(&self, net: &mut Net, input: Value) -> Result<[Value; 3], Fault> {
        let (queries, keys) = self.widths(net)?;
        if net.has("attn_qkv.weight") {
            return net.linears("attn_qkv", input, [queries, keys, keys]);
        }
        Ok([
            net.linear("attn_q", input, queries)?,
            net.linear("attn_k", input, keys)?,
            net.linear("attn_v", input, keys)?,
        ])
    }

    /// Norms and rotates queries or keys. `norm` names their gain.
    pub fn prepare(&self, net: &mut Net, norm: &str, heads: Value) -> Result<Value, Fault> {
        let heads = if self.head_norms { net.norm_parts(Norming::Rms, norm, heads, self.head_size)? } else { heads };
        Ok(self.rope.as_ref().map_or(heads, |rope| net.rope(heads, rope)))
    }

    /// Causal attention with what [`SelfAttention::project`] gave.
    pub fn attend(&self, net: &mut Net, [query, key, value]: [Value; 3]) -> Result<Value, Fault> {
        let (query, key) = (self.prepare(net, "attn_q_norm", query)?, self.prepare(net, "attn_k_norm", key)?);
        Ok(net.attention([query, key, value], self.head_size, self.scoring.clone(), self.window))
    }
}

/// For an encoder whose step is a whole input: no layer's keys and values are needed again, and all take turns in one cache.
pub fn with_one_cache(mut graph: Graph) -> Graph {
    graph.caches.truncate(1);
    for node in &mut graph.nodes {
        if let Op::Attention(attention) = &mut node.op {
            attention.cache = 0;
        }
    }
    graph
}

/// The query heads and KV heads of this layer or, outside any, of the first that has attention.
fn head_counts(net: &Net) -> Result<(usize, usize), Fault> {
    let heads = net.first_size(HEADS)?.ok_or_else(|| net.bad_value(HEADS, "missing or 0", "a positive number"))?;
    let key_heads = net.first_size(KV_HEADS)?.unwrap_or(heads);
    if !heads.is_multiple_of(key_heads) {
        return Err(net.bad_value(KV_HEADS, key_heads, format!("a divisor of the {heads} heads")));
    }
    Ok((heads, key_heads))
}

/// Numbers in a head.
pub fn head_size(net: &Net) -> Result<usize, Fault> {
    let size = match net.optional_size("attention.key_length")? {
        Some(size) => size,
        None => net.size("embedding_length")? / head_counts(net)?.0,
    };
    match size {
        2..=MAX_HEAD_SIZE => Ok(size),
        _ => Err(Fault::bad_value("the head size", size, format!("from 2 to {MAX_HEAD_SIZE}"))),
    }
}

/// Whether this layer has a window. Unless the file says otherwise, all have but the last of every `period`.
pub fn is_windowed(net: &Net, layer: usize, period: usize) -> Result<bool, Fault> {
    const KEY: &str = "attention.sliding_window_pattern";
    Ok(match net.layer_entry(KEY)? {
        Some(flag) => flag != 0,
        None => !(layer + 1).is_multiple_of(net.optional(KEY)?.unwrap_or(period)),
    })
}

/// ALiBi's slopes. The heads past a power of two fill the gaps between those before it.
pub fn alibi(heads: usize, max_bias: f32) -> Vector {
    let first = 1 << heads.ilog2();
    let steps = |head: usize| if head < first { 2 * head + 2 } else { 2 * (head - first) + 1 };
    (0..heads).map(|head| libm::exp2f(-max_bias * steps(head) as f32 / (2 * first) as f32)).collect()
}
