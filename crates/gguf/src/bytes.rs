//! A shared slice of a mapped file or of an owned buffer.

use std::fmt;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

use memmap2::Mmap;

use crate::Error;

enum Storage {
    Mapped(Mmap),
    Owned(Vec<u8>),
}

/// Read-only bytes that are cheap to clone and to slice.
#[derive(Clone)]
pub struct Bytes {
    storage: Arc<Storage>,
    range: Range<usize>,
}

impl Bytes {
    /// Maps a whole file. The file must not be changed in place while any slice of it lives.
    pub fn map(path: &Path) -> Result<Self, Error> {
        Self::map_unnamed(path).map_err(|error| error.in_file(path))
    }

    fn map_unnamed(path: &Path) -> Result<Self, Error> {
        // Asked before opening, because opening a pipe blocks.
        match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(Error::NotFound),
            Err(error) => return Err(Error::Read(error)),
            Ok(found) => Error::unless_regular(&found)?,
        }
        let file = File::open(path).map_err(Error::Read)?;
        // SAFETY: the mapping is read-only, and model files are replaced by renaming, which leaves it intact.
        let map = unsafe { Mmap::map(&file) }.map_err(Error::Read)?;
        Ok(Self { range: 0..map.len(), storage: Arc::new(Storage::Mapped(map)) })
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
        if let Storage::Mapped(map) = &*self.storage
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
            Storage::Mapped(map) => &map[self.range.clone()],
            Storage::Owned(bytes) => &bytes[self.range.clone()],
        }
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Bytes({})", self.range.len())
    }
}
