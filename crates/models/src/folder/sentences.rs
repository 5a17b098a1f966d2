//! What sentence-transformers' files say about a model: how it pools or ranks, and how long an input may be.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{
    Import,
    config::{Config, read_json},
    dense, heads,
};
use crate::{Error, ModelError, net::INPUT_LENGTH};

// The values of GGUF's `pooling_type`.
pub const MEAN_POOLING: u32 = 1;
pub const CLS_POOLING: u32 = 2;
pub const LAST_TOKEN_POOLING: u32 = 3;
pub const RANK: u32 = 4;

/// Each kind of pooling by its name, by its flag in older files, and as GGUF's `pooling_type`.
const POOLINGS: [(&str, &str, u32); 3] = [
    ("mean", "pooling_mode_mean_tokens", MEAN_POOLING),
    ("cls", "pooling_mode_cls_token", CLS_POOLING),
    ("lasttoken", "pooling_mode_lasttoken", LAST_TOKEN_POOLING),
];

pub fn import(folder: &Path, import: &mut Import) -> Result<(), Error> {
    let is_encoder = import.architecture.is_encoder();
    let modules = read(&folder.join("modules.json"), |list| Modules::parse(list, folder, is_encoder).map(Some))?;
    let modules = modules.unwrap_or_default();
    if let Some(module) = modules.logit_score {
        let path = module.join("config.json");
        let answers = heads::answers(Config(&read_json(&path)?), "true_token_id", "false_token_id");
        import.answers = Some(answers.map_err(|error| error.at(&path))?);
    } else if import.model_type == "qwen3" {
        import.answers = heads::answers_by_card(folder, import.config)?;
    }
    if let Some(module) = modules.pooling {
        let path = module.join("config.json");
        let json = read_json(&path)?;
        import.set("pooling_type", pooling_type(Config(&json)).map_err(|error| error.at(&path))?);
    }
    dense::import(modules.dense, import)?;
    if !is_encoder {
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

/// The folders in which the modules that follow the transformer keep their files.
#[derive(Default)]
struct Modules {
    pooling: Option<PathBuf>,
    dense: Vec<PathBuf>,
    logit_score: Option<PathBuf>,
}

impl Modules {
    /// Reads the `list` of `modules.json`. `Dense` modules must lie between an encoder's pooling and any normalization,
    /// and any other module that would transform the embeddings is refused.
    fn parse(Config(list): Config, folder: &Path, is_encoder: bool) -> Result<Self, ModelError> {
        let mut modules = Self::default();
        let mut takes_dense = false;
        for module in list.as_array().ok_or_else(|| ModelError::Damaged("not a list of modules".into()))? {
            let kind = Config(module).text("type")?.unwrap_or_default();
            let own_folder = || match Config(module).text("path")? {
                Some(name) if Path::new(name).file_name().is_some_and(|file| file == name) => Ok(folder.join(name)),
                _ => Err(ModelError::bad_value("path", &module["path"], "the name of a folder beside this file")),
            };
            match kind.rsplit('.').next() {
                Some("Transformer" | "Normalize") => takes_dense = false,
                Some("Pooling") => {
                    modules.pooling = Some(own_folder()?);
                    takes_dense = is_encoder;
                }
                Some("Dense") if takes_dense => modules.dense.push(own_folder()?),
                Some("Dense") => {
                    let place = "anywhere but after an encoder's pooling";
                    return Err(ModelError::Unsupported(format!("the module \"{kind}\" {place}")));
                }
                Some("LogitScore") => modules.logit_score = Some(own_folder()?),
                _ => return Err(ModelError::Unsupported(format!("the module \"{kind}\""))),
            }
        }
        Ok(modules)
    }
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
