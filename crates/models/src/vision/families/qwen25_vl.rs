//! Qwen2.5-VL (Bai et al., 2025): a tower of Llama's layers, most of which attend only within a window of the image.

use std::ops::RangeInclusive;

use ingle_graph::{Activation, Mask, RopeLayout};
use ingle_media::Filter;
use serde_json::{Value as Json, json};

use super::smart_resize::{self, QWEN_MARKERS, SmartResize};
use crate::{
    ModelError,
    blocks::SelfAttention,
    folder::{Rename, View},
    net::Net,
    rearrange::{Runs, split_runs},
    vision::{
        family::{Defaults, Family, Tower},
        import::{CLIP_MEAN, CLIP_STD, Import},
        patches::{MERGE, Patches},
        vit,
    },
};

pub static FAMILY: Family = Family {
    projector_type: "qwen2.5vl_merger",
    model_types: &["qwen2_5_vl"],
    architectures: &["qwen2vl"],
    placeholder: "<|vision_start|><|image_pad|><|vision_end|>",
    default_filter: Filter::Bicubic,
    modules: &["visual."],
    tensors: &[smart_resize::TENSORS, TENSORS],
    defaults,
    import,
    build,
};

/// The key for the period of the layers, the last of which attends to the whole image.
const PERIOD: &str = "n_wa_pattern";
/// The key for the pixels along a window's side.
const WINDOW: &str = "window_size";
/// The published processors' bounds on an image's pixels, for files that have none.
const PIXELS: RangeInclusive<usize> = 3136..=12_845_056;

fn build(net: &mut Net) -> Result<Tower, ModelError> {
    let mut patches = Patches::without_positions(net, FAMILY.default_filter)?.merged(net, MERGE, 2)?;
    let window = net.optional_size(WINDOW)?.unwrap_or(112);
    if window < patches.unit() {
        return Err(net.bad_value(WINDOW, window, format!("at least the {} pixels of a token", patches.unit())));
    }
    patches.window = Some(window / patches.unit());
    let period = net.size(PERIOD)?;

    let rope = vit::rope_2d(net, RopeLayout::Halves, vit::ROPE_BASE, 0.0)?;
    let full = SelfAttention::bidirectional(net, Some(&rope))?;
    let windowed = SelfAttention { mask: Mask::Block, ..full.clone() };
    let mut hidden = vit::embed(net, &patches)?;
    for layer in 0..net.size("block_count")? {
        let attention = if (layer + 1).is_multiple_of(period) { &full } else { &windowed };
        hidden = vit::gated_layer(net, layer, attention, hidden)?;
    }
    let normed = net.rms_norm("v.post_ln", hidden)?;
    let merged = vit::merge_patches(net, &patches, normed);
    let embeddings = vit::projector_mlp(net, merged, Activation::Gelu)?;

    let processor = SmartResize::load(net, &patches, QWEN_MARKERS, PIXELS)?;
    Ok(Tower { image_processor: Box::new(processor), patches, embeddings, deepstack_layers: 0 })
}

fn defaults(_: &Json) -> Defaults {
    let vision = json!({
        "depth": 32, "hidden_size": 3584, "intermediate_size": 3420, "num_heads": 16, "patch_size": 14,
        "spatial_merge_size": 2, "window_size": 112, "fullatt_block_indexes": [7, 15, 23, 31], "hidden_act": "silu",
    });
    let size = json!({"shortest_edge": 56 * 56, "longest_edge": 28 * 28 * 1280});
    Defaults { vision, processor: json!({"image_mean": CLIP_MEAN, "image_std": CLIP_STD, "size": size}) }
}

fn import(import: &mut Import) -> Result<(), ModelError> {
    const FULL: &str = "fullatt_block_indexes";
    let vision = import.vision;
    vision.require("hidden_act", &"silu".into())?;
    smart_resize::import(import, 1)?;
    import.sizes(&[(WINDOW, WINDOW)])?;
    import.projection("visual.merger.mlp.2.weight", 1)?;
    // Nothing depends on this size, but llama.cpp needs one, and gives the published models 20 tokens a side.
    import.set("image_size", vision.size("patch_size")?.saturating_mul(20 * vision.size(MERGE)?));
    import.set("attention.layer_norm_epsilon", 1e-6_f32);

    let given = vision.get(FULL).cloned().unwrap_or_default();
    let layers = vision.size("depth")?;
    let period = given[0].as_u64().map_or(layers, |first| first.min(layers.into()) as u32) + 1;
    if given != Json::from_iter((period - 1..layers).step_by(period as usize)) {
        return Err(ModelError::bad_value(FULL, given, "the last layer of each of equal groups"));
    }
    import.set(PERIOD, period);
    Ok(())
}

/// The rows of the query, key or value matrix, as `PART` says, in one that has all three.
fn third<const PART: usize>(_: &Net, rows: usize) -> Result<Runs, ModelError> {
    Ok(split_runs([rows.div_ceil(3); 3], 1)[PART].clone())
}

const TENSORS: &[Rename] = &[
    ("visual.blocks.#.attn.qkv", "v.blk.#.attn_q", View::Rows(third::<0>)),
    ("visual.blocks.#.attn.qkv", "v.blk.#.attn_k", View::Rows(third::<1>)),
    ("visual.blocks.#.attn.qkv", "v.blk.#.attn_v", View::Rows(third::<2>)),
    ("visual.merger.ln_q", "v.post_ln", View::Whole),
    ("visual.merger.mlp.0", "mm.0", View::Whole),
    ("visual.merger.mlp.2", "mm.2", View::Whole),
];
