//! Drafts with a smaller model. It finds each request's tokens again in its own cache.

use std::{ops::Range, time::Duration};

use ingle_text::Token;

use crate::{
    Capacity, Compiled,
    generation::SequenceId,
    images::is_image_token,
    logits_processor::Scratch,
    logprobs::normalize,
    runner::Runner,
    scheduler::{Next, Sequence},
    sequence_sampler::SequenceSampler,
};

/// A draft ends at a token that the draft model itself finds less likely than this.
const CONFIDENT: f32 = 0.3;

pub struct DraftModel {
    pub runner: Runner<()>,
    /// Of a step of one token, lately.
    pub token_time: Duration,
}

impl DraftModel {
    pub fn new(model: Compiled, capacity: Capacity, control_tokens: Vec<Token>) -> Self {
        let mut runner = Runner::new(model, capacity);
        runner.scheduler.control_tokens = control_tokens;
        Self { runner, token_time: Duration::ZERO }
    }

    /// Goes on from `sequence` for at most `lengths.end` tokens, and is not put off before `lengths.start`.
    ///
    /// `sampler` is a copy of the request's. It draws the same random numbers, so it tends to choose alike.
    pub fn draft(
        &mut self,
        sequence: &Sequence<SequenceId>,
        mut sampler: SequenceSampler,
        lengths: Range<usize>,
        scratch: &mut Scratch,
    ) -> Vec<Token> {
        // An image, or a control token that the draft model lacks, can only make its draft worse.
        let last = self.runner.model.vocabulary as Token - 1;
        let text = Vec::from_iter(
            sequence.tokens().iter().filter(|&&token| !is_image_token(token)).map(|&token| token.min(last)),
        );
        let prompt = sequence.prompt() - (sequence.tokens().len() - text.len());
        self.runner.scheduler.add(Sequence::new(text, ()).with_prompt(prompt).in_group(sequence.owner.request));
        let mut draft = Vec::new();
        while !self.runner.scheduler.is_idle() {
            self.runner.plan();
            let time = self.runner.run(|row, logits| {
                let Ok(token) = sampler.sample(logits, row.history, scratch) else { return Next::Stop };
                if token > last || scratch.tokenizer.ends_generation(token) {
                    return Next::Stop;
                }
                draft.push(token);
                let is_confident = || {
                    let mut logprobs = logits.to_vec();
                    normalize(&mut logprobs).is_ok() && libm::expf(logprobs[token as usize]) >= CONFIDENT
                };
                let goes_on = draft.len() < lengths.end && (draft.len() < lengths.start || is_confident());
                if goes_on { Next::Token(token) } else { Next::Stop }
            });
            // A failed step only cuts the draft short.
            if let Ok(time) = time
                && self.runner.plan.step.tokens().len() <= 2
            {
                let before = if self.token_time.is_zero() { time } else { self.token_time };
                self.token_time = (before * 7 + time.min(before * 2)) / 8;
            }
            self.runner.scheduler.sweep(|()| false);
        }
        draft
    }
}
