//! GPT-2 (Radford et al., 2019): learned position embeddings, LayerNorm, and a GELU MLP.

use ingle_graph::Activation;
use serde_json::{Value as Json, json};

use super::standard;
use crate::{
    ModelError,
    blocks::{Decoder, Outputs, SelfAttention, ffn},
    folder::{Import, Rename, View},
    net::{Net, NormKind},
};

pub fn build(net: &mut Net) -> Result<Outputs, ModelError> {
    let attention = SelfAttention::load(net, None)?;
    let mut decoder = Decoder::embed(net, NormKind::LayerNorm)?;
    decoder.add_positions(net)?;
    while decoder.next_layer(net).is_some() {
        decoder.token_mixer(net, "attn_output", |net, normed| attention.apply(net, normed))?;
        decoder.ffn(net, "ffn_norm", |net, normed| ffn::mlp(net, normed, Activation::GeluTanh))?;
    }
    decoder.finish(net)
}

pub fn defaults(_: &str) -> Json {
    json!({"n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12, "layer_norm_epsilon": 1e-5})
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    let config = import.config;
    config.require_one_of("activation_function", standard::GELU_TANH)?;
    config.require("scale_attn_weights", &true.into())?;
    config.require("scale_attn_by_inverse_layer_idx", &false.into())?;
    import.sizes(&[
        ("num_hidden_layers|n_layer", "block_count"),
        ("max_position_embeddings|n_positions", "context_length"),
        ("num_attention_heads|n_head", "attention.head_count"),
    ])?;
    let width = config.optional_size("hidden_size")?.unwrap_or(config.size("n_embd")?);
    import.set("embedding_length", width);
    import.set("feed_forward_length", config.optional_size("n_inner")?.unwrap_or(4 * width));
    import.factors(&[("layer_norm_epsilon", "attention.layer_norm_epsilon")])?;
    import.has_head = config.flag("tie_word_embeddings")? == Some(false);
    Ok(())
}

pub const TENSORS: &[&[Rename]] = &[&[
    ("wte", "token_embd", View::Whole),
    ("wpe", "position_embd", View::Whole),
    ("ln_f", "output_norm", View::Whole),
    ("lm_head", "output", View::Head),
    ("h.#.ln_1", "blk.#.attn_norm", View::Whole),
    ("h.#.attn.c_attn", "blk.#.attn_qkv", View::Transposed),
    ("h.#.attn.c_proj", "blk.#.attn_output", View::Transposed),
    ("h.#.ln_2", "blk.#.ffn_norm", View::Whole),
    ("h.#.mlp.c_fc", "blk.#.ffn_up", View::Transposed),
    ("h.#.mlp.c_proj", "blk.#.ffn_down", View::Transposed),
    // The causal mask.
    ("h.#.attn.bias", "", View::Ignored),
    ("h.#.attn.masked_bias", "", View::Ignored),
]];
