//! Describes a Hugging Face folder's tokenizer and chat templates as GGUF metadata.

mod files;
mod non_finite;
mod pipeline;
mod tiktoken;
mod tokens;
mod unigram;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ingle_gguf::{Array, Metadata};
use serde::Deserialize;
use serde_json::Value;

use self::files::{malformed, parse, read_optional_text, read_settings, read_text};
pub use self::non_finite::tag_non_finite;
use self::pipeline::{Added, Algorithm, Pipeline};
use self::tokens::Tokens;
use crate::{Error, Token, keys};

const CONFIG: &str = "tokenizer_config.json";

/// Every `tokenizer.*` key of a GGUF file made from `folder`, with the tokens padded to `vocab_size`.
pub fn folder_metadata(folder: &Path, vocab_size: usize) -> Result<Metadata, Error> {
    let mut metadata = tokenizer_metadata(folder, Some(vocab_size))?;
    write_templates(folder, &mut metadata)?;
    Ok(metadata)
}

pub fn tokenizer_metadata(folder: &Path, vocab_size: Option<usize>) -> Result<Metadata, Error> {
    let (path, json) = read_pipeline(folder)?;
    let mut pipeline: Pipeline = parse(&path, &json)?;
    let mut metadata = Metadata::default();
    let algorithm = pipeline.describe(&mut metadata).map_err(|refusal| refusal.in_file(&path))?;
    let settings = Settings::read(folder)?;
    settings.extend_added(folder, &mut pipeline.added_tokens)?;
    let tokens = Tokens::new(&path, &pipeline.model, &pipeline.added_tokens, algorithm, vocab_size)?;

    let find = |text: Option<&str>| tokens.find(text?);
    let named = |role| find(settings.token_text(role));
    let frame = pipeline.frame().map_err(|refusal| refusal.in_file(&path))?;
    let opening = find(frame.opening.first().copied());
    let closing = find(frame.closing);
    let reopening = find(frame.reopening);
    let unknown = pipeline.model.unk_id.filter(|&id| (id as usize) < tokens.len());
    let ends = settings.ids("eos_token_id", tokens.len());
    let bos = opening.or(named("bos_token")).or(settings.ids("bos_token_id", tokens.len()).first().copied());
    let eos = closing.or(named("eos_token")).or(ends.first().copied());
    let mut other_ends = named("eos_token").into_iter().chain(ends).filter(|&end| Some(end) != eos).collect::<Vec<_>>();
    other_ends.dedup();
    let wordpiece = algorithm == Algorithm::WordPiece;
    if wordpiece && read_settings(&folder.join("sentence_bert_config.json"))?["do_lower_case"] == true {
        metadata.set(keys::LOWERCASE.key, true);
    }
    let separator = if wordpiece { closing.or(reopening) } else { reopening };
    let roles = [
        (keys::BOS, bos),
        (keys::EOS, eos),
        (keys::EOT, other_ends.first().copied()),
        (keys::EOM, other_ends.get(1).copied()),
        (keys::UNKNOWN, unknown.or(find(pipeline.model.unk_token.as_deref())).or(named("unk_token"))),
        (keys::SEPARATOR, separator.or(named("sep_token"))),
        (keys::PADDING, named("pad_token")),
        (keys::MASK, named("mask_token")),
    ];
    for (key, token) in roles {
        if let Some(token) = token {
            metadata.set(key, token);
        }
    }
    let after_bos = frame.opening.iter().skip(1).filter_map(|text| tokens.find(text)).collect();
    for (key, list) in [(keys::END_TOKENS, other_ends), (keys::AFTER_BOS, after_bos)] {
        if !list.is_empty() {
            metadata.set(key, Vec::from_iter(list.iter().map(|&token| token as i32)));
        }
    }
    let adds = |setting, framed: Option<Token>| settings.config[setting].as_bool().unwrap_or(framed.is_some());
    metadata.set(keys::ADD_BOS, adds("add_bos_token", opening));
    metadata.set(keys::TEMPLATE_WRITES_BOS, true);
    metadata.set(keys::ADD_EOS, adds("add_eos_token", closing));
    metadata.set(keys::ADD_SEPARATOR, reopening.is_some() && !wordpiece);
    if reopening.is_some() && wordpiece {
        metadata.set(keys::PAIR_SEPARATOR, true);
    }
    match settings.model["type_vocab_size"].as_u64().and_then(|count| u32::try_from(count).ok()) {
        Some(count) => metadata.set(keys::SEGMENT_TYPES, count),
        None if wordpiece => metadata.set(keys::SEGMENT_TYPES, 2_u32),
        None => {}
    }
    tokens.write(&mut metadata);
    Ok(metadata)
}

