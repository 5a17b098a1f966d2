//! A mapped file that can tell whether it has been changed in place.
//!
//! A mapping shows whatever is written to its file later. So a reader reads first, and calls [`Mapping::check`] before
//! it trusts its result. Unix marks a file as modified before the new bytes can be seen, and `sigbus` makes the lost
//! part of a truncated file read as zeros. Windows lets the file be closed to writers instead.

#[cfg(unix)]
mod sigbus;
#[cfg(unix)]
mod stamp;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use memmap2::Mmap;

use crate::Error;

pub struct Mapping {
    /// Comes before `map`, so that the addresses are no longer claimed when they are unmapped.
    #[cfg(unix)]
    guard: sigbus::Guard,
    #[cfg(unix)]
    stamp: stamp::Stamp,
    pub map: Mmap,
    #[cfg_attr(not(unix), expect(dead_code, reason = "it is held open to keep writers out"))]
    file: File,
    path: PathBuf,
}

impl Mapping {
    pub fn open(path: &Path) -> Result<Self, Error> {
        // Asked before opening, because opening a pipe blocks.
        match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(Error::NotFound),
            Err(error) => return Err(Error::Read(error)),
            Ok(found) => Error::unless_regular(&found)?,
        }
        Self::of_regular_file(path).map_err(Error::Read)
    }

    fn of_regular_file(path: &Path) -> io::Result<Self> {
        let mut options = File::options();
        #[cfg(windows)]
        {
            const FILE_SHARE_READ: u32 = 1;
            const FILE_SHARE_DELETE: u32 = 4;
            std::os::windows::fs::OpenOptionsExt::share_mode(&mut options, FILE_SHARE_READ | FILE_SHARE_DELETE);
        }
        let file = options.read(true).open(path)?;
        #[cfg(unix)]
        let stamp = stamp::Stamp::of(&file)?;
        // SAFETY: the mapping is read-only, any bytes are valid, and what is read during a change is discarded.
        let map = unsafe { Mmap::map(&file) }?;
        Ok(Self {
            #[cfg(unix)]
            guard: sigbus::Guard::over(&map),
            #[cfg(unix)]
            stamp,
            map,
            file,
            path: path.into(),
        })
    }

    /// Fails unless all that has been read so far is the file as it was opened.
    pub fn check(&self) -> Result<(), Error> {
        self.check_unnamed().map_err(|error| error.in_file(&self.path))
    }

    #[cfg(unix)]
    fn check_unnamed(&self) -> Result<(), Error> {
        if !self.stamp.holds_for(&self.file).map_err(Error::Read)? {
            Err(Error::Changed)
        } else if self.guard.has_faulted() {
            Err(Error::Lost)
        } else {
            Ok(())
        }
    }

    #[cfg(not(unix))]
    fn check_unnamed(&self) -> Result<(), Error> {
        Ok(())
    }
}
