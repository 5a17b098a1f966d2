//! Llama 1 to 3 (Touvron et al., 2023), SmolLM, Mistral and Mixtral: RMSNorm, GQA with RoPE, and SwiGLU or an MoE.

use ingle_graph::{Rope, RopeLayout};
use serde_json::{Value as Json, json};

use super::standard;
use crate::{
    ModelError,
    blocks::{Decoder, Moe, Outputs, SelfAttention, causal_mask, ffn},
    folder::{Import, Rename, View},
    net::{Net, NormKind},
    rope,
};

/// The constant multipliers that Granite adds to Llama. `None` leaves a place as Llama has it.
#[derive(Default)]
pub struct Multipliers {
    pub embedding: Option<f32>,
    /// The scale of attention scores, in place of `1 / √head_size`.
    pub attention: Option<f32>,
    pub residual: Option<f32>,
    pub logits: Option<f32>,
}

impl Multipliers {
    /// Reads the attention's settings, and gives it its scale.
    pub fn load_attention(&self, net: &Net, rope: Option<&Rope>) -> Result<SelfAttention, ModelError> {
        let mut attention = SelfAttention::load(net, rope)?;
        attention.mask = causal_mask(net.optional_size("attention.sliding_window")?);
        attention.scoring.scale = self.attention.unwrap_or(attention.scoring.scale);
        Ok(attention)
    }

    /// Starts a decoder whose embeddings and sublayers' outputs are multiplied.
    pub fn embed(&self, net: &mut Net) -> Result<Decoder, ModelError> {
        let mut decoder = Decoder::embed(net, NormKind::RmsNorm)?;
        decoder.hidden = net.scale(decoder.hidden, self.embedding.unwrap_or(1.0));
        decoder.residual_scale = self.residual.unwrap_or(1.0);
        Ok(decoder)
    }

    /// Finishes a `decoder`, and multiplies its logits.
    pub fn finish(&self, net: &mut Net, decoder: Decoder) -> Result<Outputs, ModelError> {
        let outputs = decoder.finish(net)?;
        Ok(outputs.map_head(|logits| net.scale(logits, self.logits.unwrap_or(1.0))))
    }
}

pub fn build(net: &mut Net) -> Result<Outputs, ModelError> {
    let multipliers = Multipliers { attention: net.factor("attention.scale")?, ..Multipliers::default() };
    let rope = load_rope(net)?;
    build_with(net, Some(&rope), multipliers)
}

pub fn load_rope(net: &mut Net) -> Result<Rope, ModelError> {
    let mut rope = rope::load(net, RopeLayout::Adjacent)?;
    // Other converters store `mscale_all_dim`, where ingle's stores the resulting magnitude.
    let mscale = net.factor("rope.scaling.yarn_log_multiplier")?;
    if let Some((factor, mscale)) = net.factor("rope.scaling.factor")?.zip(mscale)
        && net.optional("rope.scaling.type")? == Some("yarn")
    {
        rope.magnitude /= rope::yarn_mscale(factor.into(), mscale.into()) as f32;
    }
    Ok(rope)
}

pub fn build_with(net: &mut Net, rope: Option<&Rope>, multipliers: Multipliers) -> Result<Outputs, ModelError> {
    let attention = multipliers.load_attention(net, rope)?;
    let mut decoder = multipliers.embed(net)?;
    while decoder.next_layer(net).is_some() {
        decoder.token_mixer(net, "attn_output", |net, normed| attention.apply(net, normed))?;
        decoder.ffn(net, "ffn_norm", |net, normed| match net.optional_size("expert_count")? {
            Some(_) => Moe::load(net, true)?.apply(net, normed),
            None => ffn::swiglu(net, normed),
        })?;
    }
    multipliers.finish(net, decoder)
}

pub fn defaults(model_type: &str) -> Json {
    match model_type {
        "mistral" => json!({
            "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
            "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131_072,
            "rms_norm_eps": 1e-6, "sliding_window": 4096,
        }),
        "mixtral" => json!({"rms_norm_eps": 1e-5, "num_key_value_heads": 8, "rope_theta": 1e6}),
        _ => json!({"rms_norm_eps": 1e-6, "max_position_embeddings": 2048}),
    }
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    import.config.require("hidden_act", &"silu".into())?;
    let head_size = import.decoder()?;
    if matches!(import.model_type, "mistral" | "mixtral") && import.config.get("sliding_window").is_some() {
        import.sizes(&[("sliding_window", "attention.sliding_window")])?;
    }
    if matches!(import.model_type, "mixtral" | "granitemoe") {
        import.sizes(&[("num_local_experts", "expert_count"), ("num_experts_per_tok", "expert_used_count")])?;
    }
    rope::import(import, head_size)
}

pub const TENSORS: &[&[Rename]] = &[standard::TENSORS, OWN, MIXTRAL_EXPERTS];

/// Llama's own tensors. GGUF's RoPE rotates adjacent elements of a head, where a folder's rotates its two halves.
pub const OWN: &[Rename] = &[
    ("layers.#.self_attn.q_proj", "blk.#.attn_q", View::Interleaved),
    ("layers.#.self_attn.k_proj", "blk.#.attn_k", View::Interleaved),
];

pub const MIXTRAL_EXPERTS: &[Rename] = &[
    ("layers.#.block_sparse_moe.gate", "blk.#.ffn_gate_inp", View::Whole),
    ("layers.#.block_sparse_moe.experts.#.w1", "blk.#.ffn_gate_exps", View::Expert),
    ("layers.#.block_sparse_moe.experts.#.w3", "blk.#.ffn_up_exps", View::Expert),
    ("layers.#.block_sparse_moe.experts.#.w2", "blk.#.ffn_down_exps", View::Expert),
];
