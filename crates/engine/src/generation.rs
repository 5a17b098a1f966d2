//! One request under way: rows of logits in, events out.

use std::{
    mem::take,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use ingle_grammar::Matcher;

use crate::{
    EncoderInput, Ending, Error, Event, Extensions, Request,
    beams::{Beam, BeamSearch},
    cache::Salt,
    logits::Logits,
    logprobs::check_finite,
    output::Output,
    sampler::Sampler,
    scheduler::{Next, Row, Sequence},
    scratch::Scratch,
    sequence_sampler::SequenceSampler,
    speculation::Decoding,
    token_mask::TokenMask,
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
    /// The salt of the request's sequences, unless they cross-attend.
    pub salt: Salt,
    /// What the request's sequences cross-attend to.
    pub encoder_input: Option<Arc<EncoderInput>>,
    /// Sequences for the scheduler to take up, once any `encoder_input` is encoded.
    pub successors: Vec<Sequence<SequenceId>>,
    /// How the request ended, once it has.
    pub outcome: Option<Result<Ending, Error>>,
    /// Whether prefill is complete.
    pub is_prefilled: bool,
}

impl Generation {
    /// Starts a request, and gives its first sequence.
    pub fn new(
        request: Request,
        extensions: Extensions,
        id: u64,
        context: usize,
        scratch: &Scratch,
    ) -> (Self, Sequence<SequenceId>) {
        let Extensions { processor, encoder_input, beam_stopping } = extensions;
        let mut output = Output::new(request, processor, context);
        let request = &mut output.request;
        let prompt = take(&mut request.prompt);
        let mask = TokenMask {
            matcher: request.matcher.take(),
            ignore_eos: request.ignore_eos,
            suppressed: scratch.suppressed.clone(),
        };
        let method = if request.beams.count > 1 {
            request.context_shift = None;
            let longest = request.max_tokens.unwrap_or(usize::MAX).min(context + 1 - prompt.len());
            let first = Beam::new(mask, output.text.clone());
            Method::Searching(Box::new(BeamSearch::new(request.beams, beam_stopping, prompt.clone(), longest, first)))
        } else {
            let sampler = Sampler::new(request.sampling.clone(), &scratch.tokenizer);
            Method::Sampling(Box::new(SequenceSampler::new(sampler, mask)))
        };
        let salt = request.prefixes.salt(id);
        let mut sequence = Sequence::new(prompt, SequenceId { request: id, beam: 0 }).with_images(&request.images);
        sequence.arrival = id;
        sequence.salt = salt;
        if request.prompt_logprobs.is_some() {
            sequence = sequence.with_all_logits();
        }
        if request.beams.count > 1 {
            sequence = sequence.in_group(id);
        }
        (
            Self { output, method, salt, encoder_input, successors: Vec::new(), outcome: None, is_prefilled: false },
            sequence,
        )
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
            salt: sequence.salt,
            tokens: sequence.tokens(),
            prompt: sequence.prompt(),
            sampler,
            settings: request.speculation,
            tokens_left: left.min(context - sequence.tokens().len()),
        })
    }

    /// Whether the request's sequences cross-attend to `input`.
    pub fn attends_to(&self, input: &Arc<EncoderInput>) -> bool {
        self.encoder_input.as_ref().is_some_and(|own| Arc::ptr_eq(own, input))
    }

    /// The grammars whose masks the request's next rows need.
    pub fn grammar_masks(&mut self) -> Vec<&mut Matcher> {
        match &mut self.method {
            Method::Sampling(sampler) => Vec::from_iter(sampler.next_mask().and_then(|mask| mask.matcher.as_mut())),
            Method::Searching(search) => search.masks().filter_map(|mask| mask.matcher.as_mut()).collect(),
            Method::Recomputing(_) => Vec::new(),
        }
    }

    /// Works out [`Self::grammar_masks`] before the logits come.
    pub fn prepare_masks(&mut self) {
        self.guarded(|generation| Ok(generation.grammar_masks().into_iter().try_for_each(Matcher::prepare_mask)?));
    }

    /// How many of a row's highest logits the request needs, unless it needs all.
    pub fn top_k(&self) -> Option<usize> {
        let Output { request, processor, .. } = &self.output;
        let is_scored = request.logprobs.is_some() || (request.prompt_logprobs.is_some() && !self.is_prefilled);
        match &self.method {
            Method::Sampling(sampler) if !is_scored && processor.is_none() => sampler.top_k(),
            _ => None,
        }
    }

    /// Whether `logits` give the very token that the whole row would.
    pub fn can_sample_from(&self, logits: Logits, scratch: &Scratch) -> bool {
        match (logits, &self.method) {
            (Logits::All(_), _) => true,
            (Logits::Top(top), Method::Sampling(sampler)) => sampler.can_sample_from(top, scratch),
            (Logits::Top(_), _) => false,
        }
    }

    /// Processes a row of logits of one of the request's sequences, and says how that sequence goes on.
    pub fn process_logits(&mut self, row: &Row<SequenceId>, logits: Logits, scratch: &mut Scratch) -> Next {
        self.guarded(|generation| generation.process_and_follow(row, logits, scratch)).unwrap_or(Next::Stop)
    }

    /// Does `work` unless the request is over. An error or a panic ends the request, and no other.
    fn guarded<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Error>) -> Option<T> {
        if self.outcome.is_some() {
            return None;
        }
        // Whatever a panic leaves half done is this request's own, or is scratch space.
        match catch_unwind(AssertUnwindSafe(|| work(self))).unwrap_or(Err(Error::Panicked)) {
            Ok(result) => Some(result),
            Err(error) => {
                self.outcome = Some(Err(error));
                None
            }
        }
    }

    /// Follows a row, after the request's logits processor has had it.
    fn process_and_follow(
        &mut self,
        row: &Row<SequenceId>,
        logits: Logits,
        scratch: &mut Scratch,
    ) -> Result<Next, Error> {
        let (Some(processor), Logits::All(raw), None) = (&mut self.output.processor, logits, row.known) else {
            return self.follow(row, logits, scratch);
        };
        let mut processed = take(&mut scratch.processed);
        processed.clear();
        processed.extend_from_slice(raw);
        processor.process(row.history, &mut processed);
        let next = self.follow(row, Logits::All(&processed), scratch);
        scratch.processed = processed;
        match next {
            Err(Error::NotANumber) if check_finite(raw).is_ok() => Err(Error::NothingAllowed),
            next => next,
        }
    }

    fn follow(&mut self, row: &Row<SequenceId>, logits: Logits, scratch: &mut Scratch) -> Result<Next, Error> {
        let output = &mut self.output;
        if let Some(token) = row.known {
            let scored = scratch.score(logits.all(), token, output.request.prompt_logprobs.unwrap_or(0))?;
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
                let scored = top.map(|top| scratch.score(logits.all(), token, top)).transpose()?;
                match output.emit(row.history, token, scored, scratch) {
                    Ok(next) => return Ok(next),
                    Err(ending) => ending,
                }
            }
            Method::Searching(search) => {
                if !search.process_logits(row.owner.beam, logits.all(), top.unwrap_or(0), scratch)? {
                    return Ok(Next::Stop);
                }
                let start = search.stem().len();
                let prompt = output.usage.prompt_tokens;
                let images = output.request.images.clone();
                let successor = |beam, tokens| {
                    Sequence::new(tokens, SequenceId { beam, ..*row.owner }).with_prompt(prompt).with_images(&images)
                };
                let mut ending = None;
                for (length, scored) in (start..).zip(search.advance(&scratch.tokenizer, output.processor.as_deref())?)
                {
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
