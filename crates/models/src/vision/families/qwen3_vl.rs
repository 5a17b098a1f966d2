//! Qwen3-VL and Qwen 3.5: one tile at the image's own aspect ratio, whose tokens keep their positions through M-RoPE.

use ingle_gguf::{Array, Tensor, Value as Setting};
use ingle_graph::{Activation, RopeLayout, Value};
use ingle_media::Filter;
use serde_json::{Value as Json, json};

use super::smart_resize::{self, QWEN_MARKERS, SmartResize};
use crate::{
    ModelError,
    blocks::SelfAttention,
    folder::{Rename, View},
    net::Net,
    vision::{
        family::{Defaults, Family, Tower},
        import::Import,
        patches::{MERGE, Patches},
        vit,
    },
};

pub static FAMILY: Family = Family {
    projector_type: "qwen3vl_merger",
    model_types: &["qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"],
    architectures: &["qwen3vl", "qwen3vlmoe", "qwen35", "qwen35moe"],
    placeholder: "<|vision_start|><|image_pad|><|vision_end|>",
    default_filter: Filter::Bicubic,
    modules: &["visual."],
    tensors: &[smart_resize::TENSORS, TENSORS],
    defaults,
    import,
    build,
};

/// The key that flags the layers whose states also go to the text model's first layers (DeepStack; Meng et al., 2024).
const DEEPSTACK_LAYERS: &str = "is_deepstack_layers";
/// The published processors' bounds on an image's pixels, for files that have none.
const MIN_PIXELS: usize = 1 << 16;
const MAX_PIXELS: usize = 1 << 24;

fn build(net: &mut Net) -> Result<Tower, ModelError> {
    let patches = Patches::load(net, FAMILY.default_filter, None)?.merged(net, MERGE, 2)?;
    let layers = net.size("block_count")?;
    let is_deepstack: &[bool] = match net.setting(DEEPSTACK_LAYERS) {
        None => &[],
        Some(Setting::Array(Array::Bool(flags))) if flags.len() == layers => flags,
        Some(_) => return Err(net.bad_value(DEEPSTACK_LAYERS, "something else", "a flag for each layer")),
    };

    let rope = vit::rope_2d(net, RopeLayout::Halves, vit::ROPE_BASE, 0.0)?;
    let attention = SelfAttention::bidirectional(net, Some(&rope))?;
    let mut hidden = vit::embed(net, &patches)?;
    let mut deepstack = Vec::new();
    for layer in 0..layers {
        hidden = vit::layer(net, layer, &attention, hidden)?;
        if is_deepstack.get(layer) == Some(&true) {
            deepstack.push((layer, hidden));
        }
    }
    let normed = net.layer_norm("v.post_ln", hidden)?;
    let merged = vit::merge_patches(net, &patches, normed);
    let mut embeddings = vit::projector_mlp(net, merged, Activation::Gelu)?;
    let text_width = net.width(embeddings);
    for &(layer, states) in &deepstack {
        net.enter(format!("v.deepstack.{layer}."));
        let merged = vit::merge_patches(net, &patches, states);
        let part = deepstack_merger(net, merged, text_width)?;
        embeddings = net.concat(embeddings, part);
    }

    let processor = SmartResize::load(net, &patches, QWEN_MARKERS, MIN_PIXELS..=MAX_PIXELS)?;
    Ok(Tower { image_processor: Box::new(processor), patches, embeddings, deepstack_layers: deepstack.len() })
}

/// Projects one layer's `merged` patches to a DeepStack part. Unlike the last merger, it norms them after merging.
fn deepstack_merger(net: &mut Net, merged: Value, text_width: usize) -> Result<Value, ModelError> {
    let normed = net.layer_norm("norm", merged)?;
    let up = net.linear("fc1", normed, net.width(normed))?;
    let activated = net.activate(up, Activation::Gelu);
    net.linear("fc2", activated, text_width)
}

fn defaults(config: &Json) -> Defaults {
    let has_deepstack = config["model_type"].as_str().is_some_and(|name| name.starts_with("qwen3_vl"));
    let vision = json!({
        "depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_heads": 16, "patch_size": 16,
        "spatial_merge_size": 2, "num_position_embeddings": 2304,
        "deepstack_visual_indexes": if has_deepstack { &[8, 16, 24][..] } else { &[] },
    });
    let size = json!({"shortest_edge": MIN_PIXELS, "longest_edge": MAX_PIXELS});
    let processor = json!({"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5], "size": size});
    Defaults { vision, processor }
}

fn import(import: &mut Import) -> Result<(), ModelError> {
    const DEEPSTACK: &str = "deepstack_visual_indexes";
    let vision = import.vision;
    smart_resize::import(import, 1)?;
    import.projection("visual.merger.linear_fc2.weight", 1)?;
    import
        .set("image_size", vision.size("num_position_embeddings")?.isqrt().saturating_mul(vision.size("patch_size")?));
    import.set("attention.layer_norm_epsilon", 1e-6_f32);

    let layers = vision.size("depth")?;
    let given = vision.get(DEEPSTACK).cloned().unwrap_or_default();
    let is_valid = |deepstack: &Vec<u32>| {
        deepstack.is_sorted_by(|low, high| low < high) && deepstack.iter().all(|&layer| layer < layers)
    };
    let deepstack = serde_json::from_value(given.clone()).ok().filter(is_valid);
    let deepstack =
        deepstack.ok_or_else(|| ModelError::bad_value(DEEPSTACK, given, "some of the tower's layers, in order"))?;
    import.set(DEEPSTACK_LAYERS, (0..layers).map(|layer| deepstack.contains(&layer)).collect::<Vec<_>>());
    // GGUF numbers these by the layer that they follow.
    let by_layer = |name: &str| {
        let (index, rest) = name.strip_prefix("visual.deepstack_merger_list.")?.split_once('.')?;
        Some(format!("visual.deepstack.{}.{rest}", deepstack.get(index.parse::<usize>().ok()?)?))
    };
    for Tensor { info, .. } in &mut import.tensors {
        info.name = by_layer(&info.name).unwrap_or_else(|| info.name.clone());
    }
    Ok(())
}

/// Qwen's vision tower, patch merger and DeepStack mergers.
const TENSORS: &[Rename] = &[
    ("visual.pos_embed", "v.position_embd", View::Whole),
    ("visual.merger.norm", "v.post_ln", View::Whole),
    ("visual.merger.linear_fc1", "mm.0", View::Whole),
    ("visual.merger.linear_fc2", "mm.2", View::Whole),
    ("visual.blocks.#.mlp.linear_fc1", "v.blk.#.ffn_up", View::Whole),
    ("visual.blocks.#.mlp.linear_fc2", "v.blk.#.ffn_down", View::Whole),
    ("visual.deepstack.#.norm", "v.deepstack.#.norm", View::Whole),
    ("visual.deepstack.#.linear_fc1", "v.deepstack.#.fc1", View::Whole),
    ("visual.deepstack.#.linear_fc2", "v.deepstack.#.fc2", View::Whole),
];
