//! Whisper (Radford et al., 2022): an encoder over a window of mel frames, and a decoder with cross-attention to its
//! states.

use ingle_graph::{Activation, Graph, Value, Weight, WeightId};
use serde_json::{Value as Json, json};

use crate::{
    ModelError,
    blocks::{Embeddings, MAX_HEAD_SIZE, add_positions, with_one_kv_cache},
    folder::{Import, Rename, View},
    net::Net,
    speech::SpeechSizes,
};

/// The kernel size of the encoder's two convolutions.
const KERNEL_SIZE: usize = 3;

/// Refuses to build Whisper as a text model. [`Speech`](crate::Speech) builds its three graphs.
pub fn build(_: &mut Net) -> Result<Value, ModelError> {
    Err(ModelError::IsSpeech)
}

/// Builds the graph [`Speech::encoder`](crate::Speech::encoder).
pub fn encoder(net: &mut Net, sizes: &SpeechSizes) -> Result<Graph, ModelError> {
    let &SpeechSizes { bands, width, .. } = sizes;
    let frames = net.input((2 * KERNEL_SIZE - 1) * bands);
    let has_before = net.input(1);
    net.enter("enc.");
    // The second convolution has a stride of 2, so each row computes the three outputs of the first that it needs.
    let first = convolution(net, "conv1", bands, width)?;
    let bias = net.vector("conv1.bias", width)?;
    let [before, center, after] = [0, 1, 2].map(|tap| {
        let neighbours =
            net.slice_in_parts(frames, (2 * KERNEL_SIZE - 1) * bands, tap * bands..(tap + KERNEL_SIZE) * bands);
        let product = net.matmul(neighbours, first, None);
        let biased = net.bias(product, bias.clone());
        net.activate(biased, Activation::Gelu)
    });
    let before = net.multiply(before, has_before);
    let neighbours = [center, after].into_iter().fold(before, |left, right| net.concat(left, right));
    let second = convolution(net, "conv2", width, width)?;
    let bias = net.vector("conv2.bias", width)?;
    let product = net.matmul(neighbours, second, None);
    let biased = net.bias(product, bias);
    let activated = net.activate(biased, Activation::Gelu);

    let mut hidden = add_positions(net, activated, sizes.audio_positions)?;
    let head = head(net, width, "encoder.attention.head_count")?;
    for layer in 0..sizes.audio_layers {
        net.enter(format!("enc.blk.{layer}."));
        let inputs = project_qkv(net, hidden)?;
        let attended = net.bidirectional_attention(inputs, head.size, head.scale);
        hidden = add_residual(net, hidden, "attn_output", attended)?;
        hidden = ffn(net, hidden, "encoder.feed_forward_length")?;
    }
    net.enter("enc.");
    let output = net.layer_norm("output_norm", hidden)?;
    Ok(with_one_kv_cache(net.finish(output)))
}

/// Builds the graph [`Speech::cross_kv`](crate::Speech::cross_kv), which projects the cross-attention keys and values.
pub fn cross_kv(net: &mut Net, sizes: &SpeechSizes) -> Result<Graph, ModelError> {
    let states = net.input(sizes.width);
    let mut outputs = Vec::new();
    for layer in 0..sizes.text_layers {
        net.layer(Some(layer));
        for name in ["cross_attn_k", "cross_attn_v"] {
            outputs.push(linear(net, name, states, sizes.width)?);
        }
    }
    for &value in &outputs {
        net.output(value);
    }
    Ok(net.finish(outputs[outputs.len() - 1]))
}

