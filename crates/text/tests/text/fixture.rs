//! Model folders made from the generated fixtures.

use std::sync::LazyLock;

use ingle_text::{EncodeOptions, Tokenizer};
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;
use tempfile::TempDir;

pub const PLAIN: EncodeOptions = EncodeOptions { add_special: false, parse_special: false };
pub const PARSE: EncodeOptions = EncodeOptions { add_special: false, parse_special: true };
pub const FRAME: EncodeOptions = EncodeOptions { add_special: true, parse_special: false };

pub static FIXTURE: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../fixtures/tokenizers.json")).unwrap());

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn pipelines() -> &'static [Value] {
    FIXTURE["pipelines"].as_array().unwrap()
}

/// The tokenizer.json of the pipeline with this name.
pub fn tokenizer_json(name: &str) -> Value {
    let pipeline = pipelines().iter().find(|pipeline| pipeline["name"] == name).unwrap();
    let mut file = FIXTURE["vocabularies"][pipeline["vocabulary"].as_str().unwrap()].clone();
    file["model"]["ignore_merges"] = pipeline["ignore_merges"].clone();
    file.as_object_mut().unwrap().extend(pipeline["stages"].as_object().unwrap().clone());
    file
}

pub fn folder(files: &[(&str, Value)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, content) in files {
        std::fs::write(folder.path().join(name), content.to_string()).unwrap();
    }
    folder
}

/// The named pipeline, with `<s>` and `</s>` as BOS and EOS.
pub fn tokenizer(name: &str) -> Tokenizer {
    let config = serde_json::json!({"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": true});
    let folder = folder(&[("tokenizer.json", tokenizer_json(name)), ("tokenizer_config.json", config)]);
    Tokenizer::from_folder(folder.path()).unwrap()
}
