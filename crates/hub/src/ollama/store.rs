//! Lists the models in a store.

use std::path::{Path, PathBuf};

use super::manifest::Layers;
use super::name::{HOST, NAMESPACE};
use crate::{Error, cache};

/// A folder with `manifests` and `blobs`, which need not exist.
#[derive(Clone, Debug)]
pub struct Store(pub PathBuf);

/// A manifest in a store.
#[derive(Debug)]
pub struct Stored {
    /// The model's name, as `ollama list` shows it.
    pub name: String,
    /// The manifest's file.
    pub path: PathBuf,
    /// The model's GGUF file and the size of all its layers, or why it cannot be run.
    pub weights: Result<(PathBuf, u64), Error>,
}

impl Store {
    /// The store's manifests, sound or not.
    pub fn list(&self) -> Vec<Stored> {
        let manifests = self.0.join("manifests");
        let mut models = Vec::new();
        for file in cache::files_below(&manifests) {
            let name = match Vec::from_iter(file.split('/'))[..] {
                [.., tag] if tag.starts_with('.') => continue,
                [HOST, NAMESPACE, model, tag] => format!("{model}:{tag}"),
                [HOST, namespace, model, tag] => format!("{namespace}/{model}:{tag}"),
                [host, namespace, model, tag] => format!("{host}/{namespace}/{model}:{tag}"),
                _ => continue,
            };
            let path = manifests.join(file);
            let weights = self.weights(&path).map_err(|cause| Error::BadManifest { path: path.clone(), cause });
            models.push(Stored { name, path, weights });
        }
        models
    }

    fn weights(&self, manifest: &Path) -> Result<(PathBuf, u64), String> {
        let layers = Layers::read(manifest)?;
        layers.check_whole(&self.0)?;
        Ok((layers.weights()?.path(&self.0), layers.bytes()))
    }
}
