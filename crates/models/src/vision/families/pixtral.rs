//! Pixtral (Agrawal et al., 2024), the tower of Mistral's models: one tile at the image's own aspect ratio, with a
//! token of text after each row of its image tokens.

use ingle_gguf::{Tensor, TensorInfo};
use ingle_graph::{Activation, Norm, RopeLayout, Value};
use ingle_media::{Filter, RgbImage, Size};
use serde_json::{Value as Json, json};

use crate::{
    ModelError,
    blocks::SelfAttention,
    folder::{Rename, View, read_json},
    net::{Net, NormKind},
    vision::{
        family::{Defaults, Family, ImageProcessor, Tower},
        import::{CLIP_MEAN, CLIP_STD, Import},
        layout::{ImagePart, ImageRun},
        patches::{MERGE, Patches},
        vit,
    },
};

pub static FAMILY: Family = Family {
    projector_type: "pixtral",
    model_types: &["mistral3"],
    architectures: &["llama", "mistral3", "mistral4"],
    placeholder: "[IMG]",
    default_filter: Filter::Bicubic,
    modules: &["multi_modal_projector.", "language_model.embed_tokens.", "language_model.model.embed_tokens."],
    tensors: &[TENSORS],
    defaults,
    import,
    build,
};

const BREAK: &str = "[IMG_BREAK]";
/// The key for the epsilon of the norm before the merger, which is the text model's.
const MERGER_EPSILON: &str = "ingle.merger_epsilon";

fn build(net: &mut Net) -> Result<Tower, ModelError> {
    let patches = Patches::without_positions(net, FAMILY.default_filter)?.merged(net, MERGE, 1)?;
    let rope = vit::rope_2d(net, RopeLayout::Adjacent, vit::ROPE_BASE, 0.5)?;
    let attention = SelfAttention::bidirectional(net, Some(&rope))?;
    let embedded = vit::embed(net, &patches)?;
    let mut hidden = net.rms_norm("v.pre_ln", embedded)?;
    for layer in 0..net.size("block_count")? {
        hidden = vit::gated_layer(net, layer, &attention, hidden)?;
    }
    // The first Pixtral has no merger.
    if patches.merge > 1 || net.has("mm.input_norm.weight") {
        hidden = merge(net, &patches, hidden)?;
    }
    let up = vit::project(net, "mm.1", hidden)?;
    let activated = net.activate(up, Activation::Gelu);
    let embeddings = vit::project(net, "mm.2", activated)?;
    // Here a break is a token of the prompt, and so needs no embedding from the projector.
    net.ignore("v.token_embd.img_break");

    let processor = Pixtral { unit: patches.unit(), longest_side: patches.tokens_per_side(), filter: patches.filter };
    Ok(Tower { image_processor: Box::new(processor), patches, embeddings, deepstack_layers: 0 })
}

fn merge(net: &mut Net, patches: &Patches, states: Value) -> Result<Value, ModelError> {
    let gain = net.vector("mm.input_norm.weight", net.width(states))?;
    let epsilon = net.factor(MERGER_EPSILON)?.unwrap_or(net.epsilon(NormKind::RmsNorm)?);
    let normed = net.norm(states, Norm { gain, epsilon, centered: false });
    vit::merge_by_convolution(net, patches, normed)
}

struct Pixtral {
    /// Pixels along the side of the square that makes one image token.
    unit: usize,
    /// The most tokens along either side of an image.
    longest_side: usize,
    filter: Filter,
}

impl Pixtral {
    fn longest_side(&self, max_tokens: Option<usize>) -> usize {
        self.longest_side.min(max_tokens.unwrap_or(usize::MAX).isqrt())
    }

    /// The grid of tokens that covers the image, once that is shrunk to fit.
    fn grid(&self, size: Size, max_tokens: Option<usize>) -> Size {
        let longest = self.longest_side(max_tokens);
        let ratio = (size.width.max(size.height) as f64 / (longest * self.unit) as f64).max(1.0);
        size.map(|length| ((length as f64 / ratio) as usize).div_ceil(self.unit).clamp(1, longest))
    }
}

impl ImageProcessor for Pixtral {
    fn layout(&self, size: Size, max_tokens: Option<usize>) -> Vec<ImagePart> {
        let grid = self.grid(size, max_tokens);
        let row = |row: usize| {
            let end = if row < grid.height { BREAK } else { "[IMG_END]" };
            [ImagePart::Tokens(ImageRun::plain(grid.width)), ImagePart::Text(end.into())]
        };
        (1..=grid.height).flat_map(row).collect()
    }

