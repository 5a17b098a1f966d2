//! Adds converted models to the cache, lists what it holds, and removes things.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use crate::cache::{self, Repo, Snapshot};
use crate::error::At;
use crate::projector::is_projector;
use crate::{Error, Hub, Name, folder, listing, name, variant};

/// A model that is wholly in the cache.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cached {
    /// `owner/name:TYPE` for a GGUF, downloaded or converted; `owner/name` for safetensors.
    pub name: String,
    /// The size of the model's files.
    pub bytes: u64,
    /// The file, first shard or folder.
    pub path: PathBuf,
    /// How the model is stored.
    pub form: Form,
}

/// How a cached model is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Form {
    /// A GGUF file, as it was downloaded.
    Gguf,
    /// A safetensors folder.
    Folder,
    /// A GGUF file that ingle made.
    Converted,
}

impl Hub {
    /// The path of the GGUF of type `quant` made from the fetched `folder`.
    ///
    /// If there is none yet, one process calls `convert` with that path while any others wait. `convert` must write
    /// the file whole or not at all.
    pub fn converted<E: From<Error>>(
        &self,
        name: &Name,
        folder: &Path,
        quant: &str,
        convert: impl FnOnce(&Path) -> Result<(), E>,
    ) -> Result<PathBuf, E> {
        if !name::is_quant(quant) {
            return Err(Error::BadName(format!("{}:{quant}", name.repo())).into());
        }
        let repo = Repo::new(&self.cache, name);
        let commit = folder.file_name().and_then(|commit| commit.to_str()).filter(|commit| listing::is_commit(commit));
        let snapshot = commit.map(|commit| repo.snapshot(commit)).filter(|snapshot| snapshot.folder.is_dir());
        let snapshot =
            snapshot.ok_or_else(|| Error::NotSnapshot { repo: name.repo().into(), folder: folder.into() })?;

        let path = snapshot.conversion(quant);
        if !path.is_file() {
            let _lock = repo.lock(&format!("ingle-{}-{}", snapshot.commit, quant.to_ascii_uppercase()), || Ok(()))?;
            if !path.is_file() {
                cache::create_parent(&path)?;
                convert(&path)?;
            }
        }
        Ok(path)
    }

    /// The whole models in the cache, by name. One cached at several revisions is listed at its newest.
    pub fn list(&self) -> Result<Vec<Cached>, Error> {
        if self.cache.try_exists().at(&self.cache)? {
            fs::read_dir(&self.cache).at(&self.cache)?;
        }
        let mut models = BTreeMap::new();
        for name in cache::names_in(&self.cache).iter().filter_map(|folder| Repo::name_of(folder)) {
            for snapshot in Repo::new(&self.cache, &name).main_snapshots() {
                for model in models_in(&snapshot, name.repo()) {
                    models.entry(model.name.clone()).or_insert(model);
                }
            }
        }
        Ok(models.into_values().collect())
    }

    /// Whether the cache holds anything of this repo.
    pub fn has(&self, name: &Name) -> bool {
        Repo::new(&self.cache, name).folder.is_dir()
    }

    /// The files that [`Hub::remove`] would delete, and that ingle is not known to have downloaded.
    pub fn foreign_files(&self, name: &Name) -> Vec<String> {
        let repo = Repo::new(&self.cache, name);
        let mut foreign = Vec::new();
        for snapshot in repo.snapshots() {
            let mut files = cache::files_below(&snapshot.folder);
            if let Some(quant) = name.quant() {
                let variants = snapshot.variants();
                let doomed = variant::matching(&variants, quant);
                let is_doomed = |file: &String| doomed.iter().any(|variant| variant.files.contains(file));
                let has_other_model = variants.iter().any(|variant| {
                    !variant.is_mtp_head() && !is_doomed(&variant.files[0]) && snapshot.holds_all(&variant.files)
                });
                let heads = snapshot.mtp_heads();
                let is_companion = |file: &String| is_projector(file) || heads.contains(file);
                files.retain(|file| is_doomed(file) || (!has_other_model && is_companion(file)));
            }
            foreign.extend(files.into_iter().filter(|file| !repo.has_downloaded(&snapshot, file)));
        }
        foreign
    }

