//! The text model of Qwen3-VL: Qwen 3 with M-RoPE, and with DeepStack's image features added to its first layers.

use serde_json::{Value as Json, json};

pub use super::qwen::build;
use super::{qwen, standard};
use crate::{
    ModelError, Stored,
    folder::{Import, Rename, View},
    net::Net,
    rope,
};

pub fn defaults(model_type: &str) -> Json {
    let (kv_heads, head_size) = if model_type.contains("moe") { (16, None) } else { (32, Some(128)) };
    json!({
        "num_key_value_heads": kv_heads, "head_dim": head_size, "max_position_embeddings": 128_000,
        "rms_norm_eps": 1e-6, "rope_theta": 5e5,
    })
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    let config = import.config;
    config.require("hidden_act", &"silu".into())?;
    let head_size = import.decoder()?;
    if import.model_type.contains("moe") {
        qwen::import_moe(import)?;
    }
    let deepstack = config.0.pointer("/vision_config/deepstack_visual_indexes").and_then(Json::as_array);
    import.set("n_deepstack_layers", deepstack.map_or(3, Vec::len) as u32);
    rope::import_sections(import, [24, 20, 20])?;
    rope::import(import, head_size)
}

/// Gives stacked experts a row for each output. The published ones have a column, and those of `transformers` 5 may
/// have either.
fn output_major(net: &Net, experts: Stored) -> Result<Stored, ModelError> {
    let Stored { weight, .. } = &experts;
    let inputs =
        net.size(if weight.name.contains("down") { "expert_feed_forward_length" } else { "embedding_length" })?;
    if weight.columns == inputs { Ok(experts) } else { View::Transposed.of(net, experts) }
}

pub const TENSORS: &[&[Rename]] = &[standard::TENSORS, OWN];

const OWN: &[Rename] = &[
    (
        "layers.#.mlp.experts.gate_up_proj",
        "blk.#.ffn_gate_exps",
        View::Chain(&[View::Other(output_major), View::Half(0)]),
    ),
    (
        "layers.#.mlp.experts.gate_up_proj",
        "blk.#.ffn_up_exps",
        View::Chain(&[View::Other(output_major), View::Half(1)]),
    ),
    ("layers.#.mlp.experts.down_proj", "blk.#.ffn_down_exps", View::Other(output_major)),
];
