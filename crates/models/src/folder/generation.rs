//! The sampling that `generation_config.json` recommends and the tokens that it suppresses, as GGUF's keys.

use std::path::Path;

use ingle_gguf::Metadata;

use super::config::{Config, read_json};
use crate::{Error, ModelError};

/// The key that lists the tokens which a model must never generate.
pub const SUPPRESS_TOKENS: &str = "tokenizer.ggml.suppress_tokens";

/// Each sampling parameter's name in `generation_config.json`, and in GGUF.
const PARAMETERS: [(&str, &str); 4] =
    [("temperature", "temp"), ("top_p", "top_p"), ("min_p", "min_p"), ("repetition_penalty", "penalty_repeat")];

pub fn add_sampling(folder: &Path, metadata: &mut Metadata) -> Result<(), Error> {
    let path = folder.join("generation_config.json");
    if path.exists() { copy(Config(&read_json(&path)?), metadata).map_err(|error| error.at(&path)) } else { Ok(()) }
}

fn copy(config: Config, metadata: &mut Metadata) -> Result<(), ModelError> {
    for (theirs, ours) in PARAMETERS {
        if let Some(number) = config.optional_number(theirs)? {
            metadata.set(format!("general.sampling.{ours}"), number as f32);
        }
    }
    if let Some(count) = config.optional_number("top_k")? {
        metadata.set("general.sampling.top_k", count as i32);
    }
    if config.flag("do_sample")? == Some(false) {
        metadata.set("general.sampling.temp", 0.0_f32);
    }
    // Whisper's list is of sounds that are not speech, which transcription has an option for.
    if let Some(list) = config.get("suppress_tokens")
        && metadata.require::<&str>("general.architecture")? != "whisper"
    {
        let tokens = serde_json::from_value::<Vec<i32>>(list.clone())
            .map_err(|_| ModelError::bad_value("suppress_tokens", list, "a list of token ids"))?;
        if !tokens.is_empty() {
            metadata.set(SUPPRESS_TOKENS, tokens);
        }
    }
    Ok(())
}
