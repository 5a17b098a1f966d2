//! Applies what one of Ollama's manifests adds to a model's file: its projector, adapters, template, parameters and
//! opening messages.

use std::path::Path;

use ingle_hub::ollama::Manifest;
use serde_json::{Map, Value};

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

/// The built-in layout that a template in Go's syntax spells, by a text that only it has. The first that fits counts.
const LAYOUTS: [(&str, &str); 18] = [
    ("<|channel|>", "gpt-oss"),
    ("<start_of_turn>", "gemma"),
    ("<|start_header_id|>", "llama3"),
    ("<|im_sep|>", "phi4"),
    ("<|im_start|>", "chatml"),
    ("<|start_of_role|>", "granite"),
    ("<｜Assistant｜>", "deepseek3"),
    ("[gMASK]", "chatglm4"),
    ("[SYSTEM_PROMPT] ", "mistral-v7"),
    ("[SYSTEM_PROMPT]", "mistral-v7-tekken"),
    ("<<SYS>>", "llama2-sys"),
    ("[INST] ", "mistral-v3"),
    ("[INST]", "mistral-v3-tekken"),
    ("<|end|>", "phi3"),
    ("<|assistant|>", "zephyr"),
    ("GPT4 Correct", "openchat"),
    ("### Instruction", "deepseek"),
    ("ASSISTANT:", "vicuna"),
];

/// A base model's template, which continues the text as it is.
const BARE_TEMPLATE: &str = "{% for message in messages %}{{ message.content }}{% endfor %}";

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

/// What stands in for the manifest's template where the file has none: a layout's name, or Jinja.
pub fn chat_template(manifest: &Manifest) -> Result<Option<&'static str>, String> {
    let Some(template) = &manifest.template else { return Ok(None) };
    if template.replace(|c: char| c.is_whitespace() || c == '-', "") == "{{.Prompt}}" {
        return Ok(Some(BARE_TEMPLATE));
    }
    match LAYOUTS.iter().find(|(mark, _)| template.contains(mark)) {
        Some((_, layout)) => Ok(Some(layout)),
        None => Err("The model has only a template in Go's syntax, of no layout that is built in. Give one in Jinja \
                     with --chat-template."
            .into()),
    }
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
