//! nomic-bert (Nussbaum et al., 2024): BERT with RoPE and SwiGLU.
//!
//! The second version (Nussbaum and Duderstadt, 2025) has GELU MLPs, which are an MoE in every other layer.

use ingle_graph::{Activation, RopeLayout, Value};
use serde_json::{Value as Json, json};

use super::bert;
use crate::{
    ModelError, Stored,
    blocks::{Moe, Outputs, SelfAttention, ffn},
    folder::{Import, Rename, View},
    net::Net,
    rearrange, rope,
};

const MOE: &str = "nomic-bert-moe";

pub fn build(net: &mut Net) -> Result<Outputs, ModelError> {
    let rope = rope::load(net, RopeLayout::Halves)?;
    let attention = SelfAttention::bidirectional(net, Some(&rope))?;
    let embedded = bert::embed(net)?;
    let ffn = if net.architecture == MOE { mlp_or_moe } else { |net: &mut Net, _, hidden| ffn::swiglu(net, hidden) };
    bert::encode(net, embedded, |net, hidden| attention.apply(net, hidden), ffn)
}

fn mlp_or_moe(net: &mut Net, layer: usize, hidden: Value) -> Result<Value, ModelError> {
    if layer % net.size("moe_every_n_layers")? != 1 {
        return ffn::mlp(net, hidden, Activation::Gelu);
    }
    let moe = Moe::load(net, false)?;
    let routes = moe.route(net, hidden)?;
    let sum = moe.apply_mlps(net, hidden, routes, Activation::Gelu)?;
    // llama.cpp's converter drops this bias.
    let key = format!("ingle.blk.{layer}.ffn_moe.bias");
    match net.optional::<&[f32]>(&key)? {
        None => Ok(sum),
        Some(bias) if bias.len() == net.width(sum) => Ok(net.bias(sum, bias.into())),
        Some(bias) => Err(ModelError::bad_value(format!("the length of {key}"), bias.len(), net.width(sum))),
    }
}

/// nomic-bert's defaults. Nomic's own configs use GPT-2's names for their settings, and those of `transformers` BERT's.
pub fn defaults(_: &str) -> Json {
    json!({
        "n_embd": 768, "n_inner": 3072, "n_layer": 12, "n_head": 12, "max_position_embeddings": 2048,
        "layer_norm_epsilon": 1e-12, "rotary_emb_base": 1000,
    })
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    let config = import.config;
    let scaling = rope::parameters(import.config)?;
    if config.count("moe_every_n_layers")?.is_some_and(|period| period > 0) {
        import_moe(import)?;
    } else {
        config.require("hidden_act", &"silu".into())?;
        config.require("activation_function", &"swiglu".into())?;
    }
    config.require("rotary_emb_scale_base", &Json::Null)?;
    for key in ["causal", "parallel_block", "prenorm", "rotary_emb_interleaved", "use_rms_norm"] {
        config.require(key, &false.into())?;
    }
    for (section, key) in [(config, "rotary_emb_fraction"), (scaling, "partial_rotary_factor")] {
        if let Some(fraction) = section.optional_number(key)?
            && fraction != 1.0
        {
            return Err(ModelError::Unsupported(format!("{key} = {fraction}")));
        }
    }
    // Dynamic scaling starts past the trained length, and no input is longer than that.
    for key in ["rope_type", "type"] {
        scaling.require_one_of(key, &["default", "dynamic"])?;
    }
    import.sizes(&[
        ("num_hidden_layers|n_layer", "block_count"),
        ("max_trained_positions|max_position_embeddings", "context_length"),
        ("hidden_size|n_embd", "embedding_length"),
        ("intermediate_size|n_inner", "feed_forward_length"),
        ("num_attention_heads|n_head", "attention.head_count"),
    ])?;
    import.factors(&[("rope_theta|rotary_emb_base", "rope.freq_base")])?;
    if let Some(base) = scaling.optional_factor("rope_theta")? {
        import.set("rope.freq_base", base as f32);
    }
    import.has_head = false;
    import.set("attention.causal", false);
    import.factors(&[("layer_norm_eps|layer_norm_epsilon", "attention.layer_norm_epsilon")])
}

