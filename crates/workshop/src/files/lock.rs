//! Makes edits of one file take turns, across processes.

use std::{
    ffi::OsString,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use same_file::Handle;

/// The sole right to edit a file, until it is dropped.
///
/// It is a lock on an empty file beside that one, because Windows cannot replace a file that is held open.
pub struct EditLock {
    path: PathBuf,
    _locked: Handle,
}

impl EditLock {
    /// Waits until no one else is editing `file`, by any symbolic link.
    pub fn acquire(file: &Path) -> io::Result<Self> {
        let file = file.canonicalize()?;
        let mut name = OsString::from(".");
        name.extend([file.file_name().unwrap_or_default(), ".lock".as_ref()]);
        let path = file.with_file_name(name);
        loop {
            let lock = File::options().write(true).create(true).truncate(false).open(&path)?;
            lock.lock()?;
            let locked = Handle::from_file(lock)?;
            // The holder before us removes the lock file, and a lock on a removed file keeps no one out.
            match Handle::from_path(&path) {
                Ok(current) if current == locked => return Ok(Self { path, _locked: locked }),
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
    }
}

impl Drop for EditLock {
    fn drop(&mut self) {
        // One that is left behind is used again.
        _ = fs::remove_file(&self.path);
    }
}
