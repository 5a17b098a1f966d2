//! Parts of a device's buffers, as plain data.

/// A part of one of a [`Queue`](crate::Queue)'s buffers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct View {
    /// The buffer's number, which its queue gives to no other. Zero is no buffer.
    pub buffer: usize,
    /// The part's first byte in the buffer.
    pub start: usize,
    /// The part's size.
    pub bytes: usize,
}

impl View {
    /// Stands for a buffer that a launch does not read, such as a missing bias.
    pub const NONE: Self = Self { buffer: 0, start: 0, bytes: 0 };

    /// The part of this view that has so many `bytes` from `start` on.
    pub fn part(self, start: usize, bytes: usize) -> Self {
        assert!(start + bytes <= self.bytes);
        Self { start: self.start + start, bytes, ..self }
    }
}

impl AsRef<[View]> for View {
    fn as_ref(&self) -> &[View] {
        std::slice::from_ref(self)
    }
}

/// A queue's buffers, by the numbers in their [`View`]s.
pub struct Buffers<Buffer>(Vec<Option<Buffer>>);

impl<Buffer> Default for Buffers<Buffer> {
    fn default() -> Self {
        Self(vec![None])
    }
}

impl<Buffer> Buffers<Buffer> {
    /// Keeps a buffer of so many `bytes`, and gives a view of all of it.
    pub fn insert(&mut self, buffer: Buffer, bytes: usize) -> View {
        self.0.push(Some(buffer));
        View { buffer: self.0.len() - 1, start: 0, bytes }
    }

    /// Gives up the buffer that `view` is a part of.
    pub fn remove(&mut self, view: View) -> Buffer {
        self.0[view.buffer].take().expect("a buffer is freed once")
    }

    /// The buffer that `view` is a part of.
    pub fn get(&self, view: View) -> &Buffer {
        self.0[view.buffer].as_ref().expect("no view outlives its buffer")
    }
}
