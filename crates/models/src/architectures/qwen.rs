//! Qwen 2, 2.5 and 3, dense or MoE, with Qwen 3's embedding and reranking models. Qwen 3 adds a QK norm to Llama.

use ingle_graph::RopeLayout;
use serde_json::{Value as Json, json};

use super::standard;
use crate::{
    ModelError,
    blocks::{Decoder, Moe, Outputs, SelfAttention, ffn},
    folder::{Import, Rename, View},
    net::{Net, NormKind},
    rope,
};

pub fn build(net: &mut Net) -> Result<Outputs, ModelError> {
    let is_qwen3 = net.architecture.starts_with("qwen3");
    let rope = rope::load(net, RopeLayout::Halves)?;
    let attention = SelfAttention { qk_norm: is_qwen3, ..SelfAttention::load(net, Some(&rope))? };

    let mut decoder = Decoder::embed(net, NormKind::RmsNorm)?;
    while decoder.next_layer(net).is_some() {
        decoder.token_mixer(net, "attn_output", |net, normed| attention.apply(net, normed))?;
        decoder.ffn(net, "ffn_norm", |net, normed| {
            if net.has("ffn_gate_inp.weight") {
                Moe::load(net, is_qwen3)?.apply_with_shared(net, normed, true)
            } else {
                ffn::swiglu(net, normed)
            }
        })?;
    }
    decoder.finish(net)
}

pub fn defaults(model_type: &str) -> Json {
    let (kv_heads, head_size) = match model_type {
        "qwen3" => (32, Some(128)),
        "qwen3_moe" => (4, None),
        "qwen2_moe" => (16, None),
        _ => (32, None),
    };
    json!({
        "num_key_value_heads": kv_heads, "head_dim": head_size, "max_position_embeddings": 32768,
        "rms_norm_eps": 1e-6, "sliding_window": 4096, "max_window_layers": 28,
    })
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    let config = import.config;
    config.require("hidden_act", &"silu".into())?;
    config.require("is_causal", &true.into())?;
    let head_size = import.decoder()?;
    let is_moe = import.model_type.ends_with("_moe");

    // Some configs ask for a window that starts past their last layer.
    let has_window = match import.layer_types(["sliding_attention", "full_attention"])? {
        Some(windowed) if !is_moe => windowed.contains(&true),
        _ => is_moe || config.count("max_window_layers")? < config.count("num_hidden_layers")?,
    };
    if has_window && config.get("sliding_window").is_some() {
        config.require("use_sliding_window", &false.into())?;
    }
    if is_moe {
        import_moe(import)?;
        import.set("expert_weights_norm", config.flag("norm_topk_prob")?.unwrap_or(false));
    }
    rope::import(import, head_size)
}

pub fn import_moe(import: &mut Import) -> Result<(), ModelError> {
    if !matches!(import.architecture.name, "qwen3moe" | "qwen3vlmoe") {
        import.sizes(&[("shared_expert_intermediate_size", "expert_shared_feed_forward_length")])?;
    }
    import.sizes(&[
        ("num_experts|num_local_experts", "expert_count"),
        ("num_experts_per_tok", "expert_used_count"),
        ("moe_intermediate_size", "expert_feed_forward_length"),
    ])
}

pub const TENSORS: &[&[Rename]] = &[standard::TENSORS, SHARED_EXPERT, &[("score", "cls.output", View::Whole)]];

pub const SHARED_EXPERT: &[Rename] = &[
    ("layers.#.mlp.shared_expert_gate", "blk.#.ffn_gate_inp_shexp", View::Whole),
    ("layers.#.mlp.shared_expert.gate_proj", "blk.#.ffn_gate_shexp", View::Whole),
    ("layers.#.mlp.shared_expert.up_proj", "blk.#.ffn_up_shexp", View::Whole),
    ("layers.#.mlp.shared_expert.down_proj", "blk.#.ffn_down_shexp", View::Whole),
];
