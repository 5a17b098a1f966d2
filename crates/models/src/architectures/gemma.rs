//! Gemma 2 and 3: GQA and GeGLU, with an RMSNorm before and after each, and a sliding window in most layers.
//!
//! EmbeddingGemma is Gemma 3 with bidirectional attention, whose window reaches half as far to each side.

use ingle_graph::{Mask, RopeLayout};
use serde_json::{Value as Json, json};

use super::standard;
use crate::{
    ModelError,
    blocks::{Decoder, Outputs, SelfAttention, causal_mask, ffn, has_sliding_window, soft_cap},
    folder::{Import, Rename, View},
    net::{Net, NormKind},
    rope::{self, Rotary},
};

const ENCODER: &str = "gemma-embedding";

pub fn build(net: &mut Net) -> Result<Outputs, ModelError> {
    let is_gemma3 = net.architecture != "gemma2";
    let is_encoder = net.architecture == ENCODER;
    // The first GGUF files of Gemma 2 have no keys for the window or the soft caps, and need its published values.
    let cap = |net: &Net, key: &str, default: f32| match net.optional::<f32>(key)? {
        None if !is_gemma3 => Ok(Some(default)),
        _ => net.factor(key),
    };
    let window = net.optional_size("attention.sliding_window")?;
    let window = if is_gemma3 { window } else { window.or(Some(4096)) };
    let rope = rope::load(net, RopeLayout::Halves)?;
    let mut full = SelfAttention { qk_norm: is_gemma3, ..SelfAttention::load(net, Some(&rope))? };
    full.scoring.soft_cap = cap(net, "attn_logit_softcapping", 50.0)?;
    // Other converters store no scale. The 27B models, which are known by their depth, have another than the rest.
    if let Some(scale) = net.factor("attention.scale")? {
        full.scoring.scale = scale;
    } else if net.size("block_count")? == if is_gemma3 { 62 } else { 46 } {
        full.scoring.scale = (full.heads as f32 / net.size("embedding_length")? as f32).sqrt();
    }
    let mut sliding = SelfAttention { mask: causal_mask(window), ..full.clone() };
    if is_gemma3 && window.is_some() {
        sliding.rope = Some(Rotary::load(net, rope.head_size, RopeLayout::Halves, "_swa")?.unscaled());
    }
    if is_encoder {
        full.mask = Mask::Bidirectional;
        sliding.mask = window.map_or(Mask::Bidirectional, |window| Mask::Local(window / 2));
    }

    let mut decoder = embed(net)?;
    while let Some(layer) = decoder.next_layer(net) {
        let attention = if has_sliding_window(net, layer, if is_gemma3 { 6 } else { 2 })? { &sliding } else { &full };
        decoder.token_mixer(net, "attn_output", |net, normed| attention.apply(net, normed))?;
        decoder.ffn(net, "ffn_norm", ffn::geglu)?;
    }
    if is_encoder {
        return decoder.finish_without_head(net);
    }
    let outputs = decoder.finish(net)?;
    let cap = cap(net, "final_logit_softcapping", 30.0)?;
    Ok(outputs.map_head(|logits| soft_cap(net, logits, cap)))
}

/// Starts a Gemma decoder: the embeddings are scaled by the square root of their width, and sublayers have post-norms.
pub fn embed(net: &mut Net) -> Result<Decoder, ModelError> {
    let mut decoder = Decoder::embed(net, NormKind::RmsNorm)?;
    let width = net.width(decoder.hidden) as f32;
    decoder.hidden = net.scale(decoder.hidden, width.sqrt());
    decoder.post_norms = true;
    Ok(decoder)
}

pub fn defaults(model_type: &str) -> Json {
    let is_gemma3 = model_type != "gemma2";
    json!({
        "vocab_size": if is_gemma3 { 262_208 } else { 256_000 }, "hidden_size": 2304, "intermediate_size": 9216,
        "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
        "max_position_embeddings": if is_gemma3 { 131_072 } else { 8192 }, "rms_norm_eps": 1e-6,
        "tie_word_embeddings": true, "query_pre_attn_scalar": 256, "sliding_window": 4096,
        "rope_theta": if is_gemma3 { 1e6 } else { 1e4 }, "rope_local_base_freq": is_gemma3.then_some(1e4),
        "attn_logit_softcapping": (!is_gemma3).then_some(50), "final_logit_softcapping": (!is_gemma3).then_some(30),
    })
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    let config = import.config;
    let is_gemma3 = import.model_type != "gemma2";
    config.require("hidden_activation", &"gelu_pytorch_tanh".into())?;
    let is_encoder = is_gemma3 && config.flag("use_bidirectional_attention")? == Some(true);
    if is_encoder {
        import.switch_to(ENCODER)?;
    } else {
        config.require("use_bidirectional_attention", &false.into())?;
    }
    let head_size = import.decoder()?;
    if is_encoder {
        import.has_head = false;
        import.skipped_modules = &["lm_head"];
        import.set("attention.causal", false);
    }
    import.set("attention.scale", config.factor("query_pre_attn_scalar")?.sqrt().recip() as f32);
    for cap in ["attn_logit_softcapping", "final_logit_softcapping"] {
        import.set(cap, config.optional_factor(cap)?.unwrap_or(0.0) as f32);
    }
    let mut period = 2;
    if is_gemma3 {
        config.require("attn_logit_softcapping", &Json::Null)?;
        import.factors(&[("rope_local_base_freq", "rope.freq_base_swa")])?;
        period = config.optional_size("sliding_window_pattern")?.unwrap_or(6);
    }
    import_windows(import, period)?;
    rope::import(import, head_size)
}

/// Imports the sliding window and its layers. Without `layer_types`, every layer has it but the last of each `period`.
pub fn import_windows(import: &mut Import, period: u32) -> Result<(), ModelError> {
    const PATTERN: &str = "attention.sliding_window_pattern";
    let has_period =
        |layers: &[bool], period: u32| layers.iter().zip(1..).all(|(&has, nth)| has == (nth % period != 0));
    let layers = import.layer_types(["sliding_attention", "full_attention"])?;
    let period = layers.iter().flatten().zip(1..).find(|&(&has, _)| !has).map_or(period, |(_, nth)| nth);
    // Not every reader takes a list.
    let irregular = layers.filter(|layers| !has_period(layers, period));
    if irregular.is_some() || period > 1 {
        import.sizes(&[("sliding_window", "attention.sliding_window")])?;
    }
    match irregular {
        Some(layers) => import.set(PATTERN, layers),
        None => import.set(PATTERN, period),
    }
    Ok(())
}

pub const TENSORS: &[&[Rename]] = &[standard::TENSORS, OWN];

const OWN: &[Rename] = &[
    ("norm", "output_norm", View::PLUS_ONE),
    ("layers.#.input_layernorm", "blk.#.attn_norm", View::PLUS_ONE),
    ("layers.#.self_attn.q_norm", "blk.#.attn_q_norm", View::PLUS_ONE),
    ("layers.#.self_attn.k_norm", "blk.#.attn_k_norm", View::PLUS_ONE),
    ("layers.#.post_attention_layernorm", "blk.#.post_attention_norm", View::PLUS_ONE),
    ("layers.#.pre_feedforward_layernorm", "blk.#.ffn_norm", View::PLUS_ONE),
    ("layers.#.post_feedforward_layernorm", "blk.#.post_ffw_norm", View::PLUS_ONE),
];
