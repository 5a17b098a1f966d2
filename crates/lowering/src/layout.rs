//! How a back end arranges weights, queries and KV cache pages in its device's memory.

use ingle_graph::CacheShape;
use ingle_quant::Format;

/// Bytes of one cached position that lie together, both in a saved page and on a device.
pub struct PageRun {
    /// The position's place in its page.
    pub slot: usize,
    /// Where the run starts among the layer's saved bytes for that position.
    pub saved: usize,
    /// Where the run starts in the layer's page on the device.
    pub on_device: usize,
    /// The run's length.
    pub bytes: usize,
}

/// The layouts that a back end's kernels read. Bytes are only moved, and never interpreted.
pub trait Layout {
    /// The rows of a matrix that are interleaved into one *tile*.
    const TILE_ROWS: usize;

    /// The bytes that a row of weights takes in a tile, with its padding.
    fn row_bytes(format: Format, columns: usize) -> usize;

    /// Fills `tile` from [`Self::TILE_ROWS`] encoded rows.
    fn pack_tile<'a>(format: Format, rows: impl Iterator<Item = &'a [u8]>, tile: &mut [u8]);

    /// The size of a query head, as attention's kernels read it.
    fn query_bytes(key_size: usize) -> usize;

    /// The size of one layer's part of a KV cache page.
    fn page_bytes(shape: CacheShape) -> usize;

    /// Calls `visit` for runs that together are all of a layer's part of a saved page.
    fn for_each_run(shape: CacheShape, visit: impl FnMut(PageRun));
}
