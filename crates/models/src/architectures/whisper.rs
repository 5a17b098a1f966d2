//! Whisper (Radford et al., 2022): an encoder over a window of mel frames, and a decoder with cross-attention to its
//! states.

use ingle_graph::{Activation, Limits, Mask, Qkv, Rows, Value, Weight, WeightId};
use serde_json::{Value as Json, json};

use crate::{
    AlignmentHead, ModelError, SpeechSizes,
    blocks::{Embeddings, MAX_HEAD_SIZE, add_positions},
    folder::{Import, Rename, View},
    net::Net,
    ports,
};

/// The kernel size of the encoder's two convolutions.
const KERNEL_SIZE: usize = 3;
/// The stride of the second convolution, and so how many frames make a position.
const FRAMES_PER_POSITION: usize = 2;

/// Builds the two entry points of [`Speech::graph`](crate::Speech::graph).
pub fn build(net: &mut Net, sizes: &SpeechSizes, alignment_heads: &[AlignmentHead]) -> Result<(), ModelError> {
    let aligns = |layer: usize| alignment_heads.iter().any(|head| head.layer == layer);
    let head = head(net, sizes.width, "attention.head_count")?;

    let states = encoder(net, sizes)?;
    net.output(ports::HIDDEN, states);
    let mut cross_caches = Vec::new();
    for layer in 0..sizes.text_layers {
        net.layer(Some(layer));
        let key = linear(net, "cross_attn_k", states, sizes.width)?;
        let value = linear(net, "cross_attn_v", states, sizes.width)?;
        cross_caches.push(net.append_context(key, value, head.size));
        if aligns(layer) {
            net.output(&ports::cross_keys(layer), key);
        }
    }
    net.layer(None);
    net.end_entry_point(ports::ENCODER, Some(Limits { tokens: sizes.audio_positions, outputs: 1 }));

    let Decoded { logits, cross_queries } = decoder(net, sizes, &head, &cross_caches)?;
    net.output(ports::LOGITS, logits);
    for (layer, query) in cross_queries.into_iter().enumerate() {
        if aligns(layer) {
            net.output(&ports::cross_queries(layer), query);
        }
    }
    net.end_entry_point(ports::TEXT, None);
    Ok(())
}

/// Builds the audio encoder, and returns its last hidden states.
fn encoder(net: &mut Net, sizes: &SpeechSizes) -> Result<Value, ModelError> {
    net.enter("enc.");
    let frames = net.input_with_rows(ports::MEL, sizes.mel_bins, Rows::ratio(FRAMES_PER_POSITION, 1));
    let convolved = convolution(net, "conv1", frames, sizes.width, 1)?;
    let convolved = convolution(net, "conv2", convolved, sizes.width, FRAMES_PER_POSITION)?;

    let mut hidden = add_positions(net, convolved, sizes.audio_positions)?;
    let head = head(net, sizes.width, "encoder.attention.head_count")?;
    for layer in 0..sizes.audio_layers {
        net.enter_layer(format!("enc.blk.{layer}."));
        let qkv = project_qkv(net, hidden)?;
        let attended = net.encoder_attention(qkv, head.size, head.scale, Mask::Bidirectional);
        hidden = add_residual(net, hidden, "attn_output", attended)?;
        hidden = ffn(net, hidden, "encoder.feed_forward_length")?;
    }
    net.enter("enc.");
    net.layer_norm("output_norm", hidden)
}

/// The text decoder's results.
struct Decoded {
    logits: Value,
    /// Each layer's cross-attention queries.
    cross_queries: Vec<Value>,
}

/// Builds the text decoder, with a layer for each of `cross_caches`.
fn decoder(net: &mut Net, sizes: &SpeechSizes, head: &Head, cross_caches: &[usize]) -> Result<Decoded, ModelError> {
    let embeddings = Embeddings::load(net)?;
    let embedded = embeddings.embed(net);
    let mut hidden = add_positions(net, embedded, sizes.text_positions)?;
    let mut cross_queries = Vec::new();
    for (layer, &cross_cache) in cross_caches.iter().enumerate() {
        net.layer(Some(layer));
        let qkv = project_qkv(net, hidden)?;
        let attended = net.attention(qkv, head.size, head.scale, Mask::Causal);
        hidden = add_residual(net, hidden, "attn_output", attended)?;

        let normed = net.layer_norm("cross_attn_norm", hidden)?;
        let query = linear(net, "cross_attn_q", normed, sizes.width)?;
        cross_queries.push(query);
        let attended = net.cross_attention(query, cross_cache, head.scale);
        hidden = add_residual(net, hidden, "cross_attn_output", attended)?;
        if layer + 1 == cross_caches.len() {
            hidden = net.select(hidden);
        }
        hidden = ffn(net, hidden, "feed_forward_length")?;
    }
    net.layer(None);
    let normed = net.layer_norm("output_norm", hidden)?;
    Ok(Decoded { logits: embeddings.logits(net, normed)?, cross_queries })
}

/// A centred convolution over time, to `channels` outputs, and then GELU.
fn convolution(net: &mut Net, name: &str, input: Value, channels: usize, stride: usize) -> Result<Value, ModelError> {
    let kernel = kernel(net, name, net.width(input), channels)?;
    let bias = net.vector(&format!("{name}.bias"), channels)?;
    let windows = net.windows(input, KERNEL_SIZE, stride, KERNEL_SIZE / 2);
    let product = net.matmul(windows, kernel, None);
    let biased = net.bias(product, bias);
    Ok(net.activate(biased, Activation::Gelu))
}

/// Takes a convolution's kernel as a matrix whose columns go frame by frame. Files have them channel by channel.
fn kernel(net: &mut Net, name: &str, channels: usize, rows: usize) -> Result<WeightId, ModelError> {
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

fn project_qkv(net: &mut Net, hidden: Value) -> Result<Qkv, ModelError> {
    let normed = net.layer_norm("attn_norm", hidden)?;
    let width = net.width(hidden);
    let [query, key, value] = ["attn_q", "attn_k", "attn_v"].map(|name| linear(net, name, normed, width));
    Ok(Qkv { query: query?, key: key?, value: value? })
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
