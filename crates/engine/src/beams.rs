//! Beam search. Each beam is a sequence of its own for one step, and finds its parent's pages in the cache.

use std::mem::take;

use ingle_text::{Token, Tokenizer};

use crate::{
    Error, LogitsProcessor, Scored,
    detokenizer::Detokenizer,
    grammar::Effort,
    logprobs::{likeliest, log_normalizer},
    scratch::Scratch,
    token_mask::TokenMask,
};

/// How the likeliest reply is searched for.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Beams {
    /// How many replies are followed at once. With 1, the default, tokens are sampled instead.
    pub count: usize,
    /// A reply's log probability is divided by its length to this power, so more favours longer ones. By default, 1.
    pub length_penalty: f32,
}

impl Default for Beams {
    fn default() -> Self {
        Self { count: 1, length_penalty: 1.0 }
    }
}

/// Which ended replies a beam search counts, and when it has enough of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BeamStopping {
    /// A reply counts if it ends among a step's `count` best candidates. The search stops once the best running beam
    /// scores no higher than `count` finished replies.
    #[default]
    Thorough,
    /// Each beam offers `count + 1` candidates, and one that ends counts if it comes before the beams are filled, as in
    /// Whisper (Radford et al., 2022). The search stops once `count` have finished, and any beats all running beams.
    Early,
}

/// One of the replies that a search follows.
pub struct Beam {
    /// The beam's tokens after the stem.
    branch: Vec<Scored>,
    /// The log probability of all that the beam generated.
    logprob: f32,
    mask: TokenMask,
    detokenizer: Detokenizer,
    /// Whether the beam's logits have come in this step.
    is_processed: bool,
}

impl Beam {
    /// A beam that has generated nothing.
    pub fn new(mask: TokenMask, detokenizer: Detokenizer) -> Self {
        Self { branch: Vec::new(), logprob: 0.0, mask, detokenizer, is_processed: false }
    }
}

/// A beam with one more token.
struct Candidate {
    parent: usize,
    last: Scored,
    logprob: f32,
}

/// A reply that has ended.
struct Finished {
    /// The reply's tokens after the stem.
    branch: Vec<Scored>,
    /// The reply's log probability, with the length penalty.
    score: f32,
    is_degenerate: bool,
}

impl Finished {
    fn beats(&self, other: &Self) -> bool {
        (!self.is_degenerate, self.score) > (!other.is_degenerate, other.score)
    }
}

/// One request's beam search.
pub struct BeamSearch {
    settings: Beams,
    stopping: BeamStopping,
    /// The prompt, and then the tokens that all replies still in question agree on.
    stem: Vec<Token>,
    /// How many tokens each beam has generated.
    length: usize,
    max_length: usize,
    /// The live beams, likeliest first.
    running: Vec<Beam>,
    candidates: Vec<Candidate>,
    /// The scores of the best finished replies, best first.
    finished_scores: Vec<f32>,
    best: Option<Finished>,
}

impl BeamSearch {
    pub fn new(settings: Beams, stopping: BeamStopping, prompt: Vec<Token>, max_length: usize, first: Beam) -> Self {
        Self {
            settings,
            stopping,
            stem: prompt,
            length: 0,
            max_length,
            running: vec![first],
            candidates: Vec::new(),
            finished_scores: Vec::new(),
            best: None,
        }
    }

    pub fn stem(&self) -> &[Token] {
        &self.stem
    }

    /// All the tokens of each beam.
    pub fn beams(&self) -> impl Iterator<Item = Vec<Token>> {
        self.running.iter().map(|beam| self.history(&beam.branch))
    }

    /// How many of the beams that wait for logits need work on a grammar first.
    pub fn unprepared(&self) -> usize {
        self.running.iter().filter(|beam| !beam.is_processed && !beam.mask.is_prepared()).count()
    }

    /// Works out the masks of the beams that wait for logits.
    pub fn prepare(&mut self, effort: Effort) -> Result<(), ingle_grammar::Error> {
        self.running.iter_mut().filter(|beam| !beam.is_processed).try_for_each(|beam| beam.mask.prepare(effort))
    }

    fn history(&self, branch: &[Scored]) -> Vec<Token> {
        self.stem.iter().copied().chain(branch.iter().map(|scored| scored.token)).collect()
    }

