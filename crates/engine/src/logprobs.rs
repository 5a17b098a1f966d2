//! Log probabilities, as the model gives them before any sampler or constraint.

use ingle_text::{Token, Tokenizer};

use crate::{Error, sampler::log_softmax};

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

/// Turns logits into log probabilities.
pub fn normalize(logits: &mut [f32]) -> Result<(), Error> {
    check_finite(logits)?;
    log_softmax(logits);
    Ok(())
}

/// Checks that a model's own logits are all finite.
pub fn check_finite(logits: &[f32]) -> Result<(), Error> {
    // A fold has no early exit, and so is vectorised.
    let is_finite = logits.iter().fold(true, |all, logit| all & logit.is_finite());
    if is_finite { Ok(()) } else { Err(Error::NotANumber) }
}

/// At most `count` of the possible tokens, likeliest first, and the lower id first in a tie.
pub fn likeliest(logprobs: &[f32], count: usize) -> Vec<(Token, f32)> {
    let mut best: Vec<(Token, f32)> = Vec::with_capacity(count + 1);
    let mut floor = if count == 0 { f32::INFINITY } else { f32::NEG_INFINITY };
    for (token, &logprob) in (0..).zip(logprobs) {
        if logprob > floor {
            best.insert(best.partition_point(|better| better.1 >= logprob), (token, logprob));
            best.truncate(count);
            floor = best.get(count - 1).map_or(floor, |last| last.1);
        }
    }
    best
}

#[test]
fn the_likeliest_come_in_order_and_without_the_impossible() {
    let logprobs = [-3.0, -1.0, f32::NEG_INFINITY, -1.0, -0.5];
    let tokens = |count| likeliest(&logprobs, count).into_iter().map(|(token, _)| token).collect::<Vec<_>>();
    assert_eq!([tokens(0), tokens(2), tokens(9)], [vec![], vec![4, 1], vec![4, 1, 3, 0]]);
}
