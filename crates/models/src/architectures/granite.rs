//! Granite and Granite MoE: Llama with multipliers on the embeddings, attention scores, residuals and logits.

use ingle_graph::Rope;

pub use super::llama::defaults;
use super::{
    llama::{self, Multipliers},
    standard,
};
use crate::{
    ModelError,
    blocks::Outputs,
    folder::{Import, Rename, View},
    net::Net,
};

pub fn build(net: &mut Net) -> Result<Outputs, ModelError> {
    let rope = load_rope(net)?;
    llama::build_with(net, rope.as_ref(), load_multipliers(net)?)
}

pub fn load_multipliers(net: &Net) -> Result<Multipliers, ModelError> {
    Ok(Multipliers {
        embedding: net.factor("embedding_scale")?,
        attention: net.factor("attention.scale")?,
        residual: net.factor("residual_scale")?,
        logits: net.factor("logit_scale")?.map(f32::recip),
    })
}

/// The key with which Granite's files say whether there is RoPE at all.
pub const HAS_ROPE: &str = "rope.scaling.finetuned";

pub fn load_rope(net: &mut Net) -> Result<Option<Rope>, ModelError> {
    if net.optional(HAS_ROPE)?.unwrap_or(true) { llama::load_rope(net).map(Some) } else { Ok(None) }
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    llama::import(import)?;
    for (theirs, ours) in [
        ("embedding_multiplier", "embedding_scale"),
        ("attention_multiplier", "attention.scale"),
        ("residual_multiplier", "residual_scale"),
        ("logits_scaling", "logit_scale"),
    ] {
        import.set(ours, import.config.optional_factor(theirs)?.unwrap_or(1.0) as f32);
    }
    Ok(())
}

pub const TENSORS: &[&[Rename]] = &[standard::TENSORS, llama::OWN, OWN];

pub const OWN: &[Rename] = &[
    ("layers.#.shared_mlp.input_linear", "blk.#.ffn_gate~", View::Half(0)),
    ("layers.#.shared_mlp.input_linear", "blk.#.ffn_up~", View::Half(1)),
    ("layers.#.shared_mlp.output_linear", "blk.#.ffn_down~", View::Whole),
    ("layers.#.block_sparse_moe.router.layer", "blk.#.ffn_gate_inp", View::Whole),
    ("layers.#.block_sparse_moe.input_linear", "blk.#.ffn_gate_exps", View::Half(0)),
    ("layers.#.block_sparse_moe.input_linear", "blk.#.ffn_up_exps", View::Half(1)),
    ("layers.#.block_sparse_moe.output_linear", "blk.#.ffn_down_exps", View::Whole),
    ("layers.#.block_sparse_moe.router", "blk.#.ffn_gate_inp", View::Whole),
    ("layers.#.block_sparse_moe.experts.gate_up_proj", "blk.#.ffn_gate_exps", View::Half(0)),
    ("layers.#.block_sparse_moe.experts.gate_up_proj", "blk.#.ffn_up_exps", View::Half(1)),
    ("layers.#.block_sparse_moe.experts.down_proj", "blk.#.ffn_down_exps", View::Whole),
];
