//! The names of an image projector's tensors. It is no model by itself: [`crate::vision`] imports and builds it.

use ingle_graph::Value;
use serde_json::{Value as Json, json};

use super::standard::PLUS_ONE;
use crate::{
    ModelError,
    folder::{Import, Rename, View},
    net::Net,
};

pub fn build(_: &mut Net) -> Result<Value, ModelError> {
    Err(ModelError::IsProjector)
}

pub fn defaults(_: &str) -> Json {
    json!({})
}

pub fn import(_: &mut Import) -> Result<(), ModelError> {
    Err(ModelError::IsProjector)
}

pub const TENSORS: &[&[Rename]] = &[CLIP, PROJECTORS, QWEN];

/// The vision towers of CLIP and SigLIP.
const CLIP: &[Rename] = &[
    ("embeddings.class_embedding", "v.class_embd.", View::Whole),
    ("embeddings.patch_embedding", "v.patch_embd", View::Whole),
    ("embeddings.position_embedding", "v.position_embd", View::Whole),
    ("pre_layrnorm", "v.pre_ln", View::Whole),
    ("post_layernorm", "v.post_ln", View::Whole),
    ("encoder.layers.#.layer_norm1", "v.blk.#.ln1", View::Whole),
    ("encoder.layers.#.self_attn.q_proj", "v.blk.#.attn_q", View::Whole),
    ("encoder.layers.#.self_attn.k_proj", "v.blk.#.attn_k", View::Whole),
    ("encoder.layers.#.self_attn.v_proj", "v.blk.#.attn_v", View::Whole),
    ("encoder.layers.#.self_attn.out_proj", "v.blk.#.attn_out", View::Whole),
    ("encoder.layers.#.layer_norm2", "v.blk.#.ln2", View::Whole),
    ("encoder.layers.#.mlp.fc1", "v.blk.#.ffn_up", View::Whole),
    ("encoder.layers.#.mlp.fc2", "v.blk.#.ffn_down", View::Whole),
];

/// The multimodal projectors of Idefics3, LLaVA and Gemma 3.
const PROJECTORS: &[Rename] = &[
    ("connector.modality_projection.proj", "mm.model.fc", View::Whole),
    ("multi_modal_projector.linear_1", "mm.0", View::Whole),
    ("multi_modal_projector.linear_2", "mm.2", View::Whole),
    ("image_newline", "model.image_newline.", View::Whole),
    ("multi_modal_projector.mm_soft_emb_norm", "mm.soft_emb_norm", PLUS_ONE),
    ("multi_modal_projector.mm_input_projection_weight", "mm.input_projection", View::Whole),
];

/// Qwen's vision tower, patch merger and DeepStack mergers.
const QWEN: &[Rename] = &[
    ("visual.patch_embed.proj", "v.patch_embd", View::Whole),
    ("visual.patch_embed.second_frame", "v.patch_embd.weight.1.", View::Whole),
    ("visual.pos_embed", "v.position_embd", View::Whole),
    ("visual.merger.norm", "v.post_ln", View::Whole),
    ("visual.merger.linear_fc1", "mm.0", View::Whole),
    ("visual.merger.linear_fc2", "mm.2", View::Whole),
    ("visual.blocks.#.norm1", "v.blk.#.ln1", View::Whole),
    ("visual.blocks.#.attn.qkv", "v.blk.#.attn_qkv", View::Whole),
    ("visual.blocks.#.attn.proj", "v.blk.#.attn_out", View::Whole),
    ("visual.blocks.#.norm2", "v.blk.#.ln2", View::Whole),
    ("visual.blocks.#.mlp.linear_fc1", "v.blk.#.ffn_up", View::Whole),
    ("visual.blocks.#.mlp.linear_fc2", "v.blk.#.ffn_down", View::Whole),
    ("visual.deepstack.#.norm", "v.deepstack.#.norm", View::Whole),
    ("visual.deepstack.#.linear_fc1", "v.deepstack.#.fc1", View::Whole),
    ("visual.deepstack.#.linear_fc2", "v.deepstack.#.fc2", View::Whole),
];
