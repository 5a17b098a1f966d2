//! A graph's weights, packed into tiles.

use std::array::from_fn;

use ingle_graph::{Error, Weight};
use ingle_quant::Format;

use crate::{
    memory::{Buffer, Disjoint},
    pool::Pool,
    simd::LANES,
    tile::{Cut, LINE_BYTES, PANEL_ROWS, PLANES, Tile, Visit},
};

/// One weight's place in [`Packed`]. Tiles are ordered by matrix, then rows, then columns.
pub struct Layout {
    pub format: Format,
    pub rows: usize,
    pub columns: usize,
    pub blocks: usize,
    pub panels: usize,
    pub matrices: usize,
    cut: Cut,
    planes: [usize; PLANES + 1],
}

impl Layout {
    /// Where the tiles of a row start in each plane.
    fn offsets(&self, matrix: usize, row: usize) -> [usize; PLANES + 1] {
        assert!(matrix < self.matrices && row < self.rows);
        let tiles = (matrix * self.panels * PANEL_ROWS + row) / LANES * self.blocks;
        let strides = self.cut.strides();
        from_fn(|plane| self.planes[plane] + tiles * strides[plane])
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
            Layout { format, rows, columns, blocks, panels, matrices, cut, planes }
        };
        let layouts: Vec<_> = weights.iter().map(&mut place).collect();
        let mut bytes = Buffer::new(len, "the model's weights")?;
        let out = Disjoint::new(&mut bytes);
        for (weight, layout) in weights.iter().zip(&layouts) {
            // Rows go in runs of about 4 MB, and each run's part of the file is let go at once.
            let run = ((4 << 20) / weight.format.row_bytes(weight.columns)).max(1).next_multiple_of(LANES);
            let run = run.min(weight.rows.div_ceil(pool.threads()).next_multiple_of(LANES));
            let runs = weight.rows.div_ceil(run);
            pool.share(layout.matrices * runs, |tasks| {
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

    /// The first tile of a panel. Its other tiles, and the later panels', follow it.
    pub fn panel(&self, layout: &Layout, matrix: usize, panel: usize) -> Tile<'_> {
        // SAFETY: `offsets` checks that the row is in the weight, whose planes are of one size.
        unsafe { Tile::new(&self.bytes, layout.offsets(matrix, panel * PANEL_ROWS), layout.cut) }
    }

    /// The values of one row of a table.
    pub fn decode_row(&self, layout: &Layout, row: usize, out: &mut [f32]) {
        let cut = layout.cut;
        let planes = layout.offsets(0, row).map(|offset| &self.bytes[offset..]);
        let mut unpacking = Unpacking { planes, lane: row % LANES, block: [0; 256] };
        for out in out.chunks_mut(cut.columns) {
            cut.pieces(&mut unpacking);
            layout.format.decode(&unpacking.block[..layout.format.row_bytes(out.len())], out);
            unpacking.planes.iter_mut().zip(cut.strides()).for_each(|(plane, stride)| *plane = &plane[stride..]);
        }
    }
}

struct Unpacking<'a> {
    planes: [&'a [u8]; PLANES + 1],
    lane: usize,
    block: [u8; 256],
}

impl Visit for Unpacking<'_> {
    fn piece<const N: usize>(&mut self, from: usize, plane: usize, to: usize) {
        self.block[from..][..N].copy_from_slice(&self.planes[plane][to + N * self.lane..][..N]);
    }
}

struct Packing<'a> {
    planes: [&'a mut [u8]; PLANES + 1],
    /// All of one length.
    rows: [&'a [u8]; LANES],
    /// Where the block starts in each row.
    block: usize,
}

impl Visit for Packing<'_> {
    #[inline(always)]
    fn piece<const N: usize>(&mut self, from: usize, plane: usize, to: usize) {
        let (from, line) = (self.block + from, self.planes[plane][to..][..N * LANES].as_chunks_mut::<N>().0);
        if from + N <= self.rows[0].len() {
            for (piece, row) in line.iter_mut().zip(&self.rows) {
                // SAFETY: every row is as long as the first.
                piece.copy_from_slice(unsafe { row.get_unchecked(from..from + N) });
            }
        }
    }
}

/// Packs the 16 rows from `first` on. Past the last row, that one is repeated.
fn pack(weight: &Weight, layout: &Layout, matrix: usize, first: usize, out: Disjoint<u8>) {
    let (cut, offsets) = (layout.cut, layout.offsets(matrix, first));
    let (strides, rows) = (cut.strides(), from_fn(|lane| weight.row(matrix, (first + lane).min(weight.rows - 1))));
    for block in 0..layout.blocks {
        // SAFETY: these rows' tiles are written by this call alone.
        let planes = from_fn(|plane| unsafe { out.part(offsets[plane] + block * strides[plane], strides[plane]) });
        cut.pieces(&mut Packing { planes, rows, block: block * cut.bytes });
    }
}
