//! From a name to files on disk: the cache first, then the hub.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::path::PathBuf;

use crate::cache::{Repo, Snapshot};
use crate::download::Download;
use crate::variant::{self, Variant};
use crate::{Error, Hub, Name, folder};

/// Where a fetched model lies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fetched {
    /// A GGUF file, or the first of its shards.
    Gguf(PathBuf),
    /// A folder with `config.json`, the tokenizer and safetensors.
    Folder(PathBuf),
}

/// How far the download of one file has come. The last report for a file has `done == total`.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    /// The file's path in the repo.
    pub file: &'a str,
    /// Bytes on disk, those of an earlier attempt included.
    pub done: u64,
    /// The file's size in bytes.
    pub total: u64,
}

/// A callback for a download's progress, which may cancel it. What has arrived is kept for the next attempt.
pub type Watch<'a> = &'a dyn Fn(Progress) -> ControlFlow<()>;

/// Weights that are about to be downloaded.
#[derive(Debug)]
pub struct Offer {
    /// The model's name.
    pub name: String,
    /// The size of the weights' files.
    pub bytes: u64,
    /// Whether they are safetensors, and not GGUF.
    pub is_folder: bool,
    /// The name and size of each of the repo's GGUF models.
    pub alternatives: Vec<(String, u64)>,
}

/// Says why weights should not be downloaded, if they should not.
pub type SizeCheck = fn(&Offer) -> Result<(), String>;

impl Hub {
    /// The repo's GGUF of the named type or, if it has no GGUFs, its safetensors folder.
    ///
    /// A cached model is returned without a request, unless `refresh` asks for the hub's newest revision.
    pub fn fetch(&self, name: &Name, refresh: bool, progress: Watch) -> Result<Fetched, Error> {
        let repo = Repo::new(&self.cache, name);
        let snapshots = if refresh && !self.offline { Vec::new() } else { repo.main_snapshots() };
        let cached =
            |allow_fallback| snapshots.iter().find_map(|snapshot| cached_model(snapshot, name, allow_fallback));
        if let Some(model) = cached(false) {
            return Ok(model);
        }
        let snapshot = match self.latest(name, &repo, progress) {
            Err(error @ (Error::Offline(_) | Error::Unreachable { .. } | Error::Busy { .. })) => {
                return cached(true).ok_or(error);
            }
            result => result?,
        };

        let download = |files: &[String]| self.download(name, &repo, &snapshot, files, progress);
        let variants = snapshot.variants();
        let is_folder = !snapshot.is_gguf_repo(name);
        let download_weights = |files: &[String]| {
            let models = variants.iter().filter(|variant| !variant.is_draft);
            let alternative = |variant: &Variant| {
                (format!("{}:{}", name.repo(), variant.label(&variants)), snapshot.listed_bytes(&variant.files))
            };
            let alternatives = models.map(alternative).collect();
            let offer = Offer { name: name.to_string(), bytes: snapshot.listed_bytes(files), is_folder, alternatives };
            if !snapshot.holds_all(files) {
                (self.size_check)(&offer).map_err(Error::TooLarge)?;
            }
            download(files)
        };
        let model = if is_folder {
            let entry = folder::weights_entry(&snapshot).ok_or_else(|| Error::NoModel(name.repo().to_owned()))?;
            download(&folder::small_files(&snapshot))?;
            let mut weights = vec![entry.to_owned()];
            if entry == folder::INDEX {
                download(&weights)?;
                weights = folder::indexed_weights(&snapshot)?;
            }
            download_weights(&weights)?;
            Fetched::Folder(snapshot.folder.clone())
        } else {
            let files = &variant::choose(&variants, name)?.files;
            download_weights(files)?;
            Fetched::Gguf(snapshot.path(&files[0]))
        };
        // Moved last, so that an interrupted update leaves the older model in use.
        repo.set_head(&snapshot)?;
        Ok(model)
    }

    /// Like [`fetch`](Self::fetch), but only a safetensors repo's config and tokenizer, so the folder may lack weights.
    ///
    /// For a repo with GGUFs this downloads nothing and returns `None`.
    pub fn fetch_config(&self, name: &Name, refresh: bool, progress: Watch) -> Result<Option<PathBuf>, Error> {
        let repo = Repo::new(&self.cache, name);
        if !refresh || self.offline {
            for snapshot in repo.main_snapshots() {
                if snapshot.is_gguf_repo(name) {
                    return Ok(None);
                }
                if folder::cached_small_files(&snapshot).is_some() {
                    return Ok(Some(snapshot.folder));
                }
            }
        }
        let snapshot = self.latest(name, &repo, progress)?;
        if snapshot.is_gguf_repo(name) {
            return Ok(None);
        }
        if !snapshot.offers(folder::CONFIG) {
            return Err(Error::NoModel(name.repo().to_owned()));
        }
        self.download(name, &repo, &snapshot, &folder::small_files(&snapshot), progress)?;
        // An older revision that has its weights stays the head until this one has them too.
        if repo.main_snapshots().iter().all(|older| folder::cached_files(older).is_none()) {
            repo.set_head(&snapshot)?;
        }
        Ok(Some(snapshot.folder))
    }

    fn latest(&self, name: &Name, repo: &Repo, progress: Watch) -> Result<Snapshot, Error> {
        if self.offline {
            return Err(Error::Offline(name.to_string()));
        }
        // A pause is reported as a download of the listing, so that it can be cancelled.
        let has_waited = Cell::new(false);
        let report = |done| {
            has_waited.set(true);
            let flow = progress(Progress { file: "the list of files", done, total: 1 });
            flow.continue_value().ok_or_else(|| Error::Cancelled(name.to_string()))
        };
        let revision = self.client.latest(name.repo(), &|| report(0))?;
        if has_waited.get() {
            report(1)?;
        }
        let mut snapshot = repo.snapshot(&revision.commit);
        snapshot.listing = Some(revision.listing);
        Ok(snapshot)
    }

    pub(crate) fn download(
        &self,
        name: &Name,
        repo: &Repo,
        snapshot: &Snapshot,
        files: &[String],
        progress: Watch,
    ) -> Result<(), Error> {
        let downloads = files.iter().map(|file| {
            let blob = snapshot.listing.as_ref().and_then(|listing| listing.get(file));
            let blob = blob.ok_or_else(|| Error::MissingFile { repo: name.repo().to_owned(), file: file.clone() })?;
            Ok(Download { client: &self.client, name, repo, snapshot, file, blob, progress })
        });
        let downloads = downloads.collect::<Result<Vec<_>, Error>>()?;
        snapshot.record()?;
        downloads.iter().try_for_each(Download::run)
    }
}

/// The model that `name` means, if the snapshot holds all of it.
///
/// Without a listing, the repo may have a better match than what is cached, so any but the first choice counts only
/// with `allow_fallback`.
fn cached_model(snapshot: &Snapshot, name: &Name, allow_fallback: bool) -> Option<Fetched> {
    if !snapshot.is_gguf_repo(name) {
        folder::cached_files(snapshot)?;
        return Some(Fetched::Folder(snapshot.folder.clone()));
    }
    let variants = snapshot.variants();
    let variant = variant::choose(&variants, name).ok()?;
    let certain = snapshot.listing.is_some() || variant.is_called(name.quant().unwrap_or(variant::DEFAULT_TYPES[0]));
    if (certain || allow_fallback) && snapshot.holds_all(&variant.files) {
        Some(Fetched::Gguf(snapshot.path(&variant.files[0])))
    } else {
        None
    }
}
