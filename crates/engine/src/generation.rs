//! One request under way: rows of logits in, events out.

use std::{
    mem::take,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Instant,
};

use ingle_text::Token;

use crate::{
    Ending, Error, Event, Request, Scored, Usage,
    beams::BeamSearch,
    detokenizer::Detokenizer,
    logits_processor::{LogitsProcessor, Scratch},
    sampler::Sampler,
    scheduler::{Next, Row, Sequence},
    sequence_sampler::SequenceSampler,
    speculation::Decoding,
};

/// Names a sequence by its request, and by its beam if the request is a beam search.
#[derive(Clone, Copy)]
pub struct SequenceId {
    pub request: u64,
    pub beam: usize,
}

/// How a request's tokens are decoded.
enum Method {
    Sampling(Box<SequenceSampler>),
    Searching(Box<BeamSearch>),
    /// The search has found its reply, whose pages are now wanted for a file.
    Recomputing(Ending),
}

/// A request that has been submitted, and is not over.
pub struct Generation {
    pub output: Output,
    method: Method,
    /// Sequences for the scheduler to take up.
    pub successors: Vec<Sequence<SequenceId>>,
    /// How the request ended, once it has.
    pub outcome: Option<Result<Ending, Error>>,
    /// Whether prefill is complete.
    pub is_prefilled: bool,
}

/// What becomes of a token, however it was chosen.
pub struct Output {
    pub request: Request,
    pub usage: Usage,
    text: Detokenizer,
    context: usize,
    submitted: Instant,
}

impl Generation {
    /// Starts a request, and gives its first sequence.
    pub fn new(mut request: Request, id: u64, context: usize, scratch: &Scratch) -> (Self, Sequence<SequenceId>) {
        let submitted = Instant::now();
        let prompt = take(&mut request.prompt);
        let text = Detokenizer::new(take(&mut request.stops));
        let usage = Usage { prompt_tokens: prompt.len(), ..Usage::default() };
        let processor = LogitsProcessor {
            matcher: request.matcher.take(),
            ignore_eos: request.ignore_eos,
            suppressed: scratch.suppressed.clone(),
        };
        let method = if request.beams.count > 1 {
            request.context_shift = None;
            let longest = request.max_tokens.unwrap_or(usize::MAX).min(context + 1 - prompt.len());
            Method::Searching(Box::new(BeamSearch::new(
                request.beams,
                prompt.clone(),
                longest,
                processor,
                text.clone(),
            )))
        } else {
            let sampler = Sampler::new(request.sampling.clone(), &scratch.tokenizer);
            Method::Sampling(Box::new(SequenceSampler::new(sampler, processor)))
        };
        let mut sequence = Sequence::new(prompt, SequenceId { request: id, beam: 0 }).with_images(&request.images);
        if request.prompt_logprobs.is_some() {
            sequence = sequence.with_all_logits();
        }
        if request.beams.count > 1 {
            sequence = sequence.in_group(id);
        }
        let output = Output { request, usage, text, context, submitted };
        (Self { output, method, successors: Vec::new(), outcome: None, is_prefilled: false }, sequence)
    }

    /// What proposers need to know of the request's `sequence`, if it is decoding a token that is sampled.
    pub fn decoding<'a>(&'a self, sequence: &'a Sequence<SequenceId>) -> Option<Decoding<'a>> {
        let Method::Sampling(sampler) = &self.method else { return None };
        if sequence.uncomputed() != 1 {
            return None;
        }
        let Output { request, usage, context, .. } = &self.output;
        // The last token needs no step after it.
        let left = request.max_tokens.map_or(usize::MAX, |most| most.saturating_sub(usage.generated_tokens + 1));
        Some(Decoding {
            request: sequence.owner.request,
            tokens: sequence.tokens(),
            prompt: sequence.prompt(),
            sampler,
            settings: request.speculation,
            tokens_left: left.min(context - sequence.tokens().len()),
        })
    }

    /// Processes a row of logits of one of the request's sequences, and says how that sequence goes on.
    pub fn process_logits(&mut self, row: &Row<SequenceId>, logits: &[f32], scratch: &mut Scratch) -> Next {
        if self.outcome.is_some() {
            return Next::Stop;
        }
        // Whatever a panic leaves half done is this request's own, or is scratch space.
        let next = catch_unwind(AssertUnwindSafe(|| self.follow(row, logits, scratch)));
        next.unwrap_or(Err(Error::Panicked)).unwrap_or_else(|error| {
            self.outcome = Some(Err(error));
            Next::Stop
        })
    }

