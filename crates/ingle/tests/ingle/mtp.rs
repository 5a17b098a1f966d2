//! A model's MTP head drafts by default, as it does in `transformers`, and changes no reply.

use std::{fs, path::Path};

use ingle::{Event, LoadOptions, Model, PromptCache, ReplyOptions, Usage};
use ingle_testkit::{Format, HeadFixture, Trained};

use crate::greedy;

fn load(file: &Path, change: impl FnOnce(&mut LoadOptions)) -> Result<Model, ingle::Error> {
    let mut options = LoadOptions::default();
    options.threads = Some(1);
    change(&mut options);
    Model::load_with(file, &options)
}

/// A greedy reply with the head's drafts alone, of a length that does not depend on the clock.
fn drafting(max_tokens: usize, draft_tokens: usize) -> ReplyOptions {
    let mut options = greedy(max_tokens);
    options.speculation.ngrams = false;
    options.speculation.min_tokens = draft_tokens;
    options.speculation.max_tokens = draft_tokens;
    options
}

/// What it takes for `model` to give the reply that `transformers` does.
fn reply(model: &Model, trained: &Trained, change: impl FnOnce(&mut ReplyOptions)) -> Usage {
    let mut options = drafting(trained.reply.len(), Trained::DRAFT_TOKENS);
    change(&mut options);
    let mut reply = model.complete(&trained.prompt, &options).unwrap();
    assert_eq!(reply.text().unwrap(), trained.reply);
    reply.usage()
}

fn events(model: &Model, prompt: &str, options: &ReplyOptions) -> (Vec<Event>, Usage) {
    let mut reply = model.complete(prompt, options).unwrap();
    (reply.by_ref().map(Result::unwrap).collect(), reply.usage())
}

#[test]
fn most_drafts_are_accepted_exactly_as_in_transformers_and_nothing_is_computed_twice() {
    let folder = tempfile::tempdir().unwrap();
    for trained in Trained::both(folder.path()) {
        for batch in [7, 512] {
            let model = load(&trained.file, |options| options.batch = Some(batch)).unwrap();
            let usage = reply(&model, &trained, |_| {});
            assert_eq!((usage.drafted_tokens, usage.accepted_tokens), (trained.drafted, trained.accepted));
            assert!(4 * usage.accepted_tokens > 3 * usage.drafted_tokens, "{usage:?}");
            let rejected = usage.drafted_tokens - usage.accepted_tokens;
            assert_eq!(usage.computed_tokens, trained.prompt.len() + trained.reply.len() - 1 + rejected);
        }
    }
}

#[test]
fn most_drafts_of_a_sampled_reply_are_accepted_too_and_it_is_the_same_without_the_head() {
    let folder = tempfile::tempdir().unwrap();
    for trained in Trained::both(folder.path()) {
        let mut options = drafting(150, Trained::DRAFT_TOKENS);
        options.sampling.temperature = 0.8;
        options.sampling.seed = Some(1);
        options.logprobs = Some(2);
        let [(with, usage), (without, plain)] = [false, true].map(|skip| {
            events(&load(&trained.file, |options| options.skip_mtp_head = skip).unwrap(), &trained.prompt, &options)
        });
        assert!(with == without && plain.drafted_tokens == 0);
        assert!(2 * usage.accepted_tokens > usage.drafted_tokens, "{usage:?}");
    }
}

#[test]
fn a_reused_prefix_keeps_the_heads_cache_in_memory_and_in_a_file() {
    let folder = tempfile::tempdir().unwrap();
    for trained in Trained::both(folder.path()) {
        let cache = PromptCache::new(trained.file.with_extension("cache"));
        let [first, second] = [(); 2].map(|()| load(&trained.file, |_| {}).unwrap());
        reply(&first, &trained, |options| options.prompt_cache = Some(cache.clone()));
        for usage in
            [reply(&first, &trained, |_| {}), reply(&second, &trained, |options| options.prompt_cache = Some(cache))]
        {
            assert_eq!((usage.reused_tokens, usage.accepted_tokens), (trained.prompt.len() - 1, trained.accepted));
        }
    }
}

