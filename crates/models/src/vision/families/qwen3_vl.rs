//! Qwen3-VL and Qwen 3.5: one tile at the image's own aspect ratio, whose tokens keep their positions through M-RoPE.

use ingle_gguf::{Array, Tensor, TensorInfo, Value as Setting};
use ingle_graph::{Activation, Rope, RopeLayout, Value};
use ingle_media::{Filter, RgbImage, Size};
use serde_json::{Value as Json, json};

use crate::{
    ModelError,
    blocks::{SelfAttention, head_size},
    folder::{Rename, View},
    net::Net,
    vision::{
        family::{Defaults, Family, ImageProcessor, Tower},
        import::Import,
        layout::{ImagePart, ImageRun},
        patches::Patches,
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
    tensors: &[TENSORS],
    defaults,
    import,
    build,
};

const MERGE: &str = "spatial_merge_size";
/// The key that flags the layers whose states also go to the text model's first layers (DeepStack; Meng et al., 2024).
const DEEPSTACK_LAYERS: &str = "is_deepstack_layers";
/// The most tokens of an image, unless the user says. The published processors allow 16,384, and the tower's attention
/// grows with the square of that.
const DEFAULT_MAX_TOKENS: usize = 1024;
/// The published processors' bounds on an image's pixels, for files that have none.
const MIN_PIXELS: usize = 1 << 16;
const MAX_PIXELS: usize = 1 << 24;

struct Qwen3Vl {
    /// Pixels along the side of the square that makes one image token.
    unit: usize,
    min_pixels: usize,
    max_pixels: usize,
    filter: Filter,
}

fn build(net: &mut Net) -> Result<Tower, ModelError> {
    let patches = Patches::load(net, FAMILY.default_filter, None)?.merged(net, MERGE, 2)?;
    let layers = net.size("block_count")?;
    let is_deepstack: &[bool] = match net.setting(DEEPSTACK_LAYERS) {
        None => &[],
        Some(Setting::Array(Array::Bool(flags))) if flags.len() == layers => flags,
        Some(_) => return Err(net.bad_value(DEEPSTACK_LAYERS, "something else", "a flag for each layer")),
    };

    let attention = SelfAttention::bidirectional(net, Some(&rope_2d(head_size(net)?)?))?;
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

    let processor = Qwen3Vl {
        unit: patches.size * patches.merge,
        min_pixels: net.optional_size("image_min_pixels")?.unwrap_or(MIN_PIXELS),
        max_pixels: net.optional_size("image_max_pixels")?.unwrap_or(MAX_PIXELS),
        filter: patches.filter,
    };
    Ok(Tower { image_processor: Box::new(processor), patches, embeddings, deepstack_layers: deepstack.len() })
}

/// 2D RoPE: the first half of a head's pairs rotate with a patch's row, and the rest with its column.
fn rope_2d(head_size: usize) -> Result<Rope, ModelError> {
    if !head_size.is_multiple_of(4) {
        return Err(ModelError::bad_value("the head size", head_size, "a multiple of 4"));
    }
    let pairs_per_axis = head_size / 4;
    let frequencies = (0..2 * pairs_per_axis)
        .map(|pair| libm::pow(1e4, -((pair % pairs_per_axis) as f64) / pairs_per_axis as f64) as f32)
        .collect();
    let axes = Some((0..2 * pairs_per_axis).map(|pair| 1 + (pair / pairs_per_axis) as u8).collect());
    Ok(Rope { head_size, layout: RopeLayout::Halves, frequencies, magnitude: 1.0, axes })
}

/// Projects one layer's `merged` patches to a DeepStack part. Unlike the last merger, it norms them after merging.
fn deepstack_merger(net: &mut Net, merged: Value, text_width: usize) -> Result<Value, ModelError> {
    let normed = net.layer_norm("norm", merged)?;
    let up = net.linear("fc1", normed, net.width(normed))?;
    let activated = net.activate(up, Activation::Gelu);
    net.linear("fc2", activated, text_width)
}

impl Qwen3Vl {
    /// The grid of tokens that is nearest to the image's size, within the bounds on its pixels: Qwen's `smart_resize`.
    fn grid(&self, size: Size, max_tokens: Option<usize>) -> Size {
        let unit = self.unit as f64;
        let rows = self.tokens_per_tile(max_tokens);
        let max_pixels =
            self.max_pixels.min(max_tokens.unwrap_or(DEFAULT_MAX_TOKENS).saturating_mul(self.unit.pow(2))) as f64;
        let min_pixels = max_pixels.min(self.min_pixels as f64);
        let pixels = size.width as f64 * size.height as f64;
        let nearest = size.map(|length| (length as f64 / unit).round_ties_even() as usize);
        let grid = match nearest.width as f64 * nearest.height as f64 * unit * unit {
            area if area > max_pixels => {
                size.map(|length| (length as f64 / (pixels / max_pixels).sqrt() / unit).floor() as usize)
            }
            area if area < min_pixels => {
                size.map(|length| (length as f64 * (min_pixels / pixels).sqrt() / unit).ceil() as usize)
            }
            _ => nearest,
        };
        // Rounding a very thin image's shorter side up leaves less for its longer one.
        let shorter = grid.width.min(grid.height).clamp(1, rows.isqrt());
        let longer = grid.width.max(grid.height).clamp(1, rows / shorter);
        if size.width >= size.height {
            Size { width: longer, height: shorter }
        } else {
            Size { width: shorter, height: longer }
        }
    }
}

impl ImageProcessor for Qwen3Vl {
    fn layout(&self, size: Size, max_tokens: Option<usize>) -> Vec<ImagePart> {
        let grid = self.grid(size, max_tokens);
        vec![
            ImagePart::Text("<|vision_start|>".into()),
            ImagePart::Tokens(ImageRun { grid: Some(grid), ..ImageRun::plain(grid.area()) }),
            ImagePart::Text("<|vision_end|>".into()),
        ]
    }

    fn tiles(&self, image: &RgbImage, max_tokens: Option<usize>) -> Vec<RgbImage> {
        vec![image.resized(self.grid(image.size, max_tokens).map(|count| count * self.unit), self.filter)]
    }

    fn tokens_per_tile(&self, max_tokens: Option<usize>) -> usize {
        max_tokens.unwrap_or(DEFAULT_MAX_TOKENS).min(self.max_pixels / self.unit.pow(2)).max(1)
    }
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
    let processor = import.processor;
    vision.require("in_channels", &3.into())?;
    vision.require("temporal_patch_size", &2.into())?;
    vision.section("rope_parameters")?.unwrap_or(vision).require("rope_theta", &1e4.into())?;
    import.sizes(&[("depth", "block_count"), ("num_heads", "attention.head_count"), (MERGE, MERGE)])?;
    import.projection("visual.merger.linear_fc2.weight", 1)?;
    import
        .set("image_size", vision.size("num_position_embeddings")?.isqrt().saturating_mul(vision.size("patch_size")?));
    import.set("attention.layer_norm_epsilon", 1e-6_f32);
    for (bound, edge) in [("min_pixels", "shortest_edge"), ("max_pixels", "longest_edge")] {
        let pixels = match processor.optional_size(bound)? {
            Some(pixels) => pixels,
            None => processor.section("size")?.unwrap_or(processor).size(edge)?,
        };
        import.set(&format!("image_{bound}"), pixels);
    }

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
    import.tensors = std::mem::take(&mut import.tensors).into_iter().flat_map(by_frame).collect();
    Ok(())
}

/// Splits the patch embedding's 3D convolution into one for each of its two frames, as GGUF has it. Any other tensor is
/// returned as it is.
fn by_frame(tensor: Tensor) -> Vec<Tensor> {
    let Tensor { info: TensorInfo { name, format, shape }, data } = &tensor;
    let &[across, down, 2, 3, rows] = &shape[..] else { return vec![tensor] };
    if name != "visual.patch_embed.proj.weight" || data.is_empty() {
        return vec![tensor];
    }
    let frame = |(frame, name): (usize, &str)| {
        let kernels: Vec<_> = data.chunks(format.row_bytes(across * down)).skip(frame).step_by(2).collect();
        let info = TensorInfo { name: name.into(), format: *format, shape: vec![across, down, 3, rows] };
        Tensor { info, data: kernels.concat().into() }
    };
    [&name[..], "visual.patch_embed.second_frame"].into_iter().enumerate().map(frame).collect()
}

/// Qwen's vision tower, patch merger and DeepStack mergers.
const TENSORS: &[Rename] = &[
    ("visual.patch_embed.proj", "v.patch_embd", View::Whole),
    ("visual.patch_embed.second_frame", "v.patch_embd.weight.1.", View::Whole),
    ("visual.pos_embed", "v.position_embd", View::Whole),
    ("visual.merger.norm", "v.post_ln", View::Whole),
    ("visual.merger.linear_fc1", "mm.0", View::Whole),
    ("visual.merger.linear_fc2", "mm.2", View::Whole),
    ("visual.blocks.#.norm1", "v.blk.#.ln1", View::Whole),
    ("visual.blocks.#.attn.qkv", "v.blk.#.attn_qkv", View::Whole),
    ("visual.blocks.#.attn.proj", "v.blk.#.attn_out", View::Whole),
    ("visual.blocks.#.norm2", "v.blk.#.ln2", View::Whole),
    ("visual.blocks.#.mlp.linear_fc1", "v.blk.#.ffn_up", View::Whole),
    ("visual.blocks.#.mlp.linear_fc2", "v.blk.#.ffn_down", View::Whole),
    ("visual.deepstack.#.norm", "v.deepstack.#.norm", View::Whole),
    ("visual.deepstack.#.linear_fc1", "v.deepstack.#.fc1", View::Whole),
    ("visual.deepstack.#.linear_fc2", "v.deepstack.#.fc2", View::Whole),
];
