//! Masks the logits of the tokens that may not come next.

use std::{collections::VecDeque, sync::Arc};

use ingle_text::Token;

use crate::{
    Error,
    grammar::{Effort, Grammar},
    sampler::Sampler,
    scratch::Scratch,
};

/// What one sequence may generate: whatever its grammar allows, less some tokens.
#[derive(Clone)]
pub struct TokenMask {
    pub grammar: Option<Grammar>,
    pub ignore_eos: bool,
    /// The tokens that the model must never generate, in order.
    pub suppressed: Arc<[Token]>,
}

impl TokenMask {
    /// Sets the logits of forbidden tokens to minus infinity.
    pub fn apply(&mut self, Scratch { tokenizer, end_tokens, logits, .. }: &mut Scratch) -> Result<(), Error> {
        if let Some(grammar) = &mut self.grammar {
            grammar.restrict(logits)?;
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

    /// Whether [`Self::apply`] has no grammar to consult first.
    pub fn is_prepared(&self) -> bool {
        self.grammar.as_ref().is_none_or(Grammar::has_mask)
    }

    /// Works out which tokens the grammar allows.
    pub fn prepare(&mut self, effort: Effort) -> Result<(), ingle_grammar::Error> {
        self.grammar.as_mut().map_or(Ok(()), |grammar| grammar.prepare_mask(effort))
    }

    /// Moves past a token that does not end the reply.
    pub fn accept(&mut self, token: Token) {
        if let Some(grammar) = &mut self.grammar {
            grammar.push(token);
        }
    }

    /// The tokens that the grammar forces, up to a banned or suppressed one, in whose place the sampler spells the text
    /// another way.
    pub fn forced(&mut self, sampler: &Sampler, effort: Effort) -> Result<VecDeque<Token>, ingle_grammar::Error> {
        let Some(grammar) = &mut self.grammar else { return Ok(VecDeque::new()) };
        let is_allowed = |&token: &Token| !sampler.bans(token) && self.suppressed.binary_search(&token).is_err();
        Ok(grammar.forced(effort)?.into_iter().take_while(is_allowed).collect())
    }
}
