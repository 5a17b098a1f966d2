//! A graph's weights, packed into tiles: at load or, if memory is short, a few panels at a time as they are used.

use std::{array::from_fn, ops::Range};

use ingle_graph::{Error, Graph, MappedFiles, Op, Weight, WeightId};
use ingle_quant::Format;

use crate::{
    memory::{Buffer, Disjoint},
    pool::Pool,
    simd::LANES,
    tile::{LINE_BYTES, PANEL_ROWS, PLANES, Tile, TileShape, Visit},
};

/// A larger table that is only looked up in stays in its file, since few of its rows are ever read.
const SMALL_TABLE_BYTES: usize = 64 << 20;

/// One weight's place in [`Packed`]. Tiles are ordered by matrix, then rows, then columns.
pub struct Layout {
    pub format: Format,
    pub rows: usize,
    pub columns: usize,
    pub blocks: usize,
    pub panels: usize,
    pub matrices: usize,
    tile_shape: TileShape,
    planes: [usize; PLANES + 1],
}

impl Layout {
    /// Places `matrices` like `weight`'s, of `rows` each, at `len`, which grows.
    fn new(&Weight { format, columns, .. }: &Weight, matrices: usize, rows: usize, len: &mut usize) -> Self {
        let tile_shape = TileShape::of(format);
        let panels = rows.div_ceil(PANEL_ROWS);
        let blocks = columns.div_ceil(tile_shape.columns);
        let planes = tile_shape.strides().map(|stride| {
            let start = *len;
            *len += (matrices * panels * PANEL_ROWS / LANES * blocks * stride).next_multiple_of(LINE_BYTES);
            start
        });
        Self { format, rows, columns, blocks, panels, matrices, tile_shape, planes }
    }

    /// Where the tiles of a row start in each plane.
    fn offsets(&self, matrix: usize, row: usize) -> [usize; PLANES + 1] {
        assert!(matrix < self.matrices && row < self.rows);
        let tiles = (matrix * self.panels * PANEL_ROWS + row) / LANES * self.blocks;
        let strides = self.tile_shape.strides();
        from_fn(|plane| self.planes[plane] + tiles * strides[plane])
    }
}

/// All the weights of a graph, in one buffer so that huge pages cover the small ones too.
pub struct Packed {
    bytes: Buffer<u8>,
    pub layouts: Vec<Layout>,
    /// The weights that stay in their files, and so have no place in `bytes`.
    mapped: Vec<Option<Weight>>,
    /// The files that the mapped weights lie in, which steps read.
    pub files: MappedFiles,
}

/// Which weights to pack, with `free_bytes` of memory free.
fn choose(graph: &Graph, free_bytes: usize) -> Vec<bool> {
    let bytes = |weight: usize| graph.weights[weight].matrices.iter().map(|matrix| matrix.len()).sum::<usize>();
    let mut multiplied = vec![false; graph.weights.len()];
    let mut routed = vec![false; graph.weights.len()];
    for node in &graph.nodes {
        let Op::MatMul(matmul) = &node.op else { continue };
        for projection in &matmul.projections {
            multiplied[projection.weight.0] = true;
            routed[projection.weight.0] = matmul.matrices.routes().is_some();
        }
    }
    let mut wanted: Vec<_> =
        (0..multiplied.len()).filter(|&weight| multiplied[weight] || bytes(weight) <= SMALL_TABLE_BYTES).collect();
    let mut left: usize = wanted.iter().map(|&weight| bytes(weight)).sum();
    if left > free_bytes / 8 * 7 {
        tracing::info!(
            "The weights take {} MB and {} MB is free, so they run from the file.",
            left / 1_000_000,
            free_bytes / 1_000_000
        );
        // The system keeps the experts that are used most in what memory is left. Every token needs all the rest.
        wanted.retain(|&weight| multiplied[weight] && !routed[weight]);
        left = free_bytes / 4 * 3;
    }
    let mut packed = vec![false; multiplied.len()];
    for weight in wanted {
        if let Some(rest) = left.checked_sub(bytes(weight)) {
            left = rest;
            packed[weight] = true;
        }
    }
    packed
}

impl Packed {
    pub fn new(graph: &Graph, free_bytes: usize, pool: &mut Pool) -> Result<Self, Error> {
        let weights = graph.weights.iter().zip(choose(graph, free_bytes));
        let mut len = 0;
        let place = |(weight, is_packed): (&Weight, bool)| {
            let matrices = weight.matrices.len();
            if is_packed {
                (Layout::new(weight, matrices, weight.rows, &mut len), None)
            } else {
                (Layout::new(weight, matrices, weight.rows, &mut 0), Some(weight.clone()))
            }
        };
        let (layouts, mapped): (Vec<_>, Vec<_>) = weights.map(place).collect();
        let mut bytes = Buffer::new(len, "the model's weights")?;
        let out = Disjoint::new(&mut bytes);
        for ((weight, layout), _) in
            graph.weights.iter().zip(&layouts).zip(&mapped).filter(|(_, mapped)| mapped.is_none())
        {
            // Rows go in runs of about 4 MB, and each run's part of the file is let go at once.
            let run = ((4 << 20) / weight.format.row_bytes(weight.columns)).max(1).next_multiple_of(LANES);
            let run = run.min(weight.rows.div_ceil(pool.threads()).next_multiple_of(LANES));
            let runs = weight.rows.div_ceil(run);
            pool.share(layout.matrices * runs, |tasks| {
                for (matrix, first) in tasks.map(|task| (task / runs, task % runs * run)) {
                    let rows = first..weight.rows.min(first + run);
                    for row in rows.clone().step_by(LANES) {
                        pack(weight, matrix, row, layout, layout.offsets(matrix, row), out);
                    }
                    weight.release(matrix, rows);
                }
            });
            // Reading a run brings its neighbours' edges back.
            (0..layout.matrices).for_each(|matrix| weight.release(matrix, 0..weight.rows));
        }
        Ok(Self { bytes, layouts, files: Weight::files(mapped.iter().flatten()), mapped })
    }

