//! What a model's header says of it, which is read without loading the model.

use std::{collections::BTreeMap, fs, path::Path};

use ingle_hub::ollama::Manifest;
use ingle_models::{Projector, Source};
use ingle_text::ChatTemplate;
use ingle_workshop::quantize::Mix;
use serde_json::{Map, Value as Json};

use super::Entry;
use crate::{Error, gguf::Value, modelfile};

/// The `pooling_type` of a reranker.
const RANK_POOLING: u64 = 4;
/// What a chat template has if its model can think.
const THINKING_MARKS: [&str; 5] = ["<think>", "enable_thinking", "reasoning_content", "<|channel|>", "[THINK]"];

/// What a model was made for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Task {
    /// Generating text.
    #[default]
    Generate,
    /// Turning texts into vectors.
    Embed,
    /// Scoring pairs of texts.
    Rerank,
    /// Turning speech into text.
    Transcribe,
}

/// A description of a model.
#[derive(Clone, Debug, Default)]
pub struct Card {
    /// GGUF's name for its architecture, or a folder's `model_type`.
    pub architecture: String,
    /// What it was made for.
    pub task: Task,
    /// Whether it takes images.
    pub has_vision: bool,
    /// Its type, such as Q4_K_M.
    pub file_type: String,
    /// The number of its weights. That of a folder is not read.
    pub parameters: Option<u64>,
    /// The context that it was trained for.
    pub context: Option<u64>,
    /// The width of its hidden states.
    pub embedding_length: Option<u64>,
    /// Its chat template in Jinja, or the name of a built-in layout.
    pub template: Option<String>,
    /// A GGUF file's keys, but for the lists.
    pub keys: Map<String, Json>,
    /// Its system prompt and parameters, if it is one of Ollama's.
    pub manifest: Manifest,
}

impl Card {
    /// Reads the header of a model's file, or the config of its folder.
    pub fn read(entry: &Entry) -> Result<Self, Error> {
        entry.check_sound()?;
        let manifest = modelfile::open(&entry.path)?;
        let weights = &entry.weights;
        let mut card = if weights.is_dir() { Self::of_folder(weights)? } else { Self::of_file(weights, &manifest)? };
        if ingle_models::is_speech(weights) {
            card.task = Task::Transcribe;
        }
        card.has_vision |= manifest.projector.is_some();
        Ok(Self { manifest, ..card })
    }

    fn of_file(path: &Path, manifest: &Manifest) -> Result<Self, Error> {
        let source = Source::open(path).map_err(Error::new)?;
        let mut keys = Map::new();
        for (key, value) in source.metadata.iter().filter(|(_, value)| !matches!(value, ingle_gguf::Value::Array(_))) {
            let json = match Value::of(value) {
                Value::Integer(number) => serde_json::to_value(number).unwrap_or_default(),
                Value::Float(number) => number.into(),
                Value::Bool(flag) => flag.into(),
                Value::Text(text) => text.into(),
                Value::Array(_) => continue,
            };
            keys.insert(key.into(), json);
        }
        let text = |key: &str| keys.get(key).and_then(Json::as_str).map(String::from);
        let architecture = text("general.architecture").unwrap_or_default();
        let setting = |key: &str| keys.get(&format!("{architecture}.{key}"));
        let number = |key: &str| setting(key).and_then(Json::as_u64);
        let has_classifier = source.tensors.iter().any(|tensor| tensor.weight.name.starts_with("cls."));
        let task = match number("pooling_type") {
            Some(RANK_POOLING) => Task::Rerank,
            None if has_classifier => Task::Rerank,
            Some(1..) => Task::Embed,
            _ if source.is_encoder() => Task::Embed,
            _ => Task::Generate,
        };
        let elements =
            source.tensors.iter().map(|tensor| tensor.shape.iter().map(|&size| size as f64).product::<f64>());
        Ok(Self {
            task,
            has_vision: Projector::of(&source).is_some_and(|path| Projector::open(&path).is_ok()),
            file_type: file_type(&source),
            parameters: Some(elements.sum::<f64>() as u64),
            context: number("context_length"),
            embedding_length: number("embedding_length"),
            template: text("tokenizer.chat_template")
                .or(modelfile::chat_template(manifest, &source.metadata).ok().flatten()),
            architecture,
            keys,
            ..Self::default()
        })
    }

