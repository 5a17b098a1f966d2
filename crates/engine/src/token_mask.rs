//! Masks the logits of the tokens that may not come next.

use std::{collections::VecDeque, sync::Arc};

use ingle_grammar::Matcher;
use ingle_text::Token;

use crate::{Error, sampler::Sampler, scratch::Scratch};

/// What one sequence may generate: whatever its grammar allows, less some tokens.
#[derive(Clone)]
pub struct TokenMask {
    pub matcher: Option<Matcher>,
    pub ignore_eos: bool,
    /// The tokens that the model must never generate, in order.
    pub suppressed: Arc<[Token]>,
}

impl TokenMask {
    /// Sets the logits of forbidden tokens to minus infinity.
    pub fn apply(&mut self, Scratch { tokenizer, end_tokens, logits, .. }: &mut Scratch) -> Result<(), Error> {
        if let Some(matcher) = &mut self.matcher {
            matcher.restrict(logits)?;
        }
        self.suppressed.iter().for_each(|&token| logits[token as usize] = f32::NEG_INFINITY);
        let goes_on = |(token, logit): (Token, &f32)| logit.is_finite() && !tokenizer.ends_generation(token);
        if self.ignore_eos && (0..).zip(&*logits).any(goes_on) {
            end_tokens.iter().for_each(|&token| logits[token as usize] = f32::NEG_INFINITY);
        }
        Ok(())
    }

    /// Whether a mask without a grammar leaves `token`, while some token that does not end the reply is possible.
    pub fn allows(&self, token: Token, scratch: &Scratch) -> bool {
        let is_ignored = self.ignore_eos && scratch.tokenizer.ends_generation(token);
        (token as usize) < scratch.logits.len() && !is_ignored && self.suppressed.binary_search(&token).is_err()
    }

    /// Moves past a token that does not end the reply.
    pub fn accept(&mut self, token: Token) -> Result<(), Error> {
        if let Some(matcher) = &mut self.matcher {
            matcher.accept(token)?;
        }
        Ok(())
    }

    /// The tokens that the grammar forces, up to a banned or suppressed one, in whose place the sampler spells the text
    /// another way.
    pub fn forced(&mut self, sampler: &Sampler) -> VecDeque<Token> {
        let forced = self.matcher.as_mut().map(Matcher::forced).unwrap_or_default();
        forced
            .into_iter()
            .take_while(|&token| !sampler.bans(token) && self.suppressed.binary_search(&token).is_err())
            .collect()
    }
}
