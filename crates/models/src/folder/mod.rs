//! A Hugging Face folder as a [`Source`].

mod config;
mod dense;
mod generation;
mod heads;
mod import;
mod names;
mod packed;
mod safetensors;
mod sentences;
mod views;

use std::path::Path;

pub use config::{Config, read_json};
pub use generation::SUPPRESS_TOKENS;
pub use import::Import;
pub use names::{Names, Rename};
pub use safetensors::read_file as read_safetensors;
pub use sentences::{CLS_POOLING, MEAN_POOLING};
pub use views::View;

use crate::{Error, ModelError, Source, Stored, rearrange};

/// A vector whose GGUF name starts with this becomes a key, because llama.cpp refuses a tensor that it does not know.
const AS_KEY: &str = "ingle.";

fn with_import<T>(folder: &Path, then: impl FnOnce(Import) -> Result<T, Error>) -> Result<T, Error> {
    let path = folder.join("config.json");
    if !path.exists() && folder.join("adapter_config.json").exists() {
        return Err(ModelError::IsAdapter.at(folder));
    } else if !path.exists() {
        return Err(ModelError::NotInFolder("config.json").at(folder));
    }
    let json = import::flattened(Config(&read_json(&path)?)).map_err(|error| error.at(&path))?;
    let mut import = Import::new(Config(&json)).map_err(|error| error.at(&path))?;
    sentences::import(folder, &mut import)?;
    then(import)
}

/// Checks that a folder's `config.json` describes a supported model. The weights need not be there yet.
pub fn check_config(folder: &Path) -> Result<(), Error> {
    with_import(folder, |_| Ok(()))
}

/// Whether a folder holds an encoder.
pub fn is_encoder(folder: &Path) -> Result<bool, Error> {
    with_import(folder, |import| Ok(import.architecture.is_encoder()))
}

pub fn open(folder: &Path) -> Result<Source, Error> {
    with_import(folder, |mut import| {
        generation::add_sampling(folder, &mut import.metadata)?;
        crate::speech::heads::import(folder, &mut import.metadata)?;
        let mut stored = safetensors::read(folder)?;
        heads::note_absent(&mut import, stored.keys());
        let mut tensors = std::mem::take(&mut import.computed);
        let renamed = Names::of(&import.metadata).and_then(|names| {
            stored.retain(|name, _| !names.is_skipped(name, &import.skipped_layers, import.skipped_modules));
            names.rename(packed::unpack(stored, import.config)?, import.has_head)
        });
        tensors.extend(renamed.map_err(|error| error.at(folder))?);
        tensors.extend(dense::tensors(&import.dense_folders)?);
        for Stored { weight, .. } in tensors.extract_if(.., |tensor| tensor.weight.name.starts_with(AS_KEY)) {
            import.set(&weight.name, rearrange::decoded(&weight));
        }
        heads::keep_answers(&mut import, &mut tensors).map_err(|error| error.at(folder))?;
        Ok(Source { path: folder.into(), metadata: import.metadata, tensors })
    })
}

/// The tensors of the first MTP layer in a folder whose model has so many `layers`, under the names of one more.
pub fn read_mtp_layer(folder: &Path, layers: usize) -> Result<Vec<Stored>, Error> {
    with_import(folder, |import| {
        let stored = safetensors::read(folder)?;
        let renamed = Names::of(&import.metadata).and_then(|names| {
            let joined =
                |name: &str| import.mtp_renames.iter().fold(name.to_owned(), |name, (old, new)| name.replace(old, new));
            let own =
                stored.into_iter().filter_map(|(name, raw)| Some((names::in_mtp_layer(&joined(&name), layers)?, raw)));
            let own = own.filter(|(name, _)| !names.is_skipped(name, &(0..0), &[]));
            names.rename(packed::unpack(own.collect(), import.config)?, false)
        });
        renamed.map_err(|error| error.at(folder))
    })
}

/// The tensors of a folder that `rename` has a name for.
pub fn read_some(folder: &Path, rename: impl Fn(&str) -> Option<&str>) -> Result<Vec<ingle_gguf::Tensor>, Error> {
    let chosen =
        safetensors::read(folder)?.into_iter().filter_map(|(name, raw)| Some((rename(&name)?.to_owned(), raw)));
    chosen.map(|(name, raw)| packed::plain(name, raw).map_err(|error| error.at(folder))).collect()
}

/// The error for a file that failed to parse. `otherwise` describes one that is none of the usual mishaps.
fn damaged(path: &Path, bytes: &[u8], otherwise: String) -> Error {
    ingle_gguf::Error::failed_download(bytes).map_or(ModelError::Damaged(otherwise), ModelError::Metadata).at(path)
}
