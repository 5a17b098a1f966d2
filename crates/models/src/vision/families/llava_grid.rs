//! LLaVA 1.6's AnyRes: the whole image, and then a grid of tiles, read line by line across all of them without their
//! padding.

use std::{cmp::Reverse, ops::Range};

use ingle_graph::{Value, Vector};
use ingle_media::{Filter, RgbImage, Size};
use serde_json::json;

use crate::{
    ModelError,
    net::Net,
    vision::{
        family::ImageProcessor,
        import::Import,
        layout::{ImagePart, ImageRun},
        patches::{MAX_SIDE, Patches},
    },
};

const GRIDS: &str = "image_grid_pinpoints";

pub struct Grids {
    tile: usize,
    /// Image tokens along a tile's side.
    side: usize,
    filter: Filter,
    /// The grids to choose from, in pixels.
    sizes: Vec<Size>,
    width: usize,
    /// The embedding that ends each line, which some files do without.
    newline: Option<Vector>,
    template: &'static str,
}

/// Loads the grids of a model whose projector gives `embeddings`. Returns `None` if it has no grids.
pub fn load(
    net: &mut Net,
    patches: &Patches,
    embeddings: Value,
    template: &'static str,
) -> Result<Option<Grids>, ModelError> {
    let width = net.width(embeddings);
    let Patches { tile, filter, .. } = *patches;
    let lengths = net.optional::<&[i32]>(GRIDS)?.unwrap_or_default();
    let newline = net.optional_vector("model.image_newline", width)?;
    let is_whole = |&length: &i32| (1..=MAX_SIDE as i32).contains(&length) && (length as usize).is_multiple_of(tile);
    if !lengths.len().is_multiple_of(2) || !lengths.iter().all(is_whole) {
        return Err(net.bad_value(
            GRIDS,
            format!("{lengths:?}"),
            format!("pairs of multiples of {tile}, up to {MAX_SIDE}"),
        ));
    }
    let sizes: Vec<_> = lengths
        .as_chunks()
        .0
        .iter()
        .map(|&[width, height]: &[i32; 2]| Size { width: width as usize, height: height as usize })
        .collect();
    if sizes.is_empty() {
        return Ok(None);
    }
    Ok(Some(Grids { tile, side: patches.tokens_per_side(), filter, sizes, width, newline, template }))
}

/// How much an image grows to fill a grid's width, and to fill its height.
struct Scales {
    across: f64,
    down: f64,
}

fn scales(size: Size, grid: Size) -> Scales {
    Scales { across: grid.width as f64 / size.width as f64, down: grid.height as f64 / size.height as f64 }
}

/// The columns and the lines of a grid's tokens that are not padding.
#[derive(Default)]
struct Unpadded {
    columns: Range<usize>,
    lines: Range<usize>,
}

impl Grids {
    /// The first of the smallest grids that keep most of the image's pixels.
    fn choose(&self, size: Size, max_tokens: Option<usize>) -> Option<Size> {
        let kept = |grid: Size| {
            let Scales { across, down } = scales(size, grid);
            size.map(|length| (length as f64 * across.min(down)) as usize).area().min(size.area())
        };
        let allowed = self
            .sizes
            .iter()
            .copied()
            .filter(|&grid| max_tokens.is_none_or(|max_tokens| self.count(size, Some(grid)) <= max_tokens));
        allowed.min_by_key(|&grid| (Reverse(kept(grid)), grid.area()))
    }

    fn unpadded(&self, size: Size, grid: Size) -> Unpadded {
        let all = grid.map(|length| length / self.tile * self.side);
        let centered = |all: usize, used: usize| {
            let padding = all.saturating_sub(used) / 2;
            padding..all - padding
        };
        Unpadded {
            columns: centered(all.width, size.width * all.height / size.height),
            lines: centered(all.height, size.height * all.width / size.width),
        }
    }

    fn count(&self, size: Size, grid: Option<Size>) -> usize {
        let Unpadded { columns, lines } = grid.map(|grid| self.unpadded(size, grid)).unwrap_or_default();
        self.side.pow(2) + lines.len() * (columns.len() + usize::from(self.newline.is_some()))
    }
}

impl ImageProcessor for Grids {
    fn layout(&self, size: Size, max_tokens: Option<usize>) -> Vec<ImagePart> {
        vec![ImagePart::Tokens(ImageRun::plain(self.count(size, self.choose(size, max_tokens))))]
    }

    fn tiles(&self, image: &RgbImage, max_tokens: Option<usize>) -> Vec<RgbImage> {
        let mut tiles = vec![image.resized(Size::square(self.tile), self.filter)];
        if let Some(grid) = self.choose(image.size, max_tokens) {
            let Scales { across, down } = scales(image.size, grid);
            let size = if across < down {
                Size { height: grid.height.min((image.size.height as f64 * across).ceil() as usize), ..grid }
            } else {
                Size { width: grid.width.min((image.size.width as f64 * down).ceil() as usize), ..grid }
            };
            tiles.extend(image.resized(size, self.filter).padded(grid).square_tiles(self.tile));
        }
        tiles
    }

    fn tokens_per_tile(&self, _: Option<usize>) -> usize {
        self.side.pow(2)
    }

    fn arrange(&self, embeddings: Vec<f32>, size: Size, max_tokens: Option<usize>) -> Vec<f32> {
        let Some(grid) = self.choose(size, max_tokens) else { return embeddings };
        let &Self { side, width, .. } = self;
        let Unpadded { columns, lines } = self.unpadded(size, grid);
        let mut arranged = embeddings[..side * side * width].to_vec();
        for y in lines {
            for x in columns.clone() {
                let tile = 1 + y / side * (grid.width / self.tile) + x / side;
                arranged.extend(&embeddings[((tile * side + y % side) * side + x % side) * width..][..width]);
            }
            arranged.extend(self.newline.as_deref().unwrap_or_default());
        }
        arranged
    }

    fn chat_template(&self) -> Option<&'static str> {
        Some(self.template)
    }
}

/// Imports the grids. A config has their heights first, and GGUF their widths.
pub fn import(import: &mut Import) -> Result<(), ModelError> {
    let default = json!([[336, 672], [672, 336], [672, 672], [1008, 336], [336, 1008]]);
    let given = import.config.get(GRIDS).unwrap_or(&default);
    let sizes = serde_json::from_value::<Vec<[i32; 2]>>(given.clone());
    let sizes = sizes.map_err(|_| ModelError::bad_value(GRIDS, given, "pairs of whole numbers"))?;
    import.set(GRIDS, sizes.into_iter().flat_map(|[height, width]| [width, height]).collect::<Vec<_>>());
    import.set("mm_patch_merge_type", "spatial_unpad");
    Ok(())
}
