//! A model's settings and tensors under GGUF's names, whichever way they are stored.

use std::path::{Path, PathBuf};

use ingle_gguf::{Gguf, Metadata, Tensor};
use ingle_graph::Weight;

use crate::{Error, ModelError, architectures, folder, ollama, speech::ggml};

/// A tensor. A vector is one row.
#[derive(Clone, Debug)]
pub struct Stored {
    /// Innermost first, as GGUF has it.
    pub shape: Vec<usize>,
    /// The tensor's name and rows.
    pub weight: Weight,
}

impl From<Tensor> for Stored {
    fn from(Tensor { info, data }: Tensor) -> Self {
        let [columns, rows] = [0, 1].map(|axis| info.shape.get(axis).copied().unwrap_or(1));
        // An empty tensor's other dimensions are not bounded by the size of the file.
        let matrices = if data.is_empty() { 0 } else { info.shape.iter().skip(2).product() };
        Self { weight: Weight::new(info.name, info.format, [matrices, rows, columns], &data), shape: info.shape }
    }
}

impl From<Weight> for Stored {
    fn from(weight: Weight) -> Self {
        let mut shape = vec![weight.columns, weight.rows];
        if weight.matrices.len() != 1 {
            shape.push(weight.matrices.len());
        }
        Self { shape, weight }
    }
}

/// A model as it is stored. Weights are mapped, not read.
#[derive(Clone, Debug)]
pub struct Source {
    /// The file or folder.
    pub path: PathBuf,
    /// All of a GGUF file's keys. A folder gives those of its architecture, and of `generation_config.json`.
    pub metadata: Metadata,
    /// The tensors, in stored order.
    pub tensors: Vec<Stored>,
}

impl Source {
    /// Opens a GGUF file of any architecture, a safetensors folder of a known one, or a `.bin` file of whisper.cpp's.
    /// A file of Ollama's gets llama.cpp's names, and loses its towers.
    pub fn open(path: &Path) -> Result<Self, Error> {
        if path.is_dir() {
            return folder::open(path);
        } else if let Some(bytes) = ggml::map(path) {
            return ggml::open(path, &bytes).map_err(|error| error.at(path));
        }
        Self::open_gguf(path).map(ollama::text_model)
    }

    /// Opens a GGUF file as it is stored.
    pub(crate) fn open_gguf(path: &Path) -> Result<Self, Error> {
        let Gguf { metadata, tensors } = Gguf::open(path)?;
        Ok(Self { path: path.into(), metadata, tensors: tensors.into_iter().map(Stored::from).collect() })
    }

    /// The name of the source's architecture, which is empty if it has none.
    pub(crate) fn architecture(&self) -> &str {
        self.metadata.require("general.architecture").unwrap_or_default()
    }

    /// Whether the source is of an architecture that only encodes.
    pub fn is_encoder(&self) -> bool {
        architectures::named(self.architecture()).is_ok_and(|architecture| architecture.is_encoder())
    }

    /// Refuses a source that is only a vocabulary, an adapter, a projector or an MTP head.
    pub(crate) fn check_is_model(&self) -> Result<(), ModelError> {
        if self.tensors.is_empty() {
            Err(ModelError::NoWeights)
        } else if self.metadata.get("adapter.type").is_some() {
            Err(ModelError::IsAdapter)
        } else if self.metadata.require::<&str>("general.architecture")? == "clip" {
            Err(ModelError::IsProjector)
        } else if self.is_mtp_head() {
            Err(ModelError::IsMtpHead)
        } else {
            Ok(())
        }
    }

    /// Fails if a file of its tensors has been changed since it was opened. Call it after reading them.
    pub fn check_unchanged(&self) -> Result<(), Error> {
        Ok(Weight::files(self.tensors.iter().map(|tensor| &tensor.weight)).check_unchanged()?)
    }
}
