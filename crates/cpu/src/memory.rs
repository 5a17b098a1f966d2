//! Large buffers, and views of them that threads write side by side.

use std::{
    marker::PhantomData,
    ops::{Deref, DerefMut},
};

use bytemuck::Pod;
use ingle_graph::Error;
use memmap2::MmapMut;

/// Zeroed, page-aligned memory that the system commits as it is touched.
pub struct Buffer<T> {
    map: MmapMut,
    len: usize,
    kind: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    /// `what` names the purpose in an error.
    pub fn new(len: usize, what: &'static str) -> Result<Self, Error> {
        let bytes = len.saturating_mul(size_of::<T>());
        let map = MmapMut::map_anon(bytes.max(1)).map_err(|_| Error::OutOfMemory { what, bytes })?;
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self { map, len, kind: PhantomData })
    }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.map[..self.len * size_of::<T>()])
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.map[..self.len * size_of::<T>()])
    }
}

/// Numbered, zeroed entries of one size, which never move as more are added.
pub struct Entries {
    bytes: usize,
    what: &'static str,
    starts: Vec<*mut u8>,
    buffers: Vec<Buffer<u8>>,
}

// SAFETY: the pointers lead into `buffers`, which it owns, and every use of them is unsafe.
unsafe impl Send for Entries {}
// SAFETY: as above.
unsafe impl Sync for Entries {}

impl Entries {
    /// About how many bytes are added at a time.
    const GROWTH: usize = 64 << 20;

    /// An empty list of entries of `bytes` each. With no `bytes`, there are never any.
    pub fn new(bytes: usize, what: &'static str) -> Self {
        Self { bytes, what, starts: Vec::new(), buffers: Vec::new() }
    }

    pub fn grow_to(&mut self, count: usize) -> Result<(), Error> {
        while self.starts.len() < count && self.bytes > 0 {
            let mut buffer: Buffer<u8> = Buffer::new(Self::GROWTH.next_multiple_of(self.bytes), self.what)?;
            self.starts.extend(buffer.chunks_mut(self.bytes).map(<[u8]>::as_mut_ptr));
            self.buffers.push(buffer);
        }
        Ok(())
    }

    /// Frees the buffers that hold none of the first `count` entries.
    pub fn truncate(&mut self, count: usize) {
        let per_buffer = Self::GROWTH.div_ceil(self.bytes.max(1));
        self.buffers.truncate(count.div_ceil(per_buffer));
        self.starts.truncate(self.buffers.len() * per_buffer);
    }

    #[inline(always)]
    pub fn starts(&self) -> &[*mut u8] {
        &self.starts
    }

    pub fn copy(&mut self, from: usize, to: usize) -> Result<(), Error> {
        self.grow_to(from.max(to) + 1)?;
        if self.bytes > 0 {
            // SAFETY: both are whole entries, and nothing else uses them meanwhile.
            unsafe { self.starts[from].copy_to(self.starts[to], self.bytes) };
        }
        Ok(())
    }
}

/// A mutable slice whose parts go to different threads. Bounds are checked; overlap is the caller's business.
#[derive(Clone, Copy)]
pub struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it stands for a `&mut [T]`, and every access is unsafe.
unsafe impl<T: Send + Sync> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    #[inline(always)]
    pub fn narrowed(&self, start: usize, len: usize) -> Self {
        assert!(start <= self.len && len <= self.len - start);
        Self { start: self.start.wrapping_add(start), len, borrow: PhantomData }
    }

    /// The address of an element, for prefetching.
    #[inline(always)]
    pub fn address(&self, index: usize) -> *const T {
        self.start.wrapping_add(index)
    }

    /// # Safety
    /// While the result lives, nothing else reads or writes those elements.
    #[inline(always)]
    pub unsafe fn part(&self, start: usize, len: usize) -> &'a mut [T] {
        // SAFETY: the range is in bounds, and the caller has it alone.
        unsafe { std::slice::from_raw_parts_mut(self.narrowed(start, len).start, len) }
    }

    /// # Safety
    /// While the result lives, nothing writes those elements.
    #[inline(always)]
    pub unsafe fn shared(&self, start: usize, len: usize) -> &'a [T] {
        // SAFETY: the range is in bounds, and nobody changes it.
        unsafe { std::slice::from_raw_parts(self.narrowed(start, len).start, len) }
    }
}
