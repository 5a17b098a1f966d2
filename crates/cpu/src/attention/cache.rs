//! The paged F16 cache of keys and values.
//!
//! A page holds 16 positions of every layer and head. A head's part is its keys, transposed so that a position is a
//! lane, then its values, position by position. Both are padded to whole vectors.

use ingle_graph::{CacheShape, Error, PAGE_TOKENS};

use crate::{
    memory::Buffer,
    simd::{LANES, Simd},
};

const _: () = assert!(PAGE_TOKENS == LANES);

/// Sixteen F16s.
pub type Line = [u16; LANES];

/// The cache grows by about this many bytes at a time.
const GROWTH: usize = 64 << 20;
/// Lines in 4 kB.
const SMALL_PAGE: usize = 4096 / size_of::<Line>();

pub struct Cache {
    /// Where each layer starts in a page.
    layers: Vec<usize>,
    page_lines: usize,
    pages: Vec<*mut Line>,
    buffers: Vec<Buffer<Line>>,
}

// SAFETY: the pointers lead into `buffers`, which the cache owns, and every write through them is unsafe.
unsafe impl Send for Cache {}
// SAFETY: as above.
unsafe impl Sync for Cache {}

/// One head of one layer, in any page.
#[derive(Clone, Copy)]
pub struct Head<'a> {
    cache: &'a Cache,
    offset: usize,
    pub size: usize,
    /// Lines in one position's value.
    pub vectors: usize,
}

fn head_lines(shape: CacheShape) -> usize {
    2 * shape.head_size.next_multiple_of(LANES)
}

impl Cache {
    pub fn new(shapes: &[CacheShape]) -> Self {
        let mut lines = 0;
        let mut place = |&shape: &CacheShape| {
            lines += shape.heads * head_lines(shape);
            lines - shape.heads * head_lines(shape)
        };
        let layers = shapes.iter().map(&mut place).collect();
        // An odd number of 4 kB, or one head's parts of all pages would compete for the same sets of the L2 cache.
        let page_lines = (lines.div_ceil(SMALL_PAGE) | 1) * SMALL_PAGE;
        Self { layers, page_lines, pages: Vec::new(), buffers: Vec::new() }
    }

    pub fn grow_to(&mut self, pages: usize) -> Result<(), Error> {
        while self.pages.len() < pages {
            let count = (GROWTH / size_of::<Line>()).div_ceil(self.page_lines);
            let mut buffer: Buffer<Line> = Buffer::new(count * self.page_lines, "the attention cache")?;
            self.pages.extend(buffer.chunks_mut(self.page_lines).map(<[Line]>::as_mut_ptr));
            self.buffers.push(buffer);
        }
        Ok(())
    }

    pub fn head(&self, layer: usize, shape: CacheShape, head: usize) -> Head<'_> {
        let offset = self.layers[layer] + head * head_lines(shape);
        assert!(offset + head_lines(shape) <= self.page_lines);
        Head { cache: self, offset, size: shape.head_size, vectors: shape.head_size.div_ceil(LANES) }
    }
}

impl Head<'_> {
    /// The first of `size` lines, one for each number of the keys.
    #[inline(always)]
    pub fn keys(self, page: usize) -> *const Line {
        self.cache.pages[page].wrapping_add(self.offset)
    }

    /// The first of `16 × vectors` lines.
    #[inline(always)]
    pub fn values(self, page: usize) -> *const Line {
        self.keys(page).wrapping_add(self.vectors * LANES)
    }

    /// Stores one position. Everything stored is finite, so a masked position times zero is zero.
    ///
    /// # Safety
    /// Nothing else uses that position of this head meanwhile.
    #[inline(always)]
    pub unsafe fn write<S: Simd>(self, s: S, page: usize, place: usize, key: &[f32], value: &[f32]) {
        assert!(place < PAGE_TOKENS && key.len() == self.size && value.len() == self.size);
        let (keys, values) = (self.keys(page).cast_mut().cast::<u16>(), self.values(page).cast_mut());
        for (vector, (key, value)) in key.chunks(LANES).zip(value.chunks(LANES)).enumerate() {
            // SAFETY: both lie in the head's padded part of the page, at a position that the caller has alone.
            unsafe {
                values.add(place * self.vectors + vector).write(finite(s, value));
                for (lane, half) in finite(s, key).into_iter().enumerate() {
                    keys.add((vector * LANES + lane) * PAGE_TOKENS + place).write(half);
                }
            }
        }
    }
}

#[inline(always)]
fn finite<S: Simd>(s: S, values: &[f32]) -> Line {
    s.to_f16(s.min(s.max(s.load_some(values), s.splat(-65504.0)), s.splat(65504.0)))
}
