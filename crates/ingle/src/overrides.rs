//! Puts the keys and RoPE settings of [`LoadOptions`] in place of a model's own.

use ingle_engine::Sampling;
use ingle_gguf::{Array, Value as Stored};
use ingle_models::{Model, RopeOverrides, Source};
use ingle_text::{ChatTemplate, RankPrompt};

use crate::{Error, ErrorKind, LoadOptions, Tokenizer, gguf::Value};

const TOKENIZER: &str = "tokenizer.";
const SAMPLING: &str = "general.sampling.";
const CHAT_TEMPLATE: &str = "tokenizer.chat_template";

/// `source`, with the overrides of `options` among its keys.
pub fn apply(mut source: Source, options: &LoadOptions) -> Result<Source, Error> {
    if !options.metadata_overrides.is_empty() {
        source = with_keys(source, &options.metadata_overrides)?;
    }
    if options.rope != RopeOverrides::default() {
        options.rope.apply(&mut source).map_err(refusal)?;
        let architecture: &str = source.metadata.require("general.architecture").map_err(Error::new)?;
        if !is_read(&source, &format!("{architecture}.rope.freq_base")) {
            tracing::warn!("The RoPE settings have no effect, as {} has no RoPE.", source.path.display());
        }
    }
    Ok(source)
}

/// The chat template that `options` give, by itself or as a key.
pub fn chat_template(options: &LoadOptions) -> Option<String> {
    let by_key = options.metadata_overrides.iter().rev().find_map(|(key, value)| match value {
        Value::Text(template) if key == CHAT_TEMPLATE => Some(template),
        _ => None,
    });
    options.chat_template.as_ref().or(by_key).cloned()
}

fn refusal(cause: impl ToString) -> Error {
    Error::of_kind(ErrorKind::Setting, cause.to_string())
}

fn with_keys(mut own: Source, overrides: &[(String, Value)]) -> Result<Source, Error> {
    if own.path.is_dir() && overrides.iter().any(|(key, _)| key.starts_with(TOKENIZER)) {
        let vocabulary = own.vocabulary().map_err(Error::new)?;
        own.metadata.extend(ingle_text::folder_metadata(&own.path, vocabulary).map_err(Error::new)?);
    }
    let mut source = own.clone();
    for (key, value) in overrides {
        source.metadata.set(key, stored(key, value, own.metadata.get(key))?);
    }
    for (key, _) in overrides {
        if let Err(cause) = read(&source, key) {
            // The overrides are not to blame for a model that fails without them, unless they are to mend it.
            let kind = if read(&own, key).is_ok() { ErrorKind::Setting } else { ErrorKind::Other };
            let cause = cause.to_string();
            let cause = cause.trim_end_matches(" Download or convert the model again.");
            return Err(Error::of_kind(kind, format!("The model does not load with its overridden keys: {cause}")));
        }
    }
    for (key, _) in overrides {
        if key.starts_with(SAMPLING) {
            let mut without = source.metadata.clone();
            without.remove(key);
            if Sampling::recommended(&without) == Sampling::recommended(&source.metadata) {
                tracing::warn!("The override of {key} leaves sampling at its defaults.");
            }
        } else if is_read(&source, key) {
            tracing::info!("The key {key} is overridden.");
        } else if own.metadata.get(key).is_some() {
            tracing::warn!("The override of {key} has no effect, as that key plays no part in running the model.");
        } else {
            let path = own.path.display();
            let architecture: &str = own.metadata.require("general.architecture").map_err(Error::new)?;
            return Err(refusal(format!(
                "The override of {key} would have no effect: {path} neither has that key nor reads it. Check its \
                 spelling; this architecture's keys start with \"{architecture}.\"."
            )));
        }
    }
    Ok(source)
}

/// The value of an override as a file would have it. It must be of the kind that the model's `own` value is.
fn stored(key: &str, value: &Value, own: Option<&Stored>) -> Result<Stored, Error> {
    // One value may stand in for a list that has one for each layer.
    let own = match own.map(Value::of) {
        Some(Value::Array(list)) if !key.starts_with(TOKENIZER) => list.into_iter().next(),
        own => own,
    };
    match (value, own) {
        (Value::Array(_), _) => Err(refusal(format!("The override of {key} is a list, but must be a single value."))),
        (&Value::Integer(number), Some(Value::Float(_))) => Ok(Stored::F32(number as f32)),
        (_, Some(own)) if type_name(&own) != type_name(value) => {
            let given = type_name(value);
            let own = type_name(&own);
            Err(refusal(format!("The override of {key} has the type {given}, but that key has the type {own}.")))
        }
        (&Value::Integer(number), _) => match (u32::try_from(number), i64::try_from(number)) {
            (Ok(number), _) => Ok(Stored::U32(number)),
            (_, Ok(number)) => Ok(Stored::I64(number)),
            _ => Err(refusal(format!("The override of {key} is {number}, which does not fit in 64 bits."))),
        },
        (&Value::Float(number), _) => Ok(Stored::F32(number as f32)),
        (&Value::Bool(flag), _) => Ok(Stored::Bool(flag)),
        (Value::Text(text), _) => Ok(Stored::String(text.clone())),
    }
}

fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Integer(_) => "int",
        Value::Float(_) => "float",
        Value::Bool(_) => "bool",
        Value::Text(_) => "str",
        Value::Array(_) => "array",
    }
}

/// Runs whatever would read `key`, which checks its type and its value.
fn read(source: &Source, key: &str) -> Result<(), Error> {
    if key.starts_with(CHAT_TEMPLATE) {
        RankPrompt::of(&source.metadata).map_err(Error::new)?;
        ChatTemplate::from_gguf(&source.metadata).map(drop).map_err(Error::new)
    } else if key.starts_with(TOKENIZER) {
        Tokenizer::of(source).map(drop)
    } else {
        Model::build(source).map(drop).map_err(Error::new)
    }
}

/// Whether loading `source` reads `key`. Every reader checks types, so a key is read if a list of lists there is
/// refused.
fn is_read(source: &Source, key: &str) -> bool {
    let mut probe = source.clone();
    probe.metadata.set(key, Stored::Array(Array::Array(Vec::new())));
    read(&probe, key).is_err()
}
