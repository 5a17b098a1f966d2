//! Makes values from the keys that hold them, as MLA's do.
//!
//! The cache has only the keys' layout. A query block transposes each KV tile once, while scoring has it in the L2
//! cache, and all its passes read the result. The codes and scales are copied as they are, so the bits are those of a
//! cache that stored the values.

use std::array::from_fn;

use bytemuck::cast;

use super::cache::Part;
use crate::simd::{LANES, Simd, vectorized};

/// A quarter of a vector, within which [`Simd::interleave_low`] works.
type Quarter = [u32; 4];

/// Fills `values` in `value_page` from the leading squares of `keys` in `key_page`.
///
/// # Safety
/// Each page has its part, and nothing else writes the keys or uses the values meanwhile.
pub unsafe fn values_from_keys<S: Simd>(s: S, keys: Part, key_page: *const u8, values: Part, value_page: *mut u8) {
    let format = keys.format;
    assert!(values.format == format && values.size <= keys.size);
    let from = keys.square(format, key_page, 0);
    let to = values.square(format, value_page, 0);
    let quarters = values.lines_bytes() / size_of::<Quarter>();
    // SAFETY: the values have that many bytes of lines and a row of scales for each block, and the keys no fewer.
    unsafe {
        let key_lines = std::slice::from_raw_parts(from.lines.cast(), quarters);
        let value_lines = std::slice::from_raw_parts_mut(to.lines.cast_mut().cast(), quarters);
        if format.is_float() {
            vectorized!(s, transpose::<S, 8>(s, key_lines, value_lines));
        } else {
            vectorized!(s, transpose::<S, 16>(s, key_lines, value_lines));
            from.scales.copy_to_nonoverlapping(to.scales.cast_mut(), values.size / format.block_len());
        }
    }
}

/// Transposes squares whose elements go `N` to a [`Quarter`].
///
/// A square of bytes is one block of `N` × `N`, and a square of F16s is four. Each quarter of `N` vectors takes a block,
/// which log₂ `N` perfect shuffles transpose (Stone, 1971).
#[inline(always)]
fn transpose<S: Simd, const N: usize>(s: S, from: &[Quarter], to: &mut [Quarter]) {
    // Both the bytes in an element and the quarters in a line.
    let bytes = LANES / N;
    let blocks = from.len() / N;
    for first in (0..blocks).step_by(4) {
        let mut sources = [0; 4];
        let mut targets = [0; 4];
        for quarter in 0..4 {
            // Spare quarters repeat the last block.
            let block = (first + quarter).min(blocks - 1);
            let square = block / (bytes * bytes) * LANES * bytes;
            let row = block / bytes % bytes;
            let column = block % bytes;
            sources[quarter] = square + row * LANES + column;
            targets[quarter] = square + column * LANES + row;
        }
        let len = (N - 1) * bytes + 1;
        let sources = sources.map(|start| &from[start..][..len]);
        let mut lines = [s.word(0); N];
        for line in 0..N {
            let quarters: [Quarter; 4] = from_fn(|quarter| sources[quarter][line * bytes]);
            lines[line] = s.load_words(&cast(quarters));
        }
        for _ in 0..N.ilog2() {
            let before = lines;
            for line in 0..N / 2 {
                lines[2 * line] = s.interleave_low(before[line], before[line + N / 2], bytes);
                lines[2 * line + 1] = s.interleave_high(before[line], before[line + N / 2], bytes);
            }
        }
        for (quarter, start) in targets.into_iter().enumerate() {
            let target = &mut to[start..][..len];
            for line in 0..N {
                target[line * bytes] = cast::<_, [Quarter; 4]>(s.to_words(lines[line]))[quarter];
            }
        }
    }
}
