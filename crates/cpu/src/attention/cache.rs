//! The paged KV cache.
//!
//! A page holds 16 positions of all its layers and heads. A head has a *part* for its keys and one for its values. A
//! part has a *square* for each 16 elements of the head, and a square has 16 *lines*: of keys, one element of each
//! position; of values, 16 elements of one position. Q4_0 keeps a block's two squares in the two halves of the same
//! bytes. A quantized part ends with each block's scales, one for each position.

use ingle_graph::{CacheShape, Error, PAGE_TOKENS, Store};
use ingle_quant::Format;

use crate::{
    memory::Entries,
    simd::{LANES, Simd},
};

const _: () = assert!(PAGE_TOKENS == LANES);

const SMALL_PAGE: usize = 4096;

/// The pages of one store.
pub struct KvCache {
    /// The shape of each of the graph's layers that is in the store, and where it starts in a page.
    layers: Vec<Option<(CacheShape, usize)>>,
    pub pages: Entries,
}

/// The keys or the values of one head of one layer, in any page.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pages: &'a [*mut u8],
    offset: usize,
    is_keys: bool,
    pub format: Format,
    pub size: usize,
}

/// The size of a part: whole cache lines, with its head padded to whole vectors.
fn part_bytes(format: Format, size: usize) -> usize {
    (PAGE_TOKENS * format.row_bytes(size.next_multiple_of(LANES))).next_multiple_of(64)
}

fn head_bytes(shape: CacheShape) -> usize {
    part_bytes(shape.types.keys, shape.head_size) + part_bytes(shape.types.values, shape.head_size)
}

impl KvCache {
    pub fn new(shapes: &[CacheShape], store: Store) -> Self {
        let mut bytes = 0;
        let mut layers = Vec::new();
        for &shape in shapes {
            if shape.store == store {
                layers.push(Some((shape, bytes)));
                bytes += shape.heads * head_bytes(shape);
            } else {
                layers.push(None);
            }
        }
        // An odd number of 4 kB, or one head's parts of all pages would compete for the same sets of the L2 cache.
        let page_bytes = if bytes == 0 { 0 } else { (bytes.div_ceil(SMALL_PAGE) | 1) * SMALL_PAGE };
        Self { layers, pages: Entries::new(page_bytes, "the KV cache") }
    }

    /// The keys and the values of one KV head.
    pub fn head(&self, layer: usize, head: usize) -> [Part<'_>; 2] {
        let (shape @ CacheShape { heads, head_size: size, types, .. }, start) =
            self.layers[layer].expect("it is in the store");
        assert!(head < heads);
        let offset = start + head * head_bytes(shape);
        let keys = Part { pages: self.pages.starts(), offset, is_keys: true, format: types.keys, size };
        [keys, Part { offset: offset + part_bytes(types.keys, size), is_keys: false, format: types.values, ..keys }]
    }

    /// Each part and place, with where it lies in a saved page.
    fn saved(&self) -> impl Iterator<Item = (Part<'_>, usize, std::ops::Range<usize>)> {
        let parts = self.layers.iter().enumerate().flat_map(move |(layer, placed)| {
            let heads = placed.map_or(0, |(shape, _)| shape.heads);
            (0..2).flat_map(move |side| (0..heads).map(move |head| self.head(layer, head)[side]))
        });
        let places = (0..PAGE_TOKENS).flat_map(move |place| parts.clone().map(move |part| (part, place)));
        places.scan(0, |end, (part, place)| {
            let start = std::mem::replace(end, *end + part.format.row_bytes(part.size));
            Some((part, place, start..*end))
        })
    }

    pub fn save_page(&mut self, page: usize, out: &mut [u8]) -> Result<(), Error> {
        self.pages.grow_to(page + 1)?;
        for (part, place, range) in self.saved() {
            let row = &mut out[range];
            // SAFETY: `pieces` stays within the part, and nothing else uses the cache meanwhile.
            part.pieces(page, place, |at, stored, len| unsafe {
                stored.copy_to_nonoverlapping(row[at..at + len].as_mut_ptr(), len)
            });
        }
        Ok(())
    }

