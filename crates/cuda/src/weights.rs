//! The layout of weights on the GPU: in the order of tensor cores' fragments, so that wide, coalesced loads feed them
//! with no shared memory. No bit is interpreted on the way.
//!
//! A row is cut into *pieces* of whole blocks, and the last is filled up with zeros. A *tile* of 16 rows holds piece
//! after piece. Four lanes, the *places*, share two neighbouring rows. Each block has a *stripe* of bytes, its codes,
//! that is dealt out to the places. The rest is its *header*, which all four read.
//!
//! A tile's piece has first the stripes: for each of the 32 lanes, a word of its first row and a word of its second in
//! turn. Then it has the headers: for each of the 8 pairs of rows, the first row's and then the second's. In both parts
//! the readers are interleaved 16 bytes at a time, and what is left over by 8 bytes and then 4.

use std::{ops::Range, sync::OnceLock};

use ingle_quant::Format;

/// The rows in a tile: those of an `mma`.
pub const TILE_ROWS: usize = 16;
const PLACES: usize = 4;

/// How a format's rows are cut up.
pub struct Cut {
    /// The weights in a block. Floats come in blocks of 16.
    pub block_len: usize,
    pub block_bytes: usize,
    /// The weights in a piece: enough for a lane to have several loads under way.
    pub piece_len: usize,
    /// The bytes of a block that are dealt out.
    pub stripe: Range<usize>,
    /// How many of those a place is dealt at a time: the bytes that hold four neighbouring weights.
    pub grain: usize,
}

impl Cut {
    pub fn of(format: Format) -> Self {
        use Format::*;
        let (stripe, grain) = match format {
            F32 => (0..64, 16),
            F16 | BF16 => (0..32, 8),
            Q2_0 => (2..18, 1),
            Q4_0 | IQ4_NL => (2..18, 4),
            Q4_1 => (4..20, 4),
            Q5_0 => (6..22, 4),
            Q5_1 => (8..24, 4),
            Q8_0 => (2..34, 4),
            MXFP4 => (1..17, 4),
            Q2_K => (16..80, 4),
            Q3_K => (0..96, 4),
            Q4_K => (16..144, 4),
            Q5_K => (16..176, 4),
            Q6_K => (0..192, 4),
            TQ1_0 => (0..48, 4),
            TQ2_0 => (0..64, 4),
            IQ4_XS => (8..136, 4),
            IQ3_XXS | IQ3_S => (2..66, 1),
            // Two places need the same bytes.
            Q1_0 | IQ1_S | IQ1_M | IQ2_XXS | IQ2_XS | IQ2_S | NVFP4 => (0..0, 4),
        };
        let block_len = format.block_len().max(16);
        let piece_len = if format.is_float() { 64 } else { block_len.max(128) };
        Self { block_len, block_bytes: format.row_bytes(block_len), piece_len, stripe, grain }
    }

    /// The pieces in a row of so many `columns`.
    pub fn pieces(&self, columns: usize) -> usize {
        columns.div_ceil(self.piece_len)
    }

    /// The size of one row's piece.
    pub fn piece_bytes(&self) -> usize {
        self.piece_len / self.block_len * self.block_bytes
    }

    /// Where a byte of a row's piece lies in the tile's.
    fn place(&self, row: usize, byte: usize) -> usize {
        let blocks = self.piece_len / self.block_len;
        let block = byte / self.block_bytes;
        let at = byte % self.block_bytes;
        let lane_bytes = 2 * blocks * self.stripe.len() / PLACES;
        if self.stripe.contains(&at) {
            let dealt = block * self.stripe.len() + at - self.stripe.start;
            let lane = row / 2 * PLACES + dealt / self.grain % PLACES;
            let own = dealt / (self.grain * PLACES) * self.grain + dealt % self.grain;
            return interleaved(lane, 32, (2 * (own / 4) + row % 2) * 4 + own % 4, lane_bytes);
        }
        let header_bytes = self.block_bytes - self.stripe.len();
        let in_header = if at < self.stripe.start { at } else { at - self.stripe.len() };
        let own = (row % 2 * blocks + block) * header_bytes + in_header;
        32 * lane_bytes + interleaved(row / 2, TILE_ROWS / 2, own, 2 * blocks * header_bytes)
    }
}

/// Where one of a reader's `len` bytes lies, among those of so many `readers`.
fn interleaved(reader: usize, readers: usize, byte: usize, len: usize) -> usize {
    let width = [16, 8, 4].into_iter().find(|width| byte < len / width * width).expect("a reader has whole words");
    byte / width * width * readers + reader * width + byte % width
}

/// Fills `tile` from its encoded rows.
pub fn pack_tile<'a>(format: Format, rows: impl Iterator<Item = &'a [u8]>, tile: &mut [u8]) {
    let cut = Cut::of(format);
    // The widest moves that no boundary divides.
    match cut.block_bytes | cut.stripe.start | cut.stripe.end | cut.grain {
        sizes if sizes % 4 == 0 => scatter::<4>(format, rows, tile),
        sizes if sizes % 2 == 0 => scatter::<2>(format, rows, tile),
        _ => scatter::<1>(format, rows, tile),
    }
}

/// For each row of a tile, where each byte of its piece goes.
fn places(format: Format) -> &'static [Vec<u16>] {
    static TABLES: [OnceLock<Vec<Vec<u16>>>; Format::ALL.len()] = [const { OnceLock::new() }; _];
    let index = Format::ALL.iter().position(|&own| own == format).expect("every format is listed");
    TABLES[index].get_or_init(|| {
        let cut = Cut::of(format);
        let of_row = |row| (0..cut.piece_bytes()).map(|byte| cut.place(row, byte) as u16).collect();
        (0..TILE_ROWS).map(of_row).collect()
    })
}

fn scatter<'a, const WIDTH: usize>(format: Format, rows: impl Iterator<Item = &'a [u8]>, tile: &mut [u8]) {
    tile.fill(0);
    for (row, places) in rows.zip(places(format)) {
        for (piece, out) in row.chunks(places.len()).zip(tile.chunks_mut(TILE_ROWS * places.len())) {
            let (whole, rest) = piece.as_chunks::<WIDTH>();
            for (bytes, &place) in whole.iter().zip(places.iter().step_by(WIDTH)) {
                out[place as usize..][..WIDTH].copy_from_slice(bytes);
            }
            // An odd number of F16s ends in half a word.
            for (&byte, &place) in rest.iter().zip(&places[size_of_val(whole)..]) {
                out[place as usize] = byte;
            }
        }
    }
}
