//! Beam search. Each beam is a sequence of its own for one step, and finds its parent's pages in the cache.

use std::mem::take;

use ingle_text::{Token, Tokenizer};

use crate::{
    Error, Scored,
    detokenizer::Detokenizer,
    logits_processor::{LogitsProcessor, Scratch},
    logprobs::{likeliest, normalize},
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

#[derive(Clone)]
struct Beam {
    /// The beam's tokens after the stem.
    branch: Vec<Scored>,
    /// The log probability of all that the beam generated.
    logprob: f32,
    processor: LogitsProcessor,
    detokenizer: Detokenizer,
}

struct Candidate {
    parent: usize,
    last: Scored,
    logprob: f32,
}

/// One request's beam search.
pub struct BeamSearch {
    settings: Beams,
    /// The prompt, and then the tokens that all replies still in question agree on.
    stem: Vec<Token>,
    /// How many tokens each beam has generated.
    length: usize,
    max_length: usize,
    /// The live beams, likeliest first.
    running: Vec<Beam>,
    /// How many beams' logits this step has had.
    processed: usize,
    candidates: Vec<Candidate>,
    /// The scores of the best finished replies, best first, and the branch of the very best.
    finished: Vec<f32>,
    best: Option<Vec<Scored>>,
}

impl BeamSearch {
    pub fn new(
        settings: Beams,
        prompt: Vec<Token>,
        max_length: usize,
        processor: LogitsProcessor,
        detokenizer: Detokenizer,
    ) -> Self {
        let running = vec![Beam { branch: Vec::new(), logprob: 0.0, processor, detokenizer }];
        let candidates = Vec::new();
        let finished = Vec::new();
        Self { settings, stem: prompt, length: 0, max_length, running, processed: 0, candidates, finished, best: None }
    }

    pub fn stem(&self) -> &[Token] {
        &self.stem
    }

    /// All the tokens of each beam.
    pub fn beams(&self) -> impl DoubleEndedIterator<Item = Vec<Token>> + ExactSizeIterator {
        let branches = self.running.iter().map(|beam| beam.branch.iter().map(|scored| scored.token));
        branches.map(|branch| self.stem.iter().copied().chain(branch).collect())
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
        normalize(&mut scratch.logits)?;
        let top = likeliest(&scratch.logits, top);
        beam.processor.process(scratch)?;
        // There are enough to fill every beam from this one, even if some of them end the reply.
        for (token, logprob) in likeliest(&scratch.logits, 2 * self.settings.count + scratch.end_tokens.len()) {
            let last = Scored::new(token, logprob, top.clone(), &scratch.tokenizer);
            self.candidates.push(Candidate { parent, last, logprob: beam.logprob + logprob });
        }
        self.processed += 1;
        Ok(self.processed == self.running.len())
    }

    /// Chooses the next beams, and gives the tokens that are now certain. At the end, that is the rest of the reply.
    pub fn advance(&mut self, tokenizer: &Tokenizer) -> Result<Vec<Scored>, Error> {
        let parents = take(&mut self.running);
        let mut candidates = take(&mut self.candidates);
        let count = self.settings.count;
        self.processed = 0;
        self.length += 1;
        let divisor = libm::powf(self.length as f32, self.settings.length_penalty);
        candidates.sort_by(|left, right| right.logprob.total_cmp(&left.logprob).then(left.parent.cmp(&right.parent)));
        for (rank, Candidate { parent, last, logprob }) in candidates.into_iter().enumerate() {
            let parent = &parents[parent];
            let token = last.token;
            let mut detokenizer = parent.detokenizer.clone();
            let (_, ending) = detokenizer.push(token, tokenizer, None);
            let ends = ending.is_some() || self.length == self.max_length;
            let branch = || parent.branch.iter().cloned().chain([last]).collect();
            if ends && rank < count {
                let place = self.finished.partition_point(|&score| score >= logprob / divisor);
                self.finished.insert(place, logprob / divisor);
                self.finished.truncate(count);
                if place == 0 {
                    self.best = Some(branch());
                }
            } else if !ends && self.running.len() < count {
                let mut processor = parent.processor.clone();
                processor.accept(token)?;
                self.running.push(Beam { branch: branch(), logprob, processor, detokenizer });
            }
        }
        // It is over when the likeliest beam, if it ended now, would not be among the best.
        let to_beat = self.finished.get(count - 1).copied().unwrap_or(f32::NEG_INFINITY);
        let certain = if self.running.first().is_some_and(|beam| beam.logprob / divisor > to_beat) {
            self.take_agreed()
        } else {
            self.running.clear();
            self.best.take().ok_or(Error::NothingAllowed)?
        };
        self.stem.extend(certain.iter().map(|scored| scored.token));
        Ok(certain)
    }

    fn take_agreed(&mut self) -> Vec<Scored> {
        let mut branches: Vec<_> = self.running.iter_mut().map(|beam| &mut beam.branch).chain(&mut self.best).collect();
        let alike = |other: &&mut Vec<Scored>| {
            branches[0].iter().zip(other.iter()).take_while(|(left, right)| left.token == right.token).count()
        };
        let count = branches.iter().map(alike).min().unwrap_or(0);
        let agreed = branches[0][..count].to_vec();
        branches.iter_mut().for_each(|branch| drop(branch.drain(..count)));
        agreed
    }
}
