//! Chunked prefill: bounds a step's prefill tokens while other sequences decode, so that those never pause for long.

use std::time::Duration;

use crate::speculation::curve;

/// A step with prefill tokens aims to take as long as this many without. More would finish prompts a little
/// sooner, but on a busy machine a step now and then takes three times its aim.
const STEPS: f32 = 3.0;
/// Prompts advance by at least this many tokens a step, however slow that is.
const LEAST: usize = 4;
/// The chunk that is tried first, when nothing says what a prompt's tokens cost at its depth.
const FIRST: usize = 8;

/// The chunked-prefill budget. It follows the times that are measured, since a token's cost depends on the model, the
/// device and its depth. It changes no result.
pub struct PrefillBudget {
    /// The time of a step that decodes one token.
    seconds: Option<f32>,
    chunk: usize,
}

impl Default for PrefillBudget {
    fn default() -> Self {
        Self { seconds: None, chunk: FIRST }
    }
}

impl PrefillBudget {
    /// The most prefill tokens for the next step, if any sequence decodes in it.
    pub fn chunk(&self) -> usize {
        self.chunk
    }

    /// Learns from a step with so many decode tokens and prefill tokens.
    pub fn learn(&mut self, decode_tokens: usize, prefill_tokens: usize, time: Duration) {
        let time = time.as_secs_f32().max(1e-9);
        if decode_tokens == 0 || prefill_tokens == 0 {
            self.chunk = FIRST;
        }
        if decode_tokens > 0 && (prefill_tokens == 0 || self.seconds.is_none()) {
            // No single step moves it far, since a process may be held up at any time.
            let measured = time / curve(decode_tokens + prefill_tokens);
            let seconds = self.seconds.get_or_insert(measured);
            *seconds += (measured.min(2.0 * *seconds) - *seconds) / 4.0;
        }
        if decode_tokens > 0
            && prefill_tokens > 0
            && let Some(seconds) = self.seconds
        {
            let usual = seconds * curve(decode_tokens);
            let fitting = prefill_tokens as f32 * (STEPS - 1.0) * usual / (time - usual).max(1e-9);
            self.chunk = (fitting as usize).clamp(LEAST, (2 * prefill_tokens).max(self.chunk));
        }
    }
}

#[test]
fn a_prompt_whose_tokens_grow_dearer_never_makes_a_step_much_longer() {
    let mut prefill_budget = PrefillBudget::default();
    let usual = Duration::from_millis(10);
    prefill_budget.learn(1, 0, usual);
    let mut position = 0;
    let mut steps = Vec::new();
    while position < 4000 {
        let chunk = prefill_budget.chunk();
        let time = usual + Duration::from_micros(500 + position as u64) * chunk as u32;
        prefill_budget.learn(1, chunk, time);
        position += chunk;
        steps.push(time.div_duration_f32(usual));
    }
    assert!(steps[4..].iter().all(|steps| (2.0..4.0).contains(steps)), "{steps:?}");
}
