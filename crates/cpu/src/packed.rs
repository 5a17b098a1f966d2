//! Weights rearranged so that each lane of a vector works on a row of its own.
//!
//! A tile is one block from each of 16 rows, with its bytes unchanged but interleaved: a *line* holds the same 32-bit
//! word of all 16. Lines are dealt in turn to four *planes*, and the one or two bytes of a block that are left over go
//! to a fifth. Reading tile after tile then reads several streams at once, which processors fetch a fifth faster than
//! one. A packed weight is the size of the stored one, and packing knows nothing of what the bits mean.

use std::marker::PhantomData;

use ingle_graph::{Error, Weight};
use ingle_quant::Format;

use crate::{
    memory::{Buffer, Disjoint},
    pool::Pool,
    simd::{LANES, Simd},
};

/// Rows that one task multiplies: two tiles. Matrices are padded with zeros to a multiple.
pub const PANEL_ROWS: usize = 2 * LANES;
pub const LINE_BYTES: usize = 4 * LANES;
/// Float rows are cut into blocks of this many weights, the last one padded with zeros.
pub const FLOAT_BLOCK: usize = 8;
const PLANES: usize = 4;

/// How a format's block is cut up.
#[derive(Clone, Copy)]
pub struct Cut {
    pub columns: usize,
    bytes: usize,
    /// Where the whole words start in a block, and where the bytes that are left over do.
    starts: [usize; 2],
    /// Whether a line holds two 16-bit floats of each row as two runs of 16, in place of 16 words.
    halves: bool,
}

impl Cut {
    pub const fn of(format: Format) -> Self {
        let blocks = if format.is_float() { FLOAT_BLOCK } else { 1 };
        let bytes = format.block_bytes() * blocks;
        let scale_last = matches!(format, Format::Q3_K | Format::Q6_K | Format::TQ1_0 | Format::TQ2_0);
        let starts = if scale_last { [0, bytes / 4 * 4] } else { [bytes % 4, 0] };
        Self { columns: format.block_len() * blocks, bytes, starts, halves: format.block_bytes() == 2 }
    }

    /// The bytes that one tile takes in each plane.
    pub const fn strides(self) -> [usize; PLANES + 1] {
        let mut strides = [self.bytes % 4 * LANES; PLANES + 1];
        let mut plane = 0;
        while plane < PLANES {
            strides[plane] = (self.bytes / 4 + PLANES - 1 - plane) / PLANES * LINE_BYTES;
            plane += 1;
        }
        strides
    }

    /// Calls `visit(place in the block, plane, place in the tile's part of the plane, bytes)` for each piece of a row.
    #[inline(always)]
    fn pieces(self, lane: usize, mut visit: impl FnMut(usize, usize, usize, usize)) {
        for word in 0..self.bytes / 4 {
            let (from, plane, line) = (self.starts[0] + 4 * word, word % PLANES, word / PLANES * LINE_BYTES);
            if self.halves {
                visit(from, plane, line + 2 * lane, 2);
                visit(from + 2, plane, line + 2 * (LANES + lane), 2);
            } else {
                visit(from, plane, line + 4 * lane, 4);
            }
        }
        let rest = self.bytes % 4;
        (0..rest).for_each(|byte| visit(self.starts[1] + byte, PLANES, rest * lane + byte, 1));
    }
}

/// Where a tile starts in each plane. Whoever makes or moves one keeps it within its weight, so reading is safe.
#[derive(Clone, Copy)]
pub struct Tile<'a> {
    planes: [*const u8; PLANES + 1],
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> Tile<'a> {
    /// A tile whose lines follow one another, for [`Tile::flat_line`].
    #[inline(always)]
    pub fn flat(lines: &'a [[u32; LANES]]) -> Self {
        Self { planes: [lines.as_ptr().cast(); PLANES + 1], borrow: PhantomData }
    }

    /// # Safety
    /// The result is read only if it lies in the same weight. `cut` is that weight's.
    #[inline(always)]
    pub unsafe fn skip(mut self, cut: Cut, tiles: usize) -> Self {
        for (plane, stride) in self.planes.iter_mut().zip(cut.strides()) {
            *plane = plane.wrapping_add(tiles * stride);
        }
        self
    }

    /// Asks for some lines of each plane, counted from this tile on.
    #[inline(always)]
    pub fn prefetch<S: Simd>(self, s: S, lines: std::ops::Range<usize>) {
        for line in lines {
            self.planes[..PLANES].iter().for_each(|plane| s.prefetch(plane.wrapping_add(line * LINE_BYTES)));
        }
    }

    #[inline(always)]
    fn read<T>(self, plane: usize, offset: usize) -> &'a T {
        // SAFETY: the tile lies in its weight, a format asks only for parts of its own block, and all of those are
        // aligned. The conformance suite runs every format.
        unsafe { &*self.planes[plane].add(offset).cast() }
    }

    /// The `index`th line, as any type of 64 bytes.
    #[inline(always)]
    pub fn line<T>(self, index: usize) -> &'a T {
        self.read(index % PLANES, index / PLANES * LINE_BYTES)
    }

    /// The `index`th word of each row's block.
    #[inline(always)]
    pub fn word<S: Simd>(self, s: S, index: usize) -> S::I {
        s.load_words(self.line(index))
    }

    #[inline(always)]
    pub fn flat_line<S: Simd>(self, s: S, index: usize) -> S::I {
        s.load_words(self.read(0, index * LINE_BYTES))
    }

    /// The two bytes left over in each block, as an F16.
    #[inline(always)]
    pub fn odd_half<S: Simd>(self, s: S) -> S::F {
        s.load_f16(self.read(PLANES, 0))
    }

    /// The one byte left over in each block.
    #[inline(always)]
    pub fn odd_byte<S: Simd>(self, s: S) -> S::I {
        s.load_u8(self.read(PLANES, 0))
    }
}