    /// Takes one beam's logits, and says whether every beam's have now come.
    pub fn process_logits(
        &mut self,
        parent: usize,
        row: &[f32],
        top: usize,
        scratch: &mut Scratch,
    ) -> Result<bool, Error> {
        let beam = &mut self.running[parent];
        scratch.load(row);
        let shift = log_normalizer(&scratch.logits)?;
        let top = likeliest(&scratch.logits, shift, top);
        beam.mask.apply(scratch)?;
        let offered = match self.stopping {
            // These are enough to fill every beam from this one, even if some of them end the reply.
            BeamStopping::Thorough => 2 * self.settings.count + scratch.end_tokens.len(),
            BeamStopping::Early => self.settings.count + 1,
        };
        for (token, logprob) in likeliest(&scratch.logits, shift, offered) {
            let last = Scored::new(token, logprob, top.clone(), &scratch.tokenizer);
            self.candidates.push(Candidate { parent, last, logprob: beam.logprob + logprob });
        }
        beam.is_processed = true;
        Ok(self.running.iter().all(|beam| beam.is_processed))
    }

    /// Chooses the next beams, and gives the tokens that are now certain. At the end, that is the rest of the reply.
    pub fn advance(
        &mut self,
        tokenizer: &Tokenizer,
        processor: Option<&dyn LogitsProcessor>,
    ) -> Result<Vec<Scored>, Error> {
        self.length += 1;
        self.select(tokenizer, processor);
        if self.is_decided() {
            self.running.clear();
        } else if self.length == self.max_length {
            for beam in take(&mut self.running) {
                self.finish(beam.branch, beam.logprob, processor);
            }
        }
        let certain = if self.running.is_empty() {
            self.best.take().ok_or(Error::NothingAllowed)?.branch
        } else {
            self.take_agreed()
        };
        self.stem.extend(certain.iter().map(|scored| scored.token));
        Ok(certain)
    }

    /// Fills the beams with the likeliest candidates that go on, and records those that end on the way.
    fn select(&mut self, tokenizer: &Tokenizer, processor: Option<&dyn LogitsProcessor>) {
        let parents = take(&mut self.running);
        let mut candidates = take(&mut self.candidates);
        let count = self.settings.count;
        candidates.sort_by(|left, right| right.logprob.total_cmp(&left.logprob).then(left.parent.cmp(&right.parent)));
        for (rank, Candidate { parent, last, logprob }) in candidates.into_iter().enumerate() {
            if self.running.len() == count {
                break;
            }
            let parent = &parents[parent];
            let token = last.token;
            let mut detokenizer = parent.detokenizer.clone();
            let (_, ending) = detokenizer.push(token, tokenizer, None);
            let ends = ending.is_some()
                || processor.is_some_and(|processor| processor.ends(&self.history(&parent.branch), token));
            let branch = parent.branch.iter().cloned().chain([last]).collect();
            if !ends {
                let mut mask = parent.mask.clone();
                mask.accept(token);
                self.running.push(Beam { branch, logprob, mask, detokenizer, is_processed: false });
            } else if rank < count || self.stopping == BeamStopping::Early {
                self.finish(branch, logprob, processor);
            }
        }
    }

    /// The score of a reply that ends now, with this log probability.
    fn score(&self, logprob: f32) -> f32 {
        logprob / libm::powf(self.length as f32, self.settings.length_penalty)
    }

    fn finish(&mut self, branch: Vec<Scored>, logprob: f32, processor: Option<&dyn LogitsProcessor>) {
        let score = self.score(logprob);
        let place = self.finished_scores.partition_point(|&better| better >= score);
        self.finished_scores.insert(place, score);
        self.finished_scores.truncate(self.settings.count);
        let is_degenerate = processor.is_some_and(|processor| processor.is_degenerate(&self.history(&branch)));
        let finished = Finished { branch, score, is_degenerate };
        if self.best.as_ref().is_none_or(|best| finished.beats(best)) {
            self.best = Some(finished);
        }
    }

    /// Whether enough replies have finished, and the likeliest beam would not do well enough if it ended now.
    fn is_decided(&self) -> bool {
        let Some(leader) = self.running.first() else { return true };
        let Some(&worst_kept) = self.finished_scores.get(self.settings.count - 1) else { return false };
        let to_beat = match self.stopping {
            BeamStopping::Thorough => worst_kept,
            BeamStopping::Early => self.finished_scores[0],
        };
        self.score(leader.logprob) <= to_beat
    }

    /// Takes the tokens that the running beams and the best finished reply all start with.
    fn take_agreed(&mut self) -> Vec<Scored> {
        let running = self.running.iter_mut().map(|beam| &mut beam.branch);
        let mut branches = Vec::from_iter(running.chain(self.best.as_mut().map(|best| &mut best.branch)));
        let alike = |other: &&mut Vec<Scored>| {
            branches[0].iter().zip(other.iter()).take_while(|(left, right)| left.token == right.token).count()
        };
        let count = branches.iter().map(alike).min().unwrap_or(0);
        let agreed = branches[0][..count].to_vec();
        branches.iter_mut().for_each(|branch| drop(branch.drain(..count)));
        agreed
    }
}