    pub fn load_page(&mut self, page: usize, bytes: &[u8]) -> Result<(), Error> {
        self.pages.grow_to(page + 1)?;
        // SAFETY: nothing else uses the cache meanwhile.
        self.saved().for_each(|(part, place, range)| unsafe { part.write(page, place, &bytes[range]) });
        Ok(())
    }
}

/// Where a square lies.
#[derive(Clone, Copy)]
pub struct Square {
    pub lines: *const u8,
    /// The scales of a quantized square, one for each position.
    pub scales: *const [u16; LANES],
    is_second: bool,
}

impl Square {
    /// Loads one line of the square, without its scales.
    ///
    /// # Safety
    /// The square is in its part, whose `format` should be a constant, and `index` is below 16.
    #[inline(always)]
    pub unsafe fn line<S: Simd>(self, s: S, format: Format, index: usize) -> S::F {
        // SAFETY: as the caller promises.
        unsafe {
            let bytes = || &*self.lines.cast::<[u8; LANES]>().add(index);
            match format {
                Format::Q8_0 => s.to_float(s.load_i8(bytes())),
                Format::Q4_0 => {
                    let codes = s.field(s.load_u8(bytes()), if self.is_second { 4 } else { 0 }, 4);
                    s.to_float(s.add_words(codes, s.word(8_u32.wrapping_neg())))
                }
                _ => s.load_f16(&*self.lines.cast::<[u16; LANES]>().add(index)),
            }
        }
    }
}

impl Part<'_> {
    #[inline(always)]
    pub fn squares(self) -> usize {
        self.size.div_ceil(LANES)
    }

    /// Where one square of a page lies. Kernels pass the part's `format` as a constant.
    #[inline(always)]
    pub fn square(self, format: Format, page: usize, index: usize) -> Square {
        let start = self.pages[page].wrapping_add(self.offset).cast_const();
        let before = |index: usize| match format {
            Format::Q8_0 => index,
            Format::Q4_0 => index / 2,
            _ => 2 * index,
        };
        let [lines, end] = [index, self.squares()].map(|index| start.wrapping_add(before(index) * LANES * LANES));
        Square { lines, scales: end.cast::<[u16; LANES]>().wrapping_add(index / 2), is_second: index % 2 == 1 }
    }

    /// Calls `visit(at, stored, len)` for each piece of a position's encoded row, with where that is stored.
    #[inline(always)]
    fn pieces(self, page: usize, place: usize, mut visit: impl FnMut(usize, *mut u8, usize)) {
        assert!(place < PAGE_TOKENS);
        let mut at = 0;
        for index in 0..self.squares() {
            let square = self.square(self.format, page, index);
            if !self.format.is_float() && !square.is_second {
                visit(at, square.scales.cast::<u16>().cast_mut().wrapping_add(place).cast(), 2);
                at += 2;
            }
            // Each arm has constant lengths.
            macro_rules! units {
                ($unit:literal, $count:expr) => {{
                    let stored =
                        |line: usize, lane: usize| square.lines.cast_mut().wrapping_add((line * LANES + lane) * $unit);
                    match (self.is_keys, $count) {
                        (true, count) => {
                            (0..count).for_each(|line| visit(at + line * $unit, stored(line, place), $unit))
                        }
                        (false, LANES) => visit(at, stored(place, 0), LANES * $unit),
                        (false, count) => visit(at, stored(place, 0), count * $unit),
                    }
                    at += LANES * $unit;
                }};
            }
            if self.format.is_float() {
                units!(2, LANES.min(self.size - index * LANES));
            } else if self.format == Format::Q8_0 || !square.is_second {
                units!(1, LANES);
            }
        }
    }

    /// Stores one position's encoded row.
    ///
    /// # Safety
    /// Nothing else uses that position of this part meanwhile.
    #[inline(always)]
    pub unsafe fn write(self, page: usize, place: usize, row: &[u8]) {
        // SAFETY: `pieces` stays within the part, at a position that the caller has alone.
        self.pieces(page, place, |at, stored, len| unsafe {
            stored.copy_from_nonoverlapping(row[at..at + len].as_ptr(), len)
        });
    }
}
