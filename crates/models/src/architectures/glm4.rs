//! GLM-4 (the 0414 models and Z1) and the text model of GLM-OCR: GQA and SwiGLU, with an RMSNorm before and after each.

use ingle_graph::RopeLayout;
use serde_json::{Value as Json, json};

use super::{deepseek, standard};
use crate::{
    ModelError,
    blocks::{Decoder, Outputs, SelfAttention, ffn, head_size},
    folder::{Import, Rename, View},
    net::{Net, NormKind},
    rearrange::Runs,
    rope,
};

pub fn build(net: &mut Net) -> Result<Outputs, ModelError> {
    let layout = if rope::has_sections(net)? { RopeLayout::Halves } else { RopeLayout::Adjacent };
    let rope = rope::load(net, layout)?;
    let attention = SelfAttention::load(net, Some(&rope))?;

    let mut decoder = Decoder::embed(net, NormKind::RmsNorm)?;
    decoder.post_norms = true;
    while decoder.next_layer(net).is_some() {
        decoder.token_mixer(net, "attn_output", |net, normed| attention.apply(net, normed))?;
        decoder.ffn(net, "ffn_norm", ffn::swiglu)?;
    }
    decoder.finish(net)
}

pub fn defaults(model_type: &str) -> Json {
    match model_type {
        "glm4" => json!({
            "num_key_value_heads": 2, "head_dim": 128, "max_position_embeddings": 131_072, "rms_norm_eps": 1.5625e-7,
            "partial_rotary_factor": 0.5,
        }),
        _ => json!({
            "num_key_value_heads": 8, "max_position_embeddings": 131_072, "rms_norm_eps": 1e-5,
            "num_nextn_predict_layers": 1,
        }),
    }
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    import.config.require("hidden_act", &"silu".into())?;
    let head_size = import.decoder()?;
    deepseek::skip_mtp_layers(import, 0)?;
    if import.model_type != "glm4" {
        rope::import_sections(import, [8, 12, 12])?;
    }
    rope::import(import, head_size)
}

/// Orders the rows of queries or keys. A folder's RoPE rotates adjacent elements, and GGUF's M-RoPE two halves.
fn rope_order(net: &Net, rows: usize) -> Result<Runs, ModelError> {
    if !rope::has_sections(net)? {
        return Ok(std::iter::once(0..rows).collect());
    }
    let head_size = head_size(net)?;
    let rotary_dim = net.size("rope.dimension_count")?;
    let in_head = (0..rotary_dim).step_by(2).chain((1..rotary_dim).step_by(2)).chain(rotary_dim..head_size);
    let order = (0..rows).step_by(head_size).flat_map(|start| in_head.clone().map(move |row| start + row));
    Ok(order.map(|row| row..row + 1).collect())
}

pub const TENSORS: &[&[Rename]] = &[standard::TENSORS, deepseek::MTP_HEAD, OWN];

const OWN: &[Rename] = &[
    ("layers.#.self_attn.q_proj", "blk.#.attn_q", View::Rows(rope_order)),
    ("layers.#.self_attn.k_proj", "blk.#.attn_k", View::Rows(rope_order)),
    ("layers.#.post_self_attn_layernorm", "blk.#.post_attention_norm", View::Whole),
    ("layers.#.mlp.gate_up_proj", "blk.#.ffn_up", View::Whole),
    ("layers.#.post_mlp_layernorm", "blk.#.post_ffw_norm", View::Whole),
];
