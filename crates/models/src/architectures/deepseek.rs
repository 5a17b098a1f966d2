//! DeepSeek V2, V3 and R1, Kimi K2 and GLM-4.7-Flash: MLA, and an MoE with shared experts (DeepSeek-AI, 2024).

use ingle_graph::Value;
use serde_json::{Value as Json, json};

use super::{mistral3, standard};
use crate::{
    ModelError,
    blocks::{Decoder, Mla, Moe, Outputs, ffn},
    folder::{Import, Rename, View},
    net::{Net, NormKind},
    rope::{self, yarn_mscale},
};

pub fn build(net: &mut Net) -> Result<Outputs, ModelError> {
    let mut attention = Mla::load(net)?;
    attention.scoring.temperature = mistral3::temperature(net)?;
    // With this key, YaRN's `mscale` multiplies the whole score, and not only its RoPE part.
    if let Some(log_multiplier) = net.factor("rope.scaling.yarn_log_multiplier")?
        && net.optional("rope.scaling.type")? == Some("yarn")
    {
        let factor = net.factor("rope.scaling.factor")?.unwrap_or(1.0).into();
        let mscale = yarn_mscale(factor, 10.0 * f64::from(log_multiplier));
        attention.scoring.scale *= (mscale * mscale) as f32;
        attention.rope.magnitude /= yarn_mscale(factor, 1.0) as f32;
    }

    let mut decoder = Decoder::embed(net, NormKind::RmsNorm)?;
    while let Some(layer) = decoder.next_layer(net) {
        decoder.token_mixer(net, "attn_output", |net, normed| attention.apply(net, normed))?;
        decoder.ffn(net, "ffn_norm", |net, normed| dense_or_moe(net, layer, normed, false))?;
    }
    decoder.finish(net)
}

/// The FFN of `layer`: dense SwiGLU in the first few layers, and an MoE after them. [`Moe::load`] describes
/// `norm_topk_prob`.
pub fn dense_or_moe(net: &mut Net, layer: usize, input: Value, norm_topk_prob: bool) -> Result<Value, ModelError> {
    let dense_layers = net.optional_size("leading_dense_block_count")?.unwrap_or(0);
    match net.optional_size("expert_count")? {
        Some(_) if layer >= dense_layers => Moe::load(net, norm_topk_prob)?.apply_with_shared(net, input, false),
        _ => ffn::swiglu(net, input),
    }
}

pub fn defaults(model_type: &str) -> Json {
    match model_type {
        "deepseek_v2" => json!({
            "rms_norm_eps": 1e-6, "q_lora_rank": 1536, "first_k_dense_replace": 0, "n_shared_experts": 2,
            "topk_method": "greedy",
        }),
        "deepseek_v3" | "kimi_k2" => json!({
            "rms_norm_eps": 1e-6, "q_lora_rank": 1536, "first_k_dense_replace": 3, "n_shared_experts": 1,
            "n_group": 8, "topk_group": 4, "routed_scaling_factor": 2.5, "norm_topk_prob": true,
        }),
        _ => json!({
            "rms_norm_eps": 1e-5, "q_lora_rank": 768, "first_k_dense_replace": 1, "n_shared_experts": 1,
            "routed_scaling_factor": 1.8, "norm_topk_prob": true,
        }),
    }
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    import_mla(import)?;
    import_moe(import)
}

/// Imports all of a decoder's settings but its MoE's.
pub fn import_mla(import: &mut Import) -> Result<(), ModelError> {
    let config = import.config;
    config.require("hidden_act", &"silu".into())?;
    config.require("rope_interleave", &true.into())?;
    import.decoder_without_heads()?;
    import.sizes(&[("kv_lora_rank", "attention.kv_lora_rank"), ("v_head_dim", "attention.value_length_mla")])?;
    let kv_lora_rank = config.size("kv_lora_rank")?;
    let rope_dim = config.size("qk_rope_head_dim")?;
    import.set("attention.q_lora_rank", config.optional_size("q_lora_rank")?.unwrap_or(0));
    let head_size = config.size("qk_nope_head_dim")? + rope_dim;
    import.set("attention.key_length_mla", head_size);
    import.set("attention.head_count_kv", 1_u32);
    import.set("attention.key_length", kv_lora_rank + rope_dim);
    import.set("attention.value_length", kv_lora_rank);
    // Of these families, only Mistral 4 takes `partial_rotary_factor` as a fraction of the whole head.
    rope::import_partial(import, if import.model_type == "mistral4" { head_size } else { rope_dim }, rope_dim)?;
    rope::import_whole_score_yarn(import)
}

