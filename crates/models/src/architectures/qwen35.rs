//! Qwen 3.5, dense or MoE: layers of Gated DeltaNet between layers of gated attention.

use ingle_graph::RopeLayout;
use serde_json::{Value as Json, json};

use super::{qwen, standard};
use crate::{
    ModelError,
    blocks::{Decoder, GatedDeltaNet, Moe, Outputs, SelfAttention, ffn},
    folder::{Import, Rename, View},
    net::{Net, NormKind},
    rope,
};

pub fn build(net: &mut Net) -> Result<Outputs, ModelError> {
    let rope = rope::load(net, RopeLayout::Halves)?;
    let delta_net = GatedDeltaNet::load(net)?;
    let interval = net.optional_size("full_attention_interval")?.unwrap_or(4);

    let mut decoder = Decoder::embed(net, NormKind::RmsNorm)?;
    while let Some(layer) = decoder.next_layer(net) {
        let is_recurrent = !net.is_mtp_head()
            && match net.layer_entry("attention.recurrent_layers")? {
                Some(flag) => flag != 0,
                None => !(layer + 1).is_multiple_of(interval),
            };
        if is_recurrent {
            decoder.token_mixer(net, "ssm_out", |net, normed| delta_net.apply(net, normed))?;
        } else {
            let attention = SelfAttention { qk_norm: true, ..SelfAttention::load(net, Some(&rope))? };
            decoder.token_mixer(net, "attn_output", |net, normed| attention.apply_gated(net, normed))?;
        }
        decoder.ffn(net, "post_attention_norm", |net, normed| match net.optional_size("expert_count")? {
            Some(_) => Moe::load(net, true)?.apply_with_shared(net, normed, true),
            None => ffn::swiglu(net, normed),
        })?;
    }
    decoder.finish(net)
}

pub fn defaults(model_type: &str) -> Json {
    let (width, layers, kv_heads) = if model_type.contains("moe") { (2048, 40, 2) } else { (4096, 32, 4) };
    json!({
        "vocab_size": 248_320, "hidden_size": width, "num_hidden_layers": layers, "intermediate_size": 12288,
        "num_attention_heads": 16, "num_key_value_heads": kv_heads, "head_dim": 256, "num_experts": 256,
        "num_experts_per_tok": 8, "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512,
        "max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "partial_rotary_factor": 0.25,
        "full_attention_interval": 4, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
        "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32,
    })
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    let head_size = import_layers(import)?;
    if import.model_type.contains("moe") {
        qwen::import_moe(import)?;
    }
    rope::import_sections(import, [11, 11, 10])?;
    rope::import(import, head_size)
}

/// Imports the settings of both token mixers, but for RoPE. Returns the attention's head size.
pub fn import_layers(import: &mut Import) -> Result<u32, ModelError> {
    let config = import.config;
    config.require("hidden_act", &"silu".into())?;
    config.require("attn_output_gate", &true.into())?;
    let head_size = import.decoder()?;
    import.sizes(&[
        ("full_attention_interval", "full_attention_interval"),
        ("linear_conv_kernel_dim", "ssm.conv_kernel"),
        ("linear_key_head_dim", "ssm.state_size"),
        ("linear_num_key_heads", "ssm.group_count"),
        ("linear_num_value_heads", "ssm.time_step_rank"),
    ])?;
    let inner = config.size("linear_value_head_dim")?.saturating_mul(config.size("linear_num_value_heads")?);
    import.set("ssm.inner_size", inner);
    if let Some(recurrent) = import.layer_types(["linear_attention", "full_attention"])? {
        // Older readers know only the interval.
        let first = recurrent.iter().position(|recurrent| !recurrent).unwrap_or(recurrent.len());
        import.set("full_attention_interval", first as u32 + 1);
        import.set("attention.recurrent_layers", recurrent);
    }
    Ok(head_size)
}

pub const TENSORS: &[&[Rename]] = &[standard::TENSORS, qwen::SHARED_EXPERT, OWN];

const VALUES: View = View::Rows(GatedDeltaNet::reorder_values);
const HEADS: View = View::Rows(GatedDeltaNet::reorder_heads);
pub const OWN: &[Rename] = &[
    ("norm", "output_norm", View::PLUS_ONE),
    ("layers.#.input_layernorm", "blk.#.attn_norm", View::PLUS_ONE),
    ("layers.#.post_attention_layernorm", "blk.#.post_attention_norm", View::PLUS_ONE),
    ("layers.#.self_attn.q_norm", "blk.#.attn_q_norm", View::PLUS_ONE),
    ("layers.#.self_attn.k_norm", "blk.#.attn_k_norm", View::PLUS_ONE),
    ("layers.#.linear_attn.in_proj_qkv", "blk.#.attn_qkv", VALUES),
    ("layers.#.linear_attn.in_proj_z", "blk.#.attn_gate", VALUES),
    ("layers.#.linear_attn.in_proj_a", "blk.#.ssm_alpha", HEADS),
    ("layers.#.linear_attn.in_proj_b", "blk.#.ssm_beta", HEADS),
    ("layers.#.linear_attn.dt_bias", "blk.#.ssm_dt.bias", HEADS),
    ("layers.#.linear_attn.A_log", "blk.#.ssm_a.", View::Chain(&[HEADS, View::DECAY_RATES])),
    ("layers.#.linear_attn.conv1d", "blk.#.ssm_conv1d", View::Chain(&[View::Squeezed, VALUES])),
    ("layers.#.linear_attn.norm", "blk.#.ssm_norm", View::Whole),
    ("layers.#.linear_attn.out_proj", "blk.#.ssm_out", View::Columns(GatedDeltaNet::reorder_values)),
    ("layers.#.fc", "blk.#.nextn.eh_proj", View::Whole),
    ("layers.#.pre_fc_norm_embedding", "blk.#.nextn.enorm", View::PLUS_ONE),
    ("layers.#.pre_fc_norm_hidden", "blk.#.nextn.hnorm", View::PLUS_ONE),
    ("layers.#.norm", "blk.#.nextn.shared_head_norm", View::PLUS_ONE),
];
