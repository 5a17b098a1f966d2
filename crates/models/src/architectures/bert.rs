//! BERT: an encoder that gives a vector for each token or, with a classifier on top, scores.

use ingle_graph::{Activation, Index, Value};

use crate::{
    Fault,
    blocks::{Embeddings, MAX_HEAD_SIZE},
    folder::{Import, Rename, View},
    net::Net,
};

pub fn build(net: &mut Net) -> Result<Value, Fault> {
    let (width, inner) = (net.size("embedding_length")?, net.size("feed_forward_length")?);
    let heads = net.size("attention.head_count")?;
    let head_size = width / heads;
    if !width.is_multiple_of(heads) || !(2..=MAX_HEAD_SIZE).contains(&head_size) {
        let expected = format!("a count that divides {width} numbers into heads of 2 to {MAX_HEAD_SIZE}");
        return Err(net.bad_value("attention.head_count", heads, expected));
    }

    let embedded = embed(net, width)?;
    let mut state = net.layer_norm("token_embd_norm", embedded)?;
    for layer in 0..net.size("block_count")? {
        net.layer(Some(layer));
        let [query, key, value] = ["attn_q", "attn_k", "attn_v"].map(|name| net.linear(name, state, width));
        let attended = net.open_attention([query?, key?, value?], head_size, 1.0 / (head_size as f32).sqrt());
        let update = net.linear("attn_output", attended, width)?;
        let sum = net.add(state, update, 1.0);
        state = net.layer_norm("attn_output_norm", sum)?;

        let raised = net.linear("ffn_up", state, inner)?;
        let activated = net.activate(raised, Activation::Gelu);
        let update = net.linear("ffn_down", activated, width)?;
        let sum = net.add(state, update, 1.0);
        state = net.layer_norm("layer_output_norm", sum)?;
    }
    net.layer(None);
    let hidden = net.select(state);
    net.hidden = Some(hidden);

    let Some(labels) = net.rows("cls.output.weight") else { return Ok(hidden) };
    if net.shape("cls.weight").is_none() {
        return Err(Fault::NoPooler);
    }
    let pooled = net.linear("cls", hidden, width)?;
    let pooled = net.activate(pooled, Activation::Tanh);
    net.linear("cls.output", pooled, labels)
}

/// The sum of a vector for the token, one for its text of a pair, and one for its position.
fn embed(net: &mut Net, width: usize) -> Result<Value, Fault> {
    let words = Embeddings::load(net)?.embed(net);
    let typed = match net.rows("token_types.weight") {
        None => words,
        Some(1) => {
            let only = net.vector("token_types.weight", width)?;
            net.bias(words, only)
        }
        Some(count) => {
            let table = net.matrix("token_types", &[width, count])?;
            let types = net.embed_by(table, Index::Segment);
            net.add(words, types, 1.0)
        }
    };
    let table = net.matrix("position_embd", &[width, net.size("context_length")?])?;
    let positions = net.embed_by(table, Index::Position);
    Ok(net.add(typed, positions, 1.0))
}

pub fn import(import: &mut Import) -> Result<(), Fault> {
    let config = import.config;
    config.insist("hidden_act", &"gelu".into())?;
    config.insist("position_embedding_type", &"absolute".into())?;
    config.insist("is_decoder", &false.into())?;
    import.sizes(&[
        ("num_hidden_layers", "block_count"),
        ("max_position_embeddings", "context_length"),
        ("hidden_size", "embedding_length"),
        ("intermediate_size", "feed_forward_length"),
        ("num_attention_heads", "attention.head_count"),
    ])?;
    import.set("attention.layer_norm_epsilon", config.optional_factor("layer_norm_eps")?.unwrap_or(1e-12) as f32);
    import.set("attention.causal", false);
    import.has_head = config.get("architectures").is_some_and(|names| names[0] == "BertForSequenceClassification");
    Ok(())
}

pub const TENSORS: &[Rename] = &[
    ("embeddings.word_embeddings", "token_embd", View::Whole),
    ("embeddings.token_type_embeddings", "token_types", View::Whole),
    ("embeddings.position_embeddings", "position_embd", View::Whole),
    ("embeddings.LayerNorm", "token_embd_norm", View::Whole),
    ("pooler.dense", "cls", View::Head),
    ("classifier", "cls.output", View::Head),
    ("encoder.layer.#.attention.self.query", "blk.#.attn_q", View::Whole),
    ("encoder.layer.#.attention.self.key", "blk.#.attn_k", View::Whole),
    ("encoder.layer.#.attention.self.value", "blk.#.attn_v", View::Whole),
    ("encoder.layer.#.attention.output.dense", "blk.#.attn_output", View::Whole),
    ("encoder.layer.#.attention.output.LayerNorm", "blk.#.attn_output_norm", View::Whole),
    ("encoder.layer.#.intermediate.dense", "blk.#.ffn_up", View::Whole),
    ("encoder.layer.#.output.dense", "blk.#.ffn_down", View::Whole),
    ("encoder.layer.#.output.LayerNorm", "blk.#.layer_output_norm", View::Whole),
    // The heads that it was pretrained with.
    ("cls.predictions", "", View::Ignored),
    ("cls.predictions.decoder", "", View::Ignored),
    ("cls.predictions.transform.dense", "", View::Ignored),
    ("cls.predictions.transform.LayerNorm", "", View::Ignored),
    ("cls.seq_relationship", "", View::Ignored),
];
