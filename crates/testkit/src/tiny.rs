//! Tiny models with seeded weights.

use serde_json::{Value, json};

use crate::{Tensor, VOCABULARY};

/// A model in memory, which a test may alter before writing it.
#[derive(Clone, Debug)]
pub struct Tiny {
    /// The contents of `config.json`.
    pub config: Value,
    /// The tensors, under a folder's names.
    pub tensors: Vec<Tensor>,
    /// How many safetensors files a folder has.
    pub shards: usize,
}

const LAYERS: usize = 2;
const EXPERTS: usize = 4;

impl Tiny {
    /// Any model, given its config and the name and shape of each tensor.
    pub fn new(config: Value, shapes: impl IntoIterator<Item = (String, Vec<usize>)>) -> Self {
        let tensors = shapes.into_iter().map(|(name, shape)| Tensor::seeded(name, &shape)).collect();
        Self { config, tensors, shards: 1 }
    }

    /// A two-layer Llama with a context of 512. Its rows are `width` or twice that: 64 is quick, 256 fits every format.
    ///
    /// Its likeliest tokens are printable ASCII, so that greedy text has a character for each token and never ends.
    pub fn dense(width: usize) -> Self {
        Self::llama(width, false)
    }

    /// A Mixtral with the sizes of [`Tiny::dense`], which uses two of four experts.
    pub fn experts(width: usize) -> Self {
        Self::llama(width, true)
    }

    fn llama(width: usize, has_experts: bool) -> Self {
        let inner = 2 * width;
        let mut config = json!({
            "model_type": "llama", "vocab_size": VOCABULARY, "hidden_size": width, "intermediate_size": inner,
            "num_hidden_layers": LAYERS, "num_attention_heads": 4, "num_key_value_heads": 2, "hidden_act": "silu",
            "max_position_embeddings": 512, "rms_norm_eps": 1e-5, "rope_theta": 10_000.0, "tie_word_embeddings": false,
        });
        let mut layer = vec![("input_layernorm".into(), vec![width]), ("post_attention_layernorm".into(), vec![width])];
        let attention = [("q", width), ("k", width / 2), ("v", width / 2), ("o", width)];
        layer.extend(attention.map(|(name, rows)| (format!("self_attn.{name}_proj"), vec![rows, width])));
        let gated =
            |names: [String; 3]| names.into_iter().zip([[inner, width], [inner, width], [width, inner]].map(Vec::from));
        if has_experts {
            config["model_type"] = "mixtral".into();
            config["num_local_experts"] = EXPERTS.into();
            config["num_experts_per_tok"] = 2.into();
            layer.push(("block_sparse_moe.gate".into(), vec![EXPERTS, width]));
            for expert in 0..EXPERTS {
                layer.extend(gated(["w1", "w3", "w2"].map(|name| format!("block_sparse_moe.experts.{expert}.{name}"))));
            }
        } else {
            layer.extend(gated(["gate", "up", "down"].map(|name| format!("mlp.{name}_proj"))));
        }
        let mut shapes = vec![
            ("model.embed_tokens.weight".into(), vec![VOCABULARY, width]),
            ("model.norm.weight".into(), vec![width]),
            ("lm_head.weight".into(), vec![VOCABULARY, width]),
        ];
        for index in 0..LAYERS {
            shapes.extend(
                layer.iter().map(|(name, shape)| (format!("model.layers.{index}.{name}.weight"), shape.clone())),
            );
        }
        let mut model = Self::new(config, shapes);
        for (token, row) in model.tensor("lm_head.weight").values.chunks_mut(width).enumerate() {
            if !(0x20..0x7f).contains(&token) {
                row.iter_mut().for_each(|value| *value /= 64.0);
            }
        }
        model
    }

    /// A two-layer BERT of width 64 with 96 positions. With any `labels`, it has a classifier.
    pub fn encoder(labels: usize) -> Self {
        const WIDTH: usize = 64;
        let config = json!({
            "model_type": "bert", "vocab_size": VOCABULARY, "hidden_size": WIDTH, "intermediate_size": 2 * WIDTH,
            "num_hidden_layers": LAYERS, "num_attention_heads": 4, "max_position_embeddings": 96,
            "architectures": [if labels == 0 { "BertModel" } else { "BertForSequenceClassification" }],
        });
        let table = |(name, rows)| (format!("embeddings.{name}_embeddings.weight"), vec![rows, WIDTH]);
        let mut shapes = Vec::from([("word", VOCABULARY), ("position", 96), ("token_type", 2)].map(table));
        let mut add = |name: &str, shape: &[usize]| {
            shapes.extend([(format!("{name}.weight"), shape.to_vec()), (format!("{name}.bias"), vec![shape[0]])]);
        };
        add("embeddings.LayerNorm", &[WIDTH]);
        add("pooler.dense", &[WIDTH, WIDTH]);
        if labels > 0 {
            add("classifier", &[labels, WIDTH]);
        }
        for layer in 0..LAYERS {
            let mut add = |name: &str, shape: &[usize]| add(&format!("encoder.layer.{layer}.{name}"), shape);
            for name in ["self.query", "self.key", "self.value", "output.dense"] {
                add(&format!("attention.{name}"), &[WIDTH, WIDTH]);
            }
            add("attention.output.LayerNorm", &[WIDTH]);
            add("intermediate.dense", &[2 * WIDTH, WIDTH]);
            add("output.dense", &[WIDTH, 2 * WIDTH]);
            add("output.LayerNorm", &[WIDTH]);
        }
        Self::new(config, shapes)
    }

    /// A Llama that follows each token of `script` with the next, whatever came before it and however it is sampled.
    ///
    /// Only the last token may be a repeat, which makes a loop. A chat's prompt ends in a line feed.
    pub fn reciting(script: &[u32]) -> Self {
        const WIDTH: usize = 64;
        let mut model = Self::dense(WIDTH);
        for tensor in &mut model.tensors {
            if ["o_proj", "down_proj", "lm_head"].iter().any(|name| tensor.name.contains(name)) {
                tensor.values.fill(0.0);
            }
        }
        let embeddings = model.tensor("model.embed_tokens.weight").values.clone();
        for pair in script.windows(2) {
            let row = &mut model.tensor("lm_head.weight").values[pair[1] as usize * WIDTH..][..WIDTH];
            row.iter_mut().zip(&embeddings[pair[0] as usize * WIDTH..]).for_each(|(out, value)| *out += 16.0 * value);
        }
        model
    }

    /// A copy of the model with another value for a `setting`, which may be a path such as `rope_scaling.factor`.
    pub fn with(&self, setting: &str, value: impl Into<Value>) -> Self {
        let mut model = self.clone();
        *setting.split('.').fold(&mut model.config, |section, key| &mut section[key]) = value.into();
        model
    }

    /// The tensor with this name.
    pub fn tensor(&mut self, name: &str) -> &mut Tensor {
        self.tensors.iter_mut().find(|tensor| tensor.name == name).unwrap_or_else(|| panic!("there is no {name}"))
    }
}
