//! Samples a sequence's next token, from among those that its logits processor allows.

use std::collections::VecDeque;

use ingle_text::Token;

use crate::{
    Error,
    logits_processor::{LogitsProcessor, Scratch},
    logprobs::check_finite,
    sampler::Sampler,
};

/// Samples one sequence's tokens. It sees each position once and in order, so drafts cannot change the text.
#[derive(Clone)]
pub struct SequenceSampler {
    sampler: Sampler,
    processor: LogitsProcessor,
    /// The next tokens, where the constraint leaves no choice.
    pub forced: VecDeque<Token>,
}

impl SequenceSampler {
    pub fn new(sampler: Sampler, mut processor: LogitsProcessor) -> Self {
        Self { forced: processor.forced(&sampler), sampler, processor }
    }

    /// Samples the token that follows `history` from a row of logits, and moves past it.
    pub fn sample(&mut self, row: &[f32], history: &[Token], scratch: &mut Scratch) -> Result<Token, Error> {
        let token = match self.forced.pop_front() {
            Some(token) => token,
            None => {
                scratch.load(row);
                self.processor.process(scratch)?;
                let token = self.sampler.sample(&mut scratch.logits, history);
                token.ok_or_else(|| check_finite(row).err().unwrap_or(Error::NothingAllowed))?
            }
        };
        if !scratch.tokenizer.ends_generation(token) {
            self.processor.accept(token)?;
            if self.forced.is_empty() {
                self.forced = self.processor.forced(&self.sampler);
            }
        }
        Ok(token)
    }
}
