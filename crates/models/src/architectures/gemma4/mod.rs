//! Gemma 4: Gemma 3 with larger heads in its full-attention layers.
//!
//! The small models add per-layer embeddings (PLE), and their last layers share earlier layers' KV caches. The large
//! ones use keys as values, and one has an MoE beside each dense FFN.

pub mod assistant;
mod import;

pub use import::{TENSORS, defaults, import};
use ingle_graph::{Mask, Qkv, Rope, RopeLayout, Value};

use super::gemma;
use crate::{
    ModelError,
    blocks::{MAX_HEAD_SIZE, Moe, Outputs, SelfAttention, ffn, has_sliding_window, soft_cap},
    net::{Net, NormKind},
    rope::{self, Rotary},
};

/// The key for whether full-attention layers use keys as values. Other converters show it by leaving out `attn_v`.
const KEYS_AS_VALUES: &str = "ingle.keys_as_values";
const SHARED_KV_LAYERS: &str = "attention.shared_kv_layers";

pub fn build(net: &mut Net) -> Result<Outputs, ModelError> {
    let window = net.size("attention.sliding_window")?;
    let ropes = ropes(net)?;
    let layers = net.layer_count()?;
    let shared_kv_layers = net.optional_size(SHARED_KV_LAYERS)?.unwrap_or(0);
    // For full and for sliding-window attention, the latest layer that has a KV cache of its own, and its output.
    let mut kv_owners: [Option<(SelfAttention, Value)>; 2] = [None, None];

    let vocabulary = net.rows("token_embd.weight").unwrap_or(1);
    let mut decoder = gemma::embed(net)?;
    decoder.merge_media(net);
    let per_layer = net.optional_size("embedding_length_per_layer_input")?;
    let inputs = match per_layer {
        Some(size) => Some(per_layer_embeddings(net, decoder.hidden, vocabulary, layers, size)?),
        None => None,
    };
    while let Some(layer) = decoder.next_layer(net) {
        let sliding = has_sliding_window(net, layer, 6)?;
        let rope = &ropes[usize::from(sliding)];
        let kv_owner = &mut kv_owners[usize::from(sliding)];
        decoder.token_mixer(net, "attn_output", |net, normed| {
            if layer + shared_kv_layers >= layers {
                let expected = "few enough to leave each kind of layer a cache";
                let (attention, earlier) =
                    kv_owner.as_ref().ok_or_else(|| net.bad_value(SHARED_KV_LAYERS, shared_kv_layers, expected))?;
                return attend_shared(net, attention, normed, *earlier);
            }
            let scoring = 1.0.into();
            let mask = if sliding { Mask::Sliding(window) } else { Mask::StrictlyCausal };
            let attention = SelfAttention { scoring, mask, qk_norm: true, ..SelfAttention::load(net, Some(rope))? };
            let attended = attend(net, &attention, normed)?;
            *kv_owner = Some((attention, attended));
            Ok(attended)
        })?;
        let hidden = decoder.hidden;
        decoder.ffn(net, "ffn_norm", |net, normed| {
            let dense = ffn::geglu(net, normed)?;
            if net.optional_size("expert_count")?.is_some() { add_moe(net, hidden, dense) } else { Ok(dense) }
        })?;
        if let Some((inputs, size)) = inputs.zip(per_layer) {
            let embedding = net.slice_in_parts(inputs, layers * size, layer * size..(layer + 1) * size);
            let embedding = decoder.select_outputs(net, embedding);
            let gate = net.linear("inp_gate", decoder.hidden, size)?;
            let gated = net.gated_by(gate, embedding, ffn::GEGLU);
            let update = net.linear("proj", gated, net.width(decoder.hidden))?;
            decoder.add_residual(net, "post_norm", update)?;
        }
        decoder.hidden = scale_output(net, decoder.hidden)?;
    }
    let outputs = decoder.finish(net)?;
    let cap = net.factor("final_logit_softcapping")?;
    Ok(outputs.map_head(|logits| soft_cap(net, logits, cap)))
}

