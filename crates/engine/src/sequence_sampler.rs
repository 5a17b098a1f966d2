//! Samples a sequence's next token, from among those that its mask allows.

use std::collections::VecDeque;

use ingle_graph::Ranked;
use ingle_text::Token;

use crate::{Error, logits::Logits, logprobs::check_finite, sampler::Sampler, scratch::Scratch, token_mask::TokenMask};

/// Samples one sequence's tokens. It sees each position once and in order, so drafts cannot change the text.
#[derive(Clone)]
pub struct SequenceSampler {
    sampler: Sampler,
    mask: TokenMask,
    /// The next tokens, where the constraint leaves no choice.
    pub forced: VecDeque<Token>,
}

impl SequenceSampler {
    pub fn new(sampler: Sampler, mut mask: TokenMask) -> Self {
        Self { forced: mask.forced(&sampler), sampler, mask }
    }

    /// The mask that the next token will be sampled under, unless that token is forced.
    pub fn next_mask(&mut self) -> Option<&mut TokenMask> {
        if self.forced.is_empty() { Some(&mut self.mask) } else { None }
    }

    /// How many of the likeliest tokens that the mask allows decide the next token, if no others matter.
    pub fn top_k(&self) -> Option<usize> {
        if self.mask.matcher.is_some() { None } else { self.sampler.top_k() }
    }

    /// Whether a row's `top` logits give the very token that the whole row would.
    pub fn can_sample_from(&self, top: &[Ranked], scratch: &Scratch) -> bool {
        let is_finite = top.iter().all(|ranked| ranked.value.is_finite());
        let allowed = top.iter().filter(|ranked| self.mask.allows(ranked.index, scratch)).count();
        is_finite && self.top_k().is_some_and(|k| allowed >= k)
    }

    /// Samples the token that follows `history` from a row of logits, and moves past it.
    pub fn sample(&mut self, logits: Logits, history: &[Token], scratch: &mut Scratch) -> Result<Token, Error> {
        let token = match (self.forced.pop_front(), logits) {
            (Some(token), _) => token,
            (None, Logits::All(row)) => {
                scratch.load(row);
                self.mask.apply(scratch)?;
                let token = self.sampler.sample(&mut scratch.logits, history);
                token.ok_or_else(|| check_finite(row).err().unwrap_or(Error::NothingAllowed))?
            }
            (None, Logits::Top(top)) => {
                let mut allowed = Vec::from_iter(top.iter().filter(|ranked| self.mask.allows(ranked.index, scratch)));
                allowed.sort_unstable_by_key(|ranked| ranked.index);
                let tokens = allowed.iter().map(|ranked| ranked.index).collect();
                let mut logits = Vec::from_iter(allowed.iter().map(|ranked| ranked.value));
                self.sampler.sample_among(tokens, &mut logits, history).ok_or(Error::NothingAllowed)?
            }
        };
        if !scratch.tokenizer.ends_generation(token) {
            self.mask.accept(token)?;
            if self.forced.is_empty() {
                self.forced = self.mask.forced(&self.sampler);
            }
        }
        Ok(token)
    }
}
