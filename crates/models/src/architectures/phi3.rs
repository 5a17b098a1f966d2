//! Phi-3 and Phi-4: Llama with fused QKV and gate-up matrices. Some have LongRoPE, with factors for short and for long
//! contexts.

use ingle_graph::RopeLayout;
use serde_json::{Value as Json, json};

use super::standard;
use crate::{
    ModelError,
    blocks::{Outputs, SelfAttention, causal_mask},
    folder::{Import, Rename, View},
    net::Net,
    rope,
};

pub fn build(net: &mut Net) -> Result<Outputs, ModelError> {
    let rope = rope::load(net, RopeLayout::Halves)?;
    let trained = net.size("context_length")?;
    let mut attention = SelfAttention::load(net, Some(&rope))?;
    // Several models name a window that is longer than their context.
    attention.mask = causal_mask(net.optional_size("attention.sliding_window")?.filter(|&window| window < trained));

    standard::build_with(net, &attention)
}

pub fn defaults(_: &str) -> Json {
    json!({
        "vocab_size": 32_064, "hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 32,
        "num_attention_heads": 32, "max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
    })
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    let config = import.config;
    config.require("hidden_act", &"silu".into())?;
    // Here "yarn" has meant two things, and neither is YaRN.
    for key in ["rope_type", "type"] {
        rope::parameters(config)?.require_one_of(key, &["default", "longrope", "su"])?;
    }
    let head_size = import.decoder()?;
    import.set("attention.sliding_window", config.optional_size("sliding_window")?.unwrap_or(0));
    rope::import(import, head_size)
}

pub const TENSORS: &[&[Rename]] = &[standard::TENSORS, OWN];

const OWN: &[Rename] = &[
    ("layers.#.self_attn.qkv_proj", "blk.#.attn_qkv", View::Whole),
    ("layers.#.mlp.gate_up_proj", "blk.#.ffn_up", View::Whole),
];
