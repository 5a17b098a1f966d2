//! gpt-oss: GQA with attention sinks and a sliding window in every other layer, and an MoE with biases and clamped
//! SwiGLU.

use ingle_graph::{Gating, Mask, RopeLayout};
use serde_json::{Value as Json, json};

use super::{gemma, standard};
use crate::{
    ModelError,
    blocks::{Decoder, Moe, Outputs, SelfAttention, has_sliding_window, head_size},
    folder::{Import, Rename, View},
    net::{Net, NormKind},
    rope::{self, Rotary},
};

/// The key for the config's `swiglu_limit`, which standard GGUF has no place for.
const SWIGLU_LIMIT: &str = "ingle.gate_limit";

pub fn build(net: &mut Net) -> Result<Outputs, ModelError> {
    let mut rotary = Rotary::load(net, head_size(net)?, RopeLayout::Halves, "")?;
    rotary.truncated = false;
    let rope = rotary.scaled(net)?;
    let mut attention = SelfAttention::load(net, Some(&rope))?;
    let gating = Gating::ClampedSwiGlu(net.factor(SWIGLU_LIMIT)?.unwrap_or(7.0));

    let mut decoder = Decoder::embed(net, NormKind::RmsNorm)?;
    while let Some(layer) = decoder.next_layer(net) {
        attention.mask = if has_sliding_window(net, layer, 2)? {
            Mask::Sliding(net.size("attention.sliding_window")?)
        } else {
            Mask::Causal
        };
        attention.scoring.sinks = Some(net.vector("attn_sinks.weight", attention.heads)?);
        decoder.token_mixer(net, "attn_output", |net, normed| attention.apply(net, normed))?;
        let moe = Moe { gating, ..Moe::load(net, true)? };
        decoder.ffn(net, "post_attention_norm", |net, normed| moe.apply(net, normed))?;
    }
    decoder.finish(net)
}

pub fn defaults(_: &str) -> Json {
    json!({
        "vocab_size": 201_088, "hidden_size": 2880, "intermediate_size": 2880, "num_hidden_layers": 36,
        "num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 64, "max_position_embeddings": 131_072,
        "num_local_experts": 128, "num_experts_per_tok": 4, "sliding_window": 128, "rms_norm_eps": 1e-5,
        "rope_theta": 150_000,
        "rope_parameters": {
            "rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096,
        },
    })
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    import.config.require("swiglu_alpha", &1.702.into())?;
    let head_size = import.decoder()?;
    import.sizes(&[
        ("num_experts|num_local_experts", "expert_count"),
        ("num_experts_per_tok", "expert_used_count"),
        ("intermediate_size", "expert_feed_forward_length"),
    ])?;
    import.factors(&[("swiglu_limit", SWIGLU_LIMIT)])?;
    gemma::import_windows(import, 2)?;
    rope::import(import, head_size)
}

pub const TENSORS: &[&[Rename]] = &[standard::TENSORS, OWN];

/// The gate's rows of `gate_up_proj`, in which gate and up rows alternate.
const GATES: View = View::Rows(|_, rows| Ok((0..rows).step_by(2).map(|row| row..row + 1).collect()));
const UPS: View = View::Rows(|_, rows| Ok((1..rows).step_by(2).map(|row| row..row + 1).collect()));

const OWN: &[Rename] = &[
    ("layers.#.self_attn.sinks", "blk.#.attn_sinks", View::Whole),
    ("layers.#.post_attention_layernorm", "blk.#.post_attention_norm", View::Whole),
    ("layers.#.mlp.router", "blk.#.ffn_gate_inp", View::Whole),
    ("layers.#.mlp.experts.gate_up_proj", "blk.#.ffn_gate_exps", View::Chain(&[View::Transposed, GATES])),
    ("layers.#.mlp.experts.gate_up_proj", "blk.#.ffn_up_exps", View::Chain(&[View::Transposed, UPS])),
    ("layers.#.mlp.experts.down_proj", "blk.#.ffn_down_exps", View::Transposed),
    ("layers.#.mlp.experts.gate_up_proj_blocks", "blk.#.ffn_gate_exps", GATES),
    ("layers.#.mlp.experts.gate_up_proj_blocks", "blk.#.ffn_up_exps", UPS),
    ("layers.#.mlp.experts.down_proj_blocks", "blk.#.ffn_down_exps", View::Whole),
    ("layers.#.mlp.experts.gate_up_proj_bias", "blk.#.ffn_gate_exps.bias", GATES),
    ("layers.#.mlp.experts.gate_up_proj_bias", "blk.#.ffn_up_exps.bias", UPS),
    ("layers.#.mlp.experts.down_proj_bias", "blk.#.ffn_down_exps.bias", View::Whole),
];
