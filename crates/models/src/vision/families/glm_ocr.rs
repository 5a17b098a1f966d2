//! GLM-OCR: a tower of Llama's layers with a QK norm, a convolution that merges patches, and a SwiGLU projector.

use std::ops::RangeInclusive;

use ingle_graph::{Activation, Norm, RopeLayout, Value};
use ingle_media::Filter;
use serde_json::{Value as Json, json};

use super::smart_resize::{self, SmartResize};
use crate::{
    ModelError,
    blocks::SelfAttention,
    folder::{Rename, View},
    net::Net,
    vision::{
        family::{Defaults, Family, Tower},
        import::{CLIP_MEAN, CLIP_STD, Import},
        patches::{MERGE, Patches},
        vit,
    },
};

pub static FAMILY: Family = Family {
    projector_type: "glm4v",
    model_types: &["glm_ocr"],
    architectures: &["glm4"],
    placeholder: "<|begin_of_image|><|image|><|end_of_image|>",
    default_filter: Filter::Bicubic,
    modules: &["visual."],
    tensors: &[smart_resize::TENSORS, TENSORS],
    defaults,
    import,
    build,
};

/// The frames that the processor counts an image as, when it compares its pixels with its bounds.
const FRAMES: u32 = 2;
/// The bounds on an image's pixels, for files that have none: those of the processor in `transformers`, for one frame.
const PIXELS: RangeInclusive<usize> = 112 * 112 / 2..=28 * 28 * 15_000 / 2;

fn build(net: &mut Net) -> Result<Tower, ModelError> {
    if net.has("v.position_embd.weight") {
        return Err(ModelError::Unsupported("GLM-4V's tower, which learns its positions,".into()));
    }
    let patches = Patches::without_positions(net, FAMILY.default_filter)?.merged(net, MERGE, 2)?;
    let rope = vit::rope_2d(net, RopeLayout::Halves, vit::ROPE_BASE, 0.0)?;
    let attention = SelfAttention { qk_norm: true, ..SelfAttention::bidirectional(net, Some(&rope))? };
    let mut hidden = vit::embed(net, &patches)?;
    for layer in 0..net.size("block_count")? {
        hidden = vit::gated_layer(net, layer, &attention, hidden)?;
    }
    let normed = net.rms_norm("v.post_ln", hidden)?;
    let merged = vit::merge_by_convolution(net, &patches, normed)?;
    let embeddings = project(net, merged)?;

    let mut processor = SmartResize::load(net, &patches, ["<|begin_of_image|>", "<|end_of_image|>"], PIXELS)?;
    processor.enlarges_thin_images = true;
    Ok(Tower { image_processor: Box::new(processor), patches, embeddings, deepstack_layers: 0 })
}

fn project(net: &mut Net, merged: Value) -> Result<Value, ModelError> {
    let width = net.width(merged);
    let projected = net.linear("mm.model.fc", merged, width)?;
    // This norm has PyTorch's default epsilon, and not the tower's.
    let norm = Norm { gain: net.vector("mm.post_norm.weight", width)?, epsilon: 1e-5, centered: true };
    let bias = net.vector("mm.post_norm.bias", width)?;
    let normed = net.norm(projected, norm);
    let normed = net.bias(normed, bias);
    let activated = net.activate(normed, Activation::Gelu);
    vit::swiglu(net, ["mm.gate", "mm.up", "mm.down"], activated)
}

fn defaults(_: &Json) -> Defaults {
    let vision = json!({
        "depth": 24, "hidden_size": 1024, "intermediate_size": 4096, "num_heads": 16, "patch_size": 14,
        "image_size": 336, "spatial_merge_size": 2, "rms_norm_eps": 1e-5, "hidden_act": "silu",
    });
    let size = json!({"shortest_edge": 112 * 112, "longest_edge": 28 * 28 * 15_000});
    Defaults { vision, processor: json!({"image_mean": CLIP_MEAN, "image_std": CLIP_STD, "size": size}) }
}

fn import(import: &mut Import) -> Result<(), ModelError> {
    import.vision.require("hidden_act", &"silu".into())?;
    smart_resize::import(import, FRAMES)?;
    import.sizes(&[("image_size", "image_size")])?;
    import.set("attention.layer_norm_epsilon", import.vision.factor("rms_norm_eps")? as f32);
    import.projection("visual.merger.down_proj.weight", 1)
}

const TENSORS: &[Rename] = &[
    ("visual.blocks.#.attn.q_norm", "v.blk.#.attn_q_norm", View::Whole),
    ("visual.blocks.#.attn.k_norm", "v.blk.#.attn_k_norm", View::Whole),
    ("visual.post_layernorm", "v.post_ln", View::Whole),
    ("visual.downsample", "mm.patch_merger", View::Whole),
    ("visual.merger.proj", "mm.model.fc", View::Whole),
    ("visual.merger.post_projection_norm", "mm.post_norm", View::Whole),
    ("visual.merger.gate_proj", "mm.gate", View::Whole),
    ("visual.merger.up_proj", "mm.up", View::Whole),
    ("visual.merger.down_proj", "mm.down", View::Whole),
];
