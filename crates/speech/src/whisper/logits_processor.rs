//! Whisper's logits processor: token suppression and the timestamp rules, by the rules of OpenAI's decoder.

use std::sync::Arc;

use ingle_engine::{
    LogitsProcessor,
    sampler::softmax::{log_sum_exp, peak},
};
use ingle_text::Token;

use super::{hypothesis::repeats, vocabulary::Vocabulary};
use crate::units::SECOND;

const NEVER: f32 = f32::NEG_INFINITY;

/// Masks the tokens that may not come next in a window, and tells when its text is over.
#[derive(Clone)]
pub struct TimestampProcessor {
    pub vocabulary: Arc<Vocabulary>,
    pub suppressed: Arc<[Token]>,
    /// How many tokens of a history come before the window's own.
    pub prompt_tokens: usize,
    /// A segment that ends here or later is the last, since the sound ends there.
    pub sound_end: Option<usize>,
    /// See [`TranscribeOptions::entropy_threshold`](crate::TranscribeOptions::entropy_threshold).
    pub entropy_threshold: f32,
}

impl LogitsProcessor for TimestampProcessor {
    fn process(&mut self, history: &[Token], logits: &mut [f32]) {
        let vocabulary = &*self.vocabulary;
        let tokens = &history[self.prompt_tokens..];
        let end = vocabulary.end as usize;
        self.suppressed.iter().for_each(|&token| logits[token as usize] = NEVER);
        let (logits, padding) = logits.split_at_mut(vocabulary.timestamps().end);
        padding.fill(NEVER);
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
        if log_sum_exp(times) > peak(others) {
            others.fill(NEVER);
        }
    }

    /// The text also ends where the sound does, because a model left to go on in silence makes words up.
    fn ends(&self, history: &[Token], token: Token) -> bool {
        let vocabulary = &*self.vocabulary;
        let follows_text = history[self.prompt_tokens..].last().is_some_and(|&last| vocabulary.time(last).is_none());
        match (vocabulary.time(token), self.sound_end) {
            (Some(time), Some(sound_end)) => follows_text && time >= sound_end,
            _ => token == vocabulary.end,
        }
    }

    fn is_degenerate(&self, history: &[Token]) -> bool {
        let has_ended = history.split_last().is_some_and(|(&last, before)| self.ends(before, last));
        repeats(&history[self.prompt_tokens..], has_ended, self.entropy_threshold)
    }
}