/// The RoPE of the full-attention layers, and that of the sliding-window layers.
fn ropes(net: &mut Net) -> Result<[Rope; 2], ModelError> {
    let head_size = net.size("attention.key_length_swa")?;
    if head_size > MAX_HEAD_SIZE {
        return Err(net.bad_value("attention.key_length_swa", head_size, format!("at most {MAX_HEAD_SIZE}")));
    }
    Ok([rope::load(net, RopeLayout::Halves)?, Rotary::load(net, head_size, RopeLayout::Halves, "_swa")?.unscaled()])
}

/// Multiplies a layer's result by its scale, if it has one.
fn scale_output(net: &mut Net, hidden: Value) -> Result<Value, ModelError> {
    Ok(match net.optional_vector("layer_output_scale.weight", 1)? {
        Some(scale) => net.scale(hidden, scale[0]),
        None => hidden,
    })
}

/// The per-layer embeddings: `size` elements for each layer, from a projection of the token's embedding plus a row of a
/// second table.
fn per_layer_embeddings(
    net: &mut Net,
    embedded: Value,
    vocabulary: usize,
    layers: usize,
    size: usize,
) -> Result<Value, ModelError> {
    let projected = net.linear("per_layer_model_proj", embedded, layers * size)?;
    let width = net.width(embedded) as f32;
    let projected = net.scale(projected, width.sqrt().recip());
    let normed = net.norm_parts(NormKind::RmsNorm, "per_layer_proj_norm", projected, size)?;
    let table = net.matrix("per_layer_token_embd", &[layers * size, vocabulary])?;
    let looked_up = net.embed(table);
    let sum = net.add(normed, looked_up, (size as f32).sqrt());
    Ok(net.scale(sum, std::f32::consts::FRAC_1_SQRT_2))
}

/// Attends in a layer that has its own KV cache. Values go through an RMSNorm with no weight.
fn attend(net: &mut Net, attention: &SelfAttention, input: Value) -> Result<Value, ModelError> {
    let lacks_values = net.has("attn_k.weight") && !net.has("attn_v.weight");
    let mut qkv = if attention.mask.window().is_none() && net.optional(KEYS_AS_VALUES)?.unwrap_or(lacks_values) {
        let query = net.linear("attn_q", input, attention.heads * attention.head_size)?;
        let key = net.linear("attn_k", input, attention.kv_heads * attention.head_size)?;
        Qkv { query, key, value: key }
    } else {
        attention.project_qkv(net, input)?
    };
    qkv.value = net.rms_norm_with(vec![1.0; attention.head_size].into(), qkv.value)?;
    attention.attend(net, qkv)
}

/// Attends to the KV cache of the layer whose output is `earlier`.
fn attend_shared(net: &mut Net, attention: &SelfAttention, input: Value, earlier: Value) -> Result<Value, ModelError> {
    for unused in ["attn_k", "attn_k_norm", "attn_v"] {
        for suffix in ["weight", "scale", "input_scale"] {
            net.ignore(&format!("{unused}.{suffix}"));
        }
    }
    let query = net.linear("attn_q", input, attention.heads * attention.head_size)?;
    let query = attention.norm_and_rope(net, "attn_q_norm", query)?;
    Ok(net.shared_attention(query, earlier, attention.scoring.clone()))
}

/// Adds the MoE's output to the `dense` FFN's. The router and the experts each have their own RMSNorm of `hidden`.
fn add_moe(net: &mut Net, hidden: Value, dense: Value) -> Result<Value, ModelError> {
    let width = net.width(hidden);
    let mut moe = Moe { gating: ffn::GEGLU, ..Moe::load(net, true)? };
    moe.routing.gains = Some(net.vector("ffn_down_exps.scale", moe.count)?);
    let gain = net.vector("ffn_gate_inp.scale", width)?.iter().map(|gain| gain / (width as f32).sqrt()).collect();
    let normed = net.rms_norm_with(gain, hidden)?;
    let routes = moe.route(net, normed)?;
    let normed = net.rms_norm("pre_ffw_norm_2", hidden)?;
    let routed = moe.apply_routed(net, normed, routes)?;
    let dense = net.rms_norm("post_ffw_norm_1", dense)?;
    let routed = net.rms_norm("post_ffw_norm_2", routed)?;
    Ok(net.add(dense, routed, 1.0))
}