    fn tiles(&self, image: &RgbImage, max_tokens: Option<usize>) -> Vec<RgbImage> {
        vec![image.resized(self.grid(image.size, max_tokens).map(|count| count * self.unit), self.filter)]
    }

    fn tokens_per_tile(&self, max_tokens: Option<usize>) -> usize {
        self.longest_side(max_tokens).pow(2)
    }
}

fn defaults(_: &Json) -> Defaults {
    let vision = json!({
        "num_hidden_layers": 24, "hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16,
        "image_size": 1024, "patch_size": 16, "hidden_act": "gelu", "layer_norm_eps": 1e-5,
    });
    let size = json!({"longest_edge": 1024});
    Defaults { vision, processor: json!({"image_mean": CLIP_MEAN, "image_std": CLIP_STD, "size": size}) }
}

fn import(import: &mut Import) -> Result<(), ModelError> {
    let config = import.config;
    import.vision.require("hidden_act", &"silu".into())?;
    config.require("projector_hidden_act", &"gelu".into())?;
    config.require("vision_feature_layer", &(-1).into())?;
    import.require_rope_base(vit::ROPE_BASE)?;
    import.tower("multi_modal_projector.linear_2.weight")?;
    import.set("image_size", import.processor.section("size")?.unwrap_or(import.processor).size("longest_edge")?);
    import.set(MERGE, config.optional_size(MERGE)?.unwrap_or(2));
    if let Some(epsilon) = config.section("text_config")?.unwrap_or(config).optional_factor("rms_norm_eps")? {
        import.set(MERGER_EPSILON, epsilon as f32);
    }
    let table = import.tensors.extract_if(.., |tensor| tensor.info.name.contains("embed_tokens")).last();
    let embedding = table.and_then(|table| break_embedding(import, &table));
    import.tensors.extend(embedding);
    Ok(())
}

/// A break's row of the text model's `table`, if the folder's tokenizer has that token. Only llama.cpp needs it.
fn break_embedding(import: &Import, Tensor { info, data }: &Tensor) -> Option<Tensor> {
    let tokenizer = read_json(&import.folder.join("tokenizer.json")).ok()?;
    let token = tokenizer["added_tokens"].as_array()?.iter().find(|token| token["content"] == BREAK)?["id"].as_u64()?;
    let &[width, _] = &info.shape[..] else { return None };
    let row = data.chunks(info.format.row_bytes(width).max(1)).nth(token as usize)?;
    let info = TensorInfo { name: "img_break".into(), format: info.format, shape: vec![width] };
    Some(Tensor { info, data: row.to_vec().into() })
}

/// GGUF's RoPE rotates adjacent elements of a head, where a folder's rotates its two halves.
const TENSORS: &[Rename] = &[
    ("patch_conv", "v.patch_embd", View::Whole),
    ("ln_pre", "v.pre_ln", View::Whole),
    ("img_break", "v.token_embd.img_break.", View::Whole),
    ("layers.#.attention_norm", "v.blk.#.ln1", View::Whole),
    ("layers.#.attention.q_proj", "v.blk.#.attn_q", View::Interleaved),
    ("layers.#.attention.k_proj", "v.blk.#.attn_k", View::Interleaved),
    ("layers.#.attention.v_proj", "v.blk.#.attn_v", View::Whole),
    ("layers.#.attention.o_proj", "v.blk.#.attn_out", View::Whole),
    ("layers.#.ffn_norm", "v.blk.#.ln2", View::Whole),
    ("layers.#.feed_forward.gate_proj", "v.blk.#.ffn_gate", View::Whole),
    ("layers.#.feed_forward.up_proj", "v.blk.#.ffn_up", View::Whole),
    ("layers.#.feed_forward.down_proj", "v.blk.#.ffn_down", View::Whole),
    ("multi_modal_projector.norm", "mm.input_norm", View::Whole),
    ("multi_modal_projector.patch_merger.merging_layer", "mm.patch_merger", View::Whole),
    ("multi_modal_projector.linear_1", "mm.1", View::Whole),
    ("multi_modal_projector.linear_2", "mm.2", View::Whole),
];
