//! Llama 1 to 3 and their kin: SmolLM, Mistral, and Mixtral with its experts.

use ingle_graph::{RopeLayout, Value};

use crate::{
    Fault,
    blocks::{Embeddings, MAX_HEAD_SIZE, SelfAttention, feed_forward},
    folder::{Import, Rename, View},
    net::Net,
    rope,
};

/// Constant factors along the way, which Llama itself does without.
#[derive(Default)]
pub struct Multipliers {
    pub embedding: Option<f32>,
    /// In place of one over the root of the head size.
    pub attention: Option<f32>,
    pub residual: Option<f32>,
    pub logits: Option<f32>,
}

pub fn build(net: &mut Net) -> Result<Value, Fault> {
    build_with(net, Multipliers::default())
}

pub fn build_with(net: &mut Net, multipliers: Multipliers) -> Result<Value, Fault> {
    let (layers, residual) = (net.size("block_count")?, multipliers.residual.unwrap_or(1.0));
    let embeddings = Embeddings::load(net)?;
    let mut attention = SelfAttention::load(net, RopeLayout::Adjacent)?;
    attention.scale = multipliers.attention.unwrap_or(attention.scale);

    let embedded = embeddings.embed(net);
    let mut state = net.scale(embedded, multipliers.embedding.unwrap_or(1.0));
    for layer in 0..layers {
        net.layer(Some(layer));
        let normed = net.rms_norm("attn_norm", state)?;
        let mut attended = attention.apply(net, normed)?;
        if layer + 1 == layers {
            (state, attended) = (net.select(state), net.select(attended));
        }
        let update = net.linear("attn_output", attended, net.width(state))?;
        state = net.add(state, update, residual);

        let normed = net.rms_norm("ffn_norm", state)?;
        let update = feed_forward(net, normed)?;
        state = net.add(state, update, residual);
    }
    net.layer(None);
    let normed = net.rms_norm("output_norm", state)?;
    let logits = embeddings.logits(net, normed)?;
    Ok(net.scale(logits, multipliers.logits.unwrap_or(1.0)))
}

pub fn import(import: &mut Import) -> Result<(), Fault> {
    let config = import.config;
    config.insist("hidden_act", &"silu".into())?;
    import.sizes(&[
        ("vocab_size", "vocab_size"),
        ("num_hidden_layers", "block_count"),
        ("max_position_embeddings", "context_length"),
        ("hidden_size", "embedding_length"),
        ("intermediate_size", "feed_forward_length"),
        ("num_attention_heads", "attention.head_count"),
    ])?;
    import.has_head = config.flag("tie_word_embeddings")? != Some(true);
    let heads = config.size("num_attention_heads")?;
    let head_size = config.optional_size("head_dim")?.unwrap_or(config.size("hidden_size")? / heads);
    if !(2..=MAX_HEAD_SIZE).contains(&(head_size as usize)) || !head_size.is_multiple_of(2) {
        return Err(Fault::bad_value("the head size", head_size, format!("even, and from 2 to {MAX_HEAD_SIZE}")));
    }
    import.set("attention.head_count_kv", config.optional_size("num_key_value_heads")?.unwrap_or(heads));
    import.set("attention.key_length", head_size);
    import.set("attention.value_length", head_size);
    import.set("attention.layer_norm_rms_epsilon", config.factor("rms_norm_eps")? as f32);
    let model_type = config.text("model_type")?.unwrap_or_default();
    if matches!(model_type, "mistral" | "mixtral") && config.optional_size("sliding_window")?.is_some() {
        import.sizes(&[("sliding_window", "attention.sliding_window")])?;
    } else if model_type == "mistral" && config.0.get("sliding_window").is_none() {
        // Only a null turns Mistral's window off.
        import.set("attention.sliding_window", 4096_u32);
    }
    if matches!(model_type, "mixtral" | "granitemoe") {
        import.sizes(&[("num_local_experts", "expert_count"), ("num_experts_per_tok", "expert_used_count")])?;
    }
    rope::import(import, head_size, if model_type == "mixtral" { 1e6 } else { 1e4 })?;
    Ok(())
}

/// GGUF's Llama turns neighbouring numbers of a head together, where a folder's turns its two halves.
pub const TENSORS: &[Rename] = &[
    ("model.embed_tokens", "token_embd", View::Whole),
    ("model.norm", "output_norm", View::Whole),
    ("lm_head", "output", View::Head),
    ("model.layers.#.input_layernorm", "blk.#.attn_norm", View::Whole),
    ("model.layers.#.self_attn.q_proj", "blk.#.attn_q", View::Interleaved),
    ("model.layers.#.self_attn.k_proj", "blk.#.attn_k", View::Interleaved),
    ("model.layers.#.self_attn.v_proj", "blk.#.attn_v", View::Whole),
    ("model.layers.#.self_attn.o_proj", "blk.#.attn_output", View::Whole),
    ("model.layers.#.self_attn.rotary_emb.inv_freq", "", View::Ignored),
    ("model.layers.#.post_attention_layernorm", "blk.#.ffn_norm", View::Whole),
    ("model.layers.#.mlp.gate_proj", "blk.#.ffn_gate", View::Whole),
    ("model.layers.#.mlp.up_proj", "blk.#.ffn_up", View::Whole),
    ("model.layers.#.mlp.down_proj", "blk.#.ffn_down", View::Whole),
    ("model.layers.#.block_sparse_moe.gate", "blk.#.ffn_gate_inp", View::Whole),
    ("model.layers.#.block_sparse_moe.experts.#.w1", "blk.#.ffn_gate_exps", View::Expert),
    ("model.layers.#.block_sparse_moe.experts.#.w3", "blk.#.ffn_up_exps", View::Expert),
    ("model.layers.#.block_sparse_moe.experts.#.w2", "blk.#.ffn_down_exps", View::Expert),
    ("model.layers.#.mlp.gate", "blk.#.ffn_gate_inp", View::Whole),
    ("model.layers.#.mlp.experts.gate_up_proj", "blk.#.ffn_gate_exps", View::Half(0)),
    ("model.layers.#.mlp.experts.gate_up_proj", "blk.#.ffn_up_exps", View::Half(1)),
    ("model.layers.#.mlp.experts.down_proj", "blk.#.ffn_down_exps", View::Whole),
];
