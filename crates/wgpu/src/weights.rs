//! Takes weights onto the device, still quantized, in a layout that every format reads in aligned, coalesced words.
//!
//! Where a block is not whole words, its odd bytes are its scale. A row is the bodies of its blocks, and then those
//! scales. The rows of a *tile* are interleaved word by word, so that neighbouring threads take a row each. No bit is
//! interpreted on the way.

use std::ops::Range;

use ingle_graph::{Error, Graph, Weight};
use ingle_lowering::{StackedWeights, pack_on_threads};
use ingle_quant::Format;

use crate::{
    commands::{Commands, TRANSFER_BYTES},
    device::Buffer,
};

pub const TILE_ROWS: usize = 16;

/// A format's blocks on the device. Floats come in blocks of 32.
#[derive(Clone, Copy)]
pub struct Blocks {
    pub len: usize,
    /// The bytes of a block that stay together.
    pub body: usize,
    /// The bytes of the scale that is kept apart.
    pub scale: usize,
    is_scale_last: bool,
}

impl Blocks {
    pub fn of(format: Format) -> Self {
        let len = format.block_len().max(32);
        let bytes = format.row_bytes(len);
        let is_scale_last = matches!(format, Format::Q3_K | Format::Q6_K | Format::TQ1_0 | Format::TQ2_0);
        Self { len, body: bytes / 4 * 4, scale: bytes % 4, is_scale_last }
    }

    pub fn row_words(self, columns: usize) -> usize {
        (columns.div_ceil(self.len) * (self.body + self.scale)).div_ceil(4)
    }

    /// Where a byte of a stored row of `columns` elements lies on the device.
    pub fn place(self, columns: usize, byte: usize) -> usize {
        let block = byte / (self.body + self.scale);
        let within = byte % (self.body + self.scale);
        let within = if self.is_scale_last { within } else { (within + self.body) % (self.body + self.scale) };
        match within.checked_sub(self.body) {
            None => block * self.body + within,
            Some(within) => columns / self.len * self.body + block * self.scale + within,
        }
    }

    /// Moves all of a row's bytes to their [`Self::place`].
    fn arrange(self, row: &[u8], out: &mut [u8]) {
        if self.scale == 0 {
            return out[..row.len()].copy_from_slice(row);
        }
        let blocks = row.chunks_exact(self.body + self.scale);
        let (bodies, scales) = out.split_at_mut(blocks.len() * self.body);
        let (body_start, scale_start) = if self.is_scale_last { (0, self.body) } else { (self.scale, 0) };
        for ((block, body), scale) in blocks.zip(bodies.chunks_mut(self.body)).zip(scales.chunks_mut(self.scale)) {
            body.copy_from_slice(&block[body_start..][..self.body]);
            scale.copy_from_slice(&block[scale_start..][..self.scale]);
        }
    }
}

/// [`StackedWeights`], packed on the device.
pub struct PackedWeights {
    members: StackedWeights,
    pub format: Format,
    pub columns: usize,
    pub matrices: usize,
    pub row_words: usize,
    pub shards: Vec<Shard>,
}

/// As many rows of every matrix as one binding holds.
pub struct Shard {
    pub rows: Range<usize>,
    pub buffer: Buffer,
}

/// The size of one tile of every matrix, which is the least that a shard holds.
pub fn least_shard_bytes(weight: &Weight) -> usize {
    weight.matrices.len() * TILE_ROWS * 4 * Blocks::of(weight.format).row_words(weight.columns)
}

impl PackedWeights {
    pub fn new(commands: &mut Commands, graph: &Graph, members: StackedWeights) -> Result<Self, Error> {
        let first = &graph.weights[members.weights[0].0];
        let rows = members.rows(graph);
        let least = least_shard_bytes(first);
        let device = commands.device.clone();
        let shard_rows = (device.binding_limit / least).min(device.grid_limit).saturating_mul(TILE_ROWS);
        let mut stack = Self {
            members: members.clone(),
            format: first.format,
            columns: first.columns,
            matrices: first.matrices.len(),
            row_words: Blocks::of(first.format).row_words(first.columns),
            shards: Vec::new(),
        };
        for start in (0..rows).step_by(shard_rows) {
            let rows = start..rows.min(start + shard_rows);
            let buffer = device.buffer("the weights", rows.len().div_ceil(TILE_ROWS) * least)?;
            let shard = Shard { rows, buffer };
            stack.fill(commands, graph, &shard)?;
            stack.shards.push(shard);
        }
        members.release(graph);
        Ok(stack)
    }

    fn fill(&self, commands: &mut Commands, graph: &Graph, shard: &Shard) -> Result<(), Error> {
        let tile_words = TILE_ROWS * self.row_words;
        let tiles = shard.buffer.bytes / 4 / tile_words;
        let together = (TRANSFER_BYTES / 4 / tile_words).max(1);
        let mut words = Vec::new();
        for first in (0..tiles).step_by(together) {
            let count = together.min(tiles - first);
            words.resize(count * tile_words, 0);
            pack_on_threads(&mut words, tile_words, |skipped, out| self.pack(graph, &shard.rows, first + skipped, out));
            commands
                .upload(shard.buffer.part(4 * first * tile_words, 4 * words.len()), bytemuck::cast_slice(&words))?;
        }
        Ok(())
    }

    /// Fills `out` with a shard's tiles from `first` on. A matrix's last tile repeats its last row.
    fn pack(&self, graph: &Graph, rows: &Range<usize>, first: usize, out: &mut [u32]) {
        let tiles = rows.len().div_ceil(TILE_ROWS);
        let blocks = Blocks::of(self.format);
        let mut arranged = vec![0_u32; TILE_ROWS * self.row_words];
        for (out, tile) in out.chunks_mut(arranged.len()).zip(first..) {
            for (words, row) in arranged.chunks_mut(self.row_words).zip(rows.start + tile % tiles * TILE_ROWS..) {
                let stored = self.members.row(graph, tile / tiles, row.min(rows.end - 1));
                blocks.arrange(stored, bytemuck::cast_slice_mut(words));
            }
            for (word, line) in out.as_chunks_mut::<TILE_ROWS>().0.iter_mut().enumerate() {
                *line = std::array::from_fn(|row| arranged[row * self.row_words + word]);
            }
        }
    }
}
