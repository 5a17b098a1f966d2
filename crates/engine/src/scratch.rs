//! What a thread needs to choose tokens: the vocabulary, and buffers for a row of logits.

use std::sync::Arc;

use ingle_text::{Token, Tokenizer};

use crate::{
    Error, Scored,
    logprobs::{likeliest, log_normalizer},
};

/// The tokens that a model samples among, and scratch buffers for their logits.
#[derive(Clone)]
pub struct Scratch {
    pub tokenizer: Arc<Tokenizer>,
    pub end_tokens: Vec<Token>,
    /// The tokens that the model must never generate, in order.
    pub suppressed: Arc<[Token]>,
    /// A logit for each token that may be chosen.
    pub logits: Vec<f32>,
    /// A row as a request's [`LogitsProcessor`](crate::LogitsProcessor) left it.
    pub processed: Vec<f32>,
}

impl Scratch {
    /// Makes the scratch for choosing among the first `count` tokens.
    pub fn new(tokenizer: Arc<Tokenizer>, count: usize) -> Self {
        let end_tokens = (0..count as Token).filter(|&token| tokenizer.ends_generation(token)).collect();
        Self { tokenizer, end_tokens, suppressed: Arc::default(), logits: vec![0.0; count], processed: Vec::new() }
    }

    /// Takes a row of logits. A draft model's may be shorter.
    pub fn load(&mut self, row: &[f32]) {
        let count = row.len().min(self.logits.len());
        self.logits[..count].copy_from_slice(&row[..count]);
        self.logits[count..].fill(f32::NEG_INFINITY);
    }

    /// How likely `row` makes `token`, and its `top` likeliest.
    pub fn score(&self, row: &[f32], token: Token, top: usize) -> Result<Scored, Error> {
        let row = &row[..self.logits.len()];
        let shift = log_normalizer(row)?;
        let logprob = row.get(token as usize).map_or(f32::NEG_INFINITY, |logit| logit - shift);
        Ok(Scored::new(token, logprob, likeliest(row, shift, top), &self.tokenizer))
    }
}
