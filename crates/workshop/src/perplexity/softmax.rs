//! A row of logits as a distribution, and how far one is from another.

use ingle_engine::sampler::softmax::{exp, log_sum_exp, peak, sum};

/// Tokens that the base finds less likely than this are left out of a divergence, as llama.cpp leaves them out.
pub const LEAST_LOG: f32 = -16.0;

/// Numbers that differ from log-probabilities by a constant.
pub struct Distribution<'a> {
    pub logits: &'a [f32],
    /// The first of the likeliest tokens.
    pub top: usize,
    shift: f32,
}

impl<'a> Distribution<'a> {
    /// `None` if a logit is NaN or infinitely large.
    pub fn of_logits(logits: &'a [f32]) -> Option<Self> {
        let shift = log_sum_exp(logits);
        shift.is_finite().then_some(Self { shift, ..Self::of_logs(logits) })
    }

    pub fn of_logs(logs: &'a [f32]) -> Self {
        let peak = peak(logs);
        Self { logits: logs, top: logs.iter().position(|&log| log == peak).unwrap_or(0), shift: 0.0 }
    }

    /// The log of a token's probability.
    pub fn log(&self, token: usize) -> f32 {
        self.logits[token] - self.shift
    }

    /// The Kullback–Leibler divergence of this from `base`, in nats.
    pub fn divergence(&self, base: &Distribution) -> f64 {
        sum(self.logits, base.logits, |ours, theirs| {
            let (ours, theirs) = (ours - self.shift, theirs - base.shift);
            let term = exp(theirs) * (theirs - ours);
            if theirs > LEAST_LOG { term } else { 0.0 }
        })
    }
}
