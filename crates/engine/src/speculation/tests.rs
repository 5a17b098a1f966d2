//! Speculation through the whole engine, with models that count upwards and record their steps.

use std::{
    ops::Range,
    sync::{Arc, Mutex},
};

use ingle_graph::{Builder, Error, Graph, Program, Step, Store, Value};
use ingle_text::{Token, Tokenizer, ranked_metadata};

use crate::{Capacity, Compiled, Engine, Event, Request, Sampling, Speculation, Usage};

const VOCABULARY: usize = 256;
const REPLY_TOKENS: usize = 21;
const DRAFT_TOKENS: usize = 4;

/// How many sequences each step of a model had.
type Steps = Arc<Mutex<Vec<usize>>>;

/// A model that is sure of the token that follows each token.
struct Bigram {
    graph: Graph,
    next: fn(Token) -> Token,
    logits: Vec<f32>,
    steps: Steps,
}

impl Program for Bigram {
    fn graph(&self) -> &Graph {
        &self.graph
    }

    fn run_nodes(&mut self, step: &Step, _: Range<usize>) -> Result<(), Error> {
        self.steps.lock().unwrap().push(step.spans().len());
        self.logits = vec![0.0; step.outputs().len() * VOCABULARY];
        for (&row, logits) in step.outputs().iter().zip(self.logits.chunks_mut(VOCABULARY)) {
            logits[(self.next)(step.tokens()[row]) as usize] = 20.0;
        }
        Ok(())
    }

    fn read(&mut self, _: &Step, _: Value) -> Result<&[f32], Error> {
        Ok(&self.logits)
    }

    fn write(&mut self, _: Value, _: &[f32]) -> Result<(), Error> {
        unreachable!("it takes no images")
    }

    fn copy(&mut self, _: Store, _: u32, _: u32) -> Result<(), Error> {
        unreachable!("it stores nothing")
    }

    fn save(&mut self, _: Store, _: u32, _: &mut [u8]) -> Result<(), Error> {
        unreachable!("it stores nothing")
    }

    fn load(&mut self, _: Store, _: u32, _: &[u8]) -> Result<(), Error> {
        unreachable!("it stores nothing")
    }
}

fn bigram(next: fn(Token) -> Token, steps: &Steps) -> Compiled {
    let mut builder = Builder::default();
    let output = builder.input(VOCABULARY);
    let program = Bigram { graph: builder.finish(output), next, logits: Vec::new(), steps: steps.clone() };
    Compiled { program: Box::new(program), vocabulary: VOCABULARY, image_inputs: None }
}

/// Drafts of a fixed length by the draft model, whatever the clock says.
fn by_draft_model() -> Speculation {
    Speculation { ngrams: false, draft_model: true, min_tokens: DRAFT_TOKENS, max_tokens: DRAFT_TOKENS }
}

#[derive(Default)]
struct Reply {
    tokens: Vec<Token>,
    usage: Usage,
}

fn request(prompt: Vec<Token>, speculation: Speculation, reply: Arc<Mutex<Reply>>) -> Request {
    Request {
        prompt,
        images: Vec::new(),
        sampling: Sampling { temperature: 0.0, ..Sampling::default() },
        beams: Default::default(),
        speculation,
        matcher: None,
        max_tokens: Some(REPLY_TOKENS),
        stops: Vec::new(),
        ignore_eos: false,
        logprobs: None,
        prompt_logprobs: None,
        saved: None,
        context_shift: None,
        cancelled: Arc::default(),
        on_event: Box::new(move |event| match event {
            Event::Token { token, .. } => reply.lock().unwrap().tokens.push(token),
            Event::End(_, usage) => reply.lock().unwrap().usage = usage,
            other => panic!("{other:?}"),
        }),
    }
}

struct Outcome {
    usages: Vec<Usage>,
    /// How many sequences each step of the draft model had.
    draft_steps: Vec<usize>,
}

/// Runs requests at once on a target model that counts upwards, and checks that each reply does so.
fn run(draft_next: fn(Token) -> Token, context: usize, requests: &[(Vec<Token>, Speculation)]) -> Outcome {
    let bytes = Vec::from_iter(0..=u8::MAX);
    let tokenizer = Tokenizer::from_gguf(&ranked_metadata(&Vec::from_iter(bytes.chunks(1)), VOCABULARY)).unwrap();
    let draft_steps = Steps::default();
    let target = bigram(|token| token + 1, &Steps::default());
    let capacity = Capacity { context, batch: 128, sequences: 64 };
    let mut engine = Engine::new(target, Some(bigram(draft_next, &draft_steps)), tokenizer.into(), capacity);
    let mut replies = Vec::new();
    for (prompt, speculation) in requests {
        let reply = Arc::<Mutex<Reply>>::default();
        engine.submit(request(prompt.clone(), *speculation, reply.clone()));
        replies.push(reply);
    }
    while !engine.is_idle() {
        engine.step();
    }
    let mut usages = Vec::new();
    for ((prompt, _), reply) in requests.iter().zip(replies) {
        let reply = reply.lock().unwrap();
        assert_eq!(reply.tokens, Vec::from_iter((prompt[prompt.len() - 1] + 1..).take(REPLY_TOKENS)));
        usages.push(reply.usage);
    }
    Outcome { usages, draft_steps: draft_steps.lock().unwrap().clone() }
}

fn distinct_requests(count: Token) -> Vec<(Vec<Token>, Speculation)> {
    (0..count).map(|index| (vec![255, 31 * index], by_draft_model())).collect()
}

#[test]
fn several_requests_share_the_draft_models_steps() {
    for count in [1, 2, 6] {
        let outcome = run(|token| token + 1, 1024, &distinct_requests(count));
        // Prefill gives one token, and each of four rounds gives four draft tokens and one more.
        assert_eq!(outcome.draft_steps, [count as usize; 4 * DRAFT_TOKENS]);
        for usage in outcome.usages {
            assert_eq!((usage.drafted_tokens, usage.accepted_tokens), (16, 16));
        }
    }
}

#[test]
fn rejected_drafts_change_no_reply_even_when_sequences_are_preempted() {
    // The smaller context holds three replies of the six.
    for context in [1024, 96] {
        let outcome = run(|token| if token % 7 == 0 { 0 } else { token + 1 }, context, &distinct_requests(6));
        for usage in outcome.usages {
            assert!((1..usage.drafted_tokens).contains(&usage.accepted_tokens), "{usage:?}");
        }
    }
}

#[test]
fn each_request_of_a_batch_gets_the_draft_of_the_proposer_that_it_asked_for() {
    let repeating = Vec::from_iter((100..130).chain([100]));
    let requests = [
        (repeating, Speculation { ngrams: true, draft_model: false, ..by_draft_model() }),
        (vec![255, 10], by_draft_model()),
        (vec![255, 40], Speculation { min_tokens: 0, max_tokens: 0, ..by_draft_model() }),
        (vec![255, 70], by_draft_model()),
    ];
    let outcome = run(|token| token + 1, 1024, &requests);
    assert_eq!(outcome.draft_steps, [2; 4 * DRAFT_TOKENS]);
    assert_eq!(Vec::from_iter(outcome.usages.iter().map(|usage| usage.accepted_tokens)), [16, 16, 0, 16]);
}
