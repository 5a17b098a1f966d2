//! Tiny Whispers.

use serde_json::json;

use crate::{END_OF_TEXT, Tiny};

const WIDTH: usize = 64;
const LAYERS: usize = 2;
/// The end of text, the start, 99 languages and six marks come before the timestamps.
const TIMESTAMPS: u32 = END_OF_TEXT + 107;

impl Tiny {
    /// A Whisper of width 64 with two layers on each side, and a context of 64 tokens. A second has 50 `positions`.
    pub fn whisper(mel_bins: usize, positions: usize) -> Self {
        let vocabulary = TIMESTAMPS as usize + positions + 1;
        let config = json!({
            "model_type": "whisper", "vocab_size": vocabulary, "num_mel_bins": mel_bins, "d_model": WIDTH,
            "max_source_positions": positions, "max_target_positions": 64, "tie_word_embeddings": false,
            "encoder_layers": LAYERS, "encoder_attention_heads": 2, "encoder_ffn_dim": 4 * WIDTH,
            "decoder_layers": LAYERS, "decoder_attention_heads": 2, "decoder_ffn_dim": 4 * WIDTH,
        });
        let tables = [
            ("proj_out", vocabulary),
            ("model.decoder.embed_tokens", vocabulary),
            ("model.decoder.embed_positions", 64),
            ("model.encoder.embed_positions", positions),
        ];
        let mut shapes = Vec::from(tables.map(|(name, rows)| (format!("{name}.weight"), vec![rows, WIDTH])));
        let mut add = |name: String, shape: &[usize]| {
            shapes.push((format!("model.{name}.weight"), shape.to_vec()));
            if !name.ends_with("k_proj") {
                shapes.push((format!("model.{name}.bias"), vec![shape[0]]));
            }
        };
        add("encoder.conv1".into(), &[WIDTH, mel_bins, 3]);
        add("encoder.conv2".into(), &[WIDTH, WIDTH, 3]);
        for (side, attentions) in [("encoder", &["self_attn"][..]), ("decoder", &["self_attn", "encoder_attn"])] {
            add(format!("{side}.layer_norm"), &[WIDTH]);
            for layer in (0..LAYERS).map(|layer| format!("{side}.layers.{layer}")) {
                for attention in attentions {
                    add(format!("{layer}.{attention}_layer_norm"), &[WIDTH]);
                    for name in ["q", "k", "v", "out"] {
                        add(format!("{layer}.{attention}.{name}_proj"), &[WIDTH, WIDTH]);
                    }
                }
                add(format!("{layer}.final_layer_norm"), &[WIDTH]);
                add(format!("{layer}.fc1"), &[4 * WIDTH, WIDTH]);
                add(format!("{layer}.fc2"), &[WIDTH, 4 * WIDTH]);
            }
        }
        Self::new(config, shapes)
    }

    /// A Whisper that detects English in any audio, and transcribes its first two seconds as `script`. No byte may come twice in it.
    pub fn speech(script: &str) -> Self {
        let mut model = Self::whisper(80, 1500);
        let silenced = ["out_proj", "fc2", "proj_out", "embed_positions", "decoder.layer_norm"];
        for tensor in model.tensors.iter_mut().filter(|tensor| silenced.iter().any(|name| tensor.name.contains(name))) {
            tensor.values.fill(0.0);
        }
        model.tensor("model.decoder.layer_norm.weight").values.fill(1.0);

        let start = END_OF_TEXT + 1;
        let translate = TIMESTAMPS - 6;
        let transcribe = TIMESTAMPS - 5;
        let said = script.bytes().map(u32::from);
        let chain =
            Vec::from_iter([transcribe, TIMESTAMPS].into_iter().chain(said).chain([TIMESTAMPS + 100, END_OF_TEXT]));
        assert!(chain.iter().enumerate().all(|(index, token)| !chain[..index].contains(token)), "a byte comes twice");
        let embeddings = model.tensor("model.decoder.embed_tokens.weight").values.clone();
        for pair in chain.windows(2).chain([&[start, start + 1][..], &[translate, TIMESTAMPS]]) {
            let row = &mut model.tensor("proj_out.weight").values[pair[1] as usize * WIDTH..][..WIDTH];
            row.iter_mut().zip(&embeddings[pair[0] as usize * WIDTH..]).for_each(|(out, value)| *out += 16.0 * value);
        }
        model
    }
}
