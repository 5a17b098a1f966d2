//! The stages that reshape or cut a distribution, each as its authors define it.

use ingle_text::Token;

use super::{
    Sampling,
    candidates::Candidates,
    softmax::{entropy, log_sum_exp, sum},
};
use crate::Random;

impl Candidates<'_> {
    /// The repeat penalty of CTRL (Keskar et al., 2019), then OpenAI's frequency and presence penalties.
    pub fn penalize(&mut self, settings: &Sampling, history: &[Token]) {
        let penalties = [settings.repeat_penalty, settings.frequency_penalty, settings.presence_penalty];
        let [repeat, frequency, presence] = penalties.map(f64::from);
        let mut recent = history[history.len().saturating_sub(settings.repeat_last_n)..].to_vec();
        recent.sort_unstable();
        for uses in recent.chunk_by(Token::eq) {
            let penalty = uses.len() as f64 * frequency + presence;
            self.adjust(uses[0], |logit| if logit > 0.0 { logit / repeat } else { logit * repeat } - penalty);
        }
    }

    /// Top-nσ (Tang et al., 2024): keeps the logits within `sigmas` standard deviations of the highest.
    pub fn top_n_sigma(&mut self, sigmas: f32) {
        let count = self.count() as f64;
        let mean = sum(self.logits, self.logits, |logit, _| if logit.is_finite() { logit } else { 0.0 }) / count;
        let squares = sum(self.logits, self.logits, |logit, _| {
            let deviation = if logit.is_finite() { f64::from(logit) - mean } else { 0.0 };
            deviation * deviation
        });
        self.keep_at_least(self.peak() - sigmas * (squares / count).sqrt() as f32);
    }

    /// Locally typical sampling (Meister et al., 2022): keeps the tokens whose surprise is nearest the entropy.
    pub fn typical(&mut self, mass: f32) {
        let shift = log_sum_exp(self.logits);
        let most_typical = shift - entropy(self.logits);
        self.keep_mass(mass, shift, |logit| -(logit - most_typical).abs());
    }

    /// Nucleus sampling (Holtzman et al., 2019): keeps the fewest tokens whose probabilities add up to `mass`.
    pub fn top_p(&mut self, mass: f32) {
        let shift = log_sum_exp(self.logits);
        // All the tokens below this probability have less than `1 - mass` between them.
        self.keep_at_least(shift + libm::logf((1.0 - mass) / self.logits.len() as f32 / 2.0));
        self.keep_mass(mass, shift, |logit| logit);
    }

    /// Min-p (Nguyen et al., 2024): keeps the tokens that have at least `ratio` of the best one's probability.
    pub fn min_p(&mut self, ratio: f32) {
        self.keep_at_least(self.peak() + libm::logf(ratio));
    }

    /// XTC (Weidmann, 2024): at times drops every token that reaches `threshold`, except the least likely of them.
    pub fn exclude_top_choices(&mut self, probability: f32, threshold: f32, random: &mut Random) {
        let top = self.at_least(log_sum_exp(self.logits) + libm::logf(threshold));
        if top.len() > 1 && random.unit() < f64::from(probability) {
            let least = top.iter().rev().min_by(|left, right| left.value.total_cmp(&right.value));
            for excluded in top.iter().filter(|&candidate| Some(candidate) != least) {
                self.logits[excluded.index as usize] = f32::NEG_INFINITY;
            }
        }
    }

    /// The dynamic temperature, which rises through its range with the normalized entropy.
    pub fn dynamic_temperature(&self, settings: &Sampling) -> f32 {
        let &Sampling { temperature, dynatemp_range: range, dynatemp_exponent: exponent, .. } = settings;
        if range == 0.0 || self.count() == 1 {
            return temperature;
        }
        let lowest = (temperature - range).max(0.0);
        let highest = (temperature + range).min(f32::MAX);
        let normalized_entropy = (entropy(self.logits) / libm::logf(self.count() as f32)).clamp(0.0, 1.0);
        lowest + (highest - lowest) * libm::powf(normalized_entropy, exponent)
    }

    pub fn apply_temperature(&mut self, temperature: f32) {
        if temperature > 0.0 && (self.peak() / temperature).is_finite() {
            self.logits.iter_mut().for_each(|logit| *logit /= temperature);
        } else {
            self.keep_top_k(1);
        }
    }

    /// Mirostat (Basu et al., 2021, algorithm 1): the top-k for at most `surprise` bits, if the tokens follow Zipf's
    /// law.
    pub fn mirostat_count(&self, surprise: f64) -> usize {
        const FITTED_TOKENS: usize = 100;
        let mut top: Vec<f64> = self.top_k(FITTED_TOKENS).iter().map(|ranked| ranked.value.into()).collect();
        top.sort_unstable_by(|left, right| right.total_cmp(left));
        let mut products = 0.0;
        let mut squares = 0.0;
        for (pair, rank) in top.windows(2).zip(1..) {
            let step = libm::log1p(1.0 / f64::from(rank));
            products += step * (pair[0] - pair[1]);
            squares += step * step;
        }
        let exponent = products / squares;
        let log_tokens = libm::log(self.logits.len() as f64);
        let excess = exponent - 1.0;
        let scale = if excess == 0.0 { 1.0 / log_tokens } else { excess / -libm::expm1(-excess * log_tokens) };
        (libm::pow(scale * libm::exp2(surprise), 1.0 / exponent) as usize).max(1)
    }
}
