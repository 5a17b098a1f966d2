//! ModernBERT (Warner et al., 2024): a pre-norm encoder with RoPE and GeGLU, and local attention in most layers.

use ingle_graph::{Activation, Gating, Mask, RopeLayout, Value};
use serde_json::{Value as Json, json};

use crate::{
    ModelError,
    blocks::{Decoder, Head, Outputs, SelfAttention, ffn},
    folder::{CLS_POOLING, Import, MEAN_POOLING, Rename, View},
    net::{Net, NormKind},
    rope::{self, Rotary},
};

const NORM: NormKind = NormKind::LayerNormOptionalBias;
const PATTERN: &str = "attention.sliding_window_pattern";
const ACTIVATION: &str = "hidden_activation";
/// The key for the pooling before the classifier. llama.cpp takes the mean where a file does not say.
const CLASSIFIER_POOLING: &str = "classifier.pooling_type";
const CLASSIFIER_ACTIVATION: &str = "classifier.activation";

pub fn build(net: &mut Net) -> Result<Outputs, ModelError> {
    let rope = rope::load(net, RopeLayout::Halves)?;
    let global = SelfAttention::bidirectional(net, Some(&rope))?;
    let local = SelfAttention {
        mask: Mask::Local(net.size("attention.sliding_window")? / 2),
        rope: Some(Rotary::load(net, rope.head_size, RopeLayout::Halves, "_swa")?.unscaled()),
        ..global.clone()
    };
    let gating = Gating::By(activation(net, ACTIVATION)?);

    let mut encoder = Decoder::embed(net, NORM)?;
    encoder.hidden = encoder.norm(net, "token_embd_norm", encoder.hidden)?;
    while let Some(layer) = encoder.next_layer(net) {
        let attention = if is_local(net, layer)? { &local } else { &global };
        let normed = if layer == 0 { encoder.hidden } else { encoder.norm(net, "attn_norm", encoder.hidden)? };
        let attended = attention.apply(net, normed)?;
        encoder.add_mixer_output(net, "attn_output", attended)?;
        encoder
            .ffn(net, "ffn_norm", |net, normed| ffn::glu(net, "", normed, net.size("feed_forward_length")?, gating))?;
    }
    let outputs = encoder.finish_without_head(net)?;

    if !net.has("cls.output.weight") {
        // llama.cpp's converter keeps this much of the pretraining head.
        ["cls.weight", "cls.bias", "cls.norm.weight", "cls.norm.bias"].into_iter().for_each(|name| net.ignore(name));
        return Ok(outputs);
    }
    let head = match net.optional(CLASSIFIER_POOLING)?.unwrap_or(MEAN_POOLING) {
        CLS_POOLING => Head::Scores(classify(net, outputs.hidden)?),
        MEAN_POOLING => Head::ScoresOfMean(classify),
        other => return Err(ModelError::Unsupported(format!("{CLASSIFIER_POOLING} = {other}"))),
    };
    Ok(Outputs { head: Some(head), ..outputs })
}

/// Whether `layer` has local attention. All do but the first of every period, unless the file lists them.
fn is_local(net: &Net, layer: usize) -> Result<bool, ModelError> {
    Ok(match net.layer_entry(PATTERN)? {
        Some(flag) => flag != 0,
        None => !layer.is_multiple_of(net.optional_size(PATTERN)?.unwrap_or(3)),
    })
}

fn activation(net: &Net, key: &str) -> Result<Activation, ModelError> {
    match net.optional(key)?.unwrap_or("gelu") {
        "gelu" => Ok(Activation::Gelu),
        "silu" => Ok(Activation::Silu),
        other => Err(ModelError::Unsupported(format!("{key} = \"{other}\""))),
    }
}

