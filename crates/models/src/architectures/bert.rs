//! BERT, RoBERTa and XLM-RoBERTa: encoders that give a vector for each token or, with a classifier on top, scores.

use ingle_graph::{Activation, Index, Value};
use serde_json::{Value as Json, json};

use crate::{
    ModelError,
    blocks::{Embeddings, Head, Outputs, SelfAttention, add_positions, ffn},
    folder::{Import, Rename, View},
    net::Net,
    rearrange::Runs,
};

/// The key for how many rows of a folder's position embeddings precede the first token's. GGUF leaves those rows out.
const UNUSED_POSITIONS: &str = "ingle.dropped_positions";

pub fn build(net: &mut Net) -> Result<Outputs, ModelError> {
    let attention = SelfAttention::bidirectional(net, None)?;
    build_with(net, |net, hidden| attention.apply(net, hidden))
}

/// The forward pass of a model that differs from BERT only in its `attention`.
pub fn build_with(
    net: &mut Net,
    attention: impl Fn(&mut Net, Value) -> Result<Value, ModelError>,
) -> Result<Outputs, ModelError> {
    let token_embeddings = embed(net)?;
    let width = net.width(token_embeddings);
    let positions = net.size("context_length")?;
    let embedded = add_positions(net, token_embeddings, positions)?;
    let outputs = encode(net, embedded, attention, |net, _, hidden| ffn::mlp(net, hidden, Activation::Gelu))?;

    let Some(labels) = net.rows("cls.output.weight") else { return Ok(outputs) };
    if !net.has("cls.weight") {
        return Err(ModelError::NoPooler);
    }
    let pooled = net.linear("cls", outputs.hidden, width)?;
    let pooled = net.activate(pooled, Activation::Tanh);
    let scores = net.linear("cls.output", pooled, labels)?;
    Ok(Outputs { head: Some(Head::Scores(scores)), ..outputs })
}

/// Sums each token's word embedding and its token type embedding, which tells the two texts of a pair apart.
pub fn embed(net: &mut Net) -> Result<Value, ModelError> {
    let words = Embeddings::load(net)?.embed(net);
    let width = net.width(words);
    Ok(match net.rows("token_types.weight") {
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
    })
}

/// Builds the post-norm encoder layers, each with bidirectional `attention` and then `ffn`, which is told its layer.
pub fn encode(
    net: &mut Net,
    embedded: Value,
    attention: impl Fn(&mut Net, Value) -> Result<Value, ModelError>,
    ffn: impl Fn(&mut Net, usize, Value) -> Result<Value, ModelError>,
) -> Result<Outputs, ModelError> {
    let mut hidden = net.layer_norm("token_embd_norm", embedded)?;
    for layer in 0..net.size("block_count")? {
        net.layer(Some(layer));
        let attended = attention(net, hidden)?;
        let update = net.linear("attn_output", attended, net.width(hidden))?;
        let sum = net.add(hidden, update, 1.0);
        hidden = net.layer_norm("attn_output_norm", sum)?;

        let update = ffn(net, layer, hidden)?;
        let sum = net.add(hidden, update, 1.0);
        hidden = net.layer_norm("layer_output_norm", sum)?;
    }
    net.layer(None);
    Ok(Outputs { hidden: net.select(hidden), all_hidden: None, head: None, learned_positions: None })
}

pub fn defaults(_: &str) -> Json {
    json!({
        "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12,
        "max_position_embeddings": 512, "layer_norm_eps": 1e-12, "pad_token_id": 1,
    })
}

pub fn import(import: &mut Import) -> Result<(), ModelError> {
    let config = import.config;
    config.require("hidden_act", &"gelu".into())?;
    config.require("position_embedding_type", &"absolute".into())?;
    config.require("is_decoder", &false.into())?;
    import.encoder()?;
    import.factors(&[("layer_norm_eps", "attention.layer_norm_epsilon")])?;
    if import.model_type != "bert" {
        // Positions are counted from after the padding token's id, and the classifier has its own pooler.
        let padding = config.count("pad_token_id")?.unwrap_or(1);
        let rows = config.size("max_position_embeddings")?;
        if padding + 1 >= rows {
            return Err(ModelError::bad_value("pad_token_id", padding, format!("well below the {rows} positions")));
        }
        import.set(UNUSED_POSITIONS, padding + 1);
        import.set("context_length", rows - padding - 1);
        import.skipped_modules = &["pooler.*"];
    }
    Ok(())
}

fn used_positions(net: &Net, rows: usize) -> Result<Runs, ModelError> {
    Ok(std::iter::once(net.optional_size(UNUSED_POSITIONS)?.unwrap_or(0).min(rows)..rows).collect())
}

pub const TENSORS: &[&[Rename]] = &[NAMES];

pub const NAMES: &[Rename] = &[
    ("embeddings.word_embeddings", "token_embd", View::Whole),
    ("embeddings.token_type_embeddings", "token_types", View::Whole),
    ("embeddings.position_embeddings", "position_embd", View::Rows(used_positions)),
    ("embeddings.LayerNorm", "token_embd_norm", View::Whole),
    ("pooler.dense", "cls", View::Head),
    ("classifier", "cls.output", View::Head),
    ("classifier.dense", "cls", View::Head),
    ("classifier.out_proj", "cls.output", View::Head),
    ("encoder.layer.#.attention.self.query", "blk.#.attn_q", View::Whole),
    ("encoder.layer.#.attention.self.key", "blk.#.attn_k", View::Whole),
    ("encoder.layer.#.attention.self.value", "blk.#.attn_v", View::Whole),
    ("encoder.layer.#.attention.output.dense", "blk.#.attn_output", View::Whole),
    ("encoder.layer.#.attention.output.LayerNorm", "blk.#.attn_output_norm", View::Whole),
    ("encoder.layer.#.intermediate.dense", "blk.#.ffn_up", View::Whole),
    ("encoder.layer.#.output.dense", "blk.#.ffn_down", View::Whole),
    ("encoder.layer.#.output.LayerNorm", "blk.#.layer_output_norm", View::Whole),
    // The pretraining heads.
    ("cls.predictions.*", "", View::Ignored),
    ("cls.seq_relationship", "", View::Ignored),
    ("lm_head.*", "", View::Ignored),
];
