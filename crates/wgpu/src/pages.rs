//! The layout of one layer's part of a KV cache page, on the device.
//!
//! Each head has its 16 keys and then its 16 values. One of them is a *line*: its codes, then its scales, in *units*
//! of eight bytes. Keys are interleaved unit by unit, since a thread scores each; a value's units lie together, since
//! a thread sums each.

use ingle_graph::{CacheShape, PAGE_TOKENS};
use ingle_quant::Format;

use crate::weights::Blocks;

const UNIT_BYTES: usize = 8;

/// The sizes of a cached key and of a cached value, in units.
pub struct LineUnits {
    pub key_units: usize,
    pub value_units: usize,
}

pub fn line_units(shape: CacheShape) -> LineUnits {
    let units = |format: Format| format.row_bytes(shape.head_size).div_ceil(UNIT_BYTES);
    LineUnits { key_units: units(shape.types.keys), value_units: units(shape.types.values) }
}

pub fn page_bytes(shape: CacheShape) -> usize {
    let LineUnits { key_units, value_units } = line_units(shape);
    shape.heads * PAGE_TOKENS * (key_units + value_units) * UNIT_BYTES
}

/// Calls `visit` for every two bytes of a layer, with their place in a saved page and on the device. The layer's bytes
/// for one position come `stride` after those for the one before.
pub fn for_each_pair(shape: CacheShape, stride: usize, mut visit: impl FnMut(usize, usize)) {
    let LineUnits { key_units, value_units } = line_units(shape);
    let mut saved_start = 0;
    for (format, first_unit, slot_units, unit_stride) in
        [(shape.types.keys, 0, 1, PAGE_TOKENS), (shape.types.values, PAGE_TOKENS * key_units, value_units, 1)]
    {
        let blocks = Blocks::of(format);
        let bytes = format.row_bytes(shape.head_size);
        for byte in (0..bytes).step_by(2) {
            let place = blocks.place(shape.head_size, byte);
            for head in 0..shape.heads {
                let unit =
                    head * PAGE_TOKENS * (key_units + value_units) + first_unit + place / UNIT_BYTES * unit_stride;
                for slot in 0..PAGE_TOKENS {
                    let saved = slot * stride + saved_start + head * bytes + byte;
                    visit(saved, (unit + slot * slot_units) * UNIT_BYTES + place % UNIT_BYTES);
                }
            }
        }
        saved_start += shape.heads * bytes;
    }
}
