//! SmolLM3: Llama without RoPE (NoPE) in every fourth layer.

use ingle_graph::RopeLayout;
use serde_json::{Value as Json, json};

pub use super::llama::TENSORS;
use crate::{
    ModelError,
    blocks::{Decoder, Outputs, SelfAttention, ffn},
    folder::Import,
    net::{Net, NormKind},
    rope,
};

/// The key for whether each layer has RoPE, which standard GGUF has no place for.
const ROPE_LAYERS: &str = "ingle.rope_layers";

pub fn build(net: &mut Net) -> Result<Outputs, ModelError> {
    let rope = rope::load(net, RopeLayout::Adjacent)?;
    let mut decoder = Decoder::embed(net, NormKind::RmsNorm)?;
    while let Some(layer) = decoder.next_layer(net) {
        let has_rope = net.layer_entry(ROPE_LAYERS)?.map_or(layer % 4 != 3, |flag| flag != 0);
        let attention = SelfAttention::load(net, has_rope.then_some(&rope))?;
        decoder.token_mixer(net, "attn_output", |net, normed| attention.apply(net, normed))?;
        decoder.ffn(net, "ffn_norm", ffn::swiglu)?;
    }
    decoder.finish(net)
}

pub fn defaults(_: &str) -> Json {
    json!({
        "vocab_size": 128_256, "hidden_size": 2048, "intermediate_size": 11_008, "num_hidden_layers": 36,
        "num_attention_heads": 16, "num_key_value_heads": 4, "max_position_embeddings": 32_768, "rms_norm_eps": 1e-6,
        "rope_theta": 2e6, "no_rope_layer_interval": 4, "tie_word_embeddings": true,
    })
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    let config = import.config;
    config.require("hidden_act", &"silu".into())?;
    config.require("use_sliding_window", &false.into())?;
    import.layer_types(["full_attention"; 2])?;
    let head_size = import.decoder()?;
    let layers = config.size("num_hidden_layers")?;
    // Despite its name, the list has a 1 for each layer that has RoPE.
    let has_rope: Vec<bool> = match config.list("no_rope_layers", layers as usize)? {
        Some(list) => {
            let flag = |entry: &Json| entry.as_bool().or(entry.as_u64().map(|number| number != 0));
            let flags: Option<_> = list.iter().map(flag).collect();
            flags.ok_or_else(|| ModelError::bad_value("no_rope_layers", json!(list), "a list of ones and zeros"))?
        }
        None => {
            let period = config.size("no_rope_layer_interval")?;
            (1..=layers).map(|nth| nth % period != 0).collect()
        }
    };
    import.set(ROPE_LAYERS, has_rope);
    rope::import(import, head_size)
}
