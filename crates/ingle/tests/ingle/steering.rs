//! Log probabilities, constraints, beams and endless generation.

use ingle::{Constraint, Ending, Event, LoadOptions, Model, ReplyOptions, Scored};
use ingle_graph::Reference;
use ingle_models::Source;
use ingle_testkit::{END_OF_TEXT, END_OF_TURN, Tiny, VOCABULARY, logits};

use crate::{finish, greedy, load, script};

fn events(model: &Model, prompt: &[u32], options: &ReplyOptions) -> Vec<Event> {
    model.complete_tokens(prompt, options).unwrap().map(Result::unwrap).collect()
}

/// The scores of all of `tokens` but the first.
fn scores(model: &Model, tokens: &[u32], top: usize) -> Vec<Scored> {
    let mut options = greedy(0);
    options.prompt_logprobs = Some(top);
    let mut events = events(model, tokens, &options);
    assert_eq!(events.pop(), Some(Event::End(Ending::MaxTokens)));
    events.into_iter().map(|event| if let Event::PromptToken(scored) = event { scored } else { panic!() }).collect()
}

fn matching(pattern: &str, beams: usize) -> ReplyOptions {
    let mut options = greedy(99);
    options.constraint = Some(Constraint::regex(pattern).unwrap());
    options.beams.count = beams;
    options
}

#[test]
fn a_prompts_log_probabilities_are_those_of_the_reference_interpreter() {
    let folder = tempfile::tempdir().unwrap();
    let path = Tiny::dense(64).write_folder(folder.path());
    let model = Model::load(&path).unwrap();
    let tokens = script(&"More rows than one step has. ".repeat(3), &[]);
    let graph = ingle_models::Model::build(&Source::open(&path).unwrap()).unwrap().graph;
    let expected = logits(&Reference, &graph, &tokens, tokens.len());
    // The second time, the prompt is in the cache.
    for found in [(); 2].map(|()| scores(&model, &tokens, 3)) {
        assert_eq!(Vec::from_iter(found.iter().map(|scored| scored.token)), tokens[1..]);
        for (scored, row) in found.iter().zip(expected.chunks(VOCABULARY)) {
            let total = row.iter().map(|logit| logit.exp()).sum::<f32>().ln();
            let is_right = |&(token, logprob): &(u32, f32)| (row[token as usize] - total - logprob).abs() < 0.02;
            assert!(is_right(&(scored.token, scored.logprob)) && scored.top.iter().all(is_right));
            assert!(scored.top.len() == 3 && scored.top.is_sorted_by(|left, right| left.1 >= right.1));
            assert!(row.iter().filter(|&logit| logit - total > scored.top[2].1 + 0.02).count() < 3);
        }
    }
}

#[test]
fn a_generated_token_scores_as_it_would_in_a_prompt_however_it_was_chosen() {
    let (model, _folder) = load(&Tiny::dense(64), 128);
    let prompt = script("Once", &[]);
    let mut sampled = greedy(20);
    sampled.sampling.temperature = 1.5;
    sampled.sampling.repeat_penalty = 2.0;
    sampled.sampling.seed = Some(1);
    for mut options in [sampled, matching("[ab]{3} is forced [ab]{3}", 1), matching("[a-z]{20}", 3)] {
        options.logprobs = Some(2);
        let generated = events(&model, &prompt, &options).into_iter();
        let generated: Vec<_> =
            generated.filter_map(|event| if let Event::Token(scored) = event { Some(scored) } else { None }).collect();
        let all = [prompt.clone(), generated.iter().map(|scored| scored.token).collect()].concat();
        assert!(generated.len() >= 18);
        assert_eq!(generated, scores(&model, &all, 2)[prompt.len() - 1..]);
    }
}

#[test]
fn a_tokens_event_comes_before_the_text_that_it_completes() {
    let (model, _folder) = load(&Tiny::reciting(&script("aé", &[END_OF_TURN])), 64);
    let mut options = greedy(9);
    options.logprobs = Some(0);
    let shown = events(&model, &[97], &options).into_iter().map(|event| match event {
        Event::Token(scored) => format!("{} {}", scored.token, scored.text),
        other => format!("{other:?}"),
    });
    let expected = ["195 \u{fffd}", "169 \u{fffd}", "Text(\"é\")", "259 <|im_end|>", "End(Finished)"];
    assert_eq!(Vec::from_iter(shown), expected);
}

#[test]
fn forced_text_does_not_get_past_a_ban() {
    let (model, _folder) = load(&Tiny::dense(64), 64);
    let mut options = matching("abc", 1);
    options.sampling.logit_bias = vec![(b'b'.into(), f32::NEG_INFINITY)];
    let mut reply = model.complete("x", &options).unwrap();
    assert_eq!(reply.next().unwrap().unwrap(), Event::Text("a".into()));
    assert!(reply.next().unwrap().is_err());
}

