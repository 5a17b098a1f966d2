//! A file that appears at its destination whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{self, Path, PathBuf};

use tempfile::{Builder, TempPath};

use crate::Error;

/// As many symbolic links as Linux follows.
const MAX_LINKS: usize = 40;

/// A buffered file that replaces its destination on [`commit`](Self::commit), and leaves nothing if dropped.
///
/// On Linux it has no name until then, so even a killed process leaves nothing.
#[derive(Debug)]
pub struct OutputFile {
    file: BufWriter<File>,
    temporary: Option<TempPath>,
    destination: PathBuf,
}

impl OutputFile {
    /// Starts a file beside `path`, or beside its target if it is a symbolic link.
    pub fn create(path: &Path) -> Result<Self, Error> {
        let old = match fs::metadata(path) {
            Ok(old) => Error::unless_regular(&old).map(|()| Some(old)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::Write(error)),
        };
        old.and_then(|old| Self::start(path, old).map_err(Error::Write)).map_err(|error| error.in_file(path))
    }

    fn start(path: &Path, old: Option<fs::Metadata>) -> io::Result<Self> {
        let mut destination = path::absolute(path)?;
        for _ in 0..MAX_LINKS {
            let Ok(target) = fs::read_link(&destination) else { break };
            destination = folder_of(&destination).join(target);
        }
        let (file, temporary) = match unnamed::create(folder_of(&destination)) {
            Ok(file) => (file, None),
            Err(_) => {
                let (file, name) = beside(&destination, |name| File::create_new(name))?;
                (file, Some(name))
            }
        };
        if let Some(old) = old {
            file.set_permissions(old.permissions())?;
        }
        Ok(Self { file: BufWriter::with_capacity(1 << 18, file), temporary, destination })
    }

    /// Syncs the file and renames it over the destination.
    pub fn commit(self) -> Result<(), Error> {
        let destination = self.destination.clone();
        self.publish().map_err(|error| Error::Write(error).in_file(&destination))
    }

    fn publish(self) -> io::Result<()> {
        let file = self.file.into_inner()?;
        file.sync_all()?;
        let temporary = match self.temporary {
            Some(name) => name,
            None => beside(&self.destination, |name| unnamed::link(&file, name))?.1,
        };
        drop(file);
        temporary.persist(&self.destination)?;
        // Makes the rename durable where a folder can be synced; the file is in place either way.
        let _ = File::open(folder_of(&self.destination)).and_then(|folder| folder.sync_all());
        Ok(())
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Calls `make` with an unused name in the destination's folder.
fn beside<T>(destination: &Path, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, TempPath)> {
    Ok(Builder::new().prefix(".ingle-").suffix(".part").make_in(folder_of(destination), make)?.into_parts())
}

#[cfg(target_os = "linux")]
mod unnamed {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    use super::{File, Path, fs, io};

    pub fn create(folder: &Path) -> io::Result<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666))?);
        // Without /proc the file could never be given a name.
        fs::metadata(handle(&file))?;
        Ok(file)
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, handle(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn handle(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }
}

#[cfg(not(target_os = "linux"))]
mod unnamed {
    use super::{ErrorKind, File, Path, io};

    pub fn create(_folder: &Path) -> io::Result<File> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn link(_file: &File, _name: &Path) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }
}