fn import_moe(import: &mut Import) -> Result<(), ModelError> {
    let config = import.config;
    import.switch_to(MOE)?;
    config.require("activation_function", &"gelu".into())?;
    config.require("moe_normalize_expert_weights", &false.into())?;
    config.require("expert_choice_router", &false.into())?;
    config.require("num_shared_experts", &0.into())?;
    config.require("ffn_div", &1.into())?;
    import.sizes(&[
        ("moe_every_n_layers", "moe_every_n_layers"),
        ("num_experts", "expert_count"),
        ("moe_top_k", "expert_used_count"),
    ])
}

/// Cuts a matrix that has all the experts' rows into a stack.
fn by_expert(net: &Net, Stored { shape, weight }: Stored) -> Result<Stored, ModelError> {
    let experts = net.size("expert_count")?;
    if shape.len() != 2 || !weight.rows.is_multiple_of(experts) {
        let expected = vec![net.size("embedding_length")?, experts * net.size("feed_forward_length")?];
        return Err(ModelError::MisshapenTensor { name: weight.name, found: shape, expected });
    }
    Ok(rearrange::stack(&weight, experts).into())
}

pub const TENSORS: &[&[Rename]] = &[&[
    ("embeddings.word_embeddings", "token_embd", View::Whole),
    ("embeddings.token_type_embeddings", "token_types", View::Whole),
    ("cls.predictions.*", "", View::Ignored),
    ("pooler.*", "", View::Ignored),
    // As Nomic publishes them.
    ("emb_ln", "token_embd_norm", View::Whole),
    ("encoder.layers.#.attn.Wqkv", "blk.#.attn_qkv", View::Whole),
    ("encoder.layers.#.attn.out_proj", "blk.#.attn_output", View::Whole),
    ("encoder.layers.#.attn.rotary_emb.*", "", View::Ignored),
    ("encoder.layers.#.norm1", "blk.#.attn_output_norm", View::Whole),
    ("encoder.layers.#.mlp.fc12", "blk.#.ffn_gate", View::Whole),
    ("encoder.layers.#.mlp.fc11", "blk.#.ffn_up", View::Whole),
    ("encoder.layers.#.mlp.router.layer", "blk.#.ffn_gate_inp", View::Whole),
    ("encoder.layers.#.mlp.experts.mlp.w1", "blk.#.ffn_up_exps", View::Other(by_expert)),
    (
        "encoder.layers.#.mlp.experts.mlp.w2",
        "blk.#.ffn_down_exps",
        View::Chain(&[View::Other(by_expert), View::Transposed]),
    ),
    ("encoder.layers.#.mlp.experts", "ingle.blk.#.ffn_moe", View::Whole),
    ("encoder.layers.#.mlp.fc1", "blk.#.ffn_up", View::Whole),
    ("encoder.layers.#.mlp.fc2", "blk.#.ffn_down", View::Whole),
    ("encoder.layers.#.norm2", "blk.#.layer_output_norm", View::Whole),
    // As `transformers` has them.
    ("embeddings.LayerNorm", "token_embd_norm", View::Whole),
    ("layers.#.self_attn.q_proj", "blk.#.attn_q", View::Whole),
    ("layers.#.self_attn.k_proj", "blk.#.attn_k", View::Whole),
    ("layers.#.self_attn.v_proj", "blk.#.attn_v", View::Whole),
    ("layers.#.self_attn.o_proj", "blk.#.attn_output", View::Whole),
    ("layers.#.post_attention_layernorm", "blk.#.attn_output_norm", View::Whole),
    ("layers.#.mlp.gate_proj", "blk.#.ffn_gate", View::Whole),
    ("layers.#.mlp.up_proj", "blk.#.ffn_up", View::Whole),
    ("layers.#.mlp.down_proj", "blk.#.ffn_down", View::Whole),
    ("layers.#.post_mlp_layernorm", "blk.#.layer_output_norm", View::Whole),
]];
