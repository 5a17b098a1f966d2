//! Whisper: an encoder that hears a window of sound, and a decoder that writes while it attends to the encoder's states.

use ingle_graph::{Activation, Graph, Value, Weight, WeightId};
use serde_json::{Value as Json, json};

use crate::{
    Fault,
    blocks::{Embeddings, MAX_HEAD_SIZE, add_positions, with_one_cache},
    folder::{Import, Rename, View},
    net::Net,
    speech::SpeechSizes,
};

/// The frames that a convolution takes.
const TAPS: usize = 3;

/// Its three graphs are [`Speech`](crate::Speech)'s to build.
pub fn build(_: &mut Net) -> Result<Value, Fault> {
    Err(Fault::IsSpeech)
}

/// See [`Speech::encoder`](crate::Speech::encoder).
pub fn encoder(net: &mut Net, sizes: &SpeechSizes) -> Result<Graph, Fault> {
    let &SpeechSizes { bands, width, .. } = sizes;
    let (frames, has_before) = (net.input((2 * TAPS - 1) * bands), net.input(1));
    net.enter("enc.");
    // The second convolution takes every other frame, so a row works out the three that it needs of the first.
    let (first, bias) = (convolution(net, "conv1", bands, width)?, net.vector("conv1.bias", width)?);
    let [before, own, after] = [0, 1, 2].map(|tap| {
        let near = net.slice_in_parts(frames, (2 * TAPS - 1) * bands, tap * bands..(tap + TAPS) * bands);
        let product = net.matmul(near, first, None);
        let biased = net.bias(product, bias.clone());
        net.activate(biased, Activation::Gelu)
    });
    let before = net.multiply(before, has_before);
    let near = [own, after].into_iter().fold(before, |left, right| net.concat(left, right));
    let (second, bias) = (convolution(net, "conv2", width, width)?, net.vector("conv2.bias", width)?);
    let product = net.matmul(near, second, None);
    let biased = net.bias(product, bias);
    let activated = net.activate(biased, Activation::Gelu);

    let mut state = add_positions(net, activated, sizes.audio_positions)?;
    let (head_size, scale) = head(net, width, "encoder.attention.head_count")?;
    for layer in 0..sizes.audio_layers {
        net.enter(format!("enc.blk.{layer}."));
        let inputs = project(net, state)?;
        let attended = net.bidirectional_attention(inputs, head_size, scale);
        state = add(net, state, "attn_output", attended)?;
        state = feed_forward(net, state, "encoder.feed_forward_length")?;
    }
    net.enter("enc.");
    let output = net.layer_norm("output_norm", state)?;
    Ok(with_one_cache(net.finish(output)))
}

/// See [`Speech::bridge`](crate::Speech::bridge).
pub fn bridge(net: &mut Net, sizes: &SpeechSizes) -> Result<Graph, Fault> {
    let (states, mut outputs) = (net.input(sizes.width), Vec::new());
    for layer in 0..sizes.text_layers {
        net.layer(Some(layer));
        for name in ["cross_attn_k", "cross_attn_v"] {
            outputs.push(linear(net, name, states, sizes.width)?);
        }
    }
    outputs.iter().for_each(|&value| net.output(value));
    Ok(net.finish(outputs[outputs.len() - 1]))
}

/// See [`Speech::decoder`](crate::Speech::decoder).
pub fn decoder(net: &mut Net, sizes: &SpeechSizes) -> Result<Graph, Fault> {
    let embeddings = Embeddings::load(net)?;
    let embedded = embeddings.embed(net);
    let mut state = add_positions(net, embedded, sizes.text_positions)?;
    let (head_size, scale) = head(net, sizes.width, "attention.head_count")?;
    for layer in 0..sizes.text_layers {
        net.layer(Some(layer));
        let inputs = project(net, state)?;
        let attended = net.attention(inputs, head_size, scale, None);
        state = add(net, state, "attn_output", attended)?;

        let normed = net.layer_norm("cross_attn_norm", state)?;
        let query = linear(net, "cross_attn_q", normed, sizes.width)?;
        let attended = net.cross_attention(query, head_size, scale);
        state = add(net, state, "cross_attn_output", attended)?;
        if layer + 1 == sizes.text_layers {
            state = net.select(state);
        }
        state = feed_forward(net, state, "feed_forward_length")?;
    }
    net.layer(None);
    let normed = net.layer_norm("output_norm", state)?;
    let logits = embeddings.logits(net, normed)?;
    Ok(net.finish(logits))
}

