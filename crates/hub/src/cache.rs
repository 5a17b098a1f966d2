//! The cache's layout on disk.
//!
//! ```text
//! .locks/models--OWNER--NAME/HASH.lock
//! models--OWNER--NAME/
//!     blobs/HASH[.incomplete]      contents, whole or so far
//!     snapshots/COMMIT/PATH        a link to a blob, or the file itself where links are not allowed
//!     refs/main                    the newest commit fetched
//!     trees/COMMIT.json            huggingface_hub's listing, only read here
//!     ingle/downloads/HASH         empty; says that it was ingle that downloaded the blob
//!     ingle/COMMIT/files.json      ingle's listing
//!     ingle/COMMIT/TYPE.gguf       a converted model
//!     ingle/COMMIT/HASH.header     the start of a projector
//! ```
//!
//! `hf cache` ignores the `ingle` folder, and deletes it with the repo.

use std::cmp::Reverse;
use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use ingle_gguf::OutputFile;

use crate::error::At;
use crate::folder::CONFIG;
use crate::listing::{self, Listing};
use crate::projector::is_projector;
use crate::variant::{self, Variant};
use crate::{Error, Name};

const RECORD: &str = "files.json";

/// One repo's part of the cache, which need not exist yet.
pub(crate) struct Repo {
    pub folder: PathBuf,
    locks: PathBuf,
}

/// What the cache holds of one commit.
pub(crate) struct Snapshot {
    pub commit: String,
    pub folder: PathBuf,
    /// Where ingle keeps its own files for this commit.
    pub own_folder: PathBuf,
    /// The repo's files at this commit. Older versions of `huggingface_hub`, and its downloads of single files, leave
    /// no listing.
    pub listing: Option<Listing>,
    absent_marks: PathBuf,
}

impl Repo {
    pub fn new(cache: &Path, name: &Name) -> Self {
        let folder = format!("models--{}", name.repo().replace('/', "--"));
        Self { folder: cache.join(&folder), locks: cache.join(".locks").join(folder) }
    }

    /// The name of the repo that a folder of the cache stands for.
    pub fn name_of(folder: &str) -> Option<Name> {
        folder.strip_prefix("models--")?.replacen("--", "/", 1).parse().ok()
    }

    pub fn blob(&self, hash: &str) -> PathBuf {
        self.folder.join("blobs").join(hash)
    }

    pub fn partial_blob(&self, hash: &str) -> PathBuf {
        self.blob(hash).with_extension("incomplete")
    }

    pub fn snapshot(&self, commit: &str) -> Snapshot {
        let own_folder = self.folder.join("ingle").join(commit);
        let records = [own_folder.join(RECORD), self.folder.join("trees").join(commit).with_extension("json")];
        Snapshot {
            commit: commit.to_owned(),
            folder: self.folder.join("snapshots").join(commit),
            own_folder,
            listing: records.iter().find_map(|record| listing::from_record(&fs::read(record).ok()?)),
            absent_marks: self.folder.join(".no_exist").join(commit),
        }
    }

    /// Every snapshot, of any branch.
    pub fn snapshots(&self) -> Vec<Snapshot> {
        let commits = names_in(&self.folder.join("snapshots")).into_iter().filter(|name| listing::is_commit(name));
        commits.map(|commit| self.snapshot(&commit)).collect()
    }

    /// The snapshot that a fetched `model` lies in.
    pub fn snapshot_of(&self, model: &Path) -> Option<Snapshot> {
        self.snapshots().into_iter().find(|snapshot| model.starts_with(&snapshot.folder))
    }

    /// The snapshots known to be of the main branch, newest first: its head, and those that ingle has fetched.
    pub fn main_snapshots(&self) -> Vec<Snapshot> {
        let head = fs::read_to_string(self.head()).unwrap_or_default();
        let fetched_at = |snapshot: &Snapshot| fs::metadata(snapshot.own_folder.join(RECORD)).ok()?.modified().ok();
        let mut snapshots = self.snapshots();
        snapshots.retain(|snapshot| snapshot.commit == head.trim() || fetched_at(snapshot).is_some());
        snapshots.sort_by_cached_key(|snapshot| Reverse((snapshot.commit == head.trim(), fetched_at(snapshot))));
        snapshots
    }

    fn head(&self) -> PathBuf {
        self.folder.join("refs").join("main")
    }

    pub fn set_head(&self, snapshot: &Snapshot) -> Result<(), Error> {
        replace(&self.head(), snapshot.commit.as_bytes())
    }

    /// Takes the repo's [`lock`] called `key`.
    pub fn lock(&self, key: &str, waiting: impl Fn() -> Result<(), Error>) -> Result<File, Error> {
        lock(&self.locks.join(format!("{key}.lock")), waiting)
    }

    fn download_note(&self, hash: &str) -> PathBuf {
        self.folder.join("ingle").join("downloads").join(hash)
    }

    pub fn note_download(&self, hash: &str) -> Result<(), Error> {
        replace(&self.download_note(hash), &[])
    }

    /// Whether it was ingle that downloaded this `file` of a `snapshot`.
    pub fn has_downloaded(&self, snapshot: &Snapshot, file: &str) -> bool {
        let blob = snapshot.listing.as_ref().and_then(|listing| listing.get(file));
        blob.is_some_and(|blob| self.download_note(&blob.hash).exists())
    }

    /// Deletes a blob, and the note of its download.
    pub fn remove_blob(&self, hash: &str) -> Result<(), Error> {
        remove_if_present(&self.blob(hash))?;
        remove_if_present(&self.download_note(hash))
    }
}

