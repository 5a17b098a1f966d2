//! Masks the logits of the tokens that may not come next.

use std::{collections::VecDeque, sync::Arc};

use ingle_grammar::Matcher;
use ingle_text::{Token, Tokenizer};

use crate::{
    Error, Scored,
    logprobs::{likeliest, normalize},
    sampler::Sampler,
};

/// The tokens that a model samples among, and a scratch buffer for their logits.
pub struct Scratch {
    pub tokenizer: Arc<Tokenizer>,
    pub end_tokens: Vec<Token>,
    /// The tokens that the model must never generate, in order.
    pub suppressed: Arc<[Token]>,
    pub logits: Vec<f32>,
}

impl Scratch {
    pub fn new(tokenizer: Arc<Tokenizer>, vocabulary: usize) -> Self {
        // Rows past the tokenizer's last token are padding, and are never chosen.
        let count = vocabulary.min(tokenizer.len());
        let end_tokens = (0..count as Token).filter(|&token| tokenizer.ends_generation(token)).collect();
        Self { tokenizer, end_tokens, suppressed: Arc::default(), logits: vec![0.0; count] }
    }

    /// Takes a row of logits. A draft model's may be shorter.
    pub fn load(&mut self, row: &[f32]) {
        let count = row.len().min(self.logits.len());
        self.logits[..count].copy_from_slice(&row[..count]);
        self.logits[count..].fill(f32::NEG_INFINITY);
    }

    /// How likely `row` makes `token`, and its `top` likeliest.
    pub fn score(&mut self, row: &[f32], token: Token, top: usize) -> Result<Scored, Error> {
        self.load(row);
        normalize(&mut self.logits)?;
        let logprob = self.logits.get(token as usize).copied().unwrap_or(f32::NEG_INFINITY);
        Ok(Scored::new(token, logprob, likeliest(&self.logits, top), &self.tokenizer))
    }
}

/// One sequence's logits processor: its grammar, and the tokens that it must not generate.
#[derive(Clone)]
pub struct LogitsProcessor {
    pub matcher: Option<Matcher>,
    pub ignore_eos: bool,
    /// The tokens that the model must never generate, in order.
    pub suppressed: Arc<[Token]>,
}

impl LogitsProcessor {
    /// Sets the logits of forbidden tokens to minus infinity.
    pub fn process(&mut self, Scratch { tokenizer, end_tokens, logits, .. }: &mut Scratch) -> Result<(), Error> {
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
