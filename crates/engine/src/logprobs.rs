//! Log probabilities, as the model gives them before any sampler or constraint.

use ingle_text::{Token, Tokenizer};

use crate::{Error, sampler::softmax::log_sum_exp};

/// A token, and how likely the model found it before any sampler or constraint had a say.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Scored {
    /// The token's id.
    pub token: u32,
    /// The token's own text. Part of a character shows as U+FFFD, and the tokenizer has the exact bytes.
    pub text: String,
    /// The natural logarithm of its probability.
    pub logprob: f32,
    /// The likeliest tokens in its place, likeliest first, each with its log probability.
    pub top: Vec<(u32, f32)>,
}

impl Scored {
    pub(crate) fn new(token: Token, logprob: f32, top: Vec<(Token, f32)>, tokenizer: &Tokenizer) -> Self {
        Self { token, text: String::from_utf8_lossy(tokenizer.piece(token)).into(), logprob, top }
    }
}

/// What is subtracted from each of `logits` to give its log probability.
pub fn log_normalizer(logits: &[f32]) -> Result<f32, Error> {
    let shift = log_sum_exp(logits);
    if shift.is_finite() { Ok(shift) } else { Err(Error::NotANumber) }
}

/// Checks that a model's own logits are all finite.
pub fn check_finite(logits: &[f32]) -> Result<(), Error> {
    // A fold has no early exit, and so is vectorised.
    let is_finite = logits.iter().fold(true, |all, logit| all & logit.is_finite());
    if is_finite { Ok(()) } else { Err(Error::NotANumber) }
}

/// At most `count` of the possible tokens, likeliest first and the lower id first in a tie, each with its logit less
/// `shift`.
pub fn likeliest(logits: &[f32], shift: f32, count: usize) -> Vec<(Token, f32)> {
    /// Logits are looked at one by one only in a run of this many that has one of interest.
    const RUN: usize = 32;
    if count == 0 {
        return Vec::new();
    }
    let mut best: Vec<(Token, f32)> = Vec::with_capacity(count + 1);
    let mut floor = f32::NEG_INFINITY;
    for (run, first) in logits.chunks(RUN).zip((0..).step_by(RUN)) {
        if !run.iter().fold(false, |any, &logit| any | (logit - shift > floor)) {
            continue;
        }
        for (token, logit) in (first..).zip(run) {
            let logprob = logit - shift;
            if logprob > floor {
                best.insert(best.partition_point(|&(_, better)| better >= logprob), (token, logprob));
                best.truncate(count);
                floor = best.get(count - 1).map_or(floor, |&(_, last)| last);
            }
        }
    }
    best
}

#[test]
fn the_likeliest_come_in_order_and_without_the_impossible() {
    let mut logits = [f32::NEG_INFINITY; 100];
    for (token, logit) in [(0, -3.0), (1, -1.0), (70, -1.0), (99, -0.5)] {
        logits[token] = logit;
    }
    assert_eq!(likeliest(&logits, 1.0, 0), []);
    assert_eq!(likeliest(&logits, 1.0, 2), [(99, -1.5), (1, -2.0)]);
    assert_eq!(likeliest(&logits, 1.0, 9), [(99, -1.5), (1, -2.0), (70, -2.0), (0, -4.0)]);
}