/// Builds the graph [`Speech::decoder`](crate::Speech::decoder).
pub fn decoder(net: &mut Net, sizes: &SpeechSizes) -> Result<Graph, ModelError> {
    let embeddings = Embeddings::load(net)?;
    let embedded = embeddings.embed(net);
    let mut hidden = add_positions(net, embedded, sizes.text_positions)?;
    let head = head(net, sizes.width, "attention.head_count")?;
    for layer in 0..sizes.text_layers {
        net.layer(Some(layer));
        let inputs = project_qkv(net, hidden)?;
        let attended = net.attention(inputs, head.size, head.scale, None);
        hidden = add_residual(net, hidden, "attn_output", attended)?;

        let normed = net.layer_norm("cross_attn_norm", hidden)?;
        let query = linear(net, "cross_attn_q", normed, sizes.width)?;
        let attended = net.cross_attention(query, head.size, head.scale);
        hidden = add_residual(net, hidden, "cross_attn_output", attended)?;
        if layer + 1 == sizes.text_layers {
            hidden = net.select(hidden);
        }
        hidden = ffn(net, hidden, "feed_forward_length")?;
    }
    net.layer(None);
    let normed = net.layer_norm("output_norm", hidden)?;
    let logits = embeddings.logits(net, normed)?;
    Ok(net.finish(logits))
}

/// Takes a convolution's kernel as a matrix whose columns go frame by frame. Files have them channel by channel.
fn convolution(net: &mut Net, name: &str, channels: usize, rows: usize) -> Result<WeightId, ModelError> {
    let stored = &net.take(&format!("{name}.weight"), &[KERNEL_SIZE, channels, rows])?.weight;
    let format = stored.format;
    let columns = KERNEL_SIZE * channels;
    let mut taps = vec![0.0; columns];
    let mut row = vec![0.0; columns];
    let mut bytes = vec![0; rows * format.row_bytes(columns)];
    for (matrix, out) in stored.matrices.iter().zip(bytes.chunks_mut(format.row_bytes(columns))) {
        format.decode(matrix, &mut taps);
        for (tap, frame) in row.chunks_mut(channels).enumerate() {
            frame.iter_mut().zip(taps.as_chunks::<KERNEL_SIZE>().0).for_each(|(element, taps)| *element = taps[tap]);
        }
        format.encode(&row, None, out);
    }
    Ok(net.weight(Weight::new(&stored.name, format, [1, rows, columns], &bytes.into())))
}

/// A linear layer whose bias is required except for keys, so that a truncated file cannot pass for a model without one.
fn linear(net: &mut Net, name: &str, input: Value, rows: usize) -> Result<Value, ModelError> {
    let weight = net.matrix(name, &[net.width(input), rows])?;
    let product = net.matmul(input, weight, None);
    let bias = format!("{name}.bias");
    if name.ends_with("_k") && !net.has(&bias) {
        return Ok(product);
    }
    let bias = net.vector(&bias, rows)?;
    Ok(net.bias(product, bias))
}

/// The size of an attention head, and the scale of its scores.
struct Head {
    size: usize,
    scale: f32,
}

/// Divides `width` into as many heads as `key` says.
fn head(net: &Net, width: usize, key: &str) -> Result<Head, ModelError> {
    let heads = net.size(key)?;
    if !width.is_multiple_of(heads) || !(2..=MAX_HEAD_SIZE).contains(&(width / heads)) {
        let expected = format!("a count that divides {width} elements into heads of 2 to {MAX_HEAD_SIZE}");
        return Err(net.bad_value(key, heads, expected));
    }
    let size = width / heads;
    Ok(Head { size, scale: 1.0 / (size as f32).sqrt() })
}

fn project_qkv(net: &mut Net, hidden: Value) -> Result<[Value; 3], ModelError> {
    let normed = net.layer_norm("attn_norm", hidden)?;
    let width = net.width(hidden);
    let [query, key, value] = ["attn_q", "attn_k", "attn_v"].map(|name| linear(net, name, normed, width));
    Ok([query?, key?, value?])
}

/// Applies the linear layer `name` to `input`, and adds the result to the residual stream `hidden`.
fn add_residual(net: &mut Net, hidden: Value, name: &str, input: Value) -> Result<Value, ModelError> {
    let width = net.width(hidden);
    let update = linear(net, name, input, width)?;
    Ok(net.add(hidden, update, 1.0))
}

/// Adds an FFN sublayer to `hidden`. `key` gives its intermediate size.
fn ffn(net: &mut Net, hidden: Value, key: &str) -> Result<Value, ModelError> {
    let normed = net.layer_norm("ffn_norm", hidden)?;
    let intermediate_size = net.size(key)?;
    let up = linear(net, "ffn_up", normed, intermediate_size)?;
    let activated = net.activate(up, Activation::Gelu);
    add_residual(net, hidden, "ffn_down", activated)
}

