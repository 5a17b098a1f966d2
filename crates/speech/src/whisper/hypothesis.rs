//! One attempt at a window's tokens: how good it is, and the phrases between its timestamps.

use std::collections::HashSet;

use ingle_text::{TextStream, Token};

use super::vocabulary::Vocabulary;
use crate::{Phrase, SpokenToken};

/// How many of the last tokens are looked at for a short loop.
const LOOP_TOKENS: usize = 32;

/// Some tokens for a window.
#[derive(Default)]
pub struct Hypothesis {
    pub tokens: Vec<Token>,
    pub logprobs: Vec<f32>,
    /// Whether the hypothesis ended by itself, and not for lack of context.
    pub has_ended: bool,
    /// Whether the hypothesis is caught in a loop.
    pub repeats: bool,
}

/// A hypothesis, cut at its timestamps.
pub struct Phrases {
    /// The phrases that a timestamp closes.
    pub closed: Vec<Phrase>,
    /// The phrase that was opened after those, which may have no tokens yet.
    pub open: Option<Phrase>,
}

impl Hypothesis {
    pub fn mean_logprob(&self) -> f32 {
        self.logprobs.iter().fold(0.0, |total, logprob| total + logprob) / self.tokens.len().max(1) as f32
    }

    pub fn is_better_than(&self, other: &Self) -> bool {
        (!self.repeats, self.mean_logprob()) > (!other.repeats, other.mean_logprob())
    }

    pub fn phrases(&self, vocabulary: &Vocabulary) -> Phrases {
        let mut closed = Vec::new();
        let mut open = None::<Phrase>;
        let mut stream = TextStream::default();
        for (&id, &logprob) in self.tokens.iter().zip(&self.logprobs).filter(|(id, _)| **id != vocabulary.end) {
            match (vocabulary.time(id), &mut open) {
                (None, open) => {
                    let text = stream.push(vocabulary.tokenizer.piece(id));
                    let probability = libm::expf(logprob);
                    open.get_or_insert_default().tokens.push(SpokenToken { id, text, probability });
                }
                // A timestamp within a character counts for nothing.
                (Some(_), _) if !stream.clone().finish().is_empty() => {}
                (Some(time), Some(phrase)) => {
                    phrase.time.end = time;
                    closed.extend(open.take());
                }
                (Some(time), None) => open = Some(Phrase { time: time..time, tokens: Vec::new() }),
            }
        }
        Phrases { closed, open }
    }

    /// Whether the token budget ran out within the first phrase, so that no timestamp tells how far it got.
    pub fn overflows(&self, vocabulary: &Vocabulary) -> bool {
        let Phrases { closed, open } = self.phrases(vocabulary);
        !self.has_ended && !self.repeats && closed.is_empty() && open.is_some()
    }
}

/// Whether `tokens` are caught in a loop. A short one leaves the last tokens little entropy, and a long one never ends
/// and has few distinct bigrams.
pub fn repeats(tokens: &[Token], has_ended: bool, least_entropy: f32) -> bool {
    if tokens.len() > LOOP_TOKENS {
        let last = &tokens[tokens.len() - LOOP_TOKENS..];
        let frequency = |token| last.iter().filter(|&other| other == token).count() as f32 / LOOP_TOKENS as f32;
        let entropy = -last.iter().map(|token| libm::logf(frequency(token))).sum::<f32>() / LOOP_TOKENS as f32;
        if entropy < least_entropy {
            return true;
        }
    }
    !has_ended && 5 * tokens.windows(2).collect::<HashSet<_>>().len() < 2 * tokens.len()
}
