//! LFM3: LFM2's short convolutions between layers of full and of sliding-window attention, with a gate for each head.

use ingle_graph::{Activation, RopeLayout, Value};
use serde_json::{Value as Json, json};

use super::{lfm2, standard};
use crate::{
    ModelError,
    blocks::{Decoder, Outputs, SelfAttention, causal_mask, ffn, has_sliding_window},
    folder::{Import, Rename, View},
    net::{Net, NormKind},
    rope::{self, Rotary},
};

pub fn build(net: &mut Net) -> Result<Outputs, ModelError> {
    let rope = rope::load(net, RopeLayout::Halves)?;
    let full = SelfAttention { qk_norm: true, ..SelfAttention::load(net, Some(&rope))? };
    let sliding = SelfAttention {
        mask: causal_mask(net.optional_size("attention.sliding_window")?),
        rope: Some(Rotary::load(net, rope.head_size, RopeLayout::Halves, "_swa")?.unscaled()),
        ..full.clone()
    };

    let mut decoder = Decoder::embed(net, NormKind::RmsNorm)?;
    decoder.post_norms = net.has("blk.0.post_attention_norm.weight");
    while let Some(layer) = decoder.next_layer(net) {
        if net.optional_size("attention.head_count_kv")?.is_some() {
            let attention = if has_sliding_window(net, layer, 1)? { &sliding } else { &full };
            decoder.token_mixer(net, "attn_output", |net, normed| gated_attention(net, attention, normed))?;
        } else {
            decoder.token_mixer(net, "shortconv.out_proj", lfm2::short_convolution)?;
        }
        decoder.ffn(net, "ffn_norm", ffn::swiglu)?;
    }
    decoder.finish(net)
}

fn gated_attention(net: &mut Net, attention: &SelfAttention, input: Value) -> Result<Value, ModelError> {
    let attended = attention.apply(net, input)?;
    let gate = net.linear("attn_gate", input, net.width(attended) / attention.head_size)?;
    let gate = net.activate(gate, Activation::Sigmoid);
    Ok(net.multiply(attended, gate))
}

pub fn defaults(_: &str) -> Json {
    json!({
        "num_key_value_heads": 4, "head_dim": 128, "max_position_embeddings": 128_000, "norm_eps": 1e-5,
        "tie_word_embeddings": true, "conv_L_cache": 7, "sliding_window": 256, "rope_theta": 1e6,
        "rope_parameters": {
            "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
            "full_attention": {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.5},
        },
    })
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    let config = import.config;
    config.require("use_attention_gate", &true.into())?;
    let head_size = import.decoder()?;
    import.factors(&[("norm_eps", "attention.layer_norm_rms_epsilon")])?;
    import.sizes(&[("conv_L_cache", "shortconv.l_cache"), ("sliding_window", "attention.sliding_window")])?;

    let usual = (0..config.size("num_hidden_layers")?).map(|layer| match layer % 4 {
        2 => "full_attention",
        0 if layer > 0 => "sliding_attention",
        _ => "conv",
    });
    let kinds =
        import.layer_kinds(&["conv", "full_attention", "sliding_attention"])?.unwrap_or_else(|| usual.collect());
    lfm2::import_kv_heads(import, kinds.iter().map(|&kind| kind != "conv"))?;
    import
        .set("attention.sliding_window_pattern", Vec::from_iter(kinds.iter().map(|&kind| kind == "sliding_attention")));
    rope::import(import, head_size)
}

pub const TENSORS: &[&[Rename]] = &[standard::TENSORS, lfm2::OWN, OWN];

const OWN: &[Rename] = &[
    ("embedding_norm", "output_norm", View::Whole),
    ("layers.#.self_attn.g_proj", "blk.#.attn_gate", View::Whole),
    ("layers.#.self_attn.gate_proj", "blk.#.attn_gate", View::Whole),
    ("layers.#.post_operator_norm", "blk.#.post_attention_norm", View::Whole),
    ("layers.#.post_ffn_norm", "blk.#.post_ffw_norm", View::Whole),
];