/// Imports the MoE settings. V2 scores experts by a softmax, and its successors by a sigmoid and a bias.
pub fn import_moe(import: &mut Import) -> Result<(), ModelError> {
    let config = import.config;
    let is_v2 = import.model_type == "deepseek_v2";
    config.require("moe_layer_freq", &1.into())?;
    config.require("scoring_func", &if is_v2 { "softmax" } else { "sigmoid" }.into())?;
    let is_grouped = match (is_v2, config.text("topk_method")?) {
        (true, Some("greedy")) => false,
        (true, Some("group_limited_greedy")) | (false, None | Some("noaux_tc")) => config.get("n_group").is_some(),
        (_, method) => return Err(ModelError::Unsupported(format!("topk_method = {:?}", method.unwrap_or_default()))),
    };
    if is_grouped {
        import.sizes(&[("n_group", "expert_group_count"), ("topk_group", "expert_group_used_count")])?;
    }
    if is_v2 {
        config.require("norm_topk_prob", &false.into())?;
    }
    import.set("expert_gating_func", if is_v2 { 1_u32 } else { 2 });
    skip_mtp_layers(import, (!is_v2).into())?;
    import_experts(import)
}

/// Leaves out the multi-token prediction (MTP) layers after the decoder's: the config's number, or else `usual`.
pub fn skip_mtp_layers(import: &mut Import, usual: u32) -> Result<(), ModelError> {
    let config = import.config;
    let layers = config.size("num_hidden_layers")?;
    let mtp_layers = config.count("num_nextn_predict_layers")?.or(config.count("num_mtp_layers")?);
    import.skipped_layers = layers as usize..(layers + mtp_layers.unwrap_or(usual)) as usize;
    Ok(())
}

/// Imports the MoE settings that do not depend on how experts are scored.
pub fn import_experts(import: &mut Import) -> Result<(), ModelError> {
    let config = import.config;
    import.sizes(&[
        ("n_routed_experts", "expert_count"),
        ("num_experts_per_tok", "expert_used_count"),
        ("moe_intermediate_size", "expert_feed_forward_length"),
        ("n_shared_experts", "expert_shared_count"),
    ])?;
    let dense_layers = match config.get("mlp_layer_types").and_then(Json::as_array) {
        Some(kinds) => kinds.iter().take_while(|&kind| kind == "dense").count() as u32,
        None => config.count("first_k_dense_replace")?.unwrap_or(0),
    };
    import.set("leading_dense_block_count", dense_layers);
    import.set("expert_weights_norm", config.flag("norm_topk_prob")?.unwrap_or(false));
    import.set("expert_weights_scale", config.optional_factor("routed_scaling_factor")?.unwrap_or(1.0) as f32);
    Ok(())
}

pub const TENSORS: &[&[Rename]] = &[standard::TENSORS, MTP_HEAD, OWN];

/// What an MTP layer has beside a decoder layer's tensors. Its embeddings and its LM head are copies of the model's.
pub const MTP_HEAD: &[Rename] = &[
    ("layers.#.eh_proj", "blk.#.nextn.eh_proj", View::Whole),
    ("layers.#.enorm", "blk.#.nextn.enorm", View::Whole),
    ("layers.#.hnorm", "blk.#.nextn.hnorm", View::Whole),
    ("layers.#.shared_head.norm", "blk.#.nextn.shared_head_norm", View::Whole),
    ("layers.#.shared_head.head", "", View::Ignored),
    ("layers.#.embed_tokens", "", View::Ignored),
];

const OWN: &[Rename] = &[
    ("layers.#.self_attn.q_a_proj", "blk.#.attn_q_a", View::Whole),
    ("layers.#.self_attn.q_a_layernorm", "blk.#.attn_q_a_norm", View::Whole),
    ("layers.#.self_attn.q_b_proj", "blk.#.attn_q_b", View::Whole),
    ("layers.#.self_attn.kv_a_proj_with_mqa", "blk.#.attn_kv_a_mqa", View::Whole),
    ("layers.#.self_attn.kv_a_layernorm", "blk.#.attn_kv_a_norm", View::Whole),
    ("layers.#.self_attn.kv_b_proj", "blk.#.attn_k_b", View::Other(Mla::view_k_b)),
    ("layers.#.self_attn.kv_b_proj", "blk.#.attn_v_b", View::Other(Mla::view_v_b)),
];
