//! OLMo 2 and 3 (Team OLMo, 2024): norms after each sublayer and not before it, and a QK norm over all heads together.
//!
//! OLMo 3 adds a sliding window to most layers, whose RoPE is never scaled.

use ingle_graph::RopeLayout;
use serde_json::{Value as Json, json};

use super::{gemma, standard};
use crate::{
    ModelError,
    blocks::{Decoder, Outputs, SelfAttention, causal_mask, ffn, has_sliding_window},
    folder::{Import, Rename, View},
    net::{Net, NormKind},
    rope::{self, Rotary},
};

pub fn build(net: &mut Net) -> Result<Outputs, ModelError> {
    let rope = rope::load(net, RopeLayout::Halves)?;
    let full = SelfAttention::load(net, Some(&rope))?;
    let window = net.optional_size("attention.sliding_window")?;
    let suffix = if net.setting("rope.freq_base_swa").is_some() { "_swa" } else { "" };
    let sliding = SelfAttention {
        mask: causal_mask(window),
        rope: Some(Rotary::load(net, rope.head_size, RopeLayout::Halves, suffix)?.unscaled()),
        ..full.clone()
    };

    let mut decoder = Decoder::embed(net, NormKind::RmsNorm)?;
    decoder.post_norms = true;
    while let Some(layer) = decoder.next_layer(net) {
        let attention = if window.is_some() && has_sliding_window(net, layer, 4)? { &sliding } else { &full };
        let attended = attention.apply_with_joint_qk_norm(net, decoder.hidden)?;
        decoder.add_mixer_output(net, "attn_output", attended)?;
        let update = ffn::swiglu(net, decoder.hidden)?;
        decoder.add_residual(net, "post_ffw_norm", update)?;
    }
    decoder.finish(net)
}

pub fn defaults(model_type: &str) -> Json {
    json!({
        "max_position_embeddings": 2048, "rms_norm_eps": 1e-5, "sliding_window": 4096,
        "rope_theta": if model_type == "olmo3" { 5e5 } else { 1e4 },
    })
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    import.config.require("hidden_act", &"silu".into())?;
    let head_size = import.decoder()?;
    if import.model_type == "olmo3" {
        gemma::import_windows(import, 4)?;
    }
    rope::import(import, head_size)
}

pub const TENSORS: &[&[Rename]] = &[standard::TENSORS, OWN];

const OWN: &[Rename] = &[
    ("layers.#.post_attention_layernorm", "blk.#.post_attention_norm", View::Whole),
    ("layers.#.post_feedforward_layernorm", "blk.#.post_ffw_norm", View::Whole),
];
