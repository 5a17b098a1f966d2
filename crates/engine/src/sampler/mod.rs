//! Chooses a token from logits: the biases, then each stage in its order, then a draw.

mod candidates;
mod dry;
mod order;
mod settings;
pub mod softmax;
mod stages;
#[cfg(test)]
mod tests;

use std::{
    f64::consts::LN_2,
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use candidates::Candidates;
use dry::Dry;
use ingle_text::{Token, Tokenizer};
pub use order::Stage;
pub use settings::Sampling;
use softmax::log_sum_exp;

use crate::Random;

/// One sequence's sampler, with its own generator.
#[derive(Clone)]
pub struct Sampler {
    settings: Arc<Sampling>,
    dry: Dry,
    random: Random,
    /// The most bits of surprise that Mirostat allows the next token.
    max_surprise: f64,
}

impl Sampler {
    /// Whether a logit bias rules `token` out.
    pub(crate) fn bans(&self, token: Token) -> bool {
        self.settings.logit_bias.contains(&(token, f32::NEG_INFINITY))
    }

    /// Makes a sampler from `settings` that have passed [`Sampling::check`].
    pub fn new(settings: Sampling, tokenizer: &Arc<Tokenizer>) -> Self {
        Self {
            dry: Dry(tokenizer.clone()),
            random: Random::new(settings.seed.unwrap_or_else(|| RandomState::new().hash_one(0))),
            max_surprise: 2.0 * f64::from(settings.mirostat_tau),
            settings: Arc::new(settings),
        }
    }

    /// Samples a token, with `logits` as scratch. Gives `None` if one is NaN, or they leave nothing to choose from.
    pub fn sample(&mut self, logits: &mut [f32], history: &[Token]) -> Option<Token> {
        let candidates = self.narrow(logits, history)?;
        Some(self.draw(&candidates))
    }

    /// How many of the likeliest tokens decide what is sampled, if the first stage that does anything keeps only those.
    pub(crate) fn top_k(&self) -> Option<usize> {
        let settings = &*self.settings;
        if !settings.logit_bias.is_empty() || settings.mirostat > 0 {
            return None;
        }
        match settings.order.iter().find(|&&stage| self.is_active(stage))? {
            Stage::TopK => Some(settings.top_k),
            Stage::Temperature if settings.temperature <= 0.0 && settings.dynatemp_range == 0.0 => Some(1),
            _ => None,
        }
    }

    /// Samples the token that [`Sampler::sample`] would, from the ascending `tokens` and their `logits`, which include
    /// the [`Sampler::top_k`] likeliest.
    pub(crate) fn sample_among(&mut self, tokens: Vec<Token>, logits: &mut [f32], history: &[Token]) -> Option<Token> {
        let mut candidates = Candidates::among(tokens, logits)?;
        self.run_stages(&mut candidates, history);
        Some(self.draw(&candidates))
    }

    fn draw(&mut self, candidates: &Candidates) -> Token {
        let place = candidates.draw(&mut self.random);
        if self.settings.mirostat > 0 {
            let surprise = f64::from(log_sum_exp(candidates.logits) - candidates.logits[place]) / LN_2;
            let error = surprise - f64::from(self.settings.mirostat_tau);
            self.max_surprise -= f64::from(self.settings.mirostat_eta) * error;
        }
        candidates.token(place)
    }

    /// The distribution to draw from.
    fn narrow<'a>(&mut self, logits: &'a mut [f32], history: &[Token]) -> Option<Candidates<'a>> {
        let settings = &*self.settings;
        for &(token, bias) in &settings.logit_bias {
            if let Some(logit) = logits.get_mut(token as usize).filter(|logit| logit.is_finite()) {
                *logit = (*logit + bias).min(f32::MAX);
            }
        }
        let mut candidates = Candidates::new(logits)?;
        self.run_stages(&mut candidates, history);
        Some(candidates)
    }

    /// Whether the settings give `stage` anything to do.
    fn is_active(&self, stage: Stage) -> bool {
        let settings = &*self.settings;
        match stage {
            Stage::Penalties => {
                settings.repeat_penalty != 1.0 || settings.frequency_penalty != 0.0 || settings.presence_penalty != 0.0
            }
            Stage::Dry => settings.dry_multiplier > 0.0,
            _ if settings.mirostat > 0 => false,
            Stage::TopNSigma => settings.top_n_sigma > 0.0,
            Stage::TopK => settings.top_k > 0,
            Stage::Typical => settings.typical_p < 1.0,
            Stage::TopP => settings.top_p < 1.0,
            Stage::MinP => settings.min_p > 0.0,
            Stage::Xtc => settings.xtc_probability > 0.0,
            Stage::Temperature => true,
        }
    }

    fn run_stages(&mut self, candidates: &mut Candidates, history: &[Token]) {
        let settings = &*self.settings;
        for &stage in &settings.order {
            match stage {
                _ if !self.is_active(stage) => {}
                Stage::Penalties => candidates.penalize(settings, history),
                Stage::Dry => self.dry.penalize(candidates, settings, history),
                Stage::TopNSigma => candidates.top_n_sigma(settings.top_n_sigma),
                Stage::TopK => candidates.keep_top_k(settings.top_k),
                Stage::Typical => candidates.typical(settings.typical_p),
                Stage::TopP => candidates.top_p(settings.top_p),
                Stage::MinP => candidates.min_p(settings.min_p),
                Stage::Xtc => {
                    candidates.exclude_top_choices(settings.xtc_probability, settings.xtc_threshold, &mut self.random)
                }
                Stage::Temperature => candidates.apply_temperature(candidates.dynamic_temperature(settings)),
            }
        }
        if settings.mirostat > 0 {
            candidates.apply_temperature(settings.temperature);
            match settings.mirostat {
                1 => candidates.keep_top_k(candidates.mirostat_count(self.max_surprise)),
                _ => candidates.keep_at_least(log_sum_exp(candidates.logits) - (self.max_surprise * LN_2) as f32),
            }
        }
    }
}
