//! A tile as the vision tower's inputs: each patch's normalised pixels, and its position embedding.

mod windows;

use ingle_gguf::Metadata;
use ingle_graph::{Step, Vector};
use ingle_media::{Filter, RgbImage, Size};

pub use self::windows::Windows;
use crate::{ModelError, Pass, net::Net, ports};

/// What the keys of a vision tower start with, in place of their architecture, `clip`.
pub const KEY_PREFIX: &str = "clip.vision";
/// The most pixels along a tile's side, or along an image's once it is resized to be cut up.
pub const MAX_SIDE: usize = 4096;
/// The key for Pillow's number of the filter, which standard GGUF has no place for.
pub const RESAMPLE: &str = "ingle.resample";
/// The usual key for [`Patches::merge`].
pub const MERGE: &str = "spatial_merge_size";

/// How a tile is cut into patches, and what is added to each patch's embedding.
pub struct Patches {
    /// Pixels along a patch's side.
    pub size: usize,
    /// Pixels along the side of the tile that the positions were learned for.
    pub tile: usize,
    /// The spatial merge size: patches along the side of a square that makes one image token.
    pub merge: usize,
    /// Image tokens along the side of a window, if some layers attend only within one.
    pub window: Option<usize>,
    pub filter: Filter,
    /// The state of CLIP's class token, which has no pixels.
    pub class: Option<Vec<f32>>,
    /// Each channel's value for each byte.
    levels: [[f32; 256]; 3],
    /// The learned position embeddings, which a tower with only RoPE has none of.
    position_table: Vec<f32>,
    /// In place of those, an embedding for each column and then one for each row.
    axis_tables: Vector,
    bias: Vector,
}

/// Where a patch lies in its tile, counted in patches.
struct PatchPosition {
    row: usize,
    column: usize,
}

impl Patches {
    /// Loads the patches of a tower whose projector takes each by itself.
    pub fn load(net: &mut Net, default_filter: Filter, class_embedding: Option<Vector>) -> Result<Self, ModelError> {
        let patches = Self::without_positions(net, default_filter)?;
        let width = patches.bias.len();
        let first = usize::from(class_embedding.is_some());
        let table = net.elements("v.position_embd.weight", &[width, first + (patches.tile / patches.size).pow(2)])?;
        let with_position = |own: Vector| own.iter().zip(&table[..]).map(|(own, position)| own + position).collect();
        Ok(Self {
            class: class_embedding.map(with_position),
            position_table: table[first * width..].to_vec(),
            ..patches
        })
    }

    /// Loads the patches of a tower that has no learned positions.
    pub fn without_positions(net: &mut Net, default_filter: Filter) -> Result<Self, ModelError> {
        let size = net.size("patch_size")?;
        let tile = net.size("image_size")?;
        let width = net.size("embedding_length")?;
        if !(size..=MAX_SIDE).contains(&tile) {
            return Err(net.bad_value("image_size", tile, format!("from {size} to {MAX_SIDE}")));
        }
        let filter = net.optional(RESAMPLE)?.map_or(Some(default_filter), Filter::numbered);
        let filter = filter.ok_or_else(|| ModelError::Unsupported("a resample other than 1, 2 or 3".into()))?;
        Ok(Self {
            size,
            tile,
            merge: 1,
            window: None,
            filter,
            class: None,
            levels: levels(net.metadata)?,
            position_table: Vec::new(),
            axis_tables: Vector::default(),
            bias: net.optional_vector("v.patch_embd.bias", width)?.unwrap_or_else(|| vec![0.0; width].into()),
        })
    }

    /// Loads the patches of a tower whose position embedding is the sum of a column's and a row's.
    pub fn with_axis_positions(net: &mut Net, default_filter: Filter) -> Result<Self, ModelError> {
        const TABLES: &str = "v.position_embd.weight";
        let patches = Self::without_positions(net, default_filter)?;
        let shape = [patches.bias.len(), net.rows(TABLES).unwrap_or(1), 2];
        Ok(Self { axis_tables: net.elements(TABLES, &shape)?, ..patches })
    }

    /// How many columns or rows of patches [`Patches::with_axis_positions`] has embeddings for.
    pub fn axis_positions(&self) -> usize {
        self.axis_tables.len() / 2 / self.bias.len()
    }

    /// Takes pixel values from between 0 and 1 to between −1 and 1.
    pub fn signed(self) -> Self {
        Self { levels: self.levels.map(|channel| channel.map(|level| 2.0 * (level - 0.5))), ..self }
    }

    /// Sets [`Patches::merge`] from `key`, or to `default` where a file has none.
    pub fn merged(self, net: &Net, key: &str, default: usize) -> Result<Self, ModelError> {
        let side = self.tile / self.size;
        let merge = net.optional_size(key)?.unwrap_or(default);
        if !side.is_multiple_of(merge) {
            return Err(net.bad_value(key, merge, format!("a divisor of the {side} patches along a side")));
        }
        Ok(Self { merge, ..self })
    }

    /// Pixels along the side of the square that makes one image token.
    pub fn unit(&self) -> usize {
        self.size * self.merge
    }

    /// The number of elements in a patch's pixel values.
    pub fn elements(&self) -> usize {
        3 * self.size.pow(2)
    }

    /// How many rows the tower has for a tile that makes this many image `tokens`.
    pub fn rows(&self, tokens: usize) -> usize {
        tokens * self.merge.pow(2) + usize::from(self.class.is_some())
    }

