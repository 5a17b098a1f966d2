//! Which files of a safetensors repo make up its model.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use crate::Error;
use crate::cache::Snapshot;
use crate::error::At;
use crate::listing::is_contained;

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const INDEX: &str = "model.safetensors.index.json";
const WEIGHTS: &str = "model.safetensors";
const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const SMALL_FILES: [&str; 23] = [
    CONFIG,
    "generation_config.json",
    TOKENIZER_CONFIG,
    "tokenizer.json",
    "tokenizer.model",
    "tiktoken.model",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "chat_template.jinja",
    "chat_template.json",
    "preprocessor_config.json",
    "processor_config.json",
    "modules.json",
    "sentence_bert_config.json",
    "1_Pooling/config.json",
    "1_LogitScore/config.json",
    "2_Dense/config.json",
    "2_Dense/model.safetensors",
    "3_Dense/config.json",
    "3_Dense/model.safetensors",
];

/// The config and tokenizer files that the repo offers.
pub(crate) fn small_files(snapshot: &Snapshot) -> Vec<String> {
    SMALL_FILES.into_iter().filter(|file| snapshot.offers(file)).map(str::to_owned).collect()
}

/// The file that holds the weights, or else the index that lists them.
pub(crate) fn weights_entry(snapshot: &Snapshot) -> Option<&'static str> {
    [WEIGHTS, INDEX].into_iter().find(|file| snapshot.offers(CONFIG) && snapshot.offers(file))
}

/// The files that the snapshot's index, which must be cached, spreads the weights over.
pub(crate) fn indexed_weights(snapshot: &Snapshot) -> Result<Vec<String>, Error> {
    let path = snapshot.path(INDEX);
    let index: Value = serde_json::from_slice(&fs::read(&path).at(&path)?).unwrap_or_default();
    let files = index["weight_map"].as_object().into_iter().flat_map(|tensors| tensors.values());
    match files.map(|file| file.as_str().filter(|file| is_contained(file))).collect::<Option<BTreeSet<_>>>() {
        Some(files) if !files.is_empty() => Ok(files.into_iter().map(str::to_owned).collect()),
        _ => Err(Error::BadIndex(path)),
    }
}

/// The config and tokenizer files, if all are cached.
pub(crate) fn cached_small_files(snapshot: &Snapshot) -> Option<Vec<String>> {
    let files = small_files(snapshot);
    // Without a listing there is no telling what is missing, except what every model needs.
    let has_essentials = || {
        let vocabularies: [&[&str]; 5] = [
            &["tokenizer.json"],
            &["tokenizer.model"],
            &["tiktoken.model"],
            &["vocab.txt"],
            &["vocab.json", "merges.txt"],
        ];
        snapshot.holds(CONFIG)
            && (snapshot.holds(TOKENIZER_CONFIG) || snapshot.is_marked_absent(TOKENIZER_CONFIG))
            && vocabularies.iter().any(|files| snapshot.holds_all(files))
    };
    let is_complete =
        !files.is_empty() && snapshot.holds_all(&files) && (snapshot.listing.is_some() || has_essentials());
    is_complete.then_some(files)
}

/// All the model's files, if all are cached.
pub(crate) fn cached_files(snapshot: &Snapshot) -> Option<Vec<String>> {
    let mut files = cached_small_files(snapshot)?;
    let entry = weights_entry(snapshot)?;
    files.push(entry.to_owned());
    if entry == INDEX {
        files.extend(indexed_weights(snapshot).ok()?);
    }
    snapshot.holds_all(&files).then_some(files)
}
