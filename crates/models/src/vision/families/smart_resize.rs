//! What the towers that descend from Qwen2-VL's share: its image processor, its settings and its tensors' names.

use std::ops::RangeInclusive;

use ingle_gguf::{Tensor, TensorInfo};
use ingle_media::{Filter, RgbImage, Size};

use crate::{
    ModelError,
    folder::{Rename, View},
    net::Net,
    vision::{
        family::ImageProcessor,
        import::Import,
        layout::{ImagePart, ImageRun},
        patches::{MERGE, Patches, Windows},
        vit,
    },
};

pub const QWEN_MARKERS: [&str; 2] = ["<|vision_start|>", "<|vision_end|>"];
/// The most tokens of an image, unless the user says. The published processors allow 16,384, and the tower's attention
/// grows with the square of that.
const DEFAULT_MAX_TOKENS: usize = 1024;

/// Makes one tile at the image's own aspect ratio, whose tokens keep their positions through M-RoPE.
pub struct SmartResize {
    /// Pixels along the side of the square that makes one image token.
    unit: usize,
    min_pixels: usize,
    max_pixels: usize,
    filter: Filter,
    window: Option<usize>,
    /// What stands before and after an image's tokens.
    markers: [&'static str; 2],
    /// Whether an image that is thinner than a token counts as enlarged to one, before the bounds apply.
    pub enlarges_thin_images: bool,
}

impl SmartResize {
    /// Reads the bounds on an image's pixels, which are `pixels` where a file has none.
    pub fn load(
        net: &Net,
        patches: &Patches,
        markers: [&'static str; 2],
        pixels: RangeInclusive<usize>,
    ) -> Result<Self, ModelError> {
        Ok(Self {
            unit: patches.unit(),
            min_pixels: net.optional_size("image_min_pixels")?.unwrap_or(*pixels.start()),
            max_pixels: net.optional_size("image_max_pixels")?.unwrap_or(*pixels.end()),
            filter: patches.filter,
            window: patches.window,
            markers,
            enlarges_thin_images: false,
        })
    }

    /// The grid of tokens that is nearest to the image's size, within the bounds on its pixels: Qwen's `smart_resize`.
    fn grid(&self, size: Size, max_tokens: Option<usize>) -> Size {
        let unit = self.unit as f64;
        let enlargement = if self.enlarges_thin_images { unit / size.width.min(size.height) as f64 } else { 1.0 };
        let size = size.map(|length| (length as f64 * enlargement.max(1.0)) as usize);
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

impl ImageProcessor for SmartResize {
    fn layout(&self, size: Size, max_tokens: Option<usize>) -> Vec<ImagePart> {
        let grid = self.grid(size, max_tokens);
        vec![
            ImagePart::Text(self.markers[0].into()),
            ImagePart::Tokens(ImageRun { grid: Some(grid), ..ImageRun::plain(grid.area()) }),
            ImagePart::Text(self.markers[1].into()),
        ]
    }

    fn tiles(&self, image: &RgbImage, max_tokens: Option<usize>) -> Vec<RgbImage> {
        vec![image.resized(self.grid(image.size, max_tokens).map(|count| count * self.unit), self.filter)]
    }

    fn tokens_per_tile(&self, max_tokens: Option<usize>) -> usize {
        max_tokens.unwrap_or(DEFAULT_MAX_TOKENS).min(self.max_pixels / self.unit.pow(2)).max(1)
    }

    fn arrange(&self, embeddings: Vec<f32>, size: Size, max_tokens: Option<usize>) -> Vec<f32> {
        match self.window {
            Some(side) => Windows::new(self.grid(size, max_tokens), side).scatter(&embeddings),
            None => embeddings,
        }
    }
}

/// Imports the shared settings and the patch embedding. The processor's bounds are on the pixels of so many `frames`.
pub fn import(import: &mut Import, frames: u32) -> Result<(), ModelError> {
    let processor = import.processor;
    import.vision.require("in_channels", &3.into())?;
    import.vision.require("temporal_patch_size", &2.into())?;
    import.require_rope_base(vit::ROPE_BASE)?;
    import.sizes(&[("depth", "block_count"), ("num_heads", "attention.head_count"), (MERGE, MERGE)])?;
    for (bound, edge) in [("min_pixels", "shortest_edge"), ("max_pixels", "longest_edge")] {
        let pixels = match processor.optional_size(bound)? {
            Some(pixels) => pixels,
            None => processor.section("size")?.unwrap_or(processor).size(edge)?,
        };
        import.set(&format!("image_{bound}"), pixels.div_ceil(frames));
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

pub const TENSORS: &[Rename] = &[
    ("visual.patch_embed.proj", "v.patch_embd", View::Whole),
    ("visual.patch_embed.second_frame", "v.patch_embd.weight.1.", View::Whole),
    ("visual.blocks.#.norm1", "v.blk.#.ln1", View::Whole),
    ("visual.blocks.#.attn.qkv", "v.blk.#.attn_qkv", View::Whole),
    ("visual.blocks.#.attn.proj", "v.blk.#.attn_out", View::Whole),
    ("visual.blocks.#.norm2", "v.blk.#.ln2", View::Whole),
    ("visual.blocks.#.mlp.gate_proj", "v.blk.#.ffn_gate", View::Whole),
    ("visual.blocks.#.mlp.up_proj", "v.blk.#.ffn_up", View::Whole),
    ("visual.blocks.#.mlp.down_proj", "v.blk.#.ffn_down", View::Whole),
];