/// A convolution as a matrix whose columns go frame after frame. Files have them channel after channel.
fn convolution(net: &mut Net, name: &str, channels: usize, rows: usize) -> Result<WeightId, Fault> {
    let stored = &net.take(&format!("{name}.weight"), &[TAPS, channels, rows])?.weight;
    let (format, columns) = (stored.format, TAPS * channels);
    let (mut taps, mut row, mut bytes) =
        (vec![0.0; columns], vec![0.0; columns], vec![0; rows * format.row_bytes(columns)]);
    for (matrix, out) in stored.matrices.iter().zip(bytes.chunks_mut(format.row_bytes(columns))) {
        format.decode(matrix, &mut taps);
        for (tap, frame) in row.chunks_mut(channels).enumerate() {
            frame.iter_mut().zip(taps.as_chunks::<TAPS>().0).for_each(|(number, taps)| *number = taps[tap]);
        }
        format.encode(&row, None, out);
    }
    Ok(net.weight(Weight::new(&stored.name, format, [1, rows, columns], &bytes.into())))
}

/// All but keys have a bias, so a file that ends early cannot pass for a model without one.
fn linear(net: &mut Net, name: &str, input: Value, rows: usize) -> Result<Value, Fault> {
    let weight = net.matrix(name, &[net.width(input), rows])?;
    let (product, bias) = (net.matmul(input, weight, None), format!("{name}.bias"));
    if name.ends_with("_k") && !net.has(&bias) {
        return Ok(product);
    }
    let bias = net.vector(&bias, rows)?;
    Ok(net.bias(product, bias))
}

/// A head's size and the scale of its scores, where `key` gives the count.
fn head(net: &Net, width: usize, key: &str) -> Result<(usize, f32), Fault> {
    let heads = net.size(key)?;
    if !width.is_multiple_of(heads) || !(2..=MAX_HEAD_SIZE).contains(&(width / heads)) {
        let expected = format!("a count that divides {width} numbers into heads of 2 to {MAX_HEAD_SIZE}");
        return Err(net.bad_value(key, heads, expected));
    }
    Ok((width / heads, 1.0 / ((width / heads) as f32).sqrt()))
}

fn project(net: &mut Net, state: Value) -> Result<[Value; 3], Fault> {
    let (normed, width) = (net.layer_norm("attn_norm", state)?, net.width(state));
    let [query, key, value] = ["attn_q", "attn_k", "attn_v"].map(|name| linear(net, name, normed, width));
    Ok([query?, key?, value?])
}

/// Adds the product of `input` and `name` to the state.
fn add(net: &mut Net, state: Value, name: &str, input: Value) -> Result<Value, Fault> {
    let width = net.width(state);
    let update = linear(net, name, input, width)?;
    Ok(net.add(state, update, 1.0))
}

/// `key` gives its inner width.
fn feed_forward(net: &mut Net, state: Value, key: &str) -> Result<Value, Fault> {
    let normed = net.layer_norm("ffn_norm", state)?;
    let inner = net.size(key)?;
    let raised = linear(net, "ffn_up", normed, inner)?;
    let activated = net.activate(raised, Activation::Gelu);
    add(net, state, "ffn_down", activated)
}

pub fn defaults(_: &str) -> Json {
    json!({
        "vocab_size": 51865, "num_mel_bins": 80, "d_model": 384, "max_source_positions": 1500,
        "max_target_positions": 448, "encoder_layers": 4, "encoder_attention_heads": 6, "encoder_ffn_dim": 1536,
        "decoder_layers": 4, "decoder_attention_heads": 6, "decoder_ffn_dim": 1536,
    })
}

pub fn import(import: &mut Import) -> Result<(), Fault> {
    let config = import.config;
    config.insist("activation_function", &"gelu".into())?;
    config.insist("scale_embedding", &false.into())?;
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
