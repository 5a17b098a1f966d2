//! One attempt at a window's tokens: greedy, by beams or by sampling.

use std::collections::HashSet;

use ingle_text::Token;

use super::{Error, SpeechModel, TranscribeOptions, TranscriptionHandle, logits_processor::TimestampProcessor};
use crate::{
    Random,
    logprobs::likeliest,
    sampler::softmax::{exp, peak, sum},
};

/// How many of the last tokens are looked at for a short loop.
const LOOP_TOKENS: usize = 32;

/// Some tokens for a window.
#[derive(Clone, Default)]
pub struct Hypothesis {
    pub tokens: Vec<Token>,
    pub logprobs: Vec<f32>,
    total: f32,
    /// Whether the hypothesis ended by itself, and not for lack of context.
    pub has_ended: bool,
    /// Whether the hypothesis is caught in a loop.
    pub repeats: bool,
}

impl Hypothesis {
    pub fn mean_logprob(&self) -> f32 {
        self.total / self.tokens.len().max(1) as f32
    }

    pub fn is_better_than(&self, other: &Self) -> bool {
        (!self.repeats, self.mean_logprob()) > (!other.repeats, other.mean_logprob())
    }

    /// Sets `repeats`. A short loop leaves the last tokens little entropy, and a long one has few distinct bigrams.
    fn judged(self, least_entropy: f32) -> Self {
        let is_short_loop = self.tokens.len() > LOOP_TOKENS && {
            let last = &self.tokens[self.tokens.len() - LOOP_TOKENS..];
            let frequency = |token| last.iter().filter(|&other| other == token).count() as f32 / LOOP_TOKENS as f32;
            -last.iter().map(|token| libm::logf(frequency(token))).sum::<f32>() / (LOOP_TOKENS as f32) < least_entropy
        };
        let pairs = || self.tokens.windows(2).collect::<HashSet<_>>().len();
        Self { repeats: is_short_loop || (!self.has_ended && 5 * pairs() < 2 * self.tokens.len()), ..self }
    }
}

pub struct Search<'a> {
    pub processor: &'a TimestampProcessor<'a>,
    pub options: &'a TranscribeOptions,
    pub handle: &'a TranscriptionHandle,
    pub prompt: &'a [Token],
    pub temperature: f32,
}

impl Search<'_> {
    pub fn run(&self, model: &mut dyn SpeechModel) -> Result<Hypothesis, Error> {
        let context = self.processor.vocabulary.context;
        let samples = self.temperature > 0.0;
        let width = if samples { self.options.best_of } else { self.options.beams };
        let mut running = vec![Hypothesis::default()];
        let mut finished = Vec::new();
        for _ in 0..(context / 2).min(context - self.prompt.len()) {
            self.handle.check()?;
            let mut successors = self.successors(model, &running, width)?.into_iter();
            running.clear();
            while running.len() < width
                && let Some(next) = successors.next()
            {
                if next.has_ended { finished.push(next) } else { running.push(next) }
            }
            let is_beaten = |leader: &Hypothesis| finished.iter().any(|other| !leader.is_better_than(other));
            if running.first().is_none_or(|leader| !samples && finished.len() >= width && is_beaten(leader)) {
                running.clear();
                break;
            }
        }
        let all = finished.into_iter().chain(running).map(|found| found.judged(self.options.entropy_threshold));
        let best = all.reduce(|best, other| if other.is_better_than(&best) { other } else { best });
        Ok(best.ok_or(crate::Error::NothingAllowed)?)
    }

    /// Each way to go on that is worth following, likeliest first.
    fn successors(
        &self,
        model: &mut dyn SpeechModel,
        running: &[Hypothesis],
        width: usize,
    ) -> Result<Vec<Hypothesis>, Error> {
        let mut successors = vec![Vec::new(); running.len()];
        let mut logits = Vec::new();
        let mut is_sound = true;
        let branches: Vec<_> = running.iter().map(|parent| &parent.tokens[..]).collect();
        model.predict(self.prompt, &branches, &mut |index, row| {
            let parent = &running[index];
            let shift = self.processor.apply(row, &parent.tokens, &mut logits);
            is_sound &= shift.is_finite();
            let chosen: Vec<_> = if self.temperature > 0.0 {
                // The seed is the draw's own, so the same window always gets the same text.
                let seed = u64::from(self.temperature.to_bits()) << 32 | (parent.tokens.len() * width + index) as u64;
                let mut random = Random::new(seed);
                let draws = if parent.tokens.is_empty() { width } else { 1 };
                (0..draws).filter_map(|_| draw(&logits, self.temperature, random.unit())).collect()
            } else {
                // One more than the beams, in case that one of them ends.
                likeliest(&logits, width + 1).into_iter().map(|(token, _)| token).collect()
            };
            for token in chosen {
                let mut next = parent.clone();
                let logprob = logits[token as usize] - shift;
                next.tokens.push(token);
                next.logprobs.push(logprob);
                next.total += logprob;
                next.has_ended = self.processor.are_over(&next.tokens);
                successors[index].push(next);
            }
        })?;
        let mut successors: Vec<_> = successors.into_iter().flatten().collect();
        successors.sort_by(|left, right| right.total.total_cmp(&left.total));
        if is_sound { Ok(successors) } else { Err(crate::Error::NotANumber.into()) }
    }
}

/// The token at `place`, from 0 to 1, when each takes up its probability at `temperature`.
fn draw(logits: &[f32], temperature: f32, place: f64) -> Option<Token> {
    const RUN: usize = 256;
    let highest = peak(logits);
    let weight = |logit: f32| exp((logit - highest) / temperature);
    let totals: Vec<_> = logits.chunks(RUN).map(|run| sum(run, run, |logit, _| weight(logit))).collect();
    let mut left = place * totals.iter().sum::<f64>();
    let run = spend(&mut left, totals.into_iter())?;
    let within = spend(&mut left, logits.chunks(RUN).nth(run)?.iter().map(|&logit| weight(logit).into()))?;
    Some((run * RUN + within) as Token)
}

/// The weight in which `left` runs out, or the last that is not zero. Those before it are taken from `left`.
fn spend(left: &mut f64, weights: impl Iterator<Item = f64>) -> Option<usize> {
    let mut last = None;
    for (index, weight) in weights.enumerate().filter(|&(_, weight)| weight > 0.0) {
        last = Some(index);
        if *left < weight {
            break;
        }
        *left -= weight;
    }
    last
}

#[test]
fn each_token_is_drawn_by_its_probability_at_the_temperature() {
    let mut logits = vec![f32::NEG_INFINITY; 1000];
    logits[3] = 0.0;
    logits[700] = 2_f32.ln();
    logits[701] = 0.0;
    // At a half, the weights are 1, 4 and 1.
    let drawn = [0.0, 0.16, 0.17, 0.83, 0.84, 0.999].map(|place| draw(&logits, 0.5, place).unwrap());
    assert_eq!(drawn, [3, 3, 700, 700, 701, 701]);
}
