//! Prompts saved in a file. Each run loads the model afresh, as a new process would.

use std::{fs, path::PathBuf};

use ingle::{CacheType, Event, LoadOptions, Model, PromptCache, ReplyOptions, Scored};
use ingle_testkit::{Fixture, Tiny};
use tempfile::TempDir;

use crate::greedy;

const PROMPT: &str = "A prompt of two pages and a bit more.";

struct Runs {
    folder: TempDir,
    file: PathBuf,
    loading: LoadOptions,
    options: ReplyOptions,
}

impl Runs {
    fn of(tiny: &Tiny) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut loading = LoadOptions::default();
        let mut options = greedy(12);
        tiny.write_folder(folder.path());
        let file = folder.path().join("prompt.cache");
        loading.threads = Some(1);
        options.prompt_cache = Some(PromptCache::new(&file));
        Self { folder, file, loading, options }
    }

    fn cache(&mut self) -> &mut PromptCache {
        self.options.prompt_cache.as_mut().unwrap()
    }

    fn run(&self, prompt: &str, options: &ReplyOptions) -> Result<(String, usize), ingle::Error> {
        let mut reply = Model::load_with(self.folder.path(), &self.loading)?.complete(prompt, options)?;
        Ok((reply.text()?, reply.usage().reused_tokens))
    }

    /// The reply, which must be as it is without the file, and how many tokens were reused.
    fn reuse(&self, prompt: &str) -> (String, usize) {
        let found = self.run(prompt, &self.options).unwrap();
        let mut plain = self.options.clone();
        plain.prompt_cache = None;
        assert_eq!(found.0, self.run(prompt, &plain).unwrap().0);
        found
    }

    /// Each token of the reply with the log probabilities of the likeliest in its place, and how many were reused.
    fn scores(&self, prompt_cache: Option<PromptCache>) -> (Vec<Scored>, usize) {
        let mut options = self.options.clone();
        options.prompt_cache = prompt_cache;
        options.logprobs = Some(256);
        options.ignore_eos = true;
        let model = Model::load_with(self.folder.path(), &self.loading).unwrap();
        let mut reply = model.complete(PROMPT, &options).unwrap();
        let mut scores = Vec::new();
        for event in &mut reply {
            if let Event::Token(scored) = event.unwrap() {
                scores.push(scored);
            }
        }
        assert_eq!(scores.len(), 12);
        (scores, reply.usage().reused_tokens)
    }

    #[track_caller]
    fn refuses(&self, contents: &[u8], cause: &str) {
        fs::write(&self.file, contents).unwrap();
        let message = self.run(PROMPT, &self.options).unwrap_err().to_string();
        assert!(message.contains("prompt.cache") && message.contains(cause), "{message}");
        assert!(fs::read(&self.file).unwrap() == contents, "the file was changed");
    }

    fn saved(&self) -> Vec<u8> {
        self.reuse(PROMPT);
        fs::read(&self.file).unwrap()
    }
}

#[test]
fn the_longest_matching_prefix_is_reused_to_the_token() {
    for cache_type in [CacheType::F16, CacheType::Q8_0] {
        let mut runs = Runs::of(&Tiny::dense(128));
        runs.loading.cache_keys = cache_type;
        let longer = format!("{PROMPT} And more.");
        // A shorter prompt leaves the file as it is, and another takes its place.
        let prompts = [PROMPT, PROMPT, &longer, &PROMPT[..17], &longer, "A prompt of two lines", PROMPT, "B"];
        assert_eq!(prompts.map(|prompt| runs.reuse(prompt).1), [0, 36, 37, 16, 46, 16, 16, 0]);
    }
}

#[test]
fn the_reply_is_saved_if_that_is_asked_for() {
    for (with_reply, beams, reused) in [(false, 1, 37), (true, 1, 48), (false, 3, 37), (true, 3, 48)] {
        let mut runs = Runs::of(&Tiny::dense(64));
        runs.cache().with_reply = with_reply;
        runs.options.beams.count = beams;
        let (text, _) = runs.reuse(PROMPT);
        assert_eq!(runs.reuse(&format!("{PROMPT}{text} and on")).1, reused, "{with_reply}, {beams} beams");
    }
}

