//! Nemotron-H (NVIDIA, 2025) and Nemotron 3: each layer is only one of Mamba-2, attention with no positions, an MLP and
//! an MoE.

use ingle_graph::{Activation::ReluSquared, Value};
use serde_json::{Value as Json, json};

use super::{deepseek, lfm2};
use crate::{
    ModelError,
    blocks::{Decoder, Mamba2, Moe, Outputs, SelfAttention, ffn},
    folder::{Config, Import, Rename, View},
    net::{Net, NormKind},
};

pub fn build(net: &mut Net) -> Result<Outputs, ModelError> {
    let attend = |net: &mut Net, normed| SelfAttention::load(net, None)?.apply(net, normed);
    let mut decoder = Decoder::embed(net, NormKind::RmsNorm)?;
    while decoder.next_layer(net).is_some() {
        if net.is_mtp_head() {
            decoder.token_mixer(net, "attn_output", attend)?;
            decoder.ffn(net, "post_attention_norm", moe)?;
        } else if net.optional_size("feed_forward_length")?.is_some() {
            decoder.hidden = decoder.select_outputs(net, decoder.hidden);
            decoder.ffn(net, "attn_norm", |net, normed| {
                if net.has("ffn_gate_inp.weight") { moe(net, normed) } else { ffn::mlp(net, normed, ReluSquared) }
            })?;
        } else if net.optional_size("attention.head_count_kv")?.is_some() {
            decoder.token_mixer(net, "attn_output", attend)?;
        } else {
            decoder.token_mixer(net, "ssm_out", |net, normed| Mamba2::load(net)?.apply(net, normed))?;
        }
    }
    decoder.finish(net)
}

/// Routed MLPs beside a shared one. In a LatentMoE, the routed ones work on a narrower projection of the input.
fn moe(net: &mut Net, input: Value) -> Result<Value, ModelError> {
    let moe = Moe::load(net, false)?;
    let routes = moe.route(net, input)?;
    let routed = if let Some(latent_size) = net.optional_size("moe_latent_size")? {
        let latent = net.linear("ffn_latent_down", input, latent_size)?;
        let routed = moe.apply_mlps(net, latent, routes, ReluSquared)?;
        net.linear("ffn_latent_up", routed, net.width(input))?
    } else {
        moe.apply_mlps(net, input, routes, ReluSquared)?
    };
    let shared = ffn::sized_mlp(net, "_shexp", input, net.size("expert_shared_feed_forward_length")?, ReluSquared)?;
    Ok(net.add(routed, shared, 1.0))
}

pub fn defaults(_: &str) -> Json {
    json!({
        "vocab_size": 131_072, "hidden_size": 4096, "intermediate_size": 21504, "num_hidden_layers": 4,
        "hybrid_override_pattern": "ME*-", "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128,
        "max_position_embeddings": 4096, "layer_norm_epsilon": 1e-5, "ssm_state_size": 128, "mamba_num_heads": 128,
        "mamba_head_dim": 64, "n_groups": 8, "conv_kernel": 4, "n_routed_experts": 8, "num_experts_per_tok": 2,
        "n_shared_experts": 1, "moe_intermediate_size": 7688, "moe_shared_expert_intermediate_size": 7688,
        "n_group": 1, "topk_group": 1, "norm_topk_prob": true,
    })
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    let config = import.config;
    config.require("mlp_hidden_act", &"relu2".into())?;
    config.require("mamba_hidden_act", &"silu".into())?;
    config.require("sliding_window", &Json::Null)?;
    Mamba2::require_unclamped(config, import.present("mamba_dt_limit|time_step_limit"))?;
    let layers = layers(config, import.present("layers_block_type|layer_types"))?;
    if layers.contains(&Layer::Moe) {
        import.switch_to("nemotron_h_moe")?;
        import_moe(import)?;
    }
    import.decoder()?;
    import.set("block_count", layers.len() as u32);
    import.set("attention.layer_norm_rms_epsilon", config.factor("layer_norm_epsilon")? as f32);
    import.sizes(&[
        ("mamba_d_conv|conv_kernel", "ssm.conv_kernel"),
        ("ssm_state_size", "ssm.state_size"),
        ("mamba_n_groups|n_groups", "ssm.group_count"),
        ("mamba_num_heads", "ssm.time_step_rank"),
    ])?;
    import.set("ssm.inner_size", config.size("mamba_num_heads")?.saturating_mul(config.size("mamba_head_dim")?));

    // A file tells the kinds of layers apart by these two lists.
    lfm2::import_kv_heads(import, layers.iter().map(|&layer| layer == Layer::Attention))?;
    let ffn_size = |layer: &Layer| match layer {
        Layer::Mlp => config.size("intermediate_size").map(u32::cast_signed),
        Layer::Moe => config.size("moe_intermediate_size").map(u32::cast_signed),
        Layer::Mamba | Layer::Attention => Ok(0),
    };
    import.set("feed_forward_length", layers.iter().map(ffn_size).collect::<Result<Vec<_>, _>>()?);
    Ok(())
}

