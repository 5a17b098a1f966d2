//! MPT: ALiBi, and mostly no biases. Some models clamp their queries, keys and values, or learn their positions.

use ingle_graph::Activation;
use serde_json::{Value as Json, json};

use crate::{
    ModelError,
    blocks::{Decoder, Outputs, SelfAttention, alibi_slopes, ffn},
    folder::{Config, Import, Rename, View},
    net::{Net, NormKind},
};

pub fn build(net: &mut Net) -> Result<Outputs, ModelError> {
    let mut attention = SelfAttention::load(net, None)?;
    let limit = net.factor("attention.clamp_kqv")?;
    attention.scoring.slopes = net.factor("attention.max_alibi_bias")?.map(|bias| alibi_slopes(attention.heads, bias));
    attention.scoring.scale = net.factor("attention.scale")?.unwrap_or(attention.scoring.scale);

    let mut decoder = Decoder::embed(net, NormKind::LayerNormOptionalBias)?;
    if net.has("position_embd.weight") {
        decoder.add_positions(net)?;
    }
    while decoder.next_layer(net).is_some() {
        decoder.token_mixer(net, "attn_output", |net, normed| {
            let mut projected = attention.project_qkv(net, normed)?;
            if let Some(limit) = limit {
                for value in [&mut projected.query, &mut projected.key, &mut projected.value] {
                    *value = net.activate(*value, Activation::Clamp(limit));
                }
            }
            attention.attend(net, projected)
        })?;
        decoder.ffn(net, "ffn_norm", |net, normed| ffn::mlp(net, normed, Activation::Gelu))?;
    }
    decoder.finish(net)
}

pub fn defaults(_: &str) -> Json {
    json!({
        "d_model": 2048, "n_heads": 16, "n_layers": 24, "expansion_ratio": 4, "max_seq_len": 2048,
        "layer_norm_epsilon": 1e-5,
    })
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    let config = import.config;
    let [attention, ffn] =
        [config.section("attn_config")?, config.section("ffn_config")?].map(|part| part.unwrap_or(Config(&Json::Null)));
    config.require("logit_scale", &Json::Null)?;
    config.require_one_of("norm_type", &["low_precision_layernorm", "layernorm"])?;
    ffn.require("ffn_type", &"mptmlp".into())?;
    ffn.require("ffn_act_fn", &json!({"name": "gelu", "approximate": "none"}))?;
    attention.require("attn_type", &"multihead_attention".into())?;
    attention.require("sliding_window_size", &json!(-1))?;
    for (key, implemented) in [("alibi", true), ("prefix_lm", false), ("qk_ln", false), ("rope", false)] {
        attention.require(key, &implemented.into())?;
    }
    import.sizes(&[
        ("n_layers", "block_count"),
        ("max_seq_len", "context_length"),
        ("d_model", "embedding_length"),
        ("n_heads", "attention.head_count"),
    ])?;
    import.set("feed_forward_length", (config.factor("expansion_ratio")? * f64::from(config.size("d_model")?)) as u32);
    import.factors(&[("layer_norm_epsilon", "attention.layer_norm_epsilon")])?;
    import.set("attention.max_alibi_bias", attention.optional_factor("alibi_bias_max")?.unwrap_or(8.0) as f32);
    for (theirs, ours) in [("clip_qkv", "attention.clamp_kqv"), ("softmax_scale", "attention.scale")] {
        if let Some(factor) = attention.optional_factor(theirs)? {
            import.set(ours, factor as f32);
        }
    }
    import.has_head = config.flag("tie_word_embeddings")? == Some(false);
    Ok(())
}

pub const TENSORS: &[&[Rename]] = &[&[
    ("wte", "token_embd", View::Whole),
    ("norm_f", "output_norm", View::Whole),
    ("lm_head", "output", View::Head),
    ("blocks.#.norm_1", "blk.#.attn_norm", View::Whole),
    ("blocks.#.attn.Wqkv", "blk.#.attn_qkv", View::Whole),
    ("blocks.#.attn.out_proj", "blk.#.attn_output", View::Whole),
    ("blocks.#.norm_2", "blk.#.ffn_norm", View::Whole),
    ("blocks.#.ffn.up_proj", "blk.#.ffn_up", View::Whole),
    ("blocks.#.ffn.down_proj", "blk.#.ffn_down", View::Whole),
]];
