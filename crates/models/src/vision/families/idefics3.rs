//! SmolVLM and Idefics3: a grid of tiles and then the whole image. A pixel shuffle merges each square of patches.

use ingle_media::{Filter, RgbImage, Size};
use serde_json::{Value as Json, json};

use super::siglip;
use crate::{
    ModelError,
    folder::{Rename, View},
    net::Net,
    vision::{
        family::{Defaults, Family, ImageProcessor, Tower},
        import::Import,
        layout::{ImagePart, ImageRun},
        patches::{MAX_SIDE, Patches},
        vit,
    },
};

pub static FAMILY: Family = Family {
    projector_type: "idefics3",
    model_types: &["idefics3", "smolvlm"],
    architectures: &["llama"],
    placeholder: "<image>",
    default_filter: Filter::Lanczos,
    modules: &["connector."],
    tensors: &[siglip::TENSORS, TENSORS],
    defaults,
    import,
    build,
};

/// The key for the side of the pixel shuffle's square, in patches.
const MERGE: &str = "projector.scale_factor";
const LONGEST: &str = "preproc_image_size";
const SPLITS: &str = "ingle.image_splitting";
const FENCE: &str = "<fake_token_around_image>";

struct Idefics3 {
    tile: usize,
    tile_tokens: usize,
    /// Every image is first resized to have this many pixels along its longer side.
    longest_edge: usize,
    splits: bool,
    filter: Filter,
}

fn build(net: &mut Net) -> Result<Tower, ModelError> {
    let patches = Patches::load(net, FAMILY.default_filter, None)?.merged(net, MERGE, 2)?;
    let states = siglip::build(net, &patches)?;
    let shuffled = vit::merge_patches(net, &patches, states);
    let embeddings = vit::project(net, "mm.model.fc", shuffled)?;

    let processor = Idefics3 {
        tile: patches.tile,
        tile_tokens: patches.tokens_per_side().pow(2),
        longest_edge: net.optional_size(LONGEST)?.unwrap_or(4 * patches.tile).min(MAX_SIDE),
        splits: net.optional(SPLITS)?.unwrap_or(true),
        filter: patches.filter,
    };
    Ok(Tower { image_processor: Box::new(processor), patches, embeddings, deepstack_layers: 0 })
}

/// `size` with `long` pixels along its longer side, and the other in proportion, rounded up to a `multiple`.
fn scaled(Size { width, height }: Size, long: usize, multiple: usize) -> Size {
    let ratio = width as f64 / height as f64;
    let rounded = |short: f64| (short as usize).next_multiple_of(multiple).max(1);
    if width >= height {
        Size { width: long, height: rounded(long as f64 / ratio) }
    } else {
        Size { width: rounded(long as f64 * ratio), height: long }
    }
}

/// How one image is resized and tiled.
struct Plan {
    /// The size in pixels after the first resizing.
    resized: Size,
    /// The columns and rows of tiles.
    grid: Size,
}

impl Idefics3 {
    /// The largest plan for an image of this `size` that stays within `max_tokens`.
    fn plan(&self, size: Size, max_tokens: Option<usize>) -> Plan {
        let with = |longest_edge: usize| {
            let resized = scaled(size, longest_edge, 2);
            let whole = scaled(resized, resized.width.max(resized.height).next_multiple_of(self.tile), 1);
            let grid = if self.splits { whole.map(|length| length.div_ceil(self.tile)) } else { Size::square(1) };
            Plan { resized, grid }
        };
        let smaller = (1..self.longest_edge.div_ceil(self.tile)).rev().map(|tiles| tiles * self.tile);
        let mut plans = [self.longest_edge].into_iter().chain(smaller).map(with);
        let fits = |plan: &Plan| {
            let tiles = plan.grid.area();
            tiles == 1 || max_tokens.is_none_or(|max_tokens| (tiles + 1) * self.tile_tokens <= max_tokens)
        };
        plans.find(fits).unwrap_or_else(|| Plan { grid: Size::square(1), ..with(self.tile) })
    }
}

impl ImageProcessor for Idefics3 {
    fn layout(&self, size: Size, max_tokens: Option<usize>) -> Vec<ImagePart> {
        let Size { width: columns, height: rows } = self.plan(size, max_tokens).grid;
        let mut parts = Vec::new();
        let mut add =
            |text: String| parts.extend([ImagePart::Text(text), ImagePart::Tokens(ImageRun::plain(self.tile_tokens))]);
        let tiles = if columns * rows > 1 { columns * rows } else { 0 };
        for (row, column) in (0..tiles).map(|tile| (tile / columns + 1, tile % columns + 1)) {
            add(format!("{}{FENCE}<row_{row}_col_{column}>", if row > 1 && column == 1 { "\n" } else { "" }));
        }
        add(format!("{}{FENCE}<global-img>", if tiles > 0 { "\n\n" } else { "" }));
        parts.push(ImagePart::Text(FENCE.into()));
        parts
    }

    fn tiles(&self, image: &RgbImage, max_tokens: Option<usize>) -> Vec<RgbImage> {
        let Plan { resized, grid } = self.plan(image.size, max_tokens);
        let whole = image.resized(resized, self.filter).resized(grid.map(|tiles| tiles * self.tile), self.filter);
        let mut tiles: Vec<_> = whole.square_tiles(self.tile).collect();
        if grid != Size::square(1) {
            tiles.push(whole.resized(Size::square(self.tile), self.filter));
        }
        tiles
    }

    fn tokens_per_tile(&self, _: Option<usize>) -> usize {
        self.tile_tokens
    }
}

fn defaults(_: &Json) -> Defaults {
    let vision = json!({
        "hidden_size": 1152, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 16,
        "image_size": 224, "patch_size": 32, "layer_norm_eps": 1e-6,
    });
    let processor = json!({
        "image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5],
        "size": {"longest_edge": 1456}, "max_image_size": {"longest_edge": 364},
    });
    Defaults { vision, processor }
}

fn import(import: &mut Import) -> Result<(), ModelError> {
    let processor = import.processor;
    import.tower("connector.modality_projection.proj.weight")?;
    import.require_tile_size("max_image_size")?;
    import.set(MERGE, import.config.optional_size("scale_factor")?.unwrap_or(2));
    import.set(LONGEST, processor.section("size")?.unwrap_or(processor).size("longest_edge")?);
    import.set(SPLITS, processor.flag("do_image_splitting")?.unwrap_or(true));
    Ok(())
}

const TENSORS: &[Rename] = &[("connector.modality_projection.proj", "mm.model.fc", View::Whole)];
