//! Granite 4, dense or MoE: Granite with a shared expert, and in Granite 4-H with Mamba-2 in place of most attention.

use serde_json::{Value as Json, json};

use super::{granite, lfm2, llama, standard};
use crate::{
    ModelError,
    blocks::{Mamba2, Moe, Outputs, ffn},
    folder::{Import, Rename, View},
    net::Net,
};

pub fn build(net: &mut Net) -> Result<Outputs, ModelError> {
    let multipliers = granite::load_multipliers(net)?;
    let rope = granite::load_rope(net)?;
    let mut decoder = multipliers.embed(net)?;
    while decoder.next_layer(net).is_some() {
        if net.optional_size("attention.head_count_kv")?.is_some() {
            let attention = multipliers.load_attention(net, rope.as_ref())?;
            decoder.token_mixer(net, "attn_output", |net, normed| attention.apply(net, normed))?;
        } else {
            decoder.token_mixer(net, "ssm_out", |net, normed| Mamba2::load(net)?.apply(net, normed))?;
        }
        decoder.ffn(net, "ffn_norm", |net, normed| match net.optional_size("expert_count")? {
            Some(_) => Moe::load(net, true)?.apply_with_shared(net, normed, false),
            None => ffn::swiglu(net, normed),
        })?;
    }
    multipliers.finish(net, decoder)
}

pub fn defaults(_: &str) -> Json {
    json!({
        "rms_norm_eps": 1e-6, "max_position_embeddings": 2048, "num_local_experts": 8, "num_experts_per_tok": 2,
        "shared_intermediate_size": 1024, "mamba_n_heads": 128, "mamba_n_groups": 1, "mamba_d_state": 256,
        "mamba_d_conv": 4, "mamba_expand": 2,
    })
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    let config = import.config;
    config.require_one_of("position_embedding_type", &["rope", "nope"])?;
    Mamba2::require_unclamped(config, "time_step_limit")?;
    let attends = match import.layer_kinds(&["mamba", "linear_attention", "attention", "full_attention"])? {
        Some(kinds) => kinds.into_iter().map(|kind| matches!(kind, "attention" | "full_attention")).collect(),
        None => vec![false; config.size("num_hidden_layers")? as usize],
    };
    let has_experts = config.count("num_local_experts")?.is_some_and(|count| count > 0);
    let is_hybrid = has_experts || attends.contains(&false);
    if !is_hybrid {
        import.switch_to("granite")?;
    }
    granite::import(import)?;
    import.set(granite::HAS_ROPE, config.text("position_embedding_type")? == Some("rope"));
    if has_experts {
        import.sizes(&[
            ("num_local_experts", "expert_count"),
            ("num_experts_per_tok", "expert_used_count"),
            ("shared_intermediate_size", "expert_shared_feed_forward_length"),
        ])?;
    } else {
        import.sizes(&[("shared_intermediate_size", "feed_forward_length")])?;
    }
    if is_hybrid {
        lfm2::import_kv_heads(import, attends.into_iter())?;
        import.sizes(&[
            ("mamba_d_conv", "ssm.conv_kernel"),
            ("mamba_d_state", "ssm.state_size"),
            ("mamba_n_groups", "ssm.group_count"),
            ("mamba_n_heads", "ssm.time_step_rank"),
        ])?;
        import.set("ssm.inner_size", config.size("mamba_expand")?.saturating_mul(config.size("hidden_size")?));
    }
    Ok(())
}

pub const TENSORS: &[&[Rename]] = &[standard::TENSORS, llama::OWN, granite::OWN, OWN];

const OWN: &[Rename] = &[
    ("layers.#.mamba.in_proj", "blk.#.ssm_in", View::Whole),
    ("layers.#.mamba.conv1d", "blk.#.ssm_conv1d", View::Squeezed),
    ("layers.#.mamba.dt_bias", "blk.#.ssm_dt.bias", View::Whole),
    ("layers.#.mamba.A_log", "blk.#.ssm_a.", View::Chain(&[View::DECAY_RATES, Mamba2::BY_HEAD])),
    ("layers.#.mamba.D", "blk.#.ssm_d.", Mamba2::BY_HEAD),
    ("layers.#.mamba.norm", "blk.#.ssm_norm", Mamba2::BY_GROUP),
    ("layers.#.mamba.out_proj", "blk.#.ssm_out", View::Whole),
];