    /// The scratch that [`Packed::panels`] needs for `count` panels.
    pub fn scratch_bytes(&self, count: usize) -> usize {
        let bytes = |weight: &Weight| {
            let mut len = 0;
            Layout::new(weight, 1, count * PANEL_ROWS, &mut len);
            len
        };
        self.mapped.iter().flatten().map(bytes).max().unwrap_or(0)
    }

    /// The first tile of some panels, whose other tiles follow it.
    pub fn panels<'a>(
        &'a self,
        weight: WeightId,
        matrix: usize,
        panels: Range<usize>,
        scratch: &'a mut Buffer<u8>,
    ) -> Tile<'a> {
        let layout = &self.layouts[weight.0];
        let first = panels.start * PANEL_ROWS;
        let Some(weight) = &self.mapped[weight.0] else {
            // SAFETY: `offsets` checks that the row is in the weight, whose planes are of one size.
            return unsafe { Tile::new(&self.bytes, layout.offsets(matrix, first), layout.tile_shape) };
        };
        let mut len = 0;
        let rows = (panels.len() * PANEL_ROWS).min(weight.rows - first);
        let layout = Layout::new(weight, 1, rows, &mut len);
        let out = Disjoint::new(&mut scratch[..len]);
        for row in (0..rows).step_by(LANES) {
            pack(weight, matrix, first + row, &layout, layout.offsets(0, row), out);
        }
        // SAFETY: the scratch holds all of the layout.
        unsafe { Tile::new(scratch, layout.planes, layout.tile_shape) }
    }

    /// The values of one row of a table.
    pub fn decode_row(&self, table: WeightId, row: usize, out: &mut [f32]) {
        let layout @ &Layout { tile_shape, .. } = &self.layouts[table.0];
        if let Some(weight) = &self.mapped[table.0] {
            return weight.format.decode(weight.row(0, row), out);
        }
        let planes = layout.offsets(0, row).map(|offset| &self.bytes[offset..]);
        let mut unpacking = Unpacking { planes, lane: row % LANES, block: [0; 256] };
        for out in out.chunks_mut(tile_shape.columns) {
            tile_shape.pieces(&mut unpacking);
            layout.format.decode(&unpacking.block[..layout.format.row_bytes(out.len())], out);
            unpacking.planes.iter_mut().zip(tile_shape.strides()).for_each(|(plane, stride)| *plane = &plane[stride..]);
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
    /// The tile's 16 rows, all of one length.
    rows: [&'a [u8]; LANES],
    /// Where the block starts in each row.
    block: usize,
}

impl Visit for Packing<'_> {
    #[inline(always)]
    fn piece<const N: usize>(&mut self, from: usize, plane: usize, to: usize) {
        let from = self.block + from;
        let line = self.planes[plane][to..][..N * LANES].as_chunks_mut::<N>().0;
        if from + N <= self.rows[0].len() {
            for (piece, row) in line.iter_mut().zip(&self.rows) {
                // SAFETY: every row is as long as the first.
                piece.copy_from_slice(unsafe { row.get_unchecked(from..from + N) });
            }
        } else {
            line.fill([0; N]);
        }
    }
}

/// Packs the 16 rows from `first` on. Past the last row, that one is repeated.
fn pack(
    weight: &Weight,
    matrix: usize,
    first: usize,
    layout: &Layout,
    offsets: [usize; PLANES + 1],
    out: Disjoint<u8>,
) {
    let tile_shape = layout.tile_shape;
    let strides = tile_shape.strides();
    let rows = from_fn(|lane| weight.row(matrix, (first + lane).min(weight.rows - 1)));
    for block in 0..layout.blocks {
        // SAFETY: these rows' tiles are written by this call alone.
        let planes = from_fn(|plane| unsafe { out.part(offsets[plane] + block * strides[plane], strides[plane]) });
        tile_shape.pieces(&mut Packing { planes, rows, block: block * tile_shape.bytes });
    }
}

#[test]
fn experts_stay_in_their_file_when_memory_is_short_and_the_rest_is_packed_as_far_as_it_fits() {
    let mut graph = ingle_graph::Builder::default();
    let [table, dense, experts] =
        [1, 1, 8].map(|count| graph.weight(Weight::new("", Format::F32, [count, 8, 8], &vec![0; count * 256].into())));
    let input = graph.embed(table);
    let scores = graph.matmul(input, dense, None);
    let routes = graph.route(scores, 2);
    let output = graph.matmul(input, experts, Some(routes));
    let graph = graph.finish(output);
    assert_eq!(
        [4000, 2600, 300].map(|free_bytes| choose(&graph, free_bytes)),
        [[true; 3], [false, true, false], [false; 3]]
    );
}