/// One weight's place in [`Packed`]. Tiles are ordered by matrix, then rows, then columns.
pub struct Layout {
    pub format: Format,
    pub rows: usize,
    pub columns: usize,
    pub blocks: usize,
    pub panels: usize,
    pub matrices: usize,
    planes: [usize; PLANES + 1],
}

impl Layout {
    /// Where the tiles of a row start in each plane.
    fn offsets(&self, matrix: usize, row: usize) -> [usize; PLANES + 1] {
        assert!(matrix < self.matrices && row < self.rows);
        let tiles = (matrix * self.panels * PANEL_ROWS + row) / LANES * self.blocks;
        let strides = Cut::of(self.format).strides();
        std::array::from_fn(|plane| self.planes[plane] + tiles * strides[plane])
    }
}

/// All the weights of a graph, in one buffer so that huge pages cover the small ones too.
pub struct Packed {
    bytes: Buffer<u8>,
    pub layouts: Vec<Layout>,
}

impl Packed {
    pub fn new(weights: &[Weight], pool: &mut Pool) -> Result<Self, Error> {
        let mut len = 0;
        let mut place = |weight: &Weight| {
            let &Weight { format, rows, columns, .. } = weight;
            let (cut, panels, matrices) = (Cut::of(format), rows.div_ceil(PANEL_ROWS), weight.matrices.len());
            let blocks = columns.div_ceil(cut.columns);
            let planes = cut.strides().map(|stride| {
                let start = len;
                len += (matrices * panels * PANEL_ROWS / LANES * blocks * stride).next_multiple_of(LINE_BYTES);
                start
            });
            Layout { format, rows, columns, blocks, panels, matrices, planes }
        };
        let layouts: Vec<_> = weights.iter().map(&mut place).collect();
        let mut bytes = Buffer::new(len, "the model's weights")?;
        let out = Disjoint::new(&mut bytes);
        for (weight, layout) in weights.iter().zip(&layouts) {
            // Rows go in runs of about 4 MB, and each run's part of the file is let go at once.
            let run = ((4 << 20) / weight.format.row_bytes(weight.columns)).max(1).next_multiple_of(LANES);
            let run = run.min(weight.rows.div_ceil(pool.threads()).next_multiple_of(LANES));
            let runs = weight.rows.div_ceil(run);
            pool.share(layout.matrices * runs, |tasks, _| {
                for (matrix, first) in tasks.map(|task| (task / runs, task % runs * run)) {
                    let rows = first..weight.rows.min(first + run);
                    rows.clone().step_by(LANES).for_each(|row| pack(weight, layout, matrix, row, out));
                    weight.release(matrix, rows);
                }
            });
            // Reading a run brings its neighbours' edges back.
            (0..layout.matrices).for_each(|matrix| weight.release(matrix, 0..weight.rows));
        }
        Ok(Self { bytes, layouts })
    }

    /// The first tile of a panel. The panel's `2 × blocks` tiles follow it.
    pub fn panel(&self, layout: &Layout, matrix: usize, panel: usize) -> Tile<'_> {
        let planes = layout.offsets(matrix, panel * PANEL_ROWS).map(|offset| self.bytes[offset..].as_ptr());
        Tile { planes, borrow: PhantomData }
    }

    /// The values of one row of a table.
    pub fn decode_row(&self, layout: &Layout, row: usize, out: &mut [f32]) {
        let (cut, offsets) = (Cut::of(layout.format), layout.offsets(0, row));
        let (strides, mut block) = (cut.strides(), [0; 256]);
        for (index, out) in out.chunks_mut(cut.columns).enumerate() {
            cut.pieces(row % LANES, |place, plane, offset, len| {
                block[place..][..len]
                    .copy_from_slice(&self.bytes[offsets[plane] + index * strides[plane] + offset..][..len]);
            });
            layout.format.decode(&block[..layout.format.row_bytes(out.len())], out);
        }
    }
}

/// Packs the 16 rows from `first` on.
fn pack(weight: &Weight, layout: &Layout, matrix: usize, first: usize, out: Disjoint<u8>) {
    let (cut, offsets) = (Cut::of(weight.format), layout.offsets(matrix, first));
    let strides = cut.strides();
    // SAFETY: these rows' tiles are written by this call alone.
    let planes: [_; PLANES + 1] =
        std::array::from_fn(|plane| unsafe { out.part(offsets[plane], layout.blocks * strides[plane]) });
    for (lane, row) in (first..weight.rows.min(first + LANES)).enumerate() {
        for (index, block) in weight.row(matrix, row).chunks(cut.bytes).enumerate() {
            cut.pieces(lane, |place, plane, offset, len| {
                if let Some(piece) = block.get(place..place + len) {
                    planes[plane][index * strides[plane] + offset..][..len].copy_from_slice(piece);
                }
            });
        }
    }
}
