//! The parts that transformers share.

use ingle_graph::{Rope, RopeLayout, Value, WeightId};

use crate::{Fault, net::Net, rope};

/// The most numbers in an attention head.
pub const MAX_HEAD_SIZE: usize = 1024;

/// The token embeddings, which may also be the output layer.
pub struct Embeddings {
    table: WeightId,
    vocabulary: usize,
}

impl Embeddings {
    pub fn load(net: &mut Net) -> Result<Self, Fault> {
        let vocabulary = net.rows("token_embd.weight").unwrap_or(1);
        Ok(Self { table: net.matrix("token_embd", &[net.size("embedding_length")?, vocabulary])?, vocabulary })
    }

    pub fn embed(&self, net: &mut Net) -> Value {
        net.embed(self.table)
    }

    pub fn logits(&self, net: &mut Net, input: Value) -> Result<Value, Fault> {
        net.hidden = Some(input);
        match net.shape("output.weight") {
            Some(_) => net.linear("output", input, self.vocabulary),
            None => Ok(net.matmul(input, self.table, None)),
        }
    }
}

/// Self-attention with grouped queries and RoPE, up to the output projection.
pub struct SelfAttention {
    heads: usize,
    key_heads: usize,
    pub scale: f32,
    window: Option<usize>,
    rope: Rope,
}

impl SelfAttention {
    pub fn load(net: &mut Net, layout: RopeLayout) -> Result<Self, Fault> {
        let heads = net.size("attention.head_count")?;
        let key_heads = net.optional_size("attention.head_count_kv")?.unwrap_or(heads);
        if !heads.is_multiple_of(key_heads) {
            return Err(net.bad_value("attention.head_count_kv", key_heads, format!("a divisor of the {heads} heads")));
        }
        let head_size = net.optional_size("attention.key_length")?.unwrap_or(net.size("embedding_length")? / heads);
        if !(2..=MAX_HEAD_SIZE).contains(&head_size) {
            return Err(Fault::bad_value("the head size", head_size, format!("from 2 to {MAX_HEAD_SIZE}")));
        }
        Ok(Self {
            heads,
            key_heads,
            scale: 1.0 / (head_size as f32).sqrt(),
            window: net.optional_size("attention.sliding_window")?,
            rope: rope::load(net, head_size, layout)?,
        })
    }

    pub fn apply(&self, net: &mut Net, input: Value) -> Result<Value, Fault> {
        let head_size = self.rope.head_size;
        let query = net.linear("attn_q", input, self.heads * head_size)?;
        let key = net.linear("attn_k", input, self.key_heads * head_size)?;
        let value = net.linear("attn_v", input, self.key_heads * head_size)?;
        let (query, key) = (net.rope(query, &self.rope), net.rope(key, &self.rope));
        Ok(net.attention([query, key, value], head_size, self.scale, self.window))
    }
}

/// A gated feed-forward block or, if the model has experts, a mixture of them.
pub fn feed_forward(net: &mut Net, input: Value) -> Result<Value, Fault> {
    let (width, inner) = (net.width(input), net.size("feed_forward_length")?);
    let Some(experts) = net.optional_size("expert_count")? else {
        let (gate, up) = (net.linear("ffn_gate", input, inner)?, net.linear("ffn_up", input, inner)?);
        let gated = net.gated(gate, up);
        return net.linear("ffn_down", gated, width);
    };
    let used = net.size("expert_used_count")?;
    if used > experts {
        return Err(net.bad_value("expert_used_count", used, format!("at most the {experts} experts")));
    }
    let scores = net.linear("ffn_gate_inp", input, experts)?;
    let routes = net.route(scores, used);
    let product = |net: &mut Net, name: &str, input: Value, columns: usize, rows: usize| {
        let weight = net.matrix(name, &[columns, rows, experts])?;
        Ok::<_, Fault>(net.matmul(input, weight, Some(routes)))
    };
    let gate = product(net, "ffn_gate_exps", input, width, inner)?;
    let up = product(net, "ffn_up_exps", input, width, inner)?;
    let gated = net.gated(gate, up);
    let outputs = product(net, "ffn_down_exps", gated, inner, width)?;
    Ok(net.combine(outputs, routes))
}
