//! A manifest, and what its layers say of a model.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::listing::{Blob, is_hex};
use crate::{Error, cache};

/// The most bytes in a manifest, or in a layer that is not weights.
const MAX_TEXT_BYTES: u64 = 16 << 20;

/// A manifest as it is stored: an OCI image manifest.
#[derive(Deserialize)]
pub(super) struct Layers {
    config: Option<Layer>,
    layers: Option<Vec<Layer>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Layer {
    media_type: String,
    digest: Digest,
    size: u64,
}

/// A SHA-256 in hex, which is safe as a file's name.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Digest(String);

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.strip_prefix("sha256:") {
            Some(hash) if is_hex(hash, 64) => Ok(Self(hash.to_owned())),
            _ => Err(format!("{text:.80} is not a SHA-256 digest")),
        }
    }
}

impl Layer {
    /// What the layer holds, such as `model` or `params`.
    pub fn kind(&self) -> &str {
        self.media_type.strip_prefix("application/vnd.ollama.image.").unwrap_or("config")
    }

    pub fn blob(&self) -> Blob {
        Blob { size: self.size, hash: self.digest.0.clone(), lfs: true }
    }

    pub fn path(&self, store: &Path) -> PathBuf {
        store.join("blobs").join(format!("sha256-{}", self.digest.0))
    }

    pub fn is_in(&self, store: &Path) -> bool {
        cache::size_of_file(&self.path(store)) == Some(self.size)
    }
}

impl Layers {
    pub fn read(path: &Path) -> Result<Self, String> {
        serde_json::from_str(&read_text(path)?).map_err(|error| error.to_string())
    }

    pub fn all(&self) -> impl Iterator<Item = &Layer> {
        self.layers.iter().flatten().chain(&self.config)
    }

    pub fn bytes(&self) -> u64 {
        self.all().map(|layer| layer.size).fold(0, u64::saturating_add)
    }

    pub fn weights(&self) -> Result<&Layer, String> {
        let weights = self.all().find(|layer| layer.kind() == "model");
        weights.ok_or_else(|| "it lists no GGUF file, as a model for Ollama's cloud or for MLX does not".to_owned())
    }

    /// Fails unless `store` holds all that the model needs to run.
    pub fn check_whole(&self, store: &Path) -> Result<(), String> {
        self.weights()?;
        match self.all().find(|layer| layer.kind() != "license" && !layer.is_in(store)) {
            Some(layer) => Err(format!("its blob {} is missing or cut short", layer.path(store).display())),
            None => Ok(()),
        }
    }
}

fn read_text(path: &Path) -> Result<String, String> {
    if cache::size_of_file(path) > Some(MAX_TEXT_BYTES) {
        return Err(format!("{} is larger than the limit of {} MiB", path.display(), MAX_TEXT_BYTES >> 20));
    }
    fs::read_to_string(path).map_err(|error| error.to_string())
}

/// A model in a store: its files, and the rest of its Modelfile.
#[derive(Clone, Debug, Default)]
pub struct Manifest {
    /// The GGUF file.
    pub weights: PathBuf,
    /// The projector, if that is a file of its own.
    pub projector: Option<PathBuf>,
    /// The LoRA adapters.
    pub adapters: Vec<PathBuf>,
    /// The prompt's template, in Go's syntax.
    pub template: Option<String>,
    /// What writes the prompt in place of a template, by its name within Ollama.
    pub renderer: Option<String>,
    /// The system prompt.
    pub system: Option<String>,
    /// The messages that every conversation begins with.
    pub messages: Vec<OpeningMessage>,
    /// The parameters, such as `temperature` and `stop`.
    pub parameters: Map<String, Value>,
}

/// A Modelfile's `MESSAGE`.
#[derive(Clone, Debug, Deserialize)]
pub struct OpeningMessage {
    /// Who says it.
    pub role: String,
    /// What is said.
    pub content: String,
}

impl Manifest {
    /// The store in which `path` has the place of a manifest, if there is one.
    pub fn store_of(path: &Path) -> Option<&Path> {
        let store = path.ancestors().nth(4).filter(|folder| folder.ends_with("manifests"))?.parent()?;
        if store.join("blobs").is_dir() && path.is_file() { Some(store) } else { None }
    }

    /// Reads the manifest at `path` in `store`, and its layers of text.
    pub fn read(store: &Path, path: &Path) -> Result<Self, Error> {
        Self::try_read(store, path).map_err(|cause| Error::BadManifest { path: path.to_owned(), cause })
    }

    fn try_read(store: &Path, path: &Path) -> Result<Self, String> {
        let layers = Layers::read(path)?;
        layers.check_whole(store)?;
        let mut manifest = Self { weights: layers.weights()?.path(store), ..Self::default() };
        for layer in layers.all() {
            let blob = layer.path(store);
            let malformed = |error: serde_json::Error| format!("in its {} layer, {error}", layer.kind());
            match layer.kind() {
                "projector" => manifest.projector = Some(blob),
                "adapter" => manifest.adapters.push(blob),
                "template" | "prompt" => manifest.template = Some(read_text(&blob)?),
                "system" => manifest.system = Some(read_text(&blob)?).filter(|text| !text.is_empty()),
                "messages" => manifest.messages = serde_json::from_str(&read_text(&blob)?).map_err(malformed)?,
                "params" => manifest.parameters = serde_json::from_str(&read_text(&blob)?).map_err(malformed)?,
                "config" => {
                    let config: Value = serde_json::from_str(&read_text(&blob)?).map_err(malformed)?;
                    manifest.renderer = config["renderer"].as_str().filter(|name| !name.is_empty()).map(String::from);
                }
                _ => {}
            }
        }
        Ok(manifest)
    }
}
