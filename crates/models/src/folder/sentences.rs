//! What sentence-transformers' files say about a model: how it pools or ranks, and how long an input may be.

use std::path::Path;

use serde_json::Value;

use super::{
    Import,
    config::{Config, read_json},
    heads,
};
use crate::{Error, ModelError, net::INPUT_LENGTH};

/// Each kind of pooling by its name, by its flag in older files, and as GGUF's `pooling_type`.
const POOLINGS: [(&str, &str, u32); 3] = [
    ("mean", "pooling_mode_mean_tokens", 1),
    ("cls", "pooling_mode_cls_token", 2),
    ("lasttoken", "pooling_mode_lasttoken", 3),
];
pub const RANK: u32 = 4;

pub fn import(folder: &Path, import: &mut Import) -> Result<(), Error> {
    let settings = |kind: &str| {
        let name = read(&folder.join("modules.json"), |modules| module_folder(modules, kind))?;
        Ok::<_, Error>(name.map(|name| folder.join(name).join("config.json")))
    };
    if let Some(path) = settings("LogitScore")? {
        let answers = heads::answers(Config(&read_json(&path)?), "true_token_id", "false_token_id");
        import.answers = Some(answers.map_err(|error| error.at(&path))?);
    } else if import.model_type == "qwen3" {
        import.answers = heads::answers_by_card(folder, import.config)?;
    }
    if let Some(path) = settings("Pooling")? {
        let json = read_json(&path)?;
        import.set("pooling_type", pooling_type(Config(&json)).map_err(|error| error.at(&path))?);
    }
    if !import.architecture.is_encoder() {
        return Ok(());
    } else if import.has_head {
        import.set("pooling_type", RANK);
    }
    // A tokenizer without a limit says so with a huge number.
    let of_tokenizer = |config: Config| Ok(config.optional_size("model_max_length").ok().flatten());
    let length = read(&folder.join("sentence_bert_config.json"), |config| config.optional_size("max_seq_length"))?;
    if let Some(length) = length.or(read(&folder.join("tokenizer_config.json"), of_tokenizer)?) {
        import.set(INPUT_LENGTH, length);
    }
    Ok(())
}

/// What `find` finds in a file that need not be there.
fn read<T>(path: &Path, find: impl FnOnce(Config) -> Result<Option<T>, ModelError>) -> Result<Option<T>, Error> {
    if path.exists() { find(Config(&read_json(path)?)).map_err(|error| error.at(path)) } else { Ok(None) }
}

/// Where the `wanted` kind of module keeps its settings. Any module that would transform the embeddings further is
/// refused.
fn module_folder(Config(modules): Config, wanted: &str) -> Result<Option<String>, ModelError> {
    let mut folder = None;
    for module in modules.as_array().ok_or_else(|| ModelError::Damaged("not a list of modules".into()))? {
        let kind = Config(module).text("type")?.unwrap_or_default();
        let path = Config(module).text("path")?;
        let is_in_folder = |name: &&str| Path::new(name).file_name().is_some_and(|file| file == *name);
        match kind.rsplit('.').next() {
            Some(kind) if kind == wanted => {
                let refusal =
                    || ModelError::bad_value("path", &module["path"], "the name of a folder beside this file");
                folder = Some(path.filter(is_in_folder).ok_or_else(refusal)?.to_owned());
            }
            Some("Transformer" | "Normalize" | "Pooling" | "LogitScore") => {}
            _ => return Err(ModelError::Unsupported(format!("the module \"{kind}\""))),
        }
    }
    Ok(folder)
}

fn pooling_type(config: Config) -> Result<u32, ModelError> {
    let flags = config.0.as_object().into_iter().flatten();
    let flags = flags.filter(|&(key, value)| key.starts_with("pooling_mode_") && value == true);
    let chosen: Vec<_> = match config.get("pooling_mode") {
        Some(Value::Array(names)) => names.iter().filter_map(Value::as_str).collect(),
        Some(_) => Vec::from_iter(config.text("pooling_mode")?),
        None => flags.map(|(key, _)| key.as_str()).collect(),
    };
    let chosen = if chosen.is_empty() { "mean".into() } else { chosen.join(" with ") };
    let known = POOLINGS.into_iter().find(|&(name, flag, _)| chosen == name || chosen == flag);
    known.map(|(.., code)| code).ok_or_else(|| ModelError::Unsupported(format!("pooling by {chosen}")))
}
