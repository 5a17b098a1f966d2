//! The settings and weights of sentence-transformers' `Dense` modules, each of which has a folder of its own.

use std::path::PathBuf;

use super::{Config, Import, read_json, read_safetensors};
use crate::{Error, ModelError, Stored, blocks::dense};

/// Imports the settings of the modules in `folders`.
pub fn import(folders: Vec<PathBuf>, import: &mut Import) -> Result<(), Error> {
    for (index, folder) in folders.iter().enumerate() {
        let path = folder.join("config.json");
        import_settings(Config(&read_json(&path)?), &dense::name(index), import).map_err(|error| error.at(&path))?;
    }
    import.dense_folders = folders;
    Ok(())
}

fn import_settings(config: Config, name: &str, import: &mut Import) -> Result<(), ModelError> {
    config.require("use_residual", &false.into())?;
    for key in ["module_input_name", "module_output_name"] {
        config.require(key, &"sentence_embedding".into())?;
    }
    let has_tanh = match config.text("activation_function")? {
        None | Some("torch.nn.modules.activation.Tanh") => true,
        Some("torch.nn.modules.linear.Identity") => false,
        Some(other) => return Err(ModelError::Unsupported(format!("activation_function = \"{other}\""))),
    };
    import.set(&dense::tanh_key(name), has_tanh);
    import.set(&format!("{name}_feat_in"), config.size("in_features")?);
    import.set(&format!("{name}_feat_out"), config.size("out_features")?);
    Ok(())
}

/// The tensors of the modules in `folders`, under GGUF's names.
pub fn tensors(folders: &[PathBuf]) -> Result<Vec<Stored>, Error> {
    let mut tensors = Vec::new();
    for (index, folder) in folders.iter().enumerate() {
        let path = folder.join("model.safetensors");
        let stored = read_safetensors(&path)?;
        if stored.iter().all(|tensor| tensor.info.name != "linear.weight") {
            return Err(ModelError::MissingTensor("linear.weight".into()).at(path));
        }
        for mut tensor in stored {
            tensor.info.name = format!("{}.{}", dense::name(index), tensor.info.name.trim_start_matches("linear."));
            tensors.push(tensor.into());
        }
    }
    Ok(tensors)
}
