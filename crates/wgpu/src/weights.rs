//! The layout of weights on the device, which every format reads in aligned, coalesced words.
//!
//! Where a block is not whole words, its odd bytes are its scale. A row is the bodies of its blocks, and then those
//! scales. The rows of a *tile* are interleaved word by word, so that neighbouring threads take a row each. No bit is
//! interpreted on the way.

use ingle_quant::Format;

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

/// Fills `tile` from its encoded rows.
pub fn pack_tile<'a>(format: Format, rows: impl Iterator<Item = &'a [u8]>, tile: &mut [u8]) {
    let blocks = Blocks::of(format);
    let mut arranged = vec![0; tile.len() / TILE_ROWS];
    let lines = tile.as_chunks_mut::<4>().0.as_chunks_mut::<TILE_ROWS>().0;
    for (index, row) in rows.enumerate() {
        blocks.arrange(row, &mut arranged);
        for (line, word) in lines.iter_mut().zip(arranged.as_chunks().0) {
            line[index] = *word;
        }
    }
}
