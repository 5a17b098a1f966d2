//! The layout of weights on the GPU, which every format reads in wide, coalesced loads.
//!
//! A row is cut into *pieces* of whole blocks, and the last is filled up with zeros. A *tile* of rows holds piece after
//! piece. Within one, its rows are interleaved 16 bytes at a time, and what is left over by four bytes and then two. So
//! neighbouring threads take a row each. No bit is interpreted on the way.

use ingle_quant::Format;

/// The rows in a tile: one for each lane of a warp.
pub const TILE_ROWS: usize = 32;

/// The weights in a format's block. Floats come in blocks of 32.
pub fn block_len(format: Format) -> usize {
    format.block_len().max(32)
}

/// The weights in a piece: enough for a thread to have several loads under way.
pub fn piece_len(format: Format) -> usize {
    if format.is_float() { block_len(format) } else { format.block_len().max(128) }
}

/// The columns of a row, with its padding.
pub fn padded_columns(format: Format, columns: usize) -> usize {
    columns.next_multiple_of(piece_len(format))
}

/// Fills `tile` from its encoded rows.
pub fn pack_tile<'a>(format: Format, rows: impl Iterator<Item = &'a [u8]>, tile: &mut [u8]) {
    let piece_bytes = format.row_bytes(piece_len(format));
    let mut padded = vec![0; tile.len() / TILE_ROWS];
    for (lane, row) in rows.enumerate() {
        padded[..row.len()].copy_from_slice(row);
        for (piece, out) in padded.chunks(piece_bytes).zip(tile.chunks_mut(TILE_ROWS * piece_bytes)) {
            let (piece, out) = interleave::<16>(piece, lane, out);
            let (piece, out) = interleave::<4>(piece, lane, out);
            interleave::<2>(piece, lane, out);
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