fn import_moe(import: &mut Import) -> Result<(), ModelError> {
    deepseek::import_experts(import)?;
    import.sizes(&[
        ("moe_shared_expert_intermediate_size", "expert_shared_feed_forward_length"),
        ("n_group", "expert_group_count"),
        ("topk_group", "expert_group_used_count"),
    ])?;
    import.set("expert_gating_func", 2_u32);
    if let Some(latent_size) = import.config.optional_size("moe_latent_size")? {
        import.set("moe_latent_size", latent_size);
    }
    // The head is a layer of attention and then one of experts.
    import.mtp_renames = &[("mtp.layers.1.norm.", "mtp.layers.0.moe_norm."), ("mtp.layers.1.", "mtp.layers.0.")];
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Layer {
    Mamba,
    Attention,
    Mlp,
    Moe,
}

/// The kind of each layer, from the list at `list_key` or else from a pattern with a character for each.
fn layers(config: Config, list_key: &str) -> Result<Vec<Layer>, ModelError> {
    const PATTERN: &str = "hybrid_override_pattern";
    let (key, names) = match config.get(list_key) {
        Some(Json::Array(names)) => (list_key, names.clone()),
        Some(other) => return Err(ModelError::bad_value(list_key, other, "a list")),
        None => (PATTERN, config.text(PATTERN)?.unwrap_or_default().chars().map(|kind| json!(kind)).collect()),
    };
    let layer = |name: &Json| match name.as_str() {
        Some("M" | "mamba" | "linear_attention") => Ok(Layer::Mamba),
        Some("*" | "attention" | "full_attention") => Ok(Layer::Attention),
        Some("-" | "mlp") => Ok(Layer::Mlp),
        Some("E" | "moe") => Ok(Layer::Moe),
        _ => Err(ModelError::Unsupported(format!("{name} in {key}"))),
    };
    names.iter().map(layer).collect()
}

pub const TENSORS: &[&[Rename]] = &[deepseek::MTP_HEAD, OWN];

const OWN: &[Rename] = &[
    ("embeddings", "token_embd", View::Whole),
    ("norm_f", "output_norm", View::Whole),
    ("lm_head", "output", View::Head),
    ("layers.#.norm", "blk.#.attn_norm", View::Whole),
    ("layers.#.mixer.in_proj", "blk.#.ssm_in", View::Whole),
    ("layers.#.mixer.conv1d", "blk.#.ssm_conv1d", View::Squeezed),
    ("layers.#.mixer.dt_bias", "blk.#.ssm_dt.bias", View::Whole),
    ("layers.#.mixer.A_log", "blk.#.ssm_a.", View::Chain(&[View::DECAY_RATES, Mamba2::BY_HEAD])),
    ("layers.#.mixer.D", "blk.#.ssm_d.", Mamba2::BY_HEAD),
    ("layers.#.mixer.norm", "blk.#.ssm_norm", Mamba2::BY_GROUP),
    ("layers.#.mixer.out_proj", "blk.#.ssm_out", View::Whole),
    ("layers.#.mixer.q_proj", "blk.#.attn_q", View::Whole),
    ("layers.#.mixer.k_proj", "blk.#.attn_k", View::Whole),
    ("layers.#.mixer.v_proj", "blk.#.attn_v", View::Whole),
    ("layers.#.mixer.o_proj", "blk.#.attn_output", View::Whole),
    ("layers.#.mixer.up_proj", "blk.#.ffn_up", View::Whole),
    ("layers.#.mixer.down_proj", "blk.#.ffn_down", View::Whole),
    ("layers.#.mixer.gate", "blk.#.ffn_gate_inp", View::Whole),
    ("layers.#.mixer.gate.e_score_correction_bias", "blk.#.exp_probs_b.bias", View::Whole),
    ("layers.#.mixer.fc1_latent_proj", "blk.#.ffn_latent_down", View::Whole),
    ("layers.#.mixer.fc2_latent_proj", "blk.#.ffn_latent_up", View::Whole),
    ("layers.#.mixer.experts.#.up_proj", "blk.#.ffn_up_exps", View::Expert),
    ("layers.#.mixer.experts.#.down_proj", "blk.#.ffn_down_exps", View::Expert),
    ("layers.#.mixer.experts.up_proj", "blk.#.ffn_up_exps", View::Whole),
    ("layers.#.mixer.experts.down_proj", "blk.#.ffn_down_exps", View::Whole),
    ("layers.#.mixer.shared_experts.up_proj", "blk.#.ffn_up_shexp", View::Whole),
    ("layers.#.mixer.shared_experts.down_proj", "blk.#.ffn_down_shexp", View::Whole),
    ("layers.#.moe_norm", "blk.#.post_attention_norm", View::Whole),
    ("layers.#.final_layernorm", "blk.#.nextn.shared_head_norm", View::Whole),
];
