//! One request under way: rows of logits in, events out.

use std::{
    mem::take,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Instant,
};

use ingle_text::Token;

use crate::{
    Ending, Error, Event, Request, Scored, Usage,
    beams::Search,
    choice::{Choices, Chooser, Rules},
    sampler::Sampler,
    scheduler::{Next, Row, Sequence},
    speculation::{Guesser, Means},
    text::Text,
};

/// Whose a sequence is.
#[derive(Clone, Copy)]
pub struct Seat {
    pub request: u64,
    pub beam: usize,
}

enum Method {
    Sampling(Box<(Chooser, Guesser)>),
    Searching(Box<Search>),
    /// The search has found its reply, whose pages are now wanted for a file.
    Recomputing(Ending),
}

pub struct Generation {
    pub output: Output,
    method: Method,
    /// Sequences for the scheduler to take up.
    pub successors: Vec<Sequence<Seat>>,
    /// Set when it is over.
    pub outcome: Option<Result<Ending, Error>>,
    /// Whether the whole prompt has been computed.
    pub has_started: bool,
}

/// What becomes of a token, however it was chosen.
pub struct Output {
    pub request: Request,
    pub usage: Usage,
    text: Text,
    context: usize,
    submitted: Instant,
}

impl Generation {
    /// Also gives the request's first sequence.
    pub fn new(mut request: Request, id: u64, context: usize, choices: &Choices) -> (Self, Sequence<Seat>) {
        let (submitted, prompt, text) =
            (Instant::now(), take(&mut request.prompt), Text::new(take(&mut request.stops)));
        let usage = Usage { prompt_tokens: prompt.len(), ..Usage::default() };
        let rules = Rules {
            matcher: request.matcher.take(),
            ignore_end: request.ignore_end,
            suppressed: choices.suppressed.clone(),
        };
        let method = if request.beams.count > 1 {
            request.shorten = None;
            let longest = request.max_tokens.unwrap_or(usize::MAX).min(context + 1 - prompt.len());
            Method::Searching(Box::new(Search::new(request.beams, prompt.clone(), longest, rules, text.clone())))
        } else {
            let sampler = Sampler::new(request.sampling.clone(), &choices.tokenizer);
            Method::Sampling(Box::new((Chooser::new(sampler, rules), Guesser::new(request.speculation))))
        };
        let sequence = Sequence::new(prompt, Seat { request: id, beam: 0 }).with_images(&request.images);
        let sequence = if request.prompt_logprobs.is_some() { sequence.heard_whole() } else { sequence };
        let sequence = if request.beams.count > 1 { sequence.in_lineage(id) } else { sequence };
        let output = Output { request, usage, text, context, submitted };
        (Self { output, method, successors: Vec::new(), outcome: None, has_started: false }, sequence)
    }

    /// Tokens that may follow `sequence`, for a step that would otherwise have `base`.
    pub fn guess(
        &mut self,
        sequence: &Sequence<Seat>,
        base: usize,
        means: &mut Means,
        choices: &mut Choices,
    ) -> Vec<Token> {
        let (Method::Sampling(parts), Output { request, usage, context, .. }) = (&mut self.method, &self.output) else {
            return Vec::new();
        };
        // The last token needs no step after it.
        let left = request.max_tokens.map_or(usize::MAX, |most| most.saturating_sub(usage.generated_tokens + 1));
        parts.1.guess(sequence, &parts.0, [left.min(context - sequence.tokens().len()), base], means, choices)
    }

    pub fn hear(&mut self, row: Row<Seat>, logits: &[f32], choices: &mut Choices) -> Next {
        if self.outcome.is_some() {
            return Next::Stop;
        }
        // Whatever a panic leaves half done is this request's own, or is scratch space.
        let next = catch_unwind(AssertUnwindSafe(|| self.follow(row, logits, choices)));
        next.unwrap_or(Err(Error::Panicked)).unwrap_or_else(|error| {
            self.outcome = Some(Err(error));
            Next::Stop
        })
    }

    fn follow(&mut self, row: Row<Seat>, logits: &[f32], choices: &mut Choices) -> Result<Next, Error> {
        let output = &mut self.output;
        if let Some(token) = row.known {
            let scored = choices.score(logits, token, output.request.prompt_logprobs.unwrap_or(0))?;
            (output.request.listener)(Event::Prompt(scored));
            return Ok(Next::Token(token));
        }
        if !std::mem::replace(&mut self.has_started, true) {
            (output.usage.prompt_time, output.usage.reused_tokens) = (output.submitted.elapsed(), row.reused);
        }
        let top = output.request.logprobs;
        let ending = match &mut self.method {
            _ if output.request.max_tokens == Some(0) => Ending::MaxTokens,
            Method::Sampling(parts) => {
                let (chooser, guesser) = &mut **parts;
                let token = chooser.choose(logits, row.history, choices)?;
                guesser.learn(row.history, row.guessed, token);
                output.usage.accepted_tokens += usize::from(row.guessed == Some(token));
                let scored = top.map(|top| choices.score(logits, token, top)).transpose()?;
                match output.emit(row.history, token, scored, choices) {
                    Ok(next) => return Ok(next),
                    Err(ending) => ending,
                }
            }
            Method::Searching(search) => {
                if !search.hear(row.owner.beam, logits, top.unwrap_or(0), choices)? {
                    return Ok(Next::Stop);
                }
                let (start, prompt) = (search.stem().len(), output.usage.prompt_tokens);
                let images = output.request.images.clone();
                let successor = |beam, tokens| {
                    Sequence::new(tokens, Seat { beam, ..*row.owner }).with_prompt(prompt).with_images(&images)
                };
                let mut ending = None;
                for (length, scored) in (start..).zip(search.advance(&choices.tokenizer)?) {
                    ending = output.emit(&search.stem()[..length], scored.token, top.and(Some(scored)), choices).err();
                }
                let beams = search.beams().enumerate();
                self.successors.extend(beams.map(|(beam, all)| successor(beam, all).in_lineage(row.owner.request)));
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
    /// Tells the listener that `token` follows `history`. Gives how the sequence goes on, or why it does not.
    fn emit(
        &mut self,
        history: &[Token],
        token: Token,
        scored: Option<Scored>,
        choices: &Choices,
    ) -> Result<Next, Ending> {
        let Self { request, usage, text, context, submitted } = self;
        usage.generated_tokens += 1;
        if usage.generated_tokens > 1 {
            usage.generation_time = submitted.elapsed() - usage.prompt_time;
        }
        let mut next = Ok(Next::Token(token));
        if request.max_tokens == Some(usage.generated_tokens) {
            next = Err(Ending::MaxTokens);
        } else if history.len() >= *context && text.clone().push(token, &choices.tokenizer, None).1.is_none() {
            let shorter = request.shorten.as_mut().and_then(|shorten| shorten(&[history, &[token]].concat()));
            let shorter = shorter.filter(|tokens| (1..=*context).contains(&tokens.len()));
            usage.dropped_tokens += shorter.as_ref().map_or(0, |tokens| history.len() + 1 - tokens.len());
            next = shorter.map(Next::Restart).ok_or(Ending::ContextFull);
        }
        let (text, ending) = text.push(token, &choices.tokenizer, next.as_ref().err().copied());
        (request.listener)(Event::Token { token, scored, text, usage: *usage });
        ending.map_or(next, Err)
    }
}
