//! Phi-1 to Phi-2: attention and the MLP in parallel, after one LayerNorm.

use ingle_graph::{Activation, RopeLayout};
use serde_json::{Value as Json, json};

use super::standard;
use crate::{
    ModelError,
    blocks::{Decoder, Outputs, SelfAttention, ffn},
    folder::{Import, Rename, View},
    net::{Net, NormKind},
    rope,
};

pub fn build(net: &mut Net) -> Result<Outputs, ModelError> {
    let rope = rope::load(net, RopeLayout::Halves)?;
    let attention = SelfAttention::load(net, Some(&rope))?;

    let mut decoder = Decoder::embed(net, NormKind::LayerNorm)?;
    while decoder.next_layer(net).is_some() {
        let normed = decoder.norm(net, "attn_norm", decoder.hidden)?;
        let attended = attention.apply(net, normed)?;
        decoder.add_mixer_output(net, "attn_output", attended)?;
        let normed = decoder.select_outputs(net, normed);
        let update = ffn::mlp(net, normed, Activation::GeluTanh)?;
        decoder.hidden = net.add(decoder.hidden, update, 1.0);
    }
    decoder.finish(net)
}

pub fn defaults(_: &str) -> Json {
    json!({
        "vocab_size": 51_200, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 24,
        "num_attention_heads": 32, "max_position_embeddings": 2048, "layer_norm_eps": 1e-5,
        "partial_rotary_factor": 0.5,
    })
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    import.config.require_one_of("hidden_act", standard::GELU_TANH)?;
    import.config.require("qk_layernorm", &false.into())?;
    import.config.require("tie_word_embeddings", &false.into())?;
    let head_size = import.decoder()?;
    import.factors(&[("layer_norm_eps", "attention.layer_norm_epsilon")])?;
    rope::import(import, head_size)
}

pub const TENSORS: &[&[Rename]] = &[standard::TENSORS, OWN];

const OWN: &[Rename] = &[
    ("final_layernorm", "output_norm", View::Whole),
    ("layers.#.self_attn.dense", "blk.#.attn_output", View::Whole),
    ("layers.#.mlp.fc1", "blk.#.ffn_up", View::Whole),
    ("layers.#.mlp.fc2", "blk.#.ffn_down", View::Whole),
];
