//! Keys, RoPE settings and placement that a user gives in place of a model's own.

use std::path::{Path, PathBuf};

use ingle::{ErrorKind, LoadOptions, Model, PromptCache, RopeOverrides, RopeScaling, gguf::Value};
use ingle_testkit::{Format, Tiny};
use serde_json::json;
use tempfile::TempDir;

use crate::greedy;

const PROMPT: &str = "A prompt of two pages and a bit more.";

/// The model as a folder and as a GGUF file.
fn both_forms(tiny: &Tiny) -> ([PathBuf; 2], TempDir) {
    let scratch = tempfile::tempdir().unwrap();
    let folder = tiny.write_folder(scratch.path().join("folder"));
    ([folder, tiny.write_gguf(scratch.path().join("tiny.gguf"), Format::F32)], scratch)
}

fn with_key(key: &str, value: Value) -> LoadOptions {
    let mut options = LoadOptions::default();
    options.metadata_overrides.push((key.into(), value));
    options
}

fn with_rope(change: impl FnOnce(&mut RopeOverrides)) -> LoadOptions {
    let mut options = LoadOptions::default();
    change(&mut options.rope);
    options
}

fn logits(path: &Path, options: &LoadOptions) -> Vec<f32> {
    let mut last = Vec::new();
    ingle::trace(path, options, PROMPT, "", |node| last = node.values.to_vec()).unwrap();
    last
}

/// With `options`, `base` must compute what `expected` does without any, which is not what `base` does without.
#[track_caller]
fn assert_becomes(base: &Tiny, options: &LoadOptions, expected: &Tiny) {
    let (paths, _scratch) = both_forms(base);
    let (expected, _expected_scratch) = both_forms(expected);
    for (path, expected) in paths.iter().zip(&expected) {
        let expected = logits(expected, &LoadOptions::default());
        assert!(logits(path, options) == expected, "{}", path.display());
        assert!(logits(path, &LoadOptions::default()) != expected);
    }
}

