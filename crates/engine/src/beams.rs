//! Beam search. Each beam is a sequence of its own for one step, and finds its parent's pages in the cache.

use std::mem::take;

use ingle_text::{Token, Tokenizer};

use crate::{
    Error, Scored,
    choice::{Choices, Rules},
    logprobs::{likeliest, normalize},
    text::Text,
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
    /// Its tokens after the stem.
    branch: Vec<Scored>,
    /// The log probability of all that it generated.
    logprob: f32,
    rules: Rules,
    text: Text,
}

struct Candidate {
    parent: usize,
    last: Scored,
    logprob: f32,
}

pub struct Search {
    settings: Beams,
    /// The prompt, and then the tokens that all replies still in question agree on.
    stem: Vec<Token>,
    /// How many tokens each beam has generated, and how many it may.
    length: usize,
    max_length: usize,
    /// Likeliest first.
    running: Vec<Beam>,
    heard: usize,
    candidates: Vec<Candidate>,
    /// The scores of the best finished replies, best first, and the branch of the very best.
    finished: Vec<f32>,
    best: Option<Vec<Scored>>,
}

impl Search {
    pub fn new(settings: Beams, prompt: Vec<Token>, max_length: usize, rules: Rules, text: Text) -> Self {
        let running = vec![Beam { branch: Vec::new(), logprob: 0.0, rules, text }];
        let (candidates, finished) = (Vec::new(), Vec::new());
        Self { settings, stem: prompt, length: 0, max_length, running, heard: 0, candidates, finished, best: None }
    }

    pub fn stem(&self) -> &[Token] {
        &self.stem
    }

    /// All the tokens of each beam.
    pub fn beams(&self) -> impl DoubleEndedIterator<Item = Vec<Token>> + ExactSizeIterator {
        let branches = self.running.iter().map(|beam| beam.branch.iter().map(|scored| scored.token));
        branches.map(|branch| self.stem.iter().copied().chain(branch).collect())
    }

    /// Takes one beam's logits, and says whether every beam has now been heard.
    pub fn hear(&mut self, parent: usize, row: &[f32], top: usize, choices: &mut Choices) -> Result<bool, Error> {
        let beam = &mut self.running[parent];
        choices.load(row);
        normalize(&mut choices.logits)?;
        let top = likeliest(&choices.logits, top);
        beam.rules.restrict(choices)?;
        // There are enough to fill every beam from this one, even if some of them end the reply.
        for (token, logprob) in likeliest(&choices.logits, 2 * self.settings.count + choices.end_tokens.len()) {
            let last = Scored::new(token, logprob, top.clone(), &choices.tokenizer);
            self.candidates.push(Candidate { parent, last, logprob: beam.logprob + logprob });
        }
        self.heard += 1;
        Ok(self.heard == self.running.len())
    }

    /// Chooses the next beams, and gives the tokens that are now certain. At the end, that is the rest of the reply.
    pub fn advance(&mut self, tokenizer: &Tokenizer) -> Result<Vec<Scored>, Error> {
        let (parents, mut candidates, count) =
            (take(&mut self.running), take(&mut self.candidates), self.settings.count);
        (self.heard, self.length) = (0, self.length + 1);
        let divisor = libm::powf(self.length as f32, self.settings.length_penalty);
        candidates.sort_by(|left, right| right.logprob.total_cmp(&left.logprob).then(left.parent.cmp(&right.parent)));
        for (rank, Candidate { parent, last, logprob }) in candidates.into_iter().enumerate() {
            let (parent, token) = (&parents[parent], last.token);
            let mut text = parent.text.clone();
            let ends = text.push(token, tokenizer, None).1.is_some() || self.length == self.max_length;
            let branch = || parent.branch.iter().cloned().chain([last]).collect();
            if ends && rank < count {
                let place = self.finished.partition_point(|&score| score >= logprob / divisor);
                self.finished.insert(place, logprob / divisor);
                self.finished.truncate(count);
                if place == 0 {
                    self.best = Some(branch());
                }
            } else if !ends && self.running.len() < count {
                let mut rules = parent.rules.clone();
                rules.accept(token)?;
                self.running.push(Beam { branch: branch(), logprob, rules, text });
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