/// The folder's tokenizer.json or what stands for it, and the file that it was read from.
fn read_pipeline(folder: &Path) -> Result<(PathBuf, String), Error> {
    let path = folder.join("tokenizer.json");
    let ranks = folder.join("tiktoken.model");
    // Only its model says how such a vocabulary splits text.
    if !path.exists() && ranks.exists() && read_settings(&folder.join("config.json"))?["model_type"] == "kimi_k2" {
        return tiktoken::as_tokenizer_json(&ranks).map(|json| (ranks, json));
    }
    read_text(&path).map(|json| (path, json))
}

/// Sets the key of the default chat template, and those of any others.
pub fn write_templates(folder: &Path, metadata: &mut Metadata) -> Result<(), Error> {
    if let Some(source) = read_optional_text(&folder.join("chat_template.jinja"))? {
        metadata.set(keys::CHAT_TEMPLATE, source);
        return Ok(());
    }
    #[derive(Deserialize)]
    struct Named {
        name: String,
        template: String,
    }
    let mut path = folder.join(CONFIG);
    let mut listed = read_settings(&path)?["chat_template"].take();
    if listed.is_null() {
        // Vision-language models used to keep their template here.
        path = folder.join("chat_template.json");
        listed = read_settings(&path)?["chat_template"].take();
    }
    let templates = match listed {
        Value::Null => Vec::new(),
        Value::String(template) => vec![Named { name: "default".into(), template }],
        list => Vec::deserialize(list).map_err(|error| malformed(&path, format!("in chat_template, {error}")))?,
    };
    let mut names = Vec::new();
    for Named { name, template } in templates {
        if name == "default" {
            metadata.set(keys::CHAT_TEMPLATE, template);
        } else {
            metadata.set(format!("{}.{name}", keys::CHAT_TEMPLATE), template);
            names.push(name);
        }
    }
    if !names.is_empty() {
        metadata.set(keys::CHAT_TEMPLATE_NAMES, ingle_gguf::Value::Array(Array::String(names)));
    }
    Ok(())
}

/// The optional files beside tokenizer.json.
struct Settings {
    config: Value,
    special_tokens: Value,
    generation: Value,
    model: Value,
}

impl Settings {
    fn read(folder: &Path) -> Result<Self, Error> {
        Ok(Self {
            config: read_settings(&folder.join(CONFIG))?,
            special_tokens: read_settings(&folder.join("special_tokens_map.json"))?,
            generation: read_settings(&folder.join("generation_config.json"))?,
            model: read_settings(&folder.join("config.json"))?,
        })
    }

    /// Appends the added tokens that only tokenizer_config.json lists.
    fn extend_added(&self, folder: &Path, added: &mut Vec<Added>) -> Result<(), Error> {
        let listed = Option::<BTreeMap<Token, Added>>::deserialize(&self.config["added_tokens_decoder"]);
        let listed =
            listed.map_err(|error| malformed(&folder.join(CONFIG), format!("in added_tokens_decoder, {error}")));
        let mut listed = listed?.unwrap_or_default();
        for known in added.iter() {
            listed.remove(&known.id);
        }
        added.extend(listed.into_iter().map(|(id, token)| Added { id, ..token }));
        Ok(())
    }

    /// The text of the token with a role such as `eos_token`.
    fn token_text(&self, role: &str) -> Option<&str> {
        [&self.config[role], &self.special_tokens[role]]
            .iter()
            .find_map(|token| token.as_str().or(token["content"].as_str()))
    }

    /// The id or ids of a setting such as `eos_token_id`. Configurations often keep a default that lies outside their
    /// vocabulary, which no model can generate, so those are left out.
    fn ids(&self, setting: &str, vocab_size: usize) -> Vec<Token> {
        let places = [&self.generation[setting], &self.model[setting], &self.model["text_config"][setting]];
        let Some(value) = places.into_iter().find(|value| !value.is_null()) else { return Vec::new() };
        let list = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        list.iter().filter_map(Value::as_u64).filter(|&id| id < vocab_size as u64).map(|id| id as Token).collect()
    }
}