    fn follow(&mut self, row: &Row<SequenceId>, logits: &[f32], scratch: &mut Scratch) -> Result<Next, Error> {
        let output = &mut self.output;
        if let Some(token) = row.known {
            let scored = scratch.score(logits, token, output.request.prompt_logprobs.unwrap_or(0))?;
            (output.request.on_event)(Event::Prompt(scored));
            return Ok(Next::Token(token));
        }
        if !std::mem::replace(&mut self.is_prefilled, true) {
            output.usage.prompt_time = output.submitted.elapsed();
            output.usage.reused_tokens = row.reused;
        }
        let top = output.request.logprobs;
        let ending = match &mut self.method {
            _ if output.request.max_tokens == Some(0) => Ending::MaxTokens,
            Method::Sampling(sampler) => {
                let token = sampler.sample(logits, row.history, scratch)?;
                output.usage.accepted_tokens += usize::from(row.drafted == Some(token));
                let scored = top.map(|top| scratch.score(logits, token, top)).transpose()?;
                match output.emit(row.history, token, scored, scratch) {
                    Ok(next) => return Ok(next),
                    Err(ending) => ending,
                }
            }
            Method::Searching(search) => {
                if !search.process_logits(row.owner.beam, logits, top.unwrap_or(0), scratch)? {
                    return Ok(Next::Stop);
                }
                let start = search.stem().len();
                let prompt = output.usage.prompt_tokens;
                let images = output.request.images.clone();
                let successor = |beam, tokens| {
                    Sequence::new(tokens, SequenceId { beam, ..*row.owner }).with_prompt(prompt).with_images(&images)
                };
                let mut ending = None;
                for (length, scored) in (start..).zip(search.advance(&scratch.tokenizer)?) {
                    ending = output.emit(&search.stem()[..length], scored.token, top.and(Some(scored)), scratch).err();
                }
                let beams = search.beams().enumerate();
                self.successors.extend(beams.map(|(beam, all)| successor(beam, all).in_group(row.owner.request)));
                let Some(ending) = ending else { return Ok(Next::Stop) };
                if output.request.saved.as_ref().is_some_and(|saved| saved.wants_reply()) {
                    let reply = search.stem()[..search.stem().len() - 1].to_vec();
                    self.method = Method::Recomputing(ending);
                    self.successors.push(successor(0, reply));
                    return Ok(Next::Stop);
                }
                ending
            }
            Method::Recomputing(ending) => *ending,
        };
        self.outcome = Some(Ok(ending));
        Ok(Next::Stop)
    }
}

impl Output {
    /// Tells the request's `on_event` that `token` follows `history`. Gives how the sequence goes on, or why it does not.
    fn emit(
        &mut self,
        history: &[Token],
        token: Token,
        scored: Option<Scored>,
        scratch: &Scratch,
    ) -> Result<Next, Ending> {
        let Self { request, usage, text, context, submitted } = self;
        usage.generated_tokens += 1;
        if usage.generated_tokens > 1 {
            usage.generation_time = submitted.elapsed() - usage.prompt_time;
        }
        let mut next = Ok(Next::Token(token));
        if request.max_tokens == Some(usage.generated_tokens) {
            next = Err(Ending::MaxTokens);
        } else if history.len() >= *context && !text.would_end(token, &scratch.tokenizer) {
            let shorter =
                request.context_shift.as_mut().and_then(|context_shift| context_shift(&[history, &[token]].concat()));
            let shorter = shorter.filter(|tokens| (1..=*context).contains(&tokens.len()));
            next = match shorter {
                Some(tokens) => {
                    usage.dropped_tokens += history.len() + 1 - tokens.len();
                    Ok(Next::Restart(tokens))
                }
                None => Err(Ending::ContextFull),
            };
        }
        let (text, ending) = text.push(token, &scratch.tokenizer, next.as_ref().err().copied());
        (request.on_event)(Event::Token { token, scored, text, usage: *usage });
        ending.map_or(next, Err)
    }
}
