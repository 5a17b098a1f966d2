//! A row of logits as a distribution, and how far one is from another.

use ingle_engine::sampler::softmax::{exp, log_sum_exp, peak, sum};

/// Tokens that the base finds less likely than this are left out of a divergence, as llama.cpp leaves them out.
pub const MIN_LOG_PROB: f32 = -16.0;

/// A distribution over tokens, as logits and the constant that turns them into log-probabilities.
pub struct Distribution<'a> {
    pub logits: &'a [f32],
    /// The first of the likeliest tokens.
    pub top: usize,
    shift: f32,
}

impl<'a> Distribution<'a> {
    /// The softmax of `logits`, or `None` if one is NaN or infinitely large.
    pub fn of_logits(logits: &'a [f32]) -> Option<Self> {
        let shift = log_sum_exp(logits);
        shift.is_finite().then_some(Self { shift, ..Self::of_log_probs(logits) })
    }

    pub fn of_log_probs(log_probs: &'a [f32]) -> Self {
        let peak = peak(log_probs);
        Self { logits: log_probs, top: log_probs.iter().position(|&log| log == peak).unwrap_or(0), shift: 0.0 }
    }

    /// The log of a token's probability.
    pub fn log_prob(&self, token: usize) -> f32 {
        self.logits[token] - self.shift
    }

    /// The Kullback–Leibler divergence of this distribution from `base`, in nats.
    pub fn divergence(&self, base: &Distribution) -> f64 {
        sum(self.logits, base.logits, |ours, theirs| {
            let ours = ours - self.shift;
            let theirs = theirs - base.shift;
            let term = exp(theirs) * (theirs - ours);
            if theirs > MIN_LOG_PROB { term } else { 0.0 }
        })
    }
}
