//! In every family, nothing that the engine does to save work changes a token or a bit of its log probability.

use std::path::Path;

use ingle::{Event, LoadOptions, Model, Pooling, PromptCache, Reply, ReplyOptions};
use ingle_testkit::{Fixture, Format, START_OF_TURN};

use crate::greedy;

/// A family's model as `tiny.gguf`, and less exactly as `rough.gguf`.
struct Family {
    name: String,
    folder: tempfile::TempDir,
}

impl Family {
    fn new(Fixture { name, mut model, .. }: Fixture) -> Self {
        let folder = tempfile::tempdir().unwrap();
        model.write_gguf(folder.path().join("tiny.gguf"), Format::Q8_0);
        for tensor in model.tensors.iter_mut().filter(|tensor| !tensor.is_bytes()) {
            tensor.values.iter_mut().step_by(3).for_each(|value| *value *= 1.1);
        }
        model.write_gguf(folder.path().join("rough.gguf"), Format::Q8_0);
        Self { name, folder }
    }

    fn generating() -> impl Iterator<Item = Self> {
        Fixture::families().into_iter().filter(|fixture| !fixture.is_encoder).map(Self::new)
    }

    fn load(&self, change: impl FnOnce(&mut LoadOptions, &Path)) -> Model {
        let mut options = LoadOptions::default();
        options.context = Some(160);
        options.threads = Some(1);
        change(&mut options, self.folder.path());
        Model::load_with(self.folder.path().join("tiny.gguf"), &options).unwrap()
    }

    /// What a model that has done nothing else replies, a token at a time.
    fn alone(&self, prompt: &[u32], options: &ReplyOptions) -> Vec<Event> {
        let mut options = options.clone();
        options.speculation.max_tokens = 0;
        options.speculation.min_tokens = 0;
        options.prompt_cache = None;
        events(&mut self.load(|_, _| {}).complete_tokens(prompt, &options).unwrap())
    }

    /// Runs a request, which must be answered as it is alone.
    #[track_caller]
    fn check(&self, model: &Model, prompt: &[u32], options: &ReplyOptions) -> Reply<'static> {
        let mut reply = model.complete_tokens(prompt, options).unwrap();
        assert!(events(&mut reply) == self.alone(prompt, options), "{}", self.name);
        reply
    }
}

fn events(reply: &mut Reply) -> Vec<Event> {
    reply.map(Result::unwrap).collect()
}

/// Any of the three likeliest tokens is about as likely, so that even a model that is sure of itself gives a varied text.
fn sampled(tokens: usize, seed: u64) -> ReplyOptions {
    let mut options = greedy(tokens);
    options.sampling.temperature = 100.0;
    options.sampling.seed = Some(seed);
    options.sampling.top_k = 3;
    options.sampling.top_p = 1.0;
    options.sampling.min_p = 0.0;
    options.logprobs = Some(1);
    options.ignore_eos = true;
    options
}

/// Two messages, which end after 37 tokens and after 67, and the opening of a reply.
fn prompt(second: u32) -> Vec<u32> {
    let text = |start: u32, length: u32| (0..length).map(move |index| 32 + (start + index * index) % 90);
    text(0, 36).chain([START_OF_TURN]).chain(text(second, 30)).chain([START_OF_TURN, 40, 41]).collect()
}

#[test]
fn threads_small_steps_neighbours_and_too_few_pages_change_nothing() {
    for family in Family::generating() {
        let model = family.load(|options, _| (options.threads, options.batch) = (Some(2), Some(7)));
        // Each takes seven of the ten pages by its end, two of which they share.
        let requests = [(0, 0), (0, 1), (1, 2), (2, 3)].map(|(second, seed)| (prompt(second), sampled(30, seed)));
        let replies = requests.each_ref().map(|(prompt, options)| model.complete_tokens(prompt, options).unwrap());
        for ((prompt, options), mut reply) in requests.iter().zip(replies) {
            assert!(events(&mut reply) == family.alone(prompt, options), "{}", family.name);
        }
    }
}

#[test]
fn a_reused_prefix_changes_nothing() {
    for family in Family::generating() {
        let model = family.load(|_, _| {});
        let mut options = sampled(20, 0);
        options.speculation.max_tokens = 0;
        let first = family.check(&model, &prompt(0), &options);
        let follow_up = [&prompt(0), first.tokens(), &[50; 5]].concat();
        for (prompt, least) in [(follow_up, 89), (prompt(0), 64), (prompt(1), 32)] {
            let reused = family.check(&model, &prompt, &options).usage().reused_tokens;
            assert!(reused >= least, "{}: {reused}", family.name);
        }
    }
}

#[test]
fn accepted_and_rejected_drafts_change_nothing_even_past_a_full_context() {
    for family in Family::generating() {
        let model = family.load(|options, folder| options.draft = Some(folder.join("rough.gguf")));
        let mut options = sampled(110, 0);
        options.speculation.min_tokens = 4;
        options.keep = Some(40);
        let usage = family.check(&model, &prompt(0), &options).usage();
        let is_mixed = (1..usage.drafted_tokens).contains(&usage.accepted_tokens);
        assert!(is_mixed && usage.dropped_tokens > 0, "{}: {usage:?}", family.name);
    }
}

#[test]
fn a_beam_has_the_log_probabilities_of_its_text_as_a_prompt() {
    let scores = |events: Vec<Event>| {
        let score =
            |event| if let Event::Token(scored) | Event::PromptToken(scored) = event { Some(scored) } else { None };
        Vec::from_iter(events.into_iter().filter_map(score))
    };
    for family in Family::generating() {
        let model = family.load(|options, _| options.parallel = Some(2));
        let mut options = sampled(20, 0);
        options.beams.count = 3;
        let mut reply = model.complete_tokens(&prompt(0), &options).unwrap();
        let searched = scores(events(&mut reply));
        let mut scoring = greedy(0);
        scoring.prompt_logprobs = Some(1);
        let scored = scores(family.alone(&[&prompt(0), reply.tokens()].concat(), &scoring));
        assert!(searched.len() == 20 && scored.ends_with(&searched), "{}", family.name);
    }
}

#[test]
fn a_prompt_cache_changes_nothing() {
    for family in Family::generating() {
        let mut options = sampled(20, 0);
        let mut cache = PromptCache::new(family.folder.path().join("prompt.cache"));
        cache.with_reply = true;
        options.prompt_cache = Some(cache);
        options.speculation.max_tokens = 0;
        let run = |prompt: &[u32]| family.check(&family.load(|_, _| {}), prompt, &options);
        let follow_up = [&prompt(0), run(&prompt(0)).tokens(), &[50; 5]].concat();
        let reused = [prompt(0), follow_up, prompt(1)].map(|prompt| run(&prompt).usage().reused_tokens);
        assert_eq!(reused, [69, 89, 37], "{}", family.name);
    }
}

#[test]
fn a_vector_is_the_same_alone_and_among_others() {
    let texts =
        [1, 60, 17, 16, 33, 2, 3, 1, 2, 4, 1, 1, 2, 5].map(|length| "the quick fox ".repeat(5)[..length].to_owned());
    for family in Fixture::families().into_iter().map(Family::new) {
        let load =
            |batch| family.load(|options, _| (options.pooling, options.batch) = (Some(Pooling::Mean), Some(batch)));
        let whole = load(512);
        let cut = load(23);
        let alone: Vec<_> = texts.iter().flat_map(|text| whole.embed(&[text]).unwrap()).collect();
        assert!(cut.embed(&texts).unwrap() == alone, "{}", family.name);
    }
}