    fn of_folder(folder: &Path) -> Result<Self, Error> {
        let is_encoder = ingle_models::is_encoder(folder).map_err(Error::new)?;
        let config = fs::read(folder.join("config.json")).map_err(Error::new)?;
        let config: Json = serde_json::from_slice(&config).unwrap_or_default();
        let setting = |keys: &[&str]| {
            let found = keys.iter().find_map(|key| config["text_config"].get(key).or(config.get(key)));
            found.cloned().unwrap_or_default()
        };
        let is_classifier = config["architectures"][0].as_str().is_some_and(|name| name.ends_with("Classification"));
        let task = if is_classifier || folder.join("1_LogitScore").is_dir() {
            Task::Rerank
        } else if is_encoder || folder.join("1_Pooling").is_dir() {
            Task::Embed
        } else {
            Task::Generate
        };
        let file_type = match setting(&["dtype", "torch_dtype"]).as_str() {
            Some("bfloat16") => "BF16",
            Some("float16") => "F16",
            _ => "F32",
        };
        Ok(Self {
            architecture: config["model_type"].as_str().unwrap_or_default().into(),
            task,
            has_vision: Projector::beside(folder).is_some(),
            file_type: file_type.into(),
            context: setting(&["max_position_embeddings", "n_positions"]).as_u64(),
            embedding_length: setting(&["hidden_size", "n_embd", "d_model"]).as_u64(),
            template: ChatTemplate::from_folder(folder).ok().flatten().map(|template| template.source().into()),
            ..Self::default()
        })
    }

    /// What the model can do when it is used for `task`, in Ollama's words. ingle gives tools to any model that generates.
    pub fn capabilities(&self, task: Task) -> Vec<&'static str> {
        let template = self.template.as_deref().unwrap_or_default();
        let mut capabilities = match task {
            Task::Generate => vec!["completion", "tools"],
            Task::Embed => return vec!["embedding"],
            Task::Rerank => return vec!["reranking"],
            Task::Transcribe => return vec!["transcription"],
        };
        if self.has_vision {
            capabilities.push("vision");
        }
        if THINKING_MARKS.iter().any(|mark| template.contains(mark)) {
            capabilities.push("thinking");
        }
        capabilities
    }

    /// The number of weights as it is usually written, such as `1.7B`. It is empty if that is not known.
    pub fn parameter_size(&self) -> String {
        match self.parameters.map(|count| count as f64) {
            None => String::new(),
            Some(count) if count >= 1e9 => format!("{:.1}B", count / 1e9),
            Some(count) if count >= 1e6 => format!("{:.0}M", count / 1e6),
            Some(count) => format!("{:.0}K", count / 1e3),
        }
    }

    /// A line for each of the manifest's parameters, and for each entry of one that is a list.
    pub fn parameter_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (name, value) in &self.manifest.parameters {
            let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            lines.extend(values.iter().map(|value| format!("{name:<20} {value}")));
        }
        lines
    }
}

/// The type that a model's file names, or else the format of most of its weights.
pub(crate) fn file_type(source: &Source) -> String {
    let code = source.metadata.optional::<u32>("general.file_type").ok().flatten();
    if let Some(mix) = Mix::all().find(|mix| Some(mix.file_type) == code) {
        return mix.name.into();
    }
    let mut elements = BTreeMap::<String, usize>::new();
    for weight in source.tensors.iter().map(|tensor| &tensor.weight) {
        *elements.entry(weight.format.to_string()).or_default() += weight.matrices.len() * weight.rows * weight.columns;
    }
    elements.into_iter().max_by_key(|&(_, count)| count).map(|(format, _)| format).unwrap_or_default()
}
