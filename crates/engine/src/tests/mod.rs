//! How the whole engine turns logits into tokens, on a fake model.

pub mod fake;
mod pauses;

use std::{
    collections::HashSet,
    sync::{Arc, Condvar, Mutex},
    thread,
    time::Duration,
};

use ingle_text::Token;

use self::fake::{Log, bigram, drain, request, tokenizer};
use crate::{Capacity, Engine, Error, Extensions, LogitsProcessor, Random, Request, Sampling, Stage};

const CAPACITY: Capacity = Capacity { context: 1024, batch: 128, sequences: 64 };
const TOKENS: usize = 1000;

/// Logits that are seeded by the token before them, with many ties.
fn noise(width: usize) -> impl Fn(Token) -> Vec<f32> + Send + Clone {
    move |token| {
        let mut random = Random::new(token.into());
        (0..width).map(|_| random.below(400) as f32 / 50.0).collect()
    }
}

struct Outcome {
    tokens: Vec<Token>,
    error: Option<Error>,
    full_reads: usize,
}

/// Generates 40 tokens, with the first 200 of the vocabulary suppressed if `suppresses`.
fn generate(
    row: impl Fn(Token) -> Vec<f32> + Send + 'static,
    suppresses: bool,
    change: impl FnOnce(&mut Request, &mut Extensions),
) -> Outcome {
    let log = Arc::<Mutex<Log>>::default();
    let mut engine = Engine::new(bigram(row, &log), None, tokenizer(TOKENS), CAPACITY);
    engine.suppress(if suppresses { (0..200).collect() } else { Vec::new() });
    let (mut request, reply) = request(vec![1, 2], 40);
    let mut extensions = Extensions::default();
    change(&mut request, &mut extensions);
    engine.submit_with(request, extensions);
    drain(&mut engine);
    let reply = reply.lock().unwrap();
    Outcome { tokens: reply.tokens.clone(), error: reply.error.clone(), full_reads: log.lock().unwrap().full_reads }
}

#[test]
fn only_the_top_k_is_read_where_that_gives_the_same_tokens() {
    let seeded = || Sampling { seed: Some(7), ..Sampling::default() };
    let cases = [
        (seeded(), true),
        (Sampling { top_k: 120, typical_p: 0.9, xtc_probability: 0.5, dynatemp_range: 0.3, ..seeded() }, true),
        (Sampling { top_k: 0, top_p: 1.0, min_p: 0.0, temperature: 0.0, ..seeded() }, true),
        (Sampling { repeat_penalty: 2.0, order: vec![Stage::TopK, Stage::Penalties], ..seeded() }, true),
        (Sampling { top_k: 0, ..seeded() }, false),
        (Sampling { top_k: 121, ..seeded() }, false),
        (Sampling { repeat_penalty: 0.5, ..seeded() }, false),
        (Sampling { dry_multiplier: 1.0, ..seeded() }, false),
        (Sampling { top_n_sigma: 1.0, ..seeded() }, false),
        (Sampling { mirostat: 2, ..seeded() }, false),
        (Sampling { logit_bias: vec![(5, 4.0)], ..seeded() }, false),
        (Sampling { order: vec![Stage::TopP, Stage::TopK], ..seeded() }, false),
    ];
    for (sampling, reads_top_k) in cases {
        let found = generate(noise(TOKENS), false, |request, _| request.sampling = sampling.clone());
        // Log probabilities need every logit.
        let expected = generate(noise(TOKENS), false, |request, _| {
            request.sampling = sampling.clone();
            request.logprobs = Some(0);
        });
        assert!(expected.tokens.len() == 40 && expected.full_reads > 0);
        assert_eq!((found.tokens, found.full_reads == 0), (expected.tokens, reads_top_k), "{sampling:?}");
    }
}

#[test]
fn all_logits_are_read_where_padding_or_suppressed_tokens_crowd_the_top_k() {
    for (width, suppresses) in [(TOKENS + 200, false), (TOKENS, true)] {
        let run = |logprobs| {
            generate(noise(width), suppresses, |request, _| {
                request.sampling.seed = Some(7);
                request.speculation.max_tokens = 0;
                request.logprobs = logprobs;
            })
        };
        let found = run(None);
        assert_eq!(found.tokens, run(Some(0)).tokens);
        assert!((1..40).contains(&found.full_reads), "{}", found.full_reads);
    }
}

#[test]
fn a_logit_that_is_not_a_number_is_noticed_among_the_top_k() {
    let row = |token| [noise(TOKENS - 1)(token), vec![-f32::NAN]].concat();
    assert!(matches!(generate(row, false, |_, _| {}).error, Some(Error::NotANumber)));
}

/// Allows only multiples of a number, and ends the reply at a length of 7.
struct Multiples(usize);

impl LogitsProcessor for Multiples {
    fn process(&mut self, _: &[Token], logits: &mut [f32]) {
        for (token, logit) in logits.iter_mut().enumerate() {
            if token == 0 || token % self.0 != 0 {
                *logit = f32::NEG_INFINITY;
            }
        }
    }

    fn ends(&self, history: &[Token], _: Token) -> bool {
        history.len() == 6
    }
}

#[test]
fn a_logits_processor_rules_the_sampler_and_the_beams() {
    for beams in [1, 3] {
        let run = |divisor| {
            generate(noise(TOKENS), false, |request, extensions| {
                request.beams.count = beams;
                extensions.processor = Some(Box::new(Multiples(divisor)));
            })
        };
        let tokens = run(90).tokens;
        assert!(tokens.len() == 5 && tokens.iter().all(|token| token % 90 == 0), "{tokens:?}");
        assert!(matches!(run(TOKENS).error, Some(Error::NothingAllowed)));
    }
}

/// Notes the threads that it is called on, and holds the first up until a second comes.
#[derive(Clone, Default)]
struct Rendezvous(Arc<(Mutex<HashSet<thread::ThreadId>>, Condvar)>);

impl LogitsProcessor for Rendezvous {
    fn process(&mut self, _: &[Token], _: &mut [f32]) {
        let (threads, arrived) = &*self.0;
        let mut threads = threads.lock().unwrap();
        threads.insert(thread::current().id());
        arrived.notify_all();
        let waited = arrived.wait_timeout_while(threads, Duration::from_secs(60), |threads| threads.len() < 2);
        assert!(!waited.unwrap().1.timed_out(), "all rows are sampled on one thread");
    }
}

#[test]
fn a_large_step_is_sampled_on_several_threads_with_the_same_tokens() {
    const WIDTH: usize = 70_000;
    let tokenizer = tokenizer(WIDTH);
    let run = |threads| {
        let mut engine = Engine::new(bigram(noise(WIDTH), &Arc::default()), None, tokenizer.clone(), CAPACITY);
        engine.limit_threads(threads);
        let rendezvous = Rendezvous::default();
        let mut replies = Vec::new();
        for seed in 0..8 {
            let (mut request, reply) = request(vec![seed], 3);
            request.sampling = Sampling { top_k: 0, seed: Some(seed.into()), ..Sampling::default() };
            let mut extensions = Extensions::default();
            if threads > 1 {
                extensions.processor = Some(Box::new(rendezvous.clone()));
            }
            engine.submit_with(request, extensions);
            replies.push(reply);
        }
        drain(&mut engine);
        Vec::from_iter(replies.iter().flat_map(|reply| reply.lock().unwrap().tokens.clone()))
    };
    let expected = run(1);
    assert_eq!((expected.len(), run(2)), (24, expected));
}
