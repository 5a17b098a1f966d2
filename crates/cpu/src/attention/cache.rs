//! The paged cache of keys and values.
//!
//! A page holds 16 positions of every layer and head. A head has a *part* for its keys and one for its values. A part
//! is *lines* of 16 numbers: of keys, one number of each position; of values, 16 neighbours of one position. A
//! quantized part ends with a line of scales, one for each position, for every block of the head.

use ingle_graph::{CacheShape, Error, PAGE_TOKENS};
use ingle_quant::Format;

use crate::{
    memory::Buffer,
    simd::{LANES, Simd},
};

const _: () = assert!(PAGE_TOKENS == LANES);

/// Numbers that share a scale.
pub const BLOCK: usize = 32;
/// The cache grows by about this many bytes at a time.
const GROWTH: usize = 64 << 20;
const SMALL_PAGE: usize = 4096;

pub struct Cache {
    /// Each layer's shape, and where it starts in a page.
    layers: Vec<(CacheShape, usize)>,
    page_bytes: usize,
    pages: Vec<*mut u8>,
    buffers: Vec<Buffer<u8>>,
}

// SAFETY: the pointers lead into `buffers`, which the cache owns, and every write through them is unsafe.
unsafe impl Send for Cache {}
// SAFETY: as above.
unsafe impl Sync for Cache {}

/// The keys or the values of one head of one layer, in any page.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pages: &'a [*mut u8],
    offset: usize,
    is_keys: bool,
    pub format: Format,
    pub size: usize,
}

/// A part in whole cache lines, with its head padded to whole vectors.
fn part_bytes(format: Format, size: usize) -> usize {
    (PAGE_TOKENS * format.row_bytes(size.next_multiple_of(LANES))).next_multiple_of(64)
}

fn head_bytes(shape: CacheShape) -> usize {
    part_bytes(shape.types.keys, shape.head_size) + part_bytes(shape.types.values, shape.head_size)
}

impl Cache {
    pub fn new(shapes: &[CacheShape]) -> Self {
        let mut bytes = 0;
        let mut place = |&shape: &CacheShape| {
            bytes += shape.heads * head_bytes(shape);
            (shape, bytes - shape.heads * head_bytes(shape))
        };
        let layers = shapes.iter().map(&mut place).collect();
        // An odd number of 4 kB, or one head's parts of all pages would compete for the same sets of the L2 cache.
        let page_bytes = (bytes.div_ceil(SMALL_PAGE) | 1) * SMALL_PAGE;
        Self { layers, page_bytes, pages: Vec::new(), buffers: Vec::new() }
    }

    pub fn grow_to(&mut self, pages: usize) -> Result<(), Error> {
        while self.pages.len() < pages {
            let count = GROWTH.div_ceil(self.page_bytes);
            let mut buffer: Buffer<u8> = Buffer::new(count * self.page_bytes, "the attention cache")?;
            self.pages.extend(buffer.chunks_mut(self.page_bytes).map(<[u8]>::as_mut_ptr));
            self.buffers.push(buffer);
        }
        Ok(())
    }

    /// The keys and the values.
    pub fn head(&self, layer: usize, head: usize) -> [Part<'_>; 2] {
        let (shape @ CacheShape { heads, head_size: size, types }, start) = self.layers[layer];
        assert!(head < heads);
        let offset = start + head * head_bytes(shape);
        let keys = Part { pages: &self.pages, offset, is_keys: true, format: types.keys, size };
        [keys, Part { offset: offset + part_bytes(types.keys, size), is_keys: false, format: types.values, ..keys }]
    }

    pub fn copy_page(&mut self, from: usize, to: usize) -> Result<(), Error> {
        self.grow_to(from.max(to) + 1)?;
        // SAFETY: both are whole pages, and nothing else uses the cache meanwhile.
        unsafe { self.pages[from].copy_to(self.pages[to], self.page_bytes) };
        Ok(())
    }