/// Locks the file at `path` until the result is dropped, calling `waiting` now and then while another has it.
pub(crate) fn lock(path: &Path, waiting: impl Fn() -> Result<(), Error>) -> Result<File, Error> {
    create_parent(path)?;
    let file = File::options().write(true).create(true).truncate(false).open(path).at(path)?;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            // Without locks work may be done twice, but files still appear only by renaming.
            Err(TryLockError::Error(error)) if error.kind() == ErrorKind::Unsupported => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error).at(path),
            Err(TryLockError::WouldBlock) => waiting()?,
        }
        thread::sleep(Duration::from_millis(100));
    }
}

impl Snapshot {
    pub fn path(&self, file: &str) -> PathBuf {
        file.split('/').fold(self.folder.clone(), |path, part| path.join(part))
    }

    /// Whether the repo has `file`, as far as is known.
    pub fn offers(&self, file: &str) -> bool {
        match &self.listing {
            Some(listing) => listing.contains_key(file),
            None => self.holds(file),
        }
    }

    /// Whether `file` is cached, with the right size if that is known.
    pub fn holds(&self, file: &str) -> bool {
        let blob = self.listing.as_ref().and_then(|listing| listing.get(file));
        size_of_file(&self.path(file)).is_some_and(|size| blob.is_none_or(|blob| blob.size == size))
    }

    pub fn holds_all(&self, files: &[impl AsRef<str>]) -> bool {
        files.iter().all(|file| self.holds(file.as_ref()))
    }

    /// The listed size of `files` together.
    pub fn listed_bytes(&self, files: &[String]) -> u64 {
        files.iter().filter_map(|file| Some(self.listing.as_ref()?.get(file)?.size)).fold(0, u64::saturating_add)
    }

    /// Whether `huggingface_hub` asked for `file` and noted that the repo lacks it.
    pub fn is_marked_absent(&self, file: &str) -> bool {
        self.absent_marks.join(file).exists()
    }

    /// The repo's GGUF models and drafts, as far as they are known.
    pub fn variants(&self) -> Vec<Variant> {
        let paths = match &self.listing {
            Some(listing) => listing.keys().cloned().collect(),
            None => files_below(&self.folder),
        };
        variant::find_all(&paths, |variant| self.holds_all(&variant.files))
    }

    /// Whether `name` asks for one of the repo's GGUF files. Drafts do not hide the safetensors of their model.
    pub fn is_gguf_repo(&self, name: &Name) -> bool {
        let is_named = |variant: &Variant| name.quant().is_some_and(|quant| variant.is_called(quant));
        self.variants().iter().any(|variant| !variant.is_draft || is_named(variant) || !self.offers(CONFIG))
    }

    pub fn conversion(&self, quant: &str) -> PathBuf {
        self.own_folder.join(format!("{}.gguf", quant.to_ascii_uppercase()))
    }

    /// The types that this snapshot has been converted to.
    pub fn converted_types(&self) -> Vec<String> {
        let models = names_in(&self.own_folder).into_iter().filter(|file| !is_projector(file));
        models.filter_map(|file| file.strip_suffix(".gguf").map(str::to_owned)).collect()
    }

    /// The files of the repo's MTP heads, as far as they are known.
    pub fn mtp_heads(&self) -> Vec<String> {
        self.variants().into_iter().filter(Variant::is_mtp_head).flat_map(|variant| variant.files).collect()
    }

    /// The image projectors that have been downloaded or converted.
    pub fn projectors(&self) -> Vec<PathBuf> {
        let within = |folder: &PathBuf| {
            let files = names_in(folder).into_iter().filter(|file| is_projector(file));
            files.map(|file| folder.join(file)).collect::<Vec<_>>()
        };
        [&self.folder, &self.own_folder].into_iter().flat_map(within).collect()
    }

    /// Creates the snapshot's folder and saves its listing.
    pub fn record(&self) -> Result<(), Error> {
        fs::create_dir_all(&self.folder).at(&self.folder)?;
        let Some(listing) = &self.listing else { return Ok(()) };
        replace(&self.own_folder.join(RECORD), listing::to_record(listing).as_bytes())
    }
}

pub(crate) fn size_of_file(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|file| file.len())
}

pub(crate) fn create_parent(path: &Path) -> Result<(), Error> {
    let Some(parent) = path.parent() else { return Ok(()) };
    fs::create_dir_all(parent).at(parent)
}

pub(crate) fn remove_if_present(path: &Path) -> Result<(), Error> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.at(path),
    }
}

pub(crate) fn replace(path: &Path, contents: &[u8]) -> Result<(), Error> {
    if fs::read(path).is_ok_and(|old| old == contents) {
        return Ok(());
    }
    create_parent(path)?;
    let mut file = OutputFile::create(path)?;
    file.write_all(contents).at(path)?;
    Ok(file.commit()?)
}

/// The sorted names in a folder; none if it cannot be read.
pub(crate) fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort_unstable();
    names
}

/// The files and links at any depth below a folder, as relative paths with `/`.
pub(crate) fn files_below(folder: &Path) -> Vec<String> {
    let mut files = Vec::new();
    for name in names_in(folder) {
        let path = folder.join(&name);
        if path.is_dir() && !path.is_symlink() {
            files.extend(files_below(&path).iter().map(|file| format!("{name}/{file}")));
        } else {
            files.push(name);
        }
    }
    files
}
