//! Brings one file into a snapshot, under its lock.

use std::fs;
#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;
use std::path::{Path, PathBuf};

use crate::cache::{self, Repo, Snapshot};
use crate::client::Client;
use crate::error::At;
use crate::listing::Blob;
use crate::transfer::Transfer;
use crate::{Error, Name, Watch};

pub(crate) struct Download<'a> {
    pub client: &'a Client,
    pub name: &'a Name,
    pub repo: &'a Repo,
    pub snapshot: &'a Snapshot,
    pub file: &'a str,
    pub blob: &'a Blob,
    pub progress: Watch<'a>,
}

impl Download<'_> {
    pub fn run(&self) -> Result<(), Error> {
        if self.snapshot.holds(self.file) {
            return Ok(());
        }
        let whole = self.repo.blob(&self.blob.hash);
        let partial = self.repo.partial_blob(&self.blob.hash);
        let transfer = self.transfer();
        let _lock = self.repo.lock(&self.blob.hash, || transfer.report(cache::size_of_file(&partial).unwrap_or(0)))?;
        if !self.snapshot.holds(self.file) {
            let fresh = cache::size_of_file(&whole) != Some(self.blob.size);
            if fresh {
                transfer.run(&partial, &whole)?;
                self.repo.note_download(&self.blob.hash)?;
            }
            self.link(&whole, fresh)?;
        }
        transfer.report(self.blob.size)
    }

    pub fn transfer(&self) -> Transfer<'_> {
        let request = |offset| self.client.file(self.name.repo(), &self.snapshot.commit, self.file, offset);
        Transfer { request: Box::new(request), file: self.file, blob: self.blob, progress: self.progress }
    }

    fn link(&self, blob: &Path, fresh: bool) -> Result<(), Error> {
        let path = self.snapshot.path(self.file);
        cache::create_parent(&path)?;
        cache::remove_if_present(&path)?;
        let ups = self.file.split('/').count() + 1;
        let target: PathBuf = std::iter::repeat_n("..", ups).chain(["blobs", &self.blob.hash]).collect();
        // Where links are not allowed the snapshot holds the file itself. An older blob may have other users.
        symlink(target, &path)
            .or_else(|_| if fresh { fs::rename(blob, &path) } else { fs::hard_link(blob, &path) })
            .at(&path)
    }
}
