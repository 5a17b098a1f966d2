//! Gemma 4: Gemma 3 with larger heads in the layers that have no window.
//!
//! The small models add an embedding for each layer, and their last layers read earlier layers' caches. The large ones
//! take keys as values, and one has experts beside each feed-forward block.

mod import;

pub use import::{TENSORS, defaults, import};
use ingle_graph::{Norm, RopeLayout, Value};

use super::gemma::{self, GELU};
use crate::{
    Fault,
    blocks::{Experts, MAX_HEAD_SIZE, SelfAttention, feed_forward, is_windowed, soft_cap},
    net::{Net, Norming},
    rope::{self, Rotary},
};

/// Whether the layers without a window take keys as values. Other converters show it by leaving out `attn_v`.
const KEYS_AS_VALUES: &str = "ingle.keys_as_values";
const SHARING: &str = "attention.shared_kv_layers";

pub fn build(net: &mut Net) -> Result<Value, Fault> {
    let (window, head_size) = (net.size("attention.sliding_window")?, net.size("attention.key_length_swa")?);
    if head_size > MAX_HEAD_SIZE {
        return Err(net.bad_value("attention.key_length_swa", head_size, format!("at most {MAX_HEAD_SIZE}")));
    }
    let ropes =
        [rope::load(net, RopeLayout::Halves)?, Rotary::load(net, head_size, RopeLayout::Halves, "_swa")?.plain()];
    let (layers, sharing) = (net.layer_count()?, net.optional_size(SHARING)?.unwrap_or(0));
    // For the layers without and with a window, the latest that has a cache of its own, and its output.
    let mut writers: [Option<(SelfAttention, Value)>; 2] = [None, None];

    let vocabulary = net.rows("token_embd.weight").unwrap_or(1);
    let mut stack = gemma::embed(net)?;
    let per_layer = net.optional_size("embedding_length_per_layer_input")?;
    let inputs = per_layer.map(|size| layer_inputs(net, stack.state, [vocabulary, layers, size])).transpose()?;
    while let Some(layer) = stack.next_layer(net) {
        let windowed = is_windowed(net, layer, 6)?;
        let (rope, writer) = (&ropes[usize::from(windowed)], &mut writers[usize::from(windowed)]);
        stack.mix(net, "attn_output", |net, normed| {
            if layer + sharing >= layers {
                let expected = "few enough to leave each kind of layer a cache";
                let (attention, earlier) = writer.as_ref().ok_or_else(|| net.bad_value(SHARING, sharing, expected))?;
                return attend_shared(net, attention, normed, *earlier);
            }
            let (scoring, window) = (1.0.into(), windowed.then_some(window));
            let attention =
                SelfAttention { scoring, window, head_norms: true, ..SelfAttention::load(net, Some(rope))? };
            let attended = attend(net, &attention, normed)?;
            *writer = Some((attention, attended));
            Ok(attended)
        })?;
        let state = stack.state;
        stack.feed(net, "ffn_norm", |net, normed| {
            let dense = feed_forward::gated(net, normed, GELU)?;
            if net.optional_size("expert_count")?.is_some() { add_experts(net, state, dense) } else { Ok(dense) }
        })?;
        if let Some((inputs, size)) = inputs.zip(per_layer) {
            let own = net.slice_in_parts(inputs, layers * size, layer * size..(layer + 1) * size);
            let (own, gate) = (stack.narrowed(net, own), net.linear("inp_gate", stack.state, size)?);
            let gated = net.gated_by(gate, own, GELU);
            let update = net.linear("proj", gated, net.width(stack.state))?;
            stack.add(net, "post_norm", update)?;
        }
        if let Some(scale) = net.optional_vector("layer_output_scale.weight", 1)? {
            stack.state = net.scale(stack.state, scale[0]);
        }
    }
    let (logits, cap) = (stack.logits(net)?, net.factor("final_logit_softcapping")?);
    Ok(soft_cap(net, logits, cap))
}

/// `size` numbers for each layer: a projection of the token's embedding, plus a row of a second table.
fn layer_inputs(net: &mut Net, embedded: Value, [vocabulary, layers, size]: [usize; 3]) -> Result<Value, Fault> {
    let projected = net.linear("per_layer_model_proj", embedded, layers * size)?;
    let width = net.width(embedded) as f32;
    let projected = net.scale(projected, width.sqrt().recip());
    let normed = net.norm_parts(Norming::Rms, "per_layer_proj_norm", projected, size)?;
    let table = net.matrix("per_layer_token_embd", &[layers * size, vocabulary])?;
    let looked_up = net.embed(table);
    let sum = net.add(normed, looked_up, (size as f32).sqrt());
    Ok(net.scale(sum, std::f32::consts::FRAC_1_SQRT_2))
}

fn attend(net: &mut Net, attention: &SelfAttention, input: Value) -> Result<Value, Fault> {
    let lacks_values = net.has("attn_k.weight") && !net.has("attn_v.weight");
    let [query, key, value] = if attention.window.is_none() && net.optional(KEYS_AS_VALUES)?.unwrap_or(lacks_values) {
        let query = net.linear("attn_q", input, attention.heads * attention.head_size)?;
        let key = net.linear("attn_k", input, attention.key_heads * attention.head_size)?;
        [query, key, key]
    } else {
        attention.project(net, input)?
    };
    let (gain, epsilon) = (vec![1.0; attention.head_size].into(), net.epsilon(Norming::Rms)?);
    let value = net.norm(value, Norm { gain, epsilon, centered: false });
    attention.attend(net, [query, key, value])
}

fn attend_shared(net: &mut Net, attention: &SelfAttention, input: Value, earlier: Value) -> Result<Value, Fault> {
    for unused in ["attn_k", "attn_k_norm", "attn_v"] {
        for suffix in ["weight", "scale", "input_scale"] {
            net.ignore(&format!("{unused}.{suffix}"));
        }
    }
    let query = net.linear("attn_q", input, attention.heads * attention.head_size)?;
    let query = attention.prepare(net, "attn_q_norm", query)?;
    Ok(net.shared_attention(query, earlier, attention.scoring.clone()))
}

/// The router and the experts each have their own norm of `state`.
fn add_experts(net: &mut Net, state: Value, dense: Value) -> Result<Value, Fault> {
    let (width, epsilon) = (net.width(state), net.epsilon(Norming::Rms)?);
    let mut experts = Experts { gating: GELU, ..Experts::load(net, true)? };
    experts.routing.gains = Some(net.vector("ffn_down_exps.scale", experts.count)?);
    let gain = net.vector("ffn_gate_inp.scale", width)?.iter().map(|gain| gain / (width as f32).sqrt()).collect();
    let normed = net.norm(state, Norm { gain, epsilon, centered: false });
    let routes = experts.route(net, normed)?;
    let normed = net.rms_norm("pre_ffw_norm_2", state)?;
    let routed = experts.apply_routed(net, normed, routes)?;
    let (dense, routed) = (net.rms_norm("post_ffw_norm_1", dense)?, net.rms_norm("post_ffw_norm_2", routed)?);
    Ok(net.add(dense, routed, 1.0))
}
