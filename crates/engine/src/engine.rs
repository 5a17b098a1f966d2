//! Takes requests, runs steps, and turns logits into events.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use ingle_graph::{Limits, Program, Step};
use ingle_text::{TextStream, Token, Tokenizer};

use crate::{
    Sampling,
    sampler::Sampler,
    scheduler::{Scheduler, Sequence},
    stops::Stops,
};

/// Why a request was refused, or failed on the way.
#[derive(Clone, Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("The prompt has {tokens} tokens, but the context holds {context}. Shorten it, or raise the context size.")]
    PromptTooLong { tokens: usize, context: usize },
    #[error("The prompt is empty, and this model has no token to start from. Give it some text.")]
    EmptyPrompt,
    #[error(
        "The prompt has the token {token}, but the model knows only {vocabulary}. Its tokenizer is another model's."
    )]
    UnknownToken { token: Token, vocabulary: usize },
    #[error("The {name} is {value}, but must be {expected}.")]
    BadSetting { name: &'static str, value: f32, expected: &'static str },
    #[error("The model's output is not a number. Its file is probably damaged: download or convert it again.")]
    NotANumber,
    #[error(transparent)]
    Device(Arc<ingle_graph::Error>),
}

/// How much an engine takes on. Each is at least 1.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// Tokens in the cache, which all sequences share, and so the most in any one.
    pub context: usize,
    /// Tokens in a step.
    pub batch: usize,
    /// Sequences that run at once. Others wait.
    pub sequences: usize,
}

impl Capacity {
    /// What the engine's program must be compiled for.
    pub fn limits(self) -> Limits {
        Limits { tokens: self.batch, outputs: self.sequences.min(self.batch) }
    }
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// The model ended its turn.
    Finished,
    /// A stop string came. It is not part of the text.
    StopString,
    /// As many tokens as were asked for have come.
    MaxTokens,
    /// The context is full.
    ContextFull,
    /// The caller stopped it.
    Cancelled,
}

/// What a reply has taken so far.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Usage {
    /// Tokens in the prompt.
    pub prompt_tokens: usize,
    /// How many of those were found in the cache.
    pub reused_tokens: usize,
    /// Tokens generated, an end-of-turn token included.
    pub generated_tokens: usize,
    /// From the request to the first token.
    pub prompt_time: Duration,
    /// From the first token to the latest.
    pub generation_time: Duration,
}

/// What a request's listener hears: tokens, then one end or one failure.
#[derive(Debug)]
pub enum Event {
    /// A token was generated. The text is whatever that made whole and safe to show, and may be empty.
    Token(Token, String, Usage),
    /// Nothing more will come.
    End(Ending),
    /// Nothing more will come.
    Failed(Error),
}

/// Given all of a sequence's tokens when they outgrow the context, gives fewer to go on from, or nothing to stop.
pub type Shorten = Box<dyn FnMut(&[Token]) -> Option<Vec<Token>> + Send>;

/// Keeps the first `keep` tokens, and drops the older half of the rest.
pub fn keeping(keep: usize) -> Shorten {
    Box::new(move |tokens| {
        let keep = keep.min(tokens.len().saturating_sub(4));
        Some([&tokens[..keep], &tokens[keep + (tokens.len() - keep) / 2..]].concat())
    })
}

/// Something to generate.
pub struct Request {
    /// What to continue.
    pub prompt: Vec<Token>,
    /// How to choose tokens.
    pub sampling: Sampling,
    /// The most tokens to generate.
    pub max_tokens: Option<usize>,
    /// Texts that end the reply.
    pub stops: Vec<String>,
    /// Whether end-of-turn tokens are never chosen.
    pub ignore_end: bool,
    /// Makes room in a full context.
    pub shorten: Option<Shorten>,
    /// Ends the request before the next step, once it is set.
    pub cancelled: Arc<AtomicBool>,
    /// Hears the events.
    pub listener: Box<dyn FnMut(Event) + Send>,
}

impl Request {
    /// Checks that an engine with this context and vocabulary can take the request.
    pub fn check(&self, context: usize, vocabulary: usize) -> Result<(), Error> {
        if let Some(&token) = self.prompt.iter().find(|&&token| token as usize >= vocabulary) {
            return Err(Error::UnknownToken { token, vocabulary });
        }
        match self.prompt.len() {
            0 => Err(Error::EmptyPrompt),
            tokens if tokens > context => Err(Error::PromptTooLong { tokens, context }),
            _ => self.sampling.check(),
        }
    }
}

/// A request under way.
struct Generation {
    request: Request,
    sampler: Sampler,
    stream: TextStream,
    stops: Stops,
    usage: Usage,
    submitted: Instant,
    is_over: bool,
}

/// A model's program and everything that is running on it.
pub struct Engine {
    program: Box<dyn Program>,
    scheduler: Scheduler<Generation>,
    step: Step,
    vocabulary: usize,
    decoder: Decoder,
}

