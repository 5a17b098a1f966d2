//! A Hugging Face folder as a [`Source`].

mod config;
mod generation;
mod names;
mod safetensors;
mod sentences;

use std::path::Path;

pub use config::{Config, read_json};
use ingle_gguf::{Metadata, Tensor, TensorInfo, Value};
use ingle_quant::Format;
pub use names::{Names, Rename, View};
pub use safetensors::read_file as read_safetensors;

use crate::{
    Error, Fault, Source, Stored,
    architectures::{self, Architecture},
};

/// What an architecture says about a folder, given its config.
pub struct Import<'a> {
    pub config: Config<'a>,
    architecture: &'static Architecture,
    /// Whether the config calls for the tensors of [`View::Head`].
    pub has_head: bool,
    metadata: Metadata,
    computed: Vec<Stored>,
}

impl<'a> Import<'a> {
    fn new(config: Config<'a>) -> Result<Self, Fault> {
        let model_type =
            config.text("model_type")?.ok_or_else(|| Fault::bad_value("model_type", "missing", "a name"))?;
        let architecture = architectures::for_model_type(model_type)?;
        if let Some(quantization) = config.section("quantization_config")?.or(config.section("quantization")?) {
            let method = quantization.text("quant_method")?.unwrap_or("packed");
            return Err(Fault::Unsupported(format!("{method} quantization")));
        }
        let mut import =
            Self { config, architecture, has_head: true, metadata: Metadata::default(), computed: Vec::new() };
        import.metadata.set("general.architecture", architecture.name);
        (architecture.import)(&mut import)?;
        Ok(import)
    }

    /// Sets one of the architecture's keys.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.metadata.set(format!("{}.{key}", self.architecture.name), value);
    }

    /// Copies sizes from the config's keys to the architecture's.
    pub fn sizes(&mut self, keys: &[(&str, &str)]) -> Result<(), Fault> {
        keys.iter().try_for_each(|(theirs, ours)| self.config.size(theirs).map(|size| self.set(ours, size)))
    }

    /// Adds a tensor that GGUF stores and folders do not.
    pub fn add_vector(&mut self, name: &str, values: impl ExactSizeIterator<Item = f32>) {
        let info = TensorInfo { name: name.into(), format: Format::F32, shape: vec![values.len()] };
        self.computed.push(Tensor { info, data: values.flat_map(f32::to_le_bytes).collect::<Vec<_>>().into() }.into());
    }
}

fn with_import<T>(folder: &Path, then: impl FnOnce(Import) -> Result<T, Error>) -> Result<T, Error> {
    let path = folder.join("config.json");
    if !path.exists() && folder.join("adapter_config.json").exists() {
        return Err(Fault::IsAdapter.at(folder));
    } else if !path.exists() {
        return Err(Fault::NotInFolder("config.json").at(folder));
    }
    let json = read_json(&path)?;
    let mut import = Import::new(Config(&json)).map_err(|fault| fault.at(&path))?;
    sentences::import(folder, &mut import)?;
    then(import)
}

/// Checks that a folder's `config.json` describes a supported model. The weights need not be there yet.
pub fn check_config(folder: &Path) -> Result<(), Error> {
    with_import(folder, |_| Ok(()))
}

/// Whether a folder holds an encoder.
pub fn is_encoder(folder: &Path) -> Result<bool, Error> {
    with_import(folder, |import| Ok(import.architecture.is_encoder))
}

pub fn open(folder: &Path) -> Result<Source, Error> {
    with_import(folder, |Import { has_head, mut metadata, computed: mut tensors, .. }| {
        generation::add_sampling(folder, &mut metadata)?;
        let names = Names::of(&metadata).map_err(|fault| fault.at(folder))?;
        tensors.extend(names.rename(safetensors::read(folder)?, has_head).map_err(|fault| fault.at(folder))?);
        // Without this, the embeddings would stand in for an output layer that was lost.
        let mut head = names.table.iter().filter(|(.., view)| *view == View::Head && has_head);
        match head.find(|(_, ours, _)| tensors.iter().all(|tensor| tensor.weight.name != format!("{ours}.weight"))) {
            Some((theirs, ..)) => Err(Fault::MissingTensor(format!("{theirs}.weight")).at(folder)),
            None => Ok(Source { path: folder.into(), metadata, tensors }),
        }
    })
}

/// The error for a file that failed to parse. `otherwise` describes one that is none of the usual mishaps.
fn damaged(path: &Path, bytes: &[u8], otherwise: String) -> Error {
    ingle_gguf::Error::mishap(bytes).map_or(Fault::Damaged(otherwise), Fault::Metadata).at(path)
}
