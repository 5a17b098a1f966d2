//! Applies what one of Ollama's manifests adds to a model's file: its projector, adapters, template, parameters and
//! opening messages.

mod template;

use std::path::Path;

use ingle_hub::ollama::Manifest;
use serde_json::{Map, Value};

pub use self::template::chat_template;
use crate::{Error, LoadOptions, Message, OverrideError, ReplyOverrides};

/// Ollama's options that are reply options under the same names. The others, such as `num_ctx` and `num_gpu`, only tune
/// its speed and memory.
const REPLY_OPTIONS: [&str; 14] = [
    "seed",
    "stop",
    "temperature",
    "top_k",
    "top_p",
    "min_p",
    "typical_p",
    "repeat_last_n",
    "repeat_penalty",
    "presence_penalty",
    "frequency_penalty",
    "mirostat",
    "mirostat_tau",
    "mirostat_eta",
];

/// The manifest at `path`. Any other model is given one that names only its weights.
pub fn open(path: &Path) -> Result<Manifest, Error> {
    match Manifest::store_of(path) {
        Some(store) => Manifest::read(store, path).map_err(Error::new),
        None => Ok(Manifest { weights: path.into(), ..Manifest::default() }),
    }
}

/// `options`, with the manifest's adapters before their own.
pub fn load_options(manifest: &Manifest, options: &LoadOptions) -> LoadOptions {
    let adapters = manifest.adapters.iter().map(|path| (path.clone(), 1.0)).chain(options.adapters.clone()).collect();
    LoadOptions { adapters, ..options.clone() }
}

/// The messages that a conversation with the model begins with.
pub fn opening(manifest: &Manifest) -> Vec<Message> {
    let system = manifest.system.iter().map(|prompt| Message::new("system", prompt));
    system.chain(manifest.messages.iter().map(|message| Message::new(&message.role, &message.content))).collect()
}

impl ReplyOverrides {
    /// Reads Ollama's `options`, as a request or a Modelfile has them.
    pub fn from_ollama(options: &Map<String, Value>) -> Result<Self, OverrideError> {
        let mut fields = Map::new();
        for (name, value) in options {
            match name.as_str() {
                // Ollama has two negative values, and neither is a limit.
                "num_predict" if value.as_f64().is_some_and(|limit| limit < 0.0) => {}
                "num_predict" => _ = fields.insert("n_predict".into(), value.clone()),
                name if REPLY_OPTIONS.contains(&name) => _ = fields.insert(name.into(), value.clone()),
                _ => {}
            }
        }
        // Ollama reads any number as a float, so its clients write whole ones as 40.0 too.
        for value in fields.values_mut().filter(|value| value.is_f64()) {
            if let Some(whole) = value.as_f64().filter(|number| number.fract() == 0.0) {
                *value = (whole as i64).into();
            }
        }
        let overrides = Self::from_request(&fields).and_then(|overrides| overrides.check().map(|()| overrides));
        overrides.map_err(|mut error| {
            error.field = error.field.replace("n_predict", "num_predict");
            error
        })
    }
}
