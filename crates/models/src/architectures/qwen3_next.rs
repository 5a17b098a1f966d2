//! Qwen3-Next: the layers that Qwen 3.5 went on to have, with fused projections and its value heads in another order.

use serde_json::Value as Json;

pub use super::qwen35::build;
use super::{qwen, qwen35, standard};
use crate::{
    ModelError,
    blocks::GatedDeltaNet,
    folder::{Import, Rename, View},
    rope,
};

pub fn defaults(_: &str) -> Json {
    let mut defaults = qwen35::defaults("qwen3_5_moe");
    for (key, size) in
        [("vocab_size", 151_936), ("num_hidden_layers", 48), ("num_experts", 512), ("num_experts_per_tok", 10)]
    {
        defaults[key] = size.into();
    }
    defaults
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    let config = import.config;
    config.require("decoder_sparse_step", &1.into())?;
    config.require("mlp_only_layers", &Json::Array(Vec::new()))?;
    let head_size = qwen35::import_layers(import)?;
    qwen::import_moe(import)?;
    import.set("expert_weights_norm", config.flag("norm_topk_prob")?.unwrap_or(true));
    rope::import(import, head_size)
}

pub const TENSORS: &[&[Rename]] = &[standard::TENSORS, qwen::SHARED_EXPERT, qwen35::OWN, OWN];

const OWN: &[Rename] = &[
    ("layers.#.linear_attn.in_proj_qkvz", "blk.#.attn_qkv", View::Rows(GatedDeltaNet::qkv_rows)),
    ("layers.#.linear_attn.in_proj_qkvz", "blk.#.attn_gate", View::Rows(GatedDeltaNet::gate_rows)),
    ("layers.#.linear_attn.in_proj_ba", "blk.#.ssm_ba", View::Whole),
    ("layers.#.linear_attn.dt_bias", "blk.#.ssm_dt.bias", View::Whole),
    ("layers.#.linear_attn.A_log", "blk.#.ssm_a.", View::DECAY_RATES),
    ("layers.#.linear_attn.conv1d", "blk.#.ssm_conv1d", View::Squeezed),
    ("layers.#.linear_attn.out_proj", "blk.#.ssm_out", View::Whole),
];
