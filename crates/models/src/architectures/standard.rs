//! The usual decoder: its layers, and the names that most folders have for its tensors.

use crate::{
    ModelError,
    blocks::{Decoder, Outputs, SelfAttention, ffn},
    folder::{Rename, View},
    net::{Net, NormKind},
};

/// The forward pass of a dense model that differs from Llama only in its attention.
pub fn build_with(net: &mut Net, attention: &SelfAttention) -> Result<Outputs, ModelError> {
    let mut decoder = Decoder::embed(net, NormKind::RmsNorm)?;
    while decoder.next_layer(net).is_some() {
        decoder.token_mixer(net, "attn_output", |net, normed| attention.apply(net, normed))?;
        decoder.ffn(net, "ffn_norm", ffn::swiglu)?;
    }
    decoder.finish(net)
}

/// The tensor names that most decoders share. A later table's rows for a module replace these.
pub const TENSORS: &[Rename] = &[
    ("embed_tokens", "token_embd", View::Whole),
    ("norm", "output_norm", View::Whole),
    ("lm_head", "output", View::Head),
    ("layers.#.input_layernorm", "blk.#.attn_norm", View::Whole),
    ("layers.#.self_attn.q_proj", "blk.#.attn_q", View::Whole),
    ("layers.#.self_attn.k_proj", "blk.#.attn_k", View::Whole),
    ("layers.#.self_attn.v_proj", "blk.#.attn_v", View::Whole),
    ("layers.#.self_attn.q_norm", "blk.#.attn_q_norm", View::Whole),
    ("layers.#.self_attn.k_norm", "blk.#.attn_k_norm", View::Whole),
    ("layers.#.self_attn.o_proj", "blk.#.attn_output", View::Whole),
    ("layers.#.self_attn.rotary_emb.*", "", View::Ignored),
    ("layers.#.post_attention_layernorm", "blk.#.ffn_norm", View::Whole),
    ("layers.#.mlp.gate_proj", "blk.#.ffn_gate", View::Whole),
    ("layers.#.mlp.up_proj", "blk.#.ffn_up", View::Whole),
    ("layers.#.mlp.down_proj", "blk.#.ffn_down", View::Whole),
    ("layers.#.mlp.gate", "blk.#.ffn_gate_inp", View::Whole),
    ("layers.#.mlp.gate.e_score_correction_bias", "blk.#.exp_probs_b.bias", View::Whole),
    ("layers.#.mlp.experts.#.gate_proj", "blk.#.ffn_gate_exps", View::Expert),
    ("layers.#.mlp.experts.#.up_proj", "blk.#.ffn_up_exps", View::Expert),
    ("layers.#.mlp.experts.#.down_proj", "blk.#.ffn_down_exps", View::Expert),
    ("layers.#.mlp.experts.gate_up_proj", "blk.#.ffn_gate_exps", View::Half(0)),
    ("layers.#.mlp.experts.gate_up_proj", "blk.#.ffn_up_exps", View::Half(1)),
    ("layers.#.mlp.experts.down_proj", "blk.#.ffn_down_exps", View::Whole),
    ("layers.#.mlp.shared_experts.gate_proj", "blk.#.ffn_gate_shexp", View::Whole),
    ("layers.#.mlp.shared_experts.up_proj", "blk.#.ffn_up_shexp", View::Whole),
    ("layers.#.mlp.shared_experts.down_proj", "blk.#.ffn_down_shexp", View::Whole),
];

/// The names that configs have for GELU's tanh approximation.
pub const GELU_TANH: &[&str] = &["gelu_new", "gelu_fast", "gelu_pytorch_tanh"];
