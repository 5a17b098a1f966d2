//! Chooses a token from logits. In order: the repeat penalty, top-k, top-p, min-p, then temperature.

use std::{
    cmp::Ordering,
    hash::{BuildHasher, RandomState},
};

use ingle_text::Token;

use crate::{Error, Random};

/// How tokens are chosen.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sampling {
    /// Divides the logits. At 0 or below, the likeliest token is always taken.
    pub temperature: f32,
    /// Keeps only this many of the likeliest tokens; 0 keeps all.
    pub top_k: usize,
    /// Keeps the fewest tokens whose probabilities add up to this much.
    pub top_p: f32,
    /// Drops tokens whose probability is below this share of the likeliest one's.
    pub min_p: f32,
    /// Divides the positive logits of recent tokens, and multiplies the negative ones.
    pub repeat_penalty: f32,
    /// How many tokens count as recent.
    pub repeat_last_n: usize,
    /// The same seed gives the same text. Without one, each request draws its own.
    pub seed: Option<u64>,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            temperature: 0.8,
            top_k: 40,
            top_p: 0.95,
            min_p: 0.05,
            repeat_penalty: 1.0,
            repeat_last_n: 64,
            seed: None,
        }
    }
}

impl Sampling {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let checks = [
            ("temperature", self.temperature, self.temperature.is_finite(), "a finite number"),
            ("top-p", self.top_p, (0.0..=1.0).contains(&self.top_p), "from 0 to 1"),
            ("min-p", self.min_p, (0.0..=1.0).contains(&self.min_p), "from 0 to 1"),
            (
                "repeat penalty",
                self.repeat_penalty,
                self.repeat_penalty.is_normal() && self.repeat_penalty > 0.0,
                "above 0",
            ),
        ];
        match checks.into_iter().find(|&(_, _, sound, _)| !sound) {
            Some((name, value, _, expected)) => Err(Error::BadSetting { name, value, expected }),
            None => Ok(()),
        }
    }
}

type Candidate = (f32, Token);

fn likeliest_first(left: &Candidate, right: &Candidate) -> Ordering {
    right.0.total_cmp(&left.0).then(left.1.cmp(&right.1))
}

/// One sequence's sampler, with its own generator.
pub struct Sampler {
    settings: Sampling,
    random: Random,
    candidates: Vec<Candidate>,
}

impl Sampler {
    pub fn new(settings: Sampling) -> Self {
        let seed = settings.seed.unwrap_or_else(|| RandomState::new().hash_one(0));
        Self { settings, random: Random::new(seed), candidates: Vec::new() }
    }

    /// Changes `logits` on the way. Gives `None` if one is NaN, or they leave nothing to choose from.
    pub fn sample(&mut self, logits: &mut [f32], history: &[Token]) -> Option<Token> {
        let Sampling { temperature, top_k, top_p, min_p, repeat_penalty, repeat_last_n, .. } = self.settings;
        if repeat_penalty != 1.0 {
            let mut recent = history[history.len().saturating_sub(repeat_last_n)..].to_vec();
            recent.sort_unstable();
            recent.dedup();
            for token in recent {
                if let Some(logit) = logits.get_mut(token as usize) {
                    *logit = if *logit > 0.0 { *logit / repeat_penalty } else { *logit * repeat_penalty };
                }
            }
        }
        let count = if temperature <= 0.0 {
            1
        } else if top_k == 0 {
            logits.len()
        } else {
            top_k.min(logits.len())
        };
        if logits.iter().fold(false, |any, logit| any | logit.is_nan()) {
            return None;
        }
        self.keep_likeliest(logits, count);

        let highest = self.candidates.first().filter(|first| first.0.is_finite())?.0;
        let weight = |&(logit, _): &Candidate, temperature: f32| f64::from(libm::expf((logit - highest) / temperature));
        let enough = f64::from(top_p) * self.candidates.iter().map(|candidate| weight(candidate, 1.0)).sum::<f64>();
        let mut before = 0.0;
        let is_kept = |candidate: &&Candidate| {
            let (weight, short) = (weight(candidate, 1.0), before < enough);
            before += weight;
            short && weight >= f64::from(min_p)
        };
        let kept = self.candidates.iter().take_while(is_kept).count();
        if kept <= 1 {
            return Some(self.candidates[0].1);
        }
        let kept = &self.candidates[..kept];
        let mut left = self.random.unit() * kept.iter().map(|candidate| weight(candidate, temperature)).sum::<f64>();
        let chosen = kept.iter().find(|candidate| {
            left -= weight(candidate, temperature);
            left < 0.0
        });
        Some(chosen.unwrap_or(&kept[0]).1)
    }

