//! A shared slice of a mapped file or of an owned buffer.

use std::collections::HashSet;
use std::fmt;
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

use crate::Error;
use crate::mapping::Mapping;

enum Storage {
    Mapped(Mapping),
    Owned(Vec<u8>),
}

/// Read-only bytes that are cheap to clone and to slice.
#[derive(Clone)]
pub struct Bytes {
    storage: Arc<Storage>,
    range: Range<usize>,
}

impl Bytes {
    /// Maps a whole file. If that is later changed in place, the bytes are garbage: see [`Bytes::check_unchanged`].
    pub fn map(path: &Path) -> Result<Self, Error> {
        let mapping = Mapping::open(path).map_err(|error| error.in_file(path))?;
        Ok(Self { range: 0..mapping.map.len(), storage: Arc::new(Storage::Mapped(mapping)) })
    }

    /// Fails if the file behind these bytes has been changed since it was mapped. Call it after reading them, and before
    /// using what came of that. It takes one system call.
    pub fn check_unchanged(&self) -> Result<(), Error> {
        match &*self.storage {
            Storage::Mapped(mapping) => mapping.check(),
            Storage::Owned(_) => Ok(()),
        }
    }

    /// A part of these bytes, sharing their storage.
    ///
    /// # Panics
    /// If the range is out of bounds, as indexing does.
    pub fn slice(&self, range: Range<usize>) -> Self {
        let start = self.range.start + range.start;
        Self { storage: Arc::clone(&self.storage), range: start..start + self[range].len() }
    }

    /// Drops the mapped pages behind this slice from resident memory. The contents stay readable.
    pub fn release(&self) {
        #[cfg(unix)]
        if let Storage::Mapped(Mapping { map, .. }) = &*self.storage
            && !self.is_empty()
        {
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: pages of a read-only file mapping come back from the file with the same contents.
            // A refusal only leaves them resident.
            let _ = unsafe { map.unchecked_advise_range(advice, self.range.start, self.range.len()) };
        }
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self { range: 0..bytes.len(), storage: Arc::new(Storage::Owned(bytes)) }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &*self.storage {
            Storage::Mapped(mapping) => &mapping.map[self.range.clone()],
            Storage::Owned(bytes) => &bytes[self.range.clone()],
        }
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Bytes({})", self.range.len())
    }
}

/// The files behind some [`Bytes`], each once.
#[derive(Clone, Debug, Default)]
pub struct MappedFiles(Vec<Bytes>);

impl MappedFiles {
    /// Fails if any of the files has been changed since it was mapped. See [`Bytes::check_unchanged`].
    pub fn check_unchanged(&self) -> Result<(), Error> {
        self.0.iter().try_for_each(Bytes::check_unchanged)
    }
}

impl<'a> FromIterator<&'a Bytes> for MappedFiles {
    fn from_iter<I: IntoIterator<Item = &'a Bytes>>(slices: I) -> Self {
        let mut seen = HashSet::new();
        let mapped = slices.into_iter().filter(|bytes| matches!(*bytes.storage, Storage::Mapped(_)));
        Self(mapped.filter(|bytes| seen.insert(Arc::as_ptr(&bytes.storage))).cloned().collect())
    }
}