#[test]
fn forced_text_takes_one_step_and_ends_at_a_limit_like_any_other() {
    let (model, _folder) = load(&Tiny::dense(64), 64);
    let mut options = matching("[ab] and then twenty more[cd]", 1);
    options.speculation.max_tokens = 0;
    options.ignore_eos = true;
    let mut reply = model.complete("x", &options).unwrap();
    let (text, ending) = finish(&mut reply);
    assert_eq!((&text[1..22], text.len(), ending), (" and then twenty more", 23, Ending::Finished));
    assert!(reply.usage().accepted_tokens >= 20, "{:?}", reply.usage());

    options.stop = vec!["then".into()];
    assert_eq!(finish(&mut model.complete("x", &options).unwrap()), (text[..6].into(), Ending::StopString));
    options.max_tokens = Some(4);
    assert_eq!(finish(&mut model.complete("x", &options).unwrap()), (text[..4].into(), Ending::MaxTokens));
}

#[test]
fn a_bias_that_forbids_all_that_a_constraint_allows_is_an_error() {
    let (model, _folder) = load(&Tiny::dense(64), 64);
    let mut options = matching("[ab]", 1);
    options.sampling.logit_bias = vec![(97, f32::NEG_INFINITY), (98, f32::NEG_INFINITY)];
    let message = model.complete("x", &options).unwrap().text().unwrap_err().to_string();
    assert!(message.contains("No token may come next"), "{message}");
}

#[test]
fn enough_beams_find_the_reply_that_trying_them_all_does() {
    let (model, _folder) = load(&Tiny::dense(64), 64);
    let texts =
        (1..=4).flat_map(|length| (0..1 << length).map(move |bits| (0..length).map(move |bit| 97 + (bits >> bit & 1))));
    let replies =
        texts.flat_map(|text| [END_OF_TEXT, END_OF_TURN].map(|end| Vec::from_iter(text.clone().chain([end]))));
    let logprob =
        |reply: &[u32]| scores(&model, &[&[120], reply].concat(), 0).iter().map(|scored| scored.logprob).sum();
    let replies: Vec<(f32, _)> = replies.map(|reply| (logprob(&reply), reply)).collect();
    let lengths = [0.0, 1.0, 3.0].map(|penalty| {
        let score = |(logprob, reply): &&(f32, Vec<u32>)| logprob / (reply.len() as f32).powf(penalty);
        let (_, best) = replies.iter().max_by(|left, right| score(left).total_cmp(&score(right))).unwrap();
        let mut options = matching("[ab]{1,4}", 64);
        options.beams.length_penalty = penalty;
        let mut reply = model.complete("x", &options).unwrap();
        assert_eq!((finish(&mut reply).1, reply.tokens()), (Ending::Finished, &best[..]), "penalty {penalty}");
        best.len()
    });
    assert!(lengths[0] < lengths[2]);
}

#[test]
fn a_search_is_the_same_in_small_steps_with_few_pages_and_among_others() {
    let (roomy, folder) = load(&Tiny::dense(64), 512);
    let prompt = "A prompt of more than a page";
    let mut options = greedy(30);
    let mut tight = LoadOptions::default();
    options.beams.count = 5;
    tight.context = Some(64);
    tight.batch = Some(2);
    let expected = roomy.complete(prompt, &options).unwrap().text().unwrap();
    assert_ne!(expected, roomy.complete(prompt, &greedy(30)).unwrap().text().unwrap());

    let tight = Model::load_with(folder.path().join("tiny.gguf"), &tight).unwrap();
    let replies = [&options, &greedy(30), &options].map(|options| tight.complete(prompt, options).unwrap());
    let [first, _, last] = replies.map(|mut reply| finish(&mut reply));
    assert_eq!([first, last], [(); 2].map(|()| (expected.clone(), Ending::MaxTokens)));

    options.max_tokens = None;
    options.keep = Some(0);
    let (text, ending) = finish(&mut tight.complete(prompt, &options).unwrap());
    assert_eq!((prompt.len() + text.len(), ending), (65, Ending::ContextFull));
}

#[test]
fn a_stop_string_ends_a_beam() {
    let (model, _folder) = load(&Tiny::reciting(&script("abcdefa", &[])), 64);
    let mut options = greedy(12);
    options.beams.count = 3;
    options.beams.length_penalty = 0.0;
    options.stop = vec!["ef".into()];
    assert_eq!(finish(&mut model.complete("a", &options).unwrap()), ("bcd".into(), Ending::StopString));
}

#[test]
fn a_full_context_keeps_its_start_and_drops_the_older_half_of_the_rest() {
    let (model, _folder) = load(&Tiny::dense(64), 40);
    let prompt = "Ten tokens";
    let text = |prompt: &str| model.complete(prompt, &greedy(99)).unwrap().text().unwrap();
    for (keep, kept) in [(0, 0), (5, 5), (usize::MAX, 10)] {
        // By hand: the 41st token ends a reply, and the next starts from what is left.
        let mut context = prompt.to_owned();
        let mut expected = String::new();
        while expected.len() < 90 {
            let more = text(&context);
            context = context + &more;
            expected = expected + &more;
            context.drain(kept..kept + (41 - kept) / 2);
        }
        let mut options = greedy(90);
        options.keep = Some(keep);
        let mut reply = model.complete(prompt, &options).unwrap();
        assert_eq!(finish(&mut reply), (expected[..90].into(), Ending::MaxTokens), "keeping {keep}");
        assert!(reply.usage().dropped_tokens >= 60);
    }
}
