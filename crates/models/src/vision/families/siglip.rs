//! SigLIP's vision tower (Zhai et al., 2023), which several families use as it is.

use ingle_graph::Value;
use serde_json::{Value as Json, json};

use crate::{
    ModelError,
    blocks::SelfAttention,
    folder::{Rename, View},
    net::Net,
    vision::{family::Defaults, patches::Patches, vit},
};

/// Builds the tower, and returns each patch's last hidden state.
pub fn build(net: &mut Net, patches: &Patches) -> Result<Value, ModelError> {
    let attention = SelfAttention::bidirectional(net, None)?;
    let mut hidden = vit::embed(net, patches)?;
    for layer in 0..net.size("block_count")? {
        hidden = vit::layer(net, layer, &attention, hidden)?;
    }
    net.layer_norm("v.post_ln", hidden)
}

/// The defaults of SigLIP and its image processor.
pub fn defaults(_: &Json) -> Defaults {
    let vision = json!({
        "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12,
        "image_size": 224, "patch_size": 16, "layer_norm_eps": 1e-6,
    });
    Defaults { vision, processor: json!({"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]}) }
}

/// SigLIP's tensors, which CLIP has too.
pub const TENSORS: &[Rename] = &[
    ("embeddings.patch_embedding", "v.patch_embd", View::Whole),
    ("embeddings.position_embedding", "v.position_embd", View::Whole),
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