    /// Each part and place, with where it lies in a saved page.
    fn saved(&self) -> impl Iterator<Item = (Part<'_>, usize, std::ops::Range<usize>)> {
        let parts = self.layers.iter().enumerate().flat_map(move |(layer, (shape, _))| {
            (0..2).flat_map(move |side| (0..shape.heads).map(move |head| self.head(layer, head)[side]))
        });
        let places = (0..PAGE_TOKENS).flat_map(move |place| parts.clone().map(move |part| (part, place)));
        places.scan(0, |end, (part, place)| {
            let start = std::mem::replace(end, *end + part.format.row_bytes(part.size));
            Some((part, place, start..*end))
        })
    }

    pub fn save_page(&mut self, page: usize, out: &mut [u8]) {
        for (part, place, range) in self.saved() {
            let row = &mut out[range];
            // SAFETY: `pieces` stays within the part, and nothing else uses the cache meanwhile.
            part.pieces(page, place, |at, stored, len| unsafe {
                stored.copy_to_nonoverlapping(row[at..at + len].as_mut_ptr(), len)
            });
        }
    }

    pub fn load_page(&mut self, page: usize, bytes: &[u8]) -> Result<(), Error> {
        self.grow_to(page + 1)?;
        // SAFETY: nothing else uses the cache meanwhile.
        self.saved().for_each(|(part, place, range)| unsafe { part.write(page, place, &bytes[range]) });
        Ok(())
    }
}

impl Part<'_> {
    /// Lines in one position's value.
    #[inline(always)]
    pub fn vectors(self) -> usize {
        self.size.div_ceil(LANES)
    }

    #[inline(always)]
    pub fn start(self, page: usize) -> *const u8 {
        self.pages[page].wrapping_add(self.offset)
    }

    /// The scales of one of the head's blocks, in a quantized part.
    #[inline(always)]
    pub fn scales(self, page: usize, block: usize) -> *const [u16; LANES] {
        let codes = self.size / BLOCK * (self.format.block_bytes() - 2) * PAGE_TOKENS;
        self.start(page).wrapping_add(codes).cast::<[u16; LANES]>().wrapping_add(block)
    }

    /// Calls `visit(at, stored, len)` for each piece of a position's encoded row, with where that is stored.
    #[inline(always)]
    fn pieces(self, page: usize, place: usize, mut visit: impl FnMut(usize, *mut u8, usize)) {
        assert!(place < PAGE_TOKENS);
        let stored = |offset: usize| self.start(page).cast_mut().wrapping_add(offset);
        if self.format.is_float() {
            return match self.is_keys {
                true => (0..self.size).for_each(|index| visit(2 * index, stored(2 * (index * LANES + place)), 2)),
                false => visit(0, stored(2 * place * self.vectors() * LANES), 2 * self.size),
            };
        }
        let (blocks, codes) = (self.size / BLOCK, self.format.block_bytes() - 2);
        for block in 0..blocks {
            let at = block * (2 + codes);
            visit(at, self.scales(page, block).cast::<u16>().cast_mut().wrapping_add(place).cast(), 2);
            match self.is_keys {
                true => {
                    (0..codes).for_each(|code| visit(at + 2 + code, stored((block * codes + code) * LANES + place), 1))
                }
                false => visit(at + 2, stored((place * blocks + block) * codes), codes),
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

/// A line of the part at `start`, before its scales. Q4_0 keeps it with the line `apart` after it, which is the other
/// half of a block, in the high halves of the same bytes.
///
/// # Safety
/// The part has that line, and is of that `format`, which should be a constant.
#[inline(always)]
pub unsafe fn line<S: Simd>(s: S, format: Format, start: *const u8, index: usize, apart: usize) -> S::F {
    // SAFETY: as the caller promises.
    unsafe {
        let bytes = |index: usize| &*start.cast::<[u8; LANES]>().add(index);
        match format {
            Format::Q8_0 => s.to_float(s.load_i8(bytes(index))),
            Format::Q4_0 => {
                let pair = s.load_u8(bytes(index / (2 * apart) * apart + index % apart));
                s.to_float(s.add_words(s.field(pair, index / apart % 2 * 4, 4), s.word(8_u32.wrapping_neg())))
            }
            _ => s.load_f16(&*start.cast::<[u16; LANES]>().add(index)),
        }
    }
}
