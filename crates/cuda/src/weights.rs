//! Takes weights onto the GPU, still quantized, in a layout that every format reads in wide, coalesced loads.
//!
//! A row is cut into *pieces* of whole blocks, and the last is filled up with zeros. A *tile* of rows holds piece after
//! piece. Within one, its rows are interleaved 16 bytes at a time, and what is left over by four bytes and then two. So
//! neighbouring threads take a row each. No bit is interpreted on the way.

use ingle_graph::{Error, Graph};
use ingle_lowering::{StackedWeights, pack_on_threads};
use ingle_quant::Format;

use crate::{args::Weights, device::Buffer, stream::Stream};

/// The rows in a tile: one for each lane of a warp.
pub const TILE_ROWS: usize = 32;
/// The most bytes that are packed before they are uploaded.
const TRANSFER_BYTES: usize = 32 << 20;

/// The weights in a format's block. Floats come in blocks of 32.
pub fn block_len(format: Format) -> usize {
    format.block_len().max(32)
}

/// The weights in a piece: enough for a thread to have several loads under way.
pub fn piece_len(format: Format) -> usize {
    if format.is_float() { block_len(format) } else { format.block_len().max(128) }
}

/// [`StackedWeights`], packed on the GPU.
pub struct PackedWeights {
    members: StackedWeights,
    pub format: Format,
    pub columns: usize,
    pub matrices: usize,
    pub rows: usize,
    pieces: usize,
    buffer: Buffer,
}

impl PackedWeights {
    pub fn new(stream: &mut Stream, graph: &Graph, members: StackedWeights) -> Result<Self, Error> {
        let first = &graph.weights[members.weights[0].0];
        let format = first.format;
        let columns = first.columns;
        let matrices = first.matrices.len();
        let rows = members.rows(graph);
        let pieces = columns.div_ceil(piece_len(format));
        let tile_bytes = TILE_ROWS * format.row_bytes(pieces * piece_len(format));
        let tiles = matrices * rows.div_ceil(TILE_ROWS);
        let together = (TRANSFER_BYTES / tile_bytes).max(1);
        let buffer = stream.device.buffer("the weights", tiles * tile_bytes)?;
        let stack = Self { members, format, columns, matrices, rows, pieces, buffer };
        let mut bytes = Vec::new();
        for first in (0..tiles).step_by(together) {
            bytes.resize(together.min(tiles - first) * tile_bytes, 0);
            pack_on_threads(&mut bytes, tile_bytes, |skipped, part| {
                for (out, tile) in part.chunks_mut(tile_bytes).zip(first + skipped..) {
                    stack.pack(graph, tile, out);
                }
            });
            stream.upload(&stack.buffer, first * tile_bytes, &bytes)?;
        }
        stack.members.release(graph);
        stream.wait().map(|()| stack)
    }

    /// The columns of a row, with its padding.
    pub fn padded(&self) -> usize {
        self.pieces * piece_len(self.format)
    }

    /// The weights as a kernel takes them.
    pub fn args(&self) -> Weights {
        Weights { bytes: self.buffer.at(0).into(), rows: self.rows as u32, pieces: self.pieces as u32 }
    }

    /// Fills `out` with one tile. A matrix's last tile repeats its last row.
    fn pack(&self, graph: &Graph, tile: usize, out: &mut [u8]) {
        let tiles = self.rows.div_ceil(TILE_ROWS);
        let piece_bytes = self.format.row_bytes(piece_len(self.format));
        let mut padded = vec![0; self.pieces * piece_bytes];
        for lane in 0..TILE_ROWS {
            let row = self.members.row(graph, tile / tiles, (tile % tiles * TILE_ROWS + lane).min(self.rows - 1));
            padded[..row.len()].copy_from_slice(row);
            for (piece, out) in padded.chunks(piece_bytes).zip(out.chunks_mut(TILE_ROWS * piece_bytes)) {
                let (piece, out) = interleave::<16>(piece, lane, out);
                let (piece, out) = interleave::<4>(piece, lane, out);
                interleave::<2>(piece, lane, out);
            }
        }
    }
}

/// Puts as many of a lane's bytes in their places as make whole runs of `N`, and gives what is left of both.
fn interleave<'a, 'b, const N: usize>(bytes: &'a [u8], lane: usize, out: &'b mut [u8]) -> (&'a [u8], &'b mut [u8]) {
    let (runs, rest) = bytes.as_chunks::<N>();
    let (own, later) = out.split_at_mut(TILE_ROWS * size_of_val(runs));
    own.as_chunks_mut::<N>().0.chunks_mut(TILE_ROWS).zip(runs).for_each(|(lanes, run)| lanes[lane] = *run);
    (rest, later)
}
