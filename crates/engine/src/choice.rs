//! Which tokens may come next, and which one does.

use std::{collections::VecDeque, sync::Arc};

use ingle_grammar::Matcher;
use ingle_text::{Token, Tokenizer};

use crate::{
    Error, Scored,
    logprobs::{check_numbers, likeliest, normalize},
    sampler::Sampler,
};

/// The tokens that a model chooses among, and room for their logits.
pub struct Choices {
    pub tokenizer: Arc<Tokenizer>,
    pub end_tokens: Vec<Token>,
    /// The tokens that the model must never generate, in order.
    pub suppressed: Arc<[Token]>,
    pub logits: Vec<f32>,
}

impl Choices {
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

/// What one sequence may say.
#[derive(Clone)]
pub struct Rules {
    pub matcher: Option<Matcher>,
    pub ignore_end: bool,
    /// [`Choices::suppressed`].
    pub suppressed: Arc<[Token]>,
}

impl Rules {
    /// Sets the logits of forbidden tokens to minus infinity.
    pub fn restrict(&mut self, Choices { tokenizer, end_tokens, logits, .. }: &mut Choices) -> Result<(), Error> {
        if let Some(matcher) = &mut self.matcher {
            matcher.restrict(logits)?;
        }
        self.suppressed.iter().for_each(|&token| logits[token as usize] = f32::NEG_INFINITY);
        let goes_on = |(token, logit): (Token, &f32)| logit.is_finite() && !tokenizer.ends_generation(token);
        if self.ignore_end && (0..).zip(&*logits).any(goes_on) {
            end_tokens.iter().for_each(|&token| logits[token as usize] = f32::NEG_INFINITY);
        }
        Ok(())
    }

    /// Moves past a token that does not end the reply.
    pub fn accept(&mut self, token: Token) -> Result<(), Error> {
        Ok(self.matcher.as_mut().map_or(Ok(()), |matcher| matcher.accept(token))?)
    }

    /// Up to a banned or suppressed token, in whose place the sampler spells the text another way.
    fn forced(&mut self, sampler: &Sampler) -> VecDeque<Token> {
        let forced = self.matcher.as_mut().map(Matcher::forced).unwrap_or_default();
        forced
            .into_iter()
            .take_while(|&token| !sampler.bans(token) && self.suppressed.binary_search(&token).is_err())
            .collect()
    }
}

/// Chooses one sequence's tokens. It sees each position once and in order, so guesses cannot change its choices.
#[derive(Clone)]
pub struct Chooser {
    sampler: Sampler,
    rules: Rules,
    /// The next tokens, where the constraint leaves no choice.
    pub forced: VecDeque<Token>,
}

impl Chooser {
    pub fn new(sampler: Sampler, mut rules: Rules) -> Self {
        Self { forced: rules.forced(&sampler), sampler, rules }
    }

    pub fn choose(&mut self, row: &[f32], history: &[Token], choices: &mut Choices) -> Result<Token, Error> {
        let token = match self.forced.pop_front() {
            Some(token) => token,
            None => {
                choices.load(row);
                self.rules.restrict(choices)?;
                let token = self.sampler.sample(&mut choices.logits, history);
                token.ok_or_else(|| check_numbers(row).err().unwrap_or(Error::NothingAllowed))?
            }
        };
        if !choices.tokenizer.ends_generation(token) {
            self.rules.accept(token)?;
            if self.forced.is_empty() {
                self.forced = self.rules.forced(&self.sampler);
            }
        }
        Ok(token)
    }
}