    /// One pass that looks closely only at the runs of logits with one above the `count`th best so far.
    fn keep_likeliest(&mut self, logits: &[f32], count: usize) {
        const RUN: usize = 32;
        let mut floor = f32::NEG_INFINITY;
        self.candidates.clear();
        for (run, first) in logits.chunks(RUN).zip((0..).step_by(RUN)) {
            if run.iter().fold(false, |any, &logit| any | (logit > floor)) {
                self.candidates.extend(run.iter().copied().zip(first..).filter(|&(logit, _)| logit > floor));
                if self.candidates.len() >= 2 * count {
                    floor = self.candidates.select_nth_unstable_by(count - 1, likeliest_first).1.0;
                    self.candidates.truncate(count);
                }
            }
        }
        self.candidates.sort_unstable_by(likeliest_first);
        self.candidates.truncate(count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: Sampling = Sampling {
        temperature: 1.0,
        top_k: 0,
        top_p: 1.0,
        min_p: 0.0,
        repeat_penalty: 1.0,
        repeat_last_n: 64,
        seed: Some(1),
    };

    #[track_caller]
    fn assert_shares(settings: Sampling, expected: [f32; 4]) {
        let (mut sampler, mut counts) = (Sampler::new(settings), [0.0; 4]);
        for _ in 0..40_000 {
            counts[sampler.sample(&mut [0.2, 0.4, 0.1, 0.3].map(f32::ln), &[]).unwrap() as usize] += 1.0 / 40_000.0;
        }
        for (share, weight) in counts.iter().zip(expected) {
            let expected = weight / expected.iter().sum::<f32>();
            assert!((share - expected).abs() < 0.01 && (*share == 0.0) == (expected == 0.0), "{counts:?}");
        }
    }

    #[test]
    fn each_setting_gives_the_distribution_that_defines_it() {
        assert_shares(PLAIN, [2.0, 4.0, 1.0, 3.0]);
        assert_shares(Sampling { temperature: 0.5, ..PLAIN }, [4.0, 16.0, 1.0, 9.0]);
        assert_shares(Sampling { temperature: 0.0, ..PLAIN }, [0.0, 1.0, 0.0, 0.0]);
        assert_shares(Sampling { top_k: 2, ..PLAIN }, [0.0, 4.0, 0.0, 3.0]);
        assert_shares(Sampling { top_p: 0.75, ..PLAIN }, [2.0, 4.0, 0.0, 3.0]);
        assert_shares(Sampling { top_p: 0.0, ..PLAIN }, [0.0, 1.0, 0.0, 0.0]);
        assert_shares(Sampling { min_p: 0.6, ..PLAIN }, [0.0, 4.0, 0.0, 3.0]);
    }

    #[test]
    fn top_p_follows_top_k_and_comes_before_temperature() {
        assert_shares(Sampling { top_k: 3, top_p: 0.75, ..PLAIN }, [0.0, 4.0, 0.0, 3.0]);
        assert_shares(Sampling { temperature: 0.5, top_p: 0.75, ..PLAIN }, [4.0, 16.0, 0.0, 9.0]);
    }

    #[test]
    fn the_penalty_falls_once_on_each_recent_token() {
        let mut logits = [4.0, -1.0, 3.0, 2.5];
        let mut sampler = Sampler::new(Sampling { temperature: 0.0, repeat_penalty: 2.0, repeat_last_n: 3, ..PLAIN });
        assert_eq!(sampler.sample(&mut logits, &[2, 0, 0, 1]), Some(2));
        assert_eq!(logits, [2.0, -2.0, 3.0, 2.5]);
    }

    #[test]
    fn the_one_pass_selection_equals_a_full_sort_with_ties_to_the_lowest_token() {
        let mut random = Random::new(3);
        let logits: Vec<f32> = (0..5000).map(|_| random.below(300) as f32).collect();
        let mut sorted: Vec<Candidate> = logits.iter().copied().zip(0..).collect();
        sorted.sort_by(|left, right| right.0.total_cmp(&left.0));
        for count in [1, 40, 777, 5000] {
            let mut sampler = Sampler::new(PLAIN);
            sampler.keep_likeliest(&logits, count);
            assert_eq!(sampler.candidates, sorted[..count]);
        }
    }

    #[test]
    fn logits_that_are_not_numbers_give_no_token() {
        assert_eq!(Sampler::new(PLAIN).sample(&mut [1.0, f32::NAN, 2.0], &[]), None);
    }
}
