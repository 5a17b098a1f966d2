//! LFM2, dense or MoE: gated short convolutions between layers of GQA.

use ingle_graph::{RopeLayout, Value};
use serde_json::{Value as Json, json};

use super::{deepseek, standard};
use crate::{
    ModelError,
    blocks::{Decoder, Outputs, SelfAttention},
    folder::{Config, Import, Rename, View},
    net::{Net, NormKind},
    rope,
};

pub fn build(net: &mut Net) -> Result<Outputs, ModelError> {
    let rope = rope::load(net, RopeLayout::Halves)?;
    let mut decoder = Decoder::embed(net, NormKind::RmsNorm)?;
    while let Some(layer) = decoder.next_layer(net) {
        if net.optional_size("attention.head_count_kv")?.is_some() {
            let attention = SelfAttention { qk_norm: true, ..SelfAttention::load(net, Some(&rope))? };
            decoder.token_mixer(net, "attn_output", |net, normed| attention.apply(net, normed))?;
        } else {
            decoder.token_mixer(net, "shortconv.out_proj", short_convolution)?;
        }
        decoder.ffn(net, "ffn_norm", |net, normed| deepseek::dense_or_moe(net, layer, normed, true))?;
    }
    // Despite its name, this is the last norm.
    decoder.finish_with_norm(net, "token_embd_norm")
}

pub fn short_convolution(net: &mut Net, input: Value) -> Result<Value, ModelError> {
    let [input_gate, output_gate, signal] = net.split_linear("shortconv.in_proj", input, [net.width(input); 3])?;
    let gated = net.multiply(input_gate, signal);
    let convolved = net.convolve("shortconv.conv", gated, "shortconv.l_cache")?;
    Ok(net.multiply(output_gate, convolved))
}

pub fn defaults(_: &str) -> Json {
    json!({
        "num_key_value_heads": 8, "max_position_embeddings": 128_000, "norm_eps": 1e-5, "rope_theta": 1e6,
        "tie_word_embeddings": true, "conv_L_cache": 3, "intermediate_size": 12288, "block_multiple_of": 256,
        "block_ffn_dim_multiplier": 1.0, "block_auto_adjust_ff_dim": true, "num_dense_layers": 2,
        "norm_topk_prob": true,
    })
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    let config = import.config;
    let head_size = import.decoder()?;
    import.has_head = config.flag("tie_embedding")?.map_or(import.has_head, |is_tied| !is_tied);
    import.set("attention.layer_norm_rms_epsilon", config.factor("norm_eps")? as f32);
    import.sizes(&[("conv_L_cache", "shortconv.l_cache")])?;

    let listed = config.get("full_attn_idxs").and_then(Json::as_array);
    let by_number =
        (0..config.size("num_hidden_layers")?).map(|at| listed.is_none_or(|list| list.contains(&at.into())));
    let attends = import.layer_types(["full_attention", "conv"])?.unwrap_or_else(|| by_number.collect());
    import_kv_heads(import, attends.into_iter())?;

    if import.model_type == "lfm2_moe" {
        import.sizes(&[
            ("num_experts", "expert_count"),
            ("num_experts_per_tok", "expert_used_count"),
            ("moe_intermediate_size", "expert_feed_forward_length"),
        ])?;
        import.factors(&[("routed_scaling_factor", "expert_weights_scale")])?;
        import.set("leading_dense_block_count", config.count("num_dense_layers")?.unwrap_or(0));
        import.set("expert_gating_func", 2_u32);
        import.set("expert_weights_norm", config.flag("norm_topk_prob")?.unwrap_or(false));
    } else {
        import.set("feed_forward_length", intermediate_size(config)?);
    }
    rope::import(import, head_size)
}

/// Lists each layer's KV heads, given whether it `attends`. A convolution or a recurrence has none.
pub fn import_kv_heads(import: &mut Import, attends: impl Iterator<Item = bool>) -> Result<(), ModelError> {
    let kv_heads = import.config.size(import.present("num_key_value_heads|num_attention_heads"))? as i32;
    import.set("attention.head_count_kv", Vec::from_iter(attends.map(|attends| if attends { kv_heads } else { 0 })));
    Ok(())
}

/// The FFN's intermediate size. A config may instead give that of an ungated MLP with about as many weights.
fn intermediate_size(config: Config) -> Result<u32, ModelError> {
    let given = match config.optional_size("block_ff_dim")? {
        Some(size) => size,
        None => config.size("intermediate_size")?,
    };
    if config.flag("block_auto_adjust_ff_dim")? != Some(true) {
        return Ok(given);
    }
    let Some(factor) = config.optional_factor("block_ffn_dim_multiplier")? else { return Ok(2 * given / 3) };
    let scaled = (factor * f64::from(2 * given / 3)) as u32;
    Ok(scaled.checked_next_multiple_of(config.size("block_multiple_of")?).unwrap_or(u32::MAX))
}

pub const TENSORS: &[&[Rename]] = &[standard::TENSORS, OWN];

pub const OWN: &[Rename] = &[
    ("embedding_norm", "token_embd_norm", View::Whole),
    ("layers.#.operator_norm", "blk.#.attn_norm", View::Whole),
    ("layers.#.conv.in_proj", "blk.#.shortconv.in_proj", View::Whole),
    ("layers.#.conv.conv", "blk.#.shortconv.conv", View::Squeezed),
    ("layers.#.conv.out_proj", "blk.#.shortconv.out_proj", View::Whole),
    ("layers.#.self_attn.q_layernorm", "blk.#.attn_q_norm", View::Whole),
    ("layers.#.self_attn.k_layernorm", "blk.#.attn_k_norm", View::Whole),
    ("layers.#.self_attn.out_proj", "blk.#.attn_output", View::Whole),
    ("layers.#.ffn_norm", "blk.#.ffn_norm", View::Whole),
    ("layers.#.feed_forward.w1", "blk.#.ffn_gate", View::Whole),
    ("layers.#.feed_forward.w3", "blk.#.ffn_up", View::Whole),
    ("layers.#.feed_forward.w2", "blk.#.ffn_down", View::Whole),
    ("layers.#.feed_forward.gate", "blk.#.ffn_gate_inp", View::Whole),
    ("layers.#.feed_forward.expert_bias", "blk.#.exp_probs_b.bias", View::Whole),
    ("layers.#.feed_forward.experts.#.w1", "blk.#.ffn_gate_exps", View::Expert),
    ("layers.#.feed_forward.experts.#.w3", "blk.#.ffn_up_exps", View::Expert),
    ("layers.#.feed_forward.experts.#.w2", "blk.#.ffn_down_exps", View::Expert),
    ("layers.#.feed_forward.experts.gate_up_proj", "blk.#.ffn_gate_exps", View::Half(0)),
    ("layers.#.feed_forward.experts.gate_up_proj", "blk.#.ffn_up_exps", View::Half(1)),
    ("layers.#.feed_forward.experts.down_proj", "blk.#.ffn_down_exps", View::Whole),
];
