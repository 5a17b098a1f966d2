//! Downloads models from Ollama's library into ingle's own store, and deletes them from it.

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::manifest::Layers;
use super::name::HOST;
use super::{Name, Store};
use crate::client::Client;
use crate::transfer::Transfer;
use crate::{Error, Offer, Progress, Settings, SizeCheck, Watch, cache};

/// Ollama's library, and the store of what ingle has downloaded from it.
pub struct Library {
    store: Store,
    offline: bool,
    client: Client,
}

impl Library {
    /// The library of these settings. It never gets the hub's token.
    pub fn new(settings: &Settings) -> Result<Self, Error> {
        let client = Client::new(&Settings { endpoint: settings.library.clone(), token: None, ..settings.clone() })?;
        Ok(Self { store: Store(settings.library_cache.clone()), offline: settings.offline, client })
    }

    /// Downloads what the store lacks of the model's newest version, and gives the path of its manifest.
    pub fn pull(&self, name: &Name, size_check: SizeCheck, progress: Watch) -> Result<PathBuf, Error> {
        let Store(store) = &self.store;
        let path = ["manifests", HOST, &name.namespace, &name.model, &name.tag]
            .iter()
            .fold(store.clone(), |path, part| path.join(part));
        if self.offline {
            return if path.is_file() { Ok(path) } else { Err(Error::Offline(name.to_string())) };
        }
        let shown = name.to_string();
        let waiting = || {
            let flow = progress(Progress { file: "the manifest", done: 0, total: 1 });
            flow.continue_value().ok_or_else(|| Error::Cancelled(shown.clone()))
        };
        let manifest = self.client.manifest(&name.repo(), &name.tag, &waiting).map_err(|error| match error {
            Error::UnknownRepo { .. } => Error::NotInLibrary(shown.clone()),
            other => other,
        })?;
        let unusable = |cause: String| Error::BadManifest { path: (&shown).into(), cause };
        let layers = Layers::deserialize(&manifest).map_err(|error| unusable(error.to_string()))?;
        if !layers.weights().map_err(unusable)?.is_in(store) {
            let offer =
                Offer { name: shown.clone(), bytes: layers.bytes(), is_folder: false, alternatives: Vec::new() };
            size_check(&offer).map_err(Error::TooLarge)?;
        }

        let _lock = self.lock(waiting)?;
        for layer in layers.all().filter(|layer| !layer.is_in(store)) {
            let blob = layer.blob();
            let file = format!("{name} ({})", layer.kind());
            let request = Box::new(|offset| self.client.blob(&name.repo(), &blob.hash, offset));
            let whole = layer.path(store);
            Transfer { request, file: &file, blob: &blob, progress }
                .run(&whole.with_extension("incomplete"), &whole)?;
        }
        let older = Layers::read(&path).ok();
        // Written last, so that an interrupted update leaves the older model in use.
        cache::replace(&path, manifest.to_string().as_bytes())?;
        self.remove_unused(older)?;
        Ok(path)
    }

    /// Deletes the model whose manifest is at `path` in ingle's own store. Returns the bytes freed.
    pub fn remove(&self, path: &Path) -> Result<u64, Error> {
        if !path.starts_with(&self.store.0) {
            return Err(Error::NotCached(path.display().to_string()));
        }
        let _lock = self.lock(|| Ok(()))?;
        let layers = Layers::read(path).ok();
        cache::remove_if_present(path)?;
        self.remove_unused(layers)
    }

    /// Keeps other processes from deleting a blob that a manifest is about to list, or downloading one twice.
    fn lock(&self, waiting: impl Fn() -> Result<(), Error>) -> Result<File, Error> {
        cache::lock(&self.store.0.join("lock"), waiting)
    }

    /// Deletes those of `layers` that no manifest lists. Returns the bytes freed.
    fn remove_unused(&self, layers: Option<Layers>) -> Result<u64, Error> {
        let Store(store) = &self.store;
        let manifests = Vec::from_iter(self.store.list().iter().filter_map(|model| Layers::read(&model.path).ok()));
        let used: HashSet<_> = manifests.iter().flat_map(Layers::all).map(|layer| layer.path(store)).collect();
        let mut freed = 0;
        for blob in layers.iter().flat_map(Layers::all).map(|layer| layer.path(store)) {
            if !used.contains(&blob) {
                freed += cache::size_of_file(&blob).unwrap_or(0);
                cache::remove_if_present(&blob)?;
            }
        }
        Ok(freed)
    }
}
