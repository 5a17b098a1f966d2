//! BLOOM (BigScience, 2022): ALiBi in place of position embeddings, and a LayerNorm of the token embeddings.

use ingle_graph::Activation;
use serde_json::{Value as Json, json};

use crate::{
    ModelError,
    blocks::{Decoder, Outputs, SelfAttention, alibi_slopes, ffn},
    folder::{Import, Rename, View},
    net::{Net, NormKind},
    rearrange::{self, Runs},
};

pub fn build(net: &mut Net) -> Result<Outputs, ModelError> {
    let mut attention = SelfAttention::load(net, None)?;
    let max_bias = net.factor("attention.max_alibi_bias")?;
    attention.scoring.slopes = Some(alibi_slopes(attention.heads, max_bias.unwrap_or(8.0)));

    let mut decoder = Decoder::embed(net, NormKind::LayerNorm)?;
    decoder.hidden = decoder.norm(net, "token_embd_norm", decoder.hidden)?;
    while decoder.next_layer(net).is_some() {
        decoder.token_mixer(net, "attn_output", |net, normed| attention.apply(net, normed))?;
        decoder.ffn(net, "ffn_norm", |net, normed| ffn::mlp(net, normed, Activation::GeluTanh))?;
    }
    decoder.finish(net)
}

/// BLOOM's defaults. They include `seq_length`, since few configs give the trained context length.
pub fn defaults(_: &str) -> Json {
    json!({"hidden_size": 64, "n_layer": 2, "n_head": 8, "layer_norm_epsilon": 1e-5, "seq_length": 2048})
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    let config = import.config;
    config.require("apply_residual_connection_post_layernorm", &false.into())?;
    import.sizes(&[
        ("num_hidden_layers|n_layer", "block_count"),
        ("seq_length", "context_length"),
        ("num_attention_heads|n_head", "attention.head_count"),
    ])?;
    let width = config.optional_size("n_embed")?.unwrap_or(config.size("hidden_size")?);
    import.set("embedding_length", width);
    import.set("feed_forward_length", 4 * width);
    import.factors(&[("layer_norm_epsilon", "attention.layer_norm_epsilon")])?;
    import.has_head = config.flag("tie_word_embeddings")? == Some(false);
    Ok(())
}

/// Reorders the fused QKV rows. A folder has each head's query, key and value together, and GGUF all queries first.
fn queries_first(net: &Net, rows: usize) -> Result<Runs, ModelError> {
    let heads = net.size("attention.head_count")?;
    match rows.is_multiple_of(3 * heads) {
        true => Ok(rearrange::split_runs([rows / 3 / heads; 3], heads).concat()),
        false => {
            Err(ModelError::bad_value("the length of query_key_value", rows, format!("a multiple of {}", 3 * heads)))
        }
    }
}

pub const TENSORS: &[&[Rename]] = &[&[
    ("word_embeddings", "token_embd", View::Whole),
    ("word_embeddings_layernorm", "token_embd_norm", View::Whole),
    ("ln_f", "output_norm", View::Whole),
    ("lm_head", "output", View::Head),
    ("h.#.input_layernorm", "blk.#.attn_norm", View::Whole),
    ("h.#.self_attention.query_key_value", "blk.#.attn_qkv", View::Rows(queries_first)),
    ("h.#.self_attention.dense", "blk.#.attn_output", View::Whole),
    ("h.#.post_attention_layernorm", "blk.#.ffn_norm", View::Whole),
    ("h.#.mlp.dense_h_to_4h", "blk.#.ffn_up", View::Whole),
    ("h.#.mlp.dense_4h_to_h", "blk.#.ffn_down", View::Whole),
]];
