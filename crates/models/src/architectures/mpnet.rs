//! MPNet (Song et al., 2020): RoBERTa with T5's relative position bias, which all layers share.

use serde_json::{Value as Json, json};

use super::bert;
use crate::{
    ModelError,
    blocks::{Outputs, RelativeBias, SelfAttention},
    folder::{Import, Rename, View},
    net::Net,
};

pub fn build(net: &mut Net) -> Result<Outputs, ModelError> {
    let attention = SelfAttention::bidirectional(net, None)?;
    let bias = RelativeBias::load(net, "rel_position_embd", &attention)?;
    bert::build_with(net, |net, hidden| bias.apply(net, &attention, hidden))
}

pub fn defaults(model_type: &str) -> Json {
    let mut defaults = bert::defaults(model_type);
    defaults["relative_attention_num_buckets"] = json!(32);
    defaults
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    // `transformers` has these two values whatever the config says.
    import.config.require("relative_attention_num_buckets", &32.into())?;
    import.config.require("pad_token_id", &1.into())?;
    import.sizes(&[("relative_attention_num_buckets", "attention.relative_buckets_count")])?;
    bert::import(import)
}

pub const TENSORS: &[&[Rename]] = &[bert::NAMES, OWN];

const OWN: &[Rename] = &[
    ("encoder.relative_attention_bias", "rel_position_embd", View::Whole),
    ("encoder.layer.#.attention.attn.q", "blk.#.attn_q", View::Whole),
    ("encoder.layer.#.attention.attn.k", "blk.#.attn_k", View::Whole),
    ("encoder.layer.#.attention.attn.v", "blk.#.attn_v", View::Whole),
    ("encoder.layer.#.attention.attn.o", "blk.#.attn_output", View::Whole),
    ("encoder.layer.#.attention.LayerNorm", "blk.#.attn_output_norm", View::Whole),
];