#[test]
fn a_prompt_cache_serves_a_model_with_its_head_and_without() {
    for fixture in HeadFixture::all() {
        for first_skips in [false, true] {
            let folder = tempfile::tempdir().unwrap();
            let file = fixture.write_gguf(folder.path(), Format::Q8_0);
            let mut options = drafting(12, 2);
            options.logprobs = Some(3);
            options.ignore_eos = true;
            options.prompt_cache = Some(PromptCache::new(folder.path().join("prompt.cache")));
            let [(fresh, _), (found, usage)] = [first_skips, !first_skips].map(|skip| {
                let model = load(&file, |options| options.skip_mtp_head = skip).unwrap();
                events(&model, "A prompt of two pages and a bit more.", &options)
            });
            assert!(found == fresh && usage.reused_tokens == 36, "{}: {usage:?}", fixture.name);
        }
    }
}

#[test]
fn no_head_changes_a_reply_beside_others_with_too_few_pages_or_past_a_full_context() {
    for fixture in HeadFixture::all() {
        let folder = tempfile::tempdir().unwrap();
        let file = fixture.write_gguf(folder.path(), Format::Q8_0);
        let small = |options: &mut LoadOptions| (options.context, options.batch) = (Some(96), Some(24));
        let model = load(&file, small).unwrap();
        let requests = [1, 3, 6].map(|draft_tokens| {
            // With so few tokens to choose from, even an untrained head is often right.
            let mut options = drafting(80, draft_tokens);
            options.constraint = Some(ingle::Constraint::regex("[ab]+").unwrap()).filter(|_| draft_tokens > 1);
            options.sampling.temperature = 100.0;
            options.sampling.seed = Some(draft_tokens as u64);
            options.logprobs = Some(1);
            options.ignore_eos = true;
            options.keep = Some(8);
            (format!("A prompt that they share, up to here: {draft_tokens}"), options)
        });
        let replies = requests.each_ref().map(|(prompt, options)| model.complete(prompt, options).unwrap());
        let plain = load(&file, |options| {
            small(options);
            options.skip_mtp_head = true;
        });
        let plain = plain.unwrap();
        let mut drafted = 0;
        let mut accepted = 0;
        for ((prompt, options), mut reply) in requests.iter().zip(replies) {
            let found = Vec::from_iter(reply.by_ref().map(Result::unwrap));
            assert!(found == events(&plain, prompt, options).0, "{}", fixture.name);
            drafted += reply.usage().drafted_tokens;
            accepted += reply.usage().accepted_tokens;
        }
        assert!((1..drafted).contains(&accepted), "{}: {accepted} of {drafted}", fixture.name);
    }
}

#[test]
fn a_head_that_is_named_must_fit_and_one_that_is_only_beside_the_model_need_not() {
    let folder = tempfile::tempdir().unwrap();
    let [qwen, gemma] = Trained::both(folder.path());
    let head = folder.path().join("elsewhere.gguf");
    fs::rename(folder.path().join("mtp-gemma.gguf"), &head).unwrap();
    let with_head = |model: &Trained| load(&model.file, |options| options.draft = Some(head.clone()));
    assert_eq!(reply(&with_head(&gemma).unwrap(), &gemma, |_| {}).accepted_tokens, gemma.accepted);
    let message = with_head(&qwen).err().unwrap().to_string();
    assert!(message.contains("elsewhere.gguf") && message.contains("for another model"), "{message}");
    assert!(load(&head, |_| {}).err().unwrap().to_string().contains("it is an MTP head"));

    // Another model's head by its name, and a damaged one.
    fs::copy(&head, folder.path().join("mtp-other.gguf")).unwrap();
    for _ in 0..2 {
        assert_eq!(reply(&load(&gemma.file, |_| {}).unwrap(), &gemma, |_| {}).drafted_tokens, 0);
        fs::write(folder.path().join("mtp-gemma.gguf"), &fs::read(&head).unwrap()[..20_000]).unwrap();
    }
}
