//! The sizes of well-known models, and the keys and tensors of a Llama of those sizes.

use std::str::FromStr;

use ingle_gguf::Metadata;

use crate::Error;

/// The sizes of a known model.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// As it is typed.
    pub name: &'static str,
    vocabulary: usize,
    layers: usize,
    pub(super) width: usize,
    inner: usize,
    heads: usize,
    key_heads: usize,
    /// Whether the embeddings are also the output layer.
    tied: bool,
    /// How many there are, and how many each token uses.
    experts: Option<(usize, usize)>,
}

const fn dense(name: &'static str, sizes: [usize; 6], tied: bool) -> Shape {
    let [vocabulary, layers, width, inner, heads, key_heads] = sizes;
    Shape { name, vocabulary, layers, width, inner, heads, key_heads, tied, experts: None }
}

const SHAPES: &[Shape] = &[
    dense("smollm2-135m", [49_152, 30, 576, 1536, 9, 3], true),
    dense("smollm2-360m", [49_152, 32, 960, 2560, 15, 5], true),
    dense("smollm2-1.7b", [49_152, 24, 2048, 8192, 32, 32], true),
    dense("llama-2-7b", [32_000, 32, 4096, 11_008, 32, 32], false),
    dense("llama-3.2-1b", [128_256, 16, 2048, 8192, 32, 8], true),
    dense("llama-3.2-3b", [128_256, 28, 3072, 8192, 24, 8], true),
    dense("llama-3-8b", [128_256, 32, 4096, 14_336, 32, 8], false),
    dense("llama-3-70b", [128_256, 80, 8192, 28_672, 64, 8], false),
    dense("mistral-7b", [32_000, 32, 4096, 14_336, 32, 8], false),
    Shape { experts: Some((8, 2)), ..dense("mixtral-8x7b", [32_000, 32, 4096, 14_336, 32, 8], false) },
    Shape { experts: Some((32, 8)), ..dense("granite-3.1-1b-a400m", [49_155, 24, 1024, 512, 16, 8], true) },
];

impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let found = SHAPES.iter().find(|shape| shape.name.eq_ignore_ascii_case(text));
        found.copied().ok_or_else(|| Error::UnknownShape(text.into()))
    }
}

impl Shape {
    /// The known shapes, as a list in words.
    pub fn names() -> String {
        SHAPES.iter().map(|shape| shape.name).collect::<Vec<_>>().join(", ")
    }

    pub(super) fn metadata(&self) -> Metadata {
        let mut metadata = Metadata::default();
        metadata.set("general.architecture", "llama");
        metadata.set("general.name", format!("Random weights in the shapes of {}", self.name));
        let sizes = [
            ("vocab_size", self.vocabulary),
            ("block_count", self.layers),
            ("context_length", 8192),
            ("embedding_length", self.width),
            ("feed_forward_length", self.inner),
            ("attention.head_count", self.heads),
            ("attention.head_count_kv", self.key_heads),
        ];
        let experts = self.experts.iter().flat_map(|&(all, used)| [("expert_count", all), ("expert_used_count", used)]);
        sizes.into_iter().chain(experts).for_each(|(key, size)| metadata.set(format!("llama.{key}"), size as u32));
        metadata.set("llama.attention.layer_norm_rms_epsilon", 1e-5_f32);

        // A vocabulary that spells any text in bytes, with GGUF's number for each kind of token.
        let (normal, unknown, control, byte) = (1, 2, 3, 6);
        let special = [("<unk>", unknown), ("<s>", control), ("</s>", control)].map(|(text, kind)| (text.into(), kind));
        let bytes = (0..=u8::MAX).map(|value| (format!("<0x{value:02X}>"), byte));
        let tokens = special.into_iter().chain(bytes).chain((0..).map(|number| (format!("▁{number}"), normal)));
        let (texts, kinds): (Vec<String>, Vec<i32>) = tokens.take(self.vocabulary).unzip();
        metadata.set("tokenizer.ggml.model", "llama");
        metadata.set("tokenizer.ggml.tokens", texts);
        metadata.set("tokenizer.ggml.token_type", kinds);
        metadata.set("tokenizer.ggml.scores", vec![0.0_f32; self.vocabulary]);
        metadata
    }

    /// Each tensor's name, and its shape with the length of a row first.
    pub(super) fn tensors(&self) -> Vec<(String, Vec<usize>)> {
        let &Self { vocabulary, width, inner, .. } = self;
        let keys = width / self.heads * self.key_heads;
        let mut layer = vec![
            ("attn_norm", vec![width]),
            ("attn_q", vec![width, width]),
            ("attn_k", vec![width, keys]),
            ("attn_v", vec![width, keys]),
            ("attn_output", vec![width, width]),
            ("ffn_norm", vec![width]),
        ];
        layer.extend(match self.experts {
            None => {
                vec![("ffn_gate", vec![width, inner]), ("ffn_up", vec![width, inner]), ("ffn_down", vec![inner, width])]
            }
            Some((experts, _)) => vec![
                ("ffn_gate_inp", vec![width, experts]),
                ("ffn_gate_exps", vec![width, inner, experts]),
                ("ffn_up_exps", vec![width, inner, experts]),
                ("ffn_down_exps", vec![inner, width, experts]),
            ],
        });
        let mut tensors = vec![("token_embd.weight".into(), vec![width, vocabulary])];
        for index in 0..self.layers {
            tensors.extend(layer.iter().map(|(name, shape)| (format!("blk.{index}.{name}.weight"), shape.clone())));
        }
        tensors.push(("output_norm.weight".into(), vec![width]));
        tensors.extend((!self.tied).then(|| ("output.weight".into(), vec![width, vocabulary])));
        tensors
    }
}

#[test]
fn shapes_have_their_models_published_counts_of_weights() {
    for (name, expected) in [
        ("smollm2-135m", 134_515_008_u64),
        ("smollm2-360m", 361_821_120),
        ("smollm2-1.7b", 1_711_376_384),
        ("llama-2-7b", 6_738_415_616),
        ("llama-3.2-1b", 1_235_814_400),
        ("llama-3.2-3b", 3_212_749_824),
        ("Llama-3-8B", 8_030_261_248),
        ("llama-3-70b", 70_553_706_496),
        ("mistral-7b", 7_241_732_096),
        ("mixtral-8x7b", 46_702_792_704),
        ("granite-3.1-1b-a400m", 1_334_628_352),
    ] {
        let tensors = name.parse::<Shape>().unwrap().tensors();
        let weights = tensors.iter().map(|(_, shape)| shape.iter().product::<usize>() as u64);
        assert_eq!(weights.sum::<u64>(), expected, "{name}");
    }
}
