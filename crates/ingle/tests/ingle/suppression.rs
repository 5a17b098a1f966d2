//! The tokens that a model's files forbid it to generate.

use std::fs;

use ingle::{Constraint, LoadOptions, Model, ReplyOptions, gguf::Gguf, gguf::Value};
use ingle_testkit::Tiny;
use tempfile::TempDir;

use crate::{greedy, script};

/// A model that would recite `Abc`, as the folder `tiny` and converted to `tiny.gguf`.
fn suppressing(tokens: &str) -> TempDir {
    let scratch = tempfile::tempdir().unwrap();
    let folder = Tiny::reciting(&script("AbcA", &[])).write_folder(scratch.path().join("tiny"));
    fs::write(folder.join("generation_config.json"), format!(r#"{{"suppress_tokens": {tokens}}}"#)).unwrap();
    ingle::quantize(&folder, scratch.path().join("tiny.gguf"), "F32", &Default::default(), &|_| {}).unwrap();
    scratch
}

fn complete(model: &Model, options: &ReplyOptions) -> Result<String, ingle::Error> {
    model.complete("AbcAbcA", options)?.text()
}

#[test]
fn a_suppressed_token_is_never_sampled_searched_or_drafted() {
    let plain = suppressing("[]");
    assert_eq!(complete(&Model::load(plain.path().join("tiny.gguf")).unwrap(), &greedy(3)).unwrap(), "bcA");

    let scratch = suppressing("[99, -1, 70000]");
    let written = Gguf::open(scratch.path().join("tiny.gguf")).unwrap().get("tokenizer.ggml.suppress_tokens");
    assert_eq!(written, Some(Value::Array([99, -1, 70_000].map(Value::Integer).into())));
    let changes: [fn(&mut ReplyOptions); 5] = [
        |_| {},
        |options| options.sampling.temperature = 1.0,
        |options| options.sampling.logit_bias.push((99, 5.0)),
        |options| options.beams.count = 3,
        |options| options.speculation.min_tokens = 3,
    ];
    let mut loading = LoadOptions::default();
    loading.draft = Some(plain.path().join("tiny.gguf"));
    for name in ["tiny", "tiny.gguf"] {
        let model = Model::load_with(scratch.path().join(name), &loading).unwrap();
        for change in changes {
            let mut options = greedy(8);
            options.sampling.seed = Some(1);
            change(&mut options);
            let text = complete(&model, &options).unwrap();
            assert!(text.contains('b') && !text.contains('c'), "{text:?} with {options:?}");
        }
    }
}

#[test]
fn a_constraint_neither_allows_nor_forces_a_suppressed_token() {
    let scratch = suppressing("[99]");
    let model = Model::load(scratch.path().join("tiny.gguf")).unwrap();
    let matching = |pattern: &str| {
        let mut options = greedy(8);
        options.constraint = Some(Constraint::regex(pattern).unwrap());
        complete(&model, &options)
    };
    assert_eq!(matching("b[cd]").unwrap(), "bd");
    assert!(matching("bcde").unwrap_err().to_string().contains("No token may come next"));
}