pub fn defaults(_: &str) -> Json {
    json!({
        "vocab_size": 51865, "num_mel_bins": 80, "d_model": 384, "max_source_positions": 1500,
        "max_target_positions": 448, "encoder_layers": 4, "encoder_attention_heads": 6, "encoder_ffn_dim": 1536,
        "decoder_layers": 4, "decoder_attention_heads": 6, "decoder_ffn_dim": 1536,
    })
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    let config = import.config;
    config.require("activation_function", &"gelu".into())?;
    config.require("scale_embedding", &false.into())?;
    import.sizes(&[
        ("num_mel_bins", "encoder.mel_band_count"),
        ("max_source_positions", "encoder.context_length"),
        ("encoder_layers", "encoder.block_count"),
        ("encoder_ffn_dim", "encoder.feed_forward_length"),
        ("encoder_attention_heads", "encoder.attention.head_count"),
        ("d_model", "embedding_length"),
        ("max_target_positions", "context_length"),
        ("decoder_layers", "block_count"),
        ("decoder_ffn_dim", "feed_forward_length"),
        ("decoder_attention_heads", "attention.head_count"),
    ])?;
    import.set("attention.layer_norm_epsilon", 1e-5_f32);
    import.has_head = config.flag("tie_word_embeddings")? == Some(false);
    Ok(())
}

pub const TENSORS: &[&[Rename]] = &[&[
    ("encoder.conv1", "enc.conv1", View::Whole),
    ("encoder.conv2", "enc.conv2", View::Whole),
    ("encoder.embed_positions", "enc.position_embd", View::Whole),
    ("encoder.layer_norm", "enc.output_norm", View::Whole),
    ("encoder.layers.#.self_attn_layer_norm", "enc.blk.#.attn_norm", View::Whole),
    ("encoder.layers.#.self_attn.q_proj", "enc.blk.#.attn_q", View::Whole),
    ("encoder.layers.#.self_attn.k_proj", "enc.blk.#.attn_k", View::Whole),
    ("encoder.layers.#.self_attn.v_proj", "enc.blk.#.attn_v", View::Whole),
    ("encoder.layers.#.self_attn.out_proj", "enc.blk.#.attn_output", View::Whole),
    ("encoder.layers.#.final_layer_norm", "enc.blk.#.ffn_norm", View::Whole),
    ("encoder.layers.#.fc1", "enc.blk.#.ffn_up", View::Whole),
    ("encoder.layers.#.fc2", "enc.blk.#.ffn_down", View::Whole),
    ("decoder.embed_tokens", "token_embd", View::Whole),
    ("decoder.embed_positions", "position_embd", View::Whole),
    ("decoder.layer_norm", "output_norm", View::Whole),
    ("proj_out", "output", View::Head),
    ("decoder.layers.#.self_attn_layer_norm", "blk.#.attn_norm", View::Whole),
    ("decoder.layers.#.self_attn.q_proj", "blk.#.attn_q", View::Whole),
    ("decoder.layers.#.self_attn.k_proj", "blk.#.attn_k", View::Whole),
    ("decoder.layers.#.self_attn.v_proj", "blk.#.attn_v", View::Whole),
    ("decoder.layers.#.self_attn.out_proj", "blk.#.attn_output", View::Whole),
    ("decoder.layers.#.encoder_attn_layer_norm", "blk.#.cross_attn_norm", View::Whole),
    ("decoder.layers.#.encoder_attn.q_proj", "blk.#.cross_attn_q", View::Whole),
    ("decoder.layers.#.encoder_attn.k_proj", "blk.#.cross_attn_k", View::Whole),
    ("decoder.layers.#.encoder_attn.v_proj", "blk.#.cross_attn_v", View::Whole),
    ("decoder.layers.#.encoder_attn.out_proj", "blk.#.cross_attn_output", View::Whole),
    ("decoder.layers.#.final_layer_norm", "blk.#.ffn_norm", View::Whole),
    ("decoder.layers.#.fc1", "blk.#.ffn_up", View::Whole),
    ("decoder.layers.#.fc2", "blk.#.ffn_down", View::Whole),
]];