    /// The tower's pass over a `tile`. A class token goes last.
    pub fn pass(&self, tile: &RgbImage) -> Pass {
        let mut position_embeddings = self.position_embeddings(tile.size);
        position_embeddings.extend(self.class.iter().flatten());
        let rows = position_embeddings.len() / self.bias.len();
        let mut pixel_values = self.pixel_values(tile);
        pixel_values.resize(rows * self.elements(), 0.0);

        let mut step = Step::default();
        step.push_uncached(&vec![0; rows], 0);
        let mut coordinates = Vec::from_iter(self.positions(tile.size).map(|at| [0, at.row, at.column]));
        if let Some(side) = self.window {
            let windows = Windows::new(tile.size.map(|length| length / self.unit()), side);
            pixel_values = windows.gather(&pixel_values);
            position_embeddings = windows.gather(&position_embeddings);
            coordinates = windows.gather(&coordinates);
            let mut start = 0;
            for tokens in windows.lengths() {
                step.bidirectional_rows(start..start + self.rows(tokens));
                start += self.rows(tokens);
            }
        }
        for (row, place) in coordinates.into_iter().enumerate() {
            step.set_coordinates(row, place);
        }
        let inputs = vec![(ports::PIXEL_VALUES, pixel_values), (ports::POSITION_EMBEDDINGS, position_embeddings)];
        Pass { step, inputs }
    }

    /// Takes the class token's row, if there is one, out of each tile's `embeddings`, whose rows have `width` elements.
    pub fn without_class_tokens(&self, embeddings: Vec<f32>, width: usize) -> Vec<f32> {
        if self.class.is_none() {
            return embeddings;
        }
        let kept = self.tokens_per_side().pow(2) * width;
        embeddings.chunks(kept + width).flat_map(|tile| &tile[..kept]).copied().collect()
    }

    /// Image tokens along a tile's side.
    pub fn tokens_per_side(&self) -> usize {
        self.tile / self.size / self.merge
    }

    /// The row and column of each of a tile's patches. They go square by square, so merging them moves nothing.
    fn positions(&self, tile: Size) -> impl Iterator<Item = PatchPosition> + use<> {
        let merge = self.merge;
        let Size { width: columns, height: rows } = tile.map(|length| length / self.size);
        (0..rows * columns).map(move |index| {
            let square = index / (merge * merge);
            let within = index % (merge * merge);
            let across = columns / merge;
            PatchPosition {
                row: square / across * merge + within / merge,
                column: square % across * merge + within % merge,
            }
        })
    }

    /// A tile's normalised pixels, patch by patch. A patch goes channel by channel, and a channel line by line.
    pub fn pixel_values(&self, tile: &RgbImage) -> Vec<f32> {
        let size = self.size;
        let mut values = Vec::with_capacity(3 * tile.size.area());
        for PatchPosition { row, column } in self.positions(tile.size) {
            for (channel, levels) in self.levels.iter().enumerate() {
                for y in row * size..(row + 1) * size {
                    let pixels = tile.line(y, column * size..(column + 1) * size).as_chunks::<3>().0;
                    values.extend(pixels.iter().map(|pixel| levels[usize::from(pixel[channel])]));
                }
            }
        }
        values
    }

    /// The patch embedding's bias plus each patch's position embedding. A square's are interpolated bilinearly, with
    /// aligned corners.
    fn position_embeddings(&self, tile: Size) -> Vec<f32> {
        let side = self.tile / self.size;
        let width = self.bias.len();
        let Size { width: columns, height: rows } = tile.map(|length| length / self.size);
        let neighbours = |index: usize, count: usize| {
            let reach = index * (side - 1);
            let steps = (count - 1).max(1);
            let fraction = (reach % steps) as f32 / steps as f32;
            [(reach / steps, 1.0 - fraction), (reach / steps + 1, fraction)]
                .into_iter()
                .filter(|&(_, fraction)| fraction > 0.0)
        };
        let mut embeddings = self.bias.repeat(rows * columns);
        for (PatchPosition { row, column }, sums) in self.positions(tile).zip(embeddings.chunks_mut(width)) {
            let mut add = |table: &[f32], index: usize, weight: f32| {
                sums.iter_mut().zip(&table[index * width..]).for_each(|(sum, element)| *sum += weight * element);
            };
            if !self.axis_tables.is_empty() {
                add(&self.axis_tables, column, 1.0);
                add(&self.axis_tables, self.axis_positions() + row, 1.0);
            } else if !self.position_table.is_empty() {
                for (y, down) in neighbours(row, rows) {
                    for (x, across) in neighbours(column, columns) {
                        add(&self.position_table, y * side + x, down * across);
                    }
                }
            }
        }
        embeddings
    }
}

fn levels(metadata: &Metadata) -> Result<[[f32; 256]; 3], ModelError> {
    let three = |key: &str, least: f32| match *metadata.require::<&[f32]>(key)? {
        ref numbers @ [red, green, blue] if numbers.iter().all(|number| (least..1e3).contains(number)) => {
            Ok([red, green, blue])
        }
        ref numbers => {
            Err(ModelError::bad_value(key, format!("{numbers:?}"), format!("three numbers from {least} to 1000")))
        }
    };
    let mean = three("clip.vision.image_mean", 0.0)?;
    let deviation = three("clip.vision.image_std", 0.001)?;
    Ok([0, 1, 2].map(|channel| std::array::from_fn(|byte| (byte as f32 / 255.0 - mean[channel]) / deviation[channel])))
}