#[test]
fn rope_overrides_give_the_logits_of_a_model_with_those_settings() {
    let plain = Tiny::dense(64);
    let linear = plain.with("rope_scaling", json!({"rope_type": "linear", "factor": 4}));
    let yarn = json!({"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 128});
    let yarn = plain.with("rope_scaling", yarn);
    assert_becomes(&plain, &with_rope(|rope| rope.freq_base = Some(500.0)), &plain.with("rope_theta", 500.0));
    assert_becomes(&plain, &with_rope(|rope| rope.scale = Some(4.0)), &linear);
    assert_becomes(&yarn, &with_rope(|rope| rope.scaling = Some(RopeScaling::None)), &plain);
    assert_becomes(&yarn, &with_rope(|rope| rope.yarn_ext_factor = Some(0.0)), &linear);

    let mut options = with_rope(|rope| rope.scaling = Some(RopeScaling::Yarn));
    options.rope.scale = Some(4.0);
    options.rope.yarn_original_context = Some(128);
    assert_becomes(&plain, &options, &yarn);
    options.rope.yarn_beta_fast = Some(4.0);
    options.rope.yarn_beta_slow = Some(3.0);
    assert_becomes(&plain, &options, &yarn.with("rope_scaling.beta_fast", 4).with("rope_scaling.beta_slow", 3));
    let doubled = yarn.with("rope_scaling.attention_factor", 2.0 * (1.0 + 0.1 * 4.0_f64.ln()));
    assert_becomes(&yarn, &with_rope(|rope| rope.yarn_attn_factor = Some(2.0)), &doubled);
}

#[test]
fn a_rope_scale_stretches_the_default_context() {
    let ([folder, _], _scratch) = both_forms(&Tiny::dense(64));
    let mut options = with_rope(|rope| rope.scale = Some(4.0));
    assert_eq!(Model::load_with(&folder, &options).unwrap().context_size(), 2048);
    options.rope.scaling = Some(RopeScaling::None);
    assert_eq!(Model::load_with(&folder, &options).unwrap().context_size(), 512);
}

#[test]
fn an_overridden_key_gives_the_logits_of_a_model_that_has_it() {
    let tiny = Tiny::experts(64);
    let options = with_key("llama.expert_used_count", Value::Integer(3));
    assert_becomes(&tiny, &options, &tiny.with("num_experts_per_tok", 3));
    let absent = with_key("llama.attention.sliding_window", Value::Integer(8));
    assert_becomes(&tiny, &absent, &tiny.with("sliding_window", 8));
}

#[test]
fn the_keys_of_the_tokenizer_the_template_and_sampling_are_overridden() {
    let (paths, _scratch) = both_forms(&Tiny::dense(64));
    let mut options = with_key("tokenizer.ggml.add_bos_token", Value::Bool(true));
    options.metadata_overrides.extend([
        ("tokenizer.ggml.bos_token_id".into(), Value::Integer(7)),
        ("tokenizer.chat_template".into(), Value::Text("{{ messages[0].content }}".into())),
        ("general.sampling.temp".into(), Value::Float(0.25)),
    ]);
    for path in paths {
        let model = Model::load_with(&path, &options).unwrap();
        assert_eq!(model.tokenizer().encode("A", true, false), [7, 65]);
        assert_eq!(model.chat_template(), Some("{{ messages[0].content }}"));
        assert_eq!(model.reply_options().sampling.temperature, 0.25);
    }
}

#[test]
fn an_override_of_the_wrong_type_or_of_no_key_is_refused() {
    let (paths, _scratch) = both_forms(&Tiny::experts(64));
    let mut bad_pattern = LoadOptions::default();
    bad_pattern.cpu_tensors.push("ffn_(up".into());
    let cases = [
        (with_key("llama.expert_used_count", Value::Float(3.0)), "type float, but that key has the type int"),
        (with_key("tokenizer.ggml.add_bos_token", Value::Text("false".into())), "type bool"),
        (with_key("llama.attention.sliding_window", Value::Bool(true)), "should be an integer"),
        (with_key("llama.expert_used_count", Value::Integer(5)), "at most the 4 experts"),
        (with_key("qwen3moe.expert_used_count", Value::Integer(3)), "keys start with \"llama.\""),
        (with_key("tokenizer.ggml.add_bos", Value::Bool(true)), "would have no effect"),
        (with_rope(|rope| rope.scale = Some(f32::NAN)), "the RoPE scale is NaN"),
        (bad_pattern, "ffn_(up"),
    ];
    for path in &paths {
        for (options, expected) in &cases {
            let error = Model::load_with(path, options).unwrap_err();
            assert!(error.to_string().contains(expected) && !error.to_string().contains("Download"), "{error}");
            assert_eq!(error.kind(), ErrorKind::Setting, "{error}");
        }
    }
}

#[test]
fn a_prompt_cache_is_not_shared_across_overrides_that_change_it() {
    let ([folder, _], scratch) = both_forms(&Tiny::experts(64));
    let mut reply_options = greedy(1);
    reply_options.prompt_cache = Some(PromptCache::new(scratch.path().join("prompt.cache")));
    let reused = |options: &LoadOptions| {
        let mut reply = Model::load_with(&folder, options)?.complete(PROMPT, &reply_options)?;
        reply.text().map(|_| reply.usage().reused_tokens)
    };
    assert_eq!(reused(&LoadOptions::default()).unwrap(), 0);
    assert_eq!(reused(&with_key("tokenizer.ggml.eos_token_id", Value::Integer(7))).unwrap(), 36);
    for options in [with_key("llama.expert_used_count", Value::Integer(3)), with_rope(|rope| rope.scale = Some(2.0))] {
        assert!(reused(&options).unwrap_err().to_string().contains("prompt.cache"));
    }
}
