//! Mistral 3: Llama with Llama 4's attention temperature, which scales queries up past the original context length.

use ingle_graph::Temperature;
use serde_json::{Value as Json, json};

pub use super::llama::TENSORS;
use super::{llama, standard};
use crate::{
    ModelError,
    blocks::{Outputs, SelfAttention, causal_mask},
    folder::Import,
    net::Net,
    rope,
};

const ORIGINAL: &str = "rope.scaling.original_context_length";
pub const PERIOD: &str = "attention.temperature_length";

pub fn build(net: &mut Net) -> Result<Outputs, ModelError> {
    let rope = llama::load_rope(net)?;
    let mut attention = SelfAttention::load(net, Some(&rope))?;
    attention.scoring.temperature = temperature(net)?;
    attention.mask = causal_mask(net.optional_size("attention.sliding_window")?);

    standard::build_with(net, &attention)
}

/// The attention temperature, if the model has one.
pub fn temperature(net: &Net) -> Result<Option<Temperature>, ModelError> {
    let period = net.optional_size(PERIOD)?.or(net.optional_size(ORIGINAL)?).unwrap_or(net.size("context_length")?);
    Ok(net.factor("attention.temperature_scale")?.map(|beta| Temperature { period, beta }))
}

pub fn defaults(_: &str) -> Json {
    json!({
        "vocab_size": 131_072, "hidden_size": 4096, "intermediate_size": 14_336, "num_hidden_layers": 34,
        "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 262_144,
        "rms_norm_eps": 1e-5,
        "rope_parameters": {
            "rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16_384,
            "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1,
        },
    })
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    let config = import.config;
    config.require("hidden_act", &"silu".into())?;
    config.require("is_causal", &true.into())?;
    let head_size = import.decoder()?;
    if let Some(window) = config.optional_size("sliding_window")? {
        import.set("attention.sliding_window", window);
    }
    import_temperature(import, ORIGINAL)?;
    rope::import(import, head_size)
}

/// Imports the attention temperature, with its period under `period_key`.
pub fn import_temperature(import: &mut Import, period_key: &str) -> Result<(), ModelError> {
    let scaling = rope::parameters(import.config)?;
    if let Some(beta) = scaling.optional_number("llama_4_scaling_beta")? {
        import.set("attention.temperature_scale", beta as f32);
        import.set(period_key, scaling.size("original_max_position_embeddings")?);
    }
    Ok(())
}
