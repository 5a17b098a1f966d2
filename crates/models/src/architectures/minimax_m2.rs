//! MiniMax M2: GQA with partial RoPE and a QK norm over all heads together, and an MoE with a sigmoid router.

use ingle_graph::RopeLayout;
use serde_json::{Value as Json, json};

use super::{llama, standard};
use crate::{
    ModelError,
    blocks::{Decoder, Moe, Outputs, SelfAttention},
    folder::{Import, Rename, View},
    net::{Net, NormKind},
    rope,
};

pub fn build(net: &mut Net) -> Result<Outputs, ModelError> {
    let rope = rope::load(net, RopeLayout::Halves)?;
    let attention = SelfAttention::load(net, Some(&rope))?;

    let mut decoder = Decoder::embed(net, NormKind::RmsNorm)?;
    while decoder.next_layer(net).is_some() {
        decoder.token_mixer(net, "attn_output", |net, normed| attention.apply_with_joint_qk_norm(net, normed))?;
        decoder.ffn(net, "ffn_norm", |net, normed| Moe::load(net, true)?.apply(net, normed))?;
    }
    decoder.finish(net)
}

pub fn defaults(_: &str) -> Json {
    json!({
        "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 196_608, "rms_norm_eps": 1e-6,
        "rope_theta": 5e6, "num_local_experts": 256, "num_experts_per_tok": 8,
    })
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    let config = import.config;
    config.require("hidden_act", &"silu".into())?;
    config.require("scoring_func", &"sigmoid".into())?;
    config.require("sliding_window", &Json::Null)?;
    let head_size = import.decoder()?;
    import.sizes(&[
        ("num_local_experts", "expert_count"),
        ("num_experts_per_tok", "expert_used_count"),
        ("intermediate_size", "expert_feed_forward_length"),
    ])?;
    import.set("expert_gating_func", 2_u32);
    rope::import_partial(import, head_size, config.optional_size("rotary_dim")?.unwrap_or(head_size))
}

pub const TENSORS: &[&[Rename]] = &[standard::TENSORS, llama::MIXTRAL_EXPERTS, OWN];

const OWN: &[Rename] = &[
    ("layers.#.block_sparse_moe.e_score_correction_bias", "blk.#.exp_probs_b.bias", View::Whole),
    ("layers.#.mlp.e_score_correction_bias", "blk.#.exp_probs_b.bias", View::Whole),
];
