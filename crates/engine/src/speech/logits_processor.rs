//! Whisper's logits processor: token suppression and the timestamp rules, by the rules of OpenAI's decoder.

use ingle_text::Token;

use super::{Vocabulary, units::SECOND};
use crate::sampler::softmax::{log_sum_exp, peak};

const NEVER: f32 = f32::NEG_INFINITY;

/// Masks the tokens that may not come next in a window.
pub struct TimestampProcessor<'a> {
    pub vocabulary: &'a Vocabulary,
    pub suppressed: &'a [Token],
    /// A segment that ends here or later is the last, since the sound ends there.
    pub last: Option<usize>,
}

impl TimestampProcessor<'_> {
    /// Fills `logits` with those of `row` that may follow `tokens`, and gives their log-sum-exp.
    pub fn apply(&self, row: &[f32], tokens: &[Token], logits: &mut Vec<f32>) -> f32 {
        let vocabulary = self.vocabulary;
        let end = self.vocabulary.end as usize;
        logits.clear();
        logits.extend(&row[..vocabulary.timestamps().end]);
        self.suppressed.iter().for_each(|&token| logits[token as usize] = NEVER);
        let (others, times) = logits.split_at_mut(vocabulary.timestamps().start);
        others[end + 1..].fill(NEVER);
        let latest = tokens.iter().rev().find_map(|&token| vocabulary.time(token)).unwrap_or(0);
        match tokens {
            _ if !vocabulary.has_timestamps => times.fill(NEVER),
            [] => {
                others.fill(NEVER);
                times.iter_mut().skip(SECOND + 1).for_each(|logit| *logit = NEVER);
            }
            // A segment ends after it starts.
            [.., last] if vocabulary.time(*last).is_none() => times[..=latest].fill(NEVER),
            // One has ended, so another starts or all is over.
            [.., before, _] if vocabulary.time(*before).is_none() => {
                others[..end].fill(NEVER);
                times[..latest].fill(NEVER);
            }
            _ => times.fill(NEVER),
        }
        // Neighbouring timestamps split their probability, so they count together against each other token.
        let any_time = log_sum_exp(times);
        if any_time > peak(others) {
            others.fill(NEVER);
            return any_time;
        }
        log_sum_exp(logits)
    }

    /// Whether nothing can follow `tokens`. A model left to go on in silence makes words up.
    pub fn are_over(&self, tokens: &[Token]) -> bool {
        let time = |token| self.vocabulary.time(token);
        match *tokens {
            [.., last] if last == self.vocabulary.end => true,
            [.., before, last] if time(before).is_none() => {
                time(last).zip(self.last).is_some_and(|(time, last)| time >= last)
            }
            _ => false,
        }
    }
}