/// Turns a row of logits into a sequence's next token.
struct Decoder {
    tokenizer: Arc<Tokenizer>,
    end_tokens: Vec<Token>,
    context: usize,
    logits: Vec<f32>,
}

impl Engine {
    /// `program` was compiled for [`Capacity::limits`], and gives `vocabulary` logits for a token.
    pub fn new(program: Box<dyn Program>, vocabulary: usize, tokenizer: Arc<Tokenizer>, capacity: Capacity) -> Self {
        // Rows past the tokenizer's last token are padding, and are never chosen.
        let choices = vocabulary.min(tokenizer.len());
        let end_tokens = (0..choices as Token).filter(|&token| tokenizer.ends_generation(token)).collect();
        let decoder = Decoder { tokenizer, end_tokens, context: capacity.context, logits: vec![0.0; choices] };
        Self { program, scheduler: Scheduler::new(capacity), step: Step::default(), vocabulary, decoder }
    }

    /// Queues a request. One that fails [`Request::check`] hears that at once.
    pub fn submit(&mut self, mut request: Request) {
        if let Err(error) = request.check(self.decoder.context, self.vocabulary) {
            return (request.listener)(Event::Failed(error));
        } else if request.max_tokens == Some(0) {
            return (request.listener)(Event::End(Ending::MaxTokens));
        }
        let prompt = std::mem::take(&mut request.prompt);
        let generation = Generation {
            sampler: Sampler::new(request.sampling.clone(), &self.decoder.tokenizer),
            stream: TextStream::default(),
            stops: Stops::new(std::mem::take(&mut request.stops)),
            usage: Usage { prompt_tokens: prompt.len(), ..Usage::default() },
            submitted: Instant::now(),
            is_over: false,
            request,
        };
        self.scheduler.add(prompt, generation);
    }

    /// Whether every request has ended.
    pub fn is_idle(&self) -> bool {
        self.scheduler.is_idle()
    }

    /// Runs one step, if there is anything to run.
    pub fn step(&mut self) {
        for mut generation in self.scheduler.remove(|generation| generation.request.cancelled.load(Ordering::Relaxed)) {
            (generation.request.listener)(Event::End(Ending::Cancelled));
        }
        if self.is_idle() {
            return;
        }
        self.scheduler.plan(&mut self.step);
        match self.program.run(&self.step) {
            Ok(logits) => {
                let mut rows = logits.chunks(self.vocabulary);
                self.scheduler
                    .advance(|sequence| self.decoder.extend(sequence, rows.next().expect("it was asked for")));
                self.scheduler.remove(|generation| generation.is_over);
            }
            Err(error) => {
                let error = Error::Device(Arc::new(error));
                for mut generation in self.scheduler.remove(|_| true) {
                    (generation.request.listener)(Event::Failed(error.clone()));
                }
            }
        }
    }
}

impl Decoder {
    /// Returns whether earlier tokens changed.
    fn extend(&mut self, sequence: &mut Sequence<Generation>, logits: &[f32]) -> bool {
        let Generation { request, sampler, stream, stops, usage, submitted, is_over } = &mut sequence.owner;
        let choices = self.logits.len();
        self.logits.copy_from_slice(&logits[..choices]);
        if request.ignore_end {
            self.end_tokens.iter().for_each(|&token| self.logits[token as usize] = f32::NEG_INFINITY);
        }
        let Some(token) = sampler.sample(&mut self.logits, &sequence.tokens) else {
            *is_over = true;
            (request.listener)(Event::Failed(Error::NotANumber));
            return false;
        };
        sequence.tokens.push(token);
        usage.generated_tokens += 1;
        if usage.generated_tokens == 1 {
            (usage.prompt_time, usage.reused_tokens) = (submitted.elapsed(), sequence.reused.unwrap_or(0));
        } else {
            usage.generation_time = submitted.elapsed() - usage.prompt_time;
        }

        let is_end = self.tokenizer.ends_generation(token);
        let bytes = if is_end || self.tokenizer.is_control(token) { &[] } else { self.tokenizer.piece(token) };
        let (mut text, stopped) = stops.push(&stream.push(bytes));
        let mut rewritten = false;
        let ending = if stopped {
            Some(Ending::StopString)
        } else if is_end {
            Some(Ending::Finished)
        } else if request.max_tokens == Some(usage.generated_tokens) {
            Some(Ending::MaxTokens)
        } else if sequence.tokens.len() > self.context {
            let shorter = request.shorten.as_mut().and_then(|shorten| shorten(&sequence.tokens));
            let shorter = shorter.filter(|tokens| (1..=self.context).contains(&tokens.len()));
            rewritten = shorter.map(|tokens| sequence.tokens = tokens).is_some();
            (!rewritten).then_some(Ending::ContextFull)
        } else {
            None
        };
        if ending.is_some() && !stopped {
            text.extend([stops.finish(), stream.finish()]);
        }
        (request.listener)(Event::Token(token, text, *usage));
        if let Some(ending) = ending {
            *is_over = true;
            (request.listener)(Event::End(ending));
        }
        rewritten
    }
}