#[test]
fn a_reply_that_outgrew_the_context_does_not_replace_the_prompt() {
    let mut runs = Runs::of(&Tiny::dense(64));
    runs.cache().with_reply = true;
    runs.options.max_tokens = Some(300);
    runs.options.keep = Some(1);
    runs.options.ignore_eos = true;
    assert_eq!([(); 2].map(|()| runs.reuse(PROMPT).1), [0, 36]);
}

#[test]
fn a_prompt_is_saved_without_a_reply_and_into_an_empty_file() {
    let mut runs = Runs::of(&Tiny::dense(64));
    fs::write(&runs.file, "").unwrap();
    runs.options.max_tokens = Some(0);
    assert_eq!([(); 2].map(|()| runs.reuse(PROMPT)), [(String::new(), 0), (String::new(), 36)]);
}

#[test]
fn a_read_only_cache_is_used_and_left_as_it_is() {
    let mut runs = Runs::of(&Tiny::dense(64));
    let saved = runs.saved();
    runs.cache().read_only = true;
    runs.cache().with_reply = true;
    assert_eq!(runs.reuse("A prompt of another kind").1, 12);
    assert!(fs::read(&runs.file).unwrap() == saved);
}

#[test]
fn a_damaged_file_or_one_of_another_kind_is_refused_and_kept() {
    let runs = Runs::of(&Tiny::dense(64));
    let saved = runs.saved();
    for place in (16..80).chain([saved.len() / 2, saved.len() - 1]) {
        let mut changed = saved.clone();
        changed[place] ^= 1;
        runs.refuses(&changed, "damaged");
    }
    for length in [8, 20, 71, 72, 100, saved.len() - 1] {
        runs.refuses(&saved[..length], "damaged");
    }
    runs.refuses(&[&saved[..8], &[3], &saved[9..]].concat(), "version 3");
    runs.refuses(b"My only copy", "not a prompt cache");
}

#[test]
fn a_file_from_other_weights_settings_or_cache_types_is_refused_and_kept() {
    let tiny = Tiny::dense(128);
    let saved = Runs::of(&tiny).saved();
    let mut one_weight = tiny.clone();
    let mut one_setting = tiny.clone();
    one_weight.tensor("model.layers.1.mlp.up_proj.weight").values[12_345] += 1.0;
    one_setting.config["rope_theta"] = 20_000.0.into();
    Runs::of(&one_weight).refuses(&saved, "another model");
    Runs::of(&one_setting).refuses(&saved, "another model");

    let mut runs = Runs::of(&tiny);
    runs.loading.cache_values = CacheType::Q4_0;
    runs.refuses(&saved, "F16 keys and F16 values");
}

#[test]
fn a_file_of_version_1_still_opens() {
    let runs = Runs::of(&Tiny::dense(64));
    // It was saved from this model and the first 20 tokens of the prompt.
    fs::copy(crate::fixture("version-1.cache"), &runs.file).unwrap();
    assert_eq!(runs.reuse(PROMPT).1, 20);
}

#[test]
fn a_file_that_holds_mlas_keys_twice_gives_the_logits_of_a_fresh_run_and_is_saved_at_half_the_size() {
    // Each was saved from this model and the first 20 tokens of the prompt. The last one's keys were computed from
    // values of another type than the model now has, so reusing them would change the logits.
    let saved = [
        ("f16", CacheType::F16, CacheType::F16, 20),
        ("q8_0", CacheType::Q8_0, CacheType::Q8_0, 20),
        ("q4_0-q8_0", CacheType::Q4_0, CacheType::Q8_0, 0),
    ];
    for (name, keys, values, reused) in saved {
        let mut runs = Runs::of(&Fixture::named("DeepSeek V3").model);
        runs.loading.cache_keys = keys;
        runs.loading.cache_values = values;
        fs::copy(crate::fixture(&format!("version-1-mla-{name}.cache")), &runs.file).unwrap();
        let token_bytes = || u64::from_le_bytes(fs::read(&runs.file).unwrap()[48..56].try_into().unwrap());
        let doubled = token_bytes();
        let (expected, _) = runs.scores(None);
        for reused in [reused, PROMPT.len() - 1] {
            assert!(runs.scores(runs.options.prompt_cache.clone()) == (expected.clone(), reused), "{name}, {reused}");
        }
        assert!(keys != values || 2 * token_bytes() == doubled, "{name}");
    }
}