    /// Deletes a repo from the cache, or only the named type, at every revision. Returns the bytes freed.
    pub fn remove(&self, name: &Name) -> Result<u64, Error> {
        let repo = Repo::new(&self.cache, name);
        let before = bytes_below(&repo.folder);
        let found = match name.quant() {
            Some(quant) => remove_type(&repo, quant)?,
            None => repo.folder.is_dir(),
        };
        if !found {
            return Err(Error::NotCached(name.to_string()));
        }
        let holds_files = |part| !cache::files_below(&repo.folder.join(part)).is_empty();
        let has_conversions = || repo.snapshots().iter().any(|snapshot| !snapshot.converted_types().is_empty());
        if name.quant().is_none() || !(holds_files("blobs") || holds_files("snapshots") || has_conversions()) {
            fs::remove_dir_all(&repo.folder).at(&repo.folder)?;
        }
        Ok(before.saturating_sub(bytes_below(&repo.folder)))
    }
}

fn models_in(snapshot: &Snapshot, repo: &str) -> Vec<Cached> {
    let size = |path: &Path| cache::size_of_file(path).unwrap_or(0);
    let total = |files: &[String]| files.iter().map(|file| size(&snapshot.path(file))).sum();
    let variants = snapshot.variants();
    let mut models = Vec::new();
    for variant in variants.iter().filter(|variant| snapshot.holds_all(&variant.files)) {
        let name = format!("{repo}:{}", variant.label(&variants));
        models.push(Cached {
            name,
            bytes: total(&variant.files),
            path: snapshot.path(&variant.files[0]),
            form: Form::Gguf,
        });
    }
    if let Some(files) = folder::cached_files(snapshot)
        && variants.iter().all(|variant| variant.is_draft)
    {
        models.push(Cached {
            name: repo.to_owned(),
            bytes: total(&files),
            path: snapshot.folder.clone(),
            form: Form::Folder,
        });
    }
    for quant in snapshot.converted_types() {
        let path = snapshot.conversion(&quant);
        models.push(Cached { name: format!("{repo}:{quant}"), bytes: size(&path), path, form: Form::Converted });
    }
    models
}

/// Deletes one type's files, whole or partial, and the blobs that nothing else links to. Says if there were any.
fn remove_type(repo: &Repo, quant: &str) -> Result<bool, Error> {
    let snapshots = repo.snapshots();
    let mut doomed = Vec::new();
    for snapshot in &snapshots {
        doomed.push(snapshot.conversion(quant));
        for file in variant::matching(&snapshot.variants(), quant).iter().flat_map(|found| &found.files) {
            doomed.push(snapshot.path(file));
            let blob = snapshot.listing.as_ref().and_then(|listing| listing.get(file));
            if let Some(blob) = blob {
                doomed.push(repo.partial_blob(&blob.hash));
            }
        }
    }
    doomed.retain(|path| path.symlink_metadata().is_ok());

    if doomed.is_empty() {
        return Ok(false);
    }
    let linked_before = linked_blobs(&snapshots);
    doomed.iter().try_for_each(|path| cache::remove_if_present(path))?;
    // A projector and an MTP head go with the last of their models.
    for snapshot in &snapshots {
        let has_download =
            snapshot.variants().iter().any(|variant| !variant.is_mtp_head() && snapshot.holds_all(&variant.files));
        if !has_download && snapshot.converted_types().is_empty() {
            let heads = snapshot.mtp_heads().into_iter().map(|file| snapshot.path(&file));
            snapshot.projectors().into_iter().chain(heads).try_for_each(|path| cache::remove_if_present(&path))?;
        }
    }
    for blob in linked_before.difference(&linked_blobs(&snapshots)) {
        repo.remove_blob(&blob.to_string_lossy())?;
    }
    Ok(true)
}

fn linked_blobs(snapshots: &[Snapshot]) -> HashSet<OsString> {
    let paths = snapshots
        .iter()
        .flat_map(|snapshot| cache::files_below(&snapshot.folder).into_iter().map(|file| snapshot.path(&file)));
    paths.filter_map(|path| Some(fs::read_link(path).ok()?.file_name()?.to_owned())).collect()
}

/// The size of the files below `folder`. Links count for nothing, so a blob that `huggingface_hub` keeps in its store
/// for all repos is not counted.
fn bytes_below(folder: &Path) -> u64 {
    let entries = cache::files_below(folder).into_iter().filter_map(|file| folder.join(file).symlink_metadata().ok());
    entries.filter(fs::Metadata::is_file).map(|file| file.len()).sum()
}