fn classify(net: &mut Net, pooled: Value) -> Result<Value, ModelError> {
    let width = net.width(pooled);
    let activation = activation(net, CLASSIFIER_ACTIVATION)?;
    let projected = net.linear("cls", pooled, width)?;
    let activated = net.activate(projected, activation);
    let normed = net.norm_parts(NORM, "cls.norm", activated, width)?;
    net.linear("cls.output", normed, net.rows("cls.output.weight").unwrap_or(1))
}

pub fn defaults(_: &str) -> Json {
    json!({
        "hidden_size": 768, "intermediate_size": 1152, "num_hidden_layers": 22, "num_attention_heads": 12,
        "max_position_embeddings": 8192, "norm_eps": 1e-5, "local_attention": 128, "global_attn_every_n_layers": 3,
        "global_rope_theta": 160_000, "local_rope_theta": 10_000,
    })
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    let config = import.config;
    import.encoder()?;
    import.sizes(&[("local_attention", "attention.sliding_window"), ("global_attn_every_n_layers", PATTERN)])?;
    import.factors(&[("norm_eps", "attention.layer_norm_epsilon")])?;
    if let Some(layers) = import.layer_types(["sliding_attention", "full_attention"])? {
        let period = layers.iter().skip(1).take_while(|&&is_local| is_local).count() + 1;
        // Not every reader takes a list.
        if layers.iter().enumerate().all(|(layer, &is_local)| is_local != layer.is_multiple_of(period)) {
            import.set(PATTERN, period as u32);
        } else {
            import.set(PATTERN, layers);
        }
    }
    import_rope(import)?;
    import_activation(import, "hidden_activation", ACTIVATION)?;
    if !import.has_head {
        return Ok(());
    }
    config.require_one_of("classifier_pooling", &["cls", "mean"])?;
    let is_mean = config.text("classifier_pooling")? == Some("mean");
    import.set(CLASSIFIER_POOLING, if is_mean { MEAN_POOLING } else { CLS_POOLING });
    import_activation(import, "classifier_activation", CLASSIFIER_ACTIVATION)
}

fn import_rope(import: &mut Import) -> Result<(), ModelError> {
    let config = import.config;
    config.require("rope_scaling", &Json::Null)?;
    import.factors(&[
        ("global_rope_theta", "rope.freq_base"),
        ("local_rope_theta|global_rope_theta", "rope.freq_base_swa"),
    ])?;
    let Some(by_layer) = config.section("rope_parameters")? else { return Ok(()) };
    for (kind, key) in [("full_attention", "rope.freq_base"), ("sliding_attention", "rope.freq_base_swa")] {
        let Some(parameters) = by_layer.section(kind)? else { continue };
        parameters.require("rope_type", &"default".into())?;
        if let Some(base) = parameters.optional_factor("rope_theta")? {
            import.set(key, base as f32);
        }
    }
    Ok(())
}

fn import_activation(import: &mut Import, theirs: &str, ours: &str) -> Result<(), ModelError> {
    import.config.require_one_of(theirs, &["gelu", "silu"])?;
    import.set(ours, import.config.text(theirs)?.unwrap_or("gelu"));
    Ok(())
}

pub const TENSORS: &[&[Rename]] = &[&[
    ("embeddings.tok_embeddings", "token_embd", View::Whole),
    ("embeddings.norm", "token_embd_norm", View::Whole),
    ("final_norm", "output_norm", View::Whole),
    ("head.dense", "cls", View::Head),
    ("head.norm", "cls.norm", View::Head),
    ("classifier", "cls.output", View::Head),
    ("layers.#.attn_norm", "blk.#.attn_norm", View::Whole),
    ("layers.#.attn.Wqkv", "blk.#.attn_qkv", View::Whole),
    ("layers.#.attn.Wo", "blk.#.attn_output", View::Whole),
    ("layers.#.mlp_norm", "blk.#.ffn_norm", View::Whole),
    ("layers.#.mlp.Wi", "blk.#.ffn_up", View::Whole),
    ("layers.#.mlp.Wo", "blk.#.ffn_down", View::Whole),
    // The pretraining head.
    ("decoder", "", View::Ignored),
]];
