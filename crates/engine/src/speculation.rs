//! Drafts a sequence's next tokens, so that one step can confirm several. A draft changes the speed and nothing else.

mod costs;
mod draft_model;
mod ngrams;

use ingle_text::Token;

use self::{costs::DraftEstimate, ngrams::Ngrams};
pub use self::{
    costs::{Costs, curve},
    draft_model::DraftModel,
};
use crate::{
    generation::SequenceId, images::is_image_token, logits_processor::Scratch, scheduler::Sequence,
    sequence_sampler::SequenceSampler,
};

/// The settings of speculative decoding. The reply is the same whatever these are.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Speculation {
    /// Whether to draft by n-gram lookup in the text so far. On by default.
    pub ngrams: bool,
    /// Whether to ask the draft model, if one is loaded. On by default.
    pub draft_model: bool,
    /// The longest draft: 16 by default, and 0 turns drafting off.
    pub max_tokens: usize,
    /// The shortest draft. At 0, the default, none is made unless it is likely to pay.
    pub min_tokens: usize,
}

impl Default for Speculation {
    fn default() -> Self {
        Self { ngrams: true, draft_model: true, max_tokens: 16, min_tokens: 0 }
    }
}

/// A draft model is at first trusted to be right this often.
const DRAFT_CHANCE: f32 = 0.8;

/// What drafts are made with, and shared by all requests.
pub struct Speculator {
    pub costs: Costs,
    pub draft_model: Option<DraftModel>,
}

/// One request's drafts, and how well they have done.
pub struct Proposer {
    settings: Speculation,
    ngrams: Ngrams,
    draft_chance: f32,
    /// Whether the latest draft was the draft model's.
    drafted: bool,
}

impl Proposer {
    pub fn new(mut settings: Speculation) -> Self {
        settings.ngrams &= settings.max_tokens > 0;
        Self { settings, ngrams: Ngrams::default(), draft_chance: DRAFT_CHANCE, drafted: false }
    }

    /// At most `budget` tokens to follow `sequence`: those that are forced, or else the draft that promises most.
    ///
    /// Without them, the step would have `base` tokens.
    pub fn draft(
        &mut self,
        sequence: &Sequence<SequenceId>,
        sampler: &SequenceSampler,
        budget: usize,
        base: usize,
        Speculator { costs, draft_model }: &mut Speculator,
        scratch: &mut Scratch,
    ) -> Vec<Token> {
        self.drafted = false;
        if !sampler.forced.is_empty() {
            return sampler.forced.iter().copied().take(budget).collect();
        }
        let history = sequence.tokens();
        let least = self.settings.min_tokens;
        let most = self.settings.max_tokens.min(budget);
        let repeat = self.settings.ngrams.then(|| self.ngrams.find(history)).flatten();
        let by_ngrams = repeat.and_then(|repeat| costs.best(base, least, 0.0, self.ngrams.chances(repeat).take(most)));
        let mut draft_model = draft_model.as_mut().filter(|_| self.settings.draft_model);
        let by_model = draft_model.as_ref().and_then(|draft_model| {
            costs.best(
                base,
                least,
                costs.in_steps(draft_model.token_time),
                std::iter::repeat_n(self.draft_chance, most),
            )
        });
        let speed = |estimate: Option<DraftEstimate>| estimate.map_or(0.0, |estimate| estimate.speed);
        if let Some((draft_model, estimate)) =
            draft_model.as_mut().zip(by_model).filter(|_| speed(by_model) > speed(by_ngrams))
        {
            self.drafted = true;
            return draft_model.draft(sequence, sampler.clone(), least..estimate.tokens, scratch);
        }
        // A draft model is judged only while it is asked, so doubts about its aim and its speed fade.
        draft_model.iter_mut().for_each(|draft_model| draft_model.token_time -= draft_model.token_time / 256);
        self.draft_chance += (DRAFT_CHANCE - self.draft_chance).max(0.0) / 64.0;
        let repeated = repeat.zip(by_ngrams).map(|(repeat, estimate)| repeat.tokens(history).take(estimate.tokens));
        repeated.into_iter().flatten().take_while(|&token| !is_image_token(token)).collect()
    }

    /// Learns that `token` followed `history`.
    pub fn learn(&mut self, history: &[Token], drafted: Option<Token>, token: Token) {
        if self.settings.ngrams {
            self.ngrams.learn(history, token);
        }
        if let Some(drafted) = drafted.filter(|_| self.drafted) {
            self.draft_chance += (f32::from(drafted == token) - self.draft_chance) / 16.0;
        }
    }
}
