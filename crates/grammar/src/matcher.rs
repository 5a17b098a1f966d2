//! Holds one sequence of tokens to a constraint.

use std::fmt;

use ingle_text::Token;
use llguidance::toktrie::SimpleVob;

use crate::branch::Branch;
use crate::budget::Budget;
use crate::calls_in_thinking::CallsInThinking;
use crate::thought::{Phase, Thought};
use crate::{Constraint, Error, Vocabulary, gbnf};

/// How far [`Matcher::forced`] looks. A grammar may force text without end.
const MAX_FORCED_BYTES: usize = 1024;

/// One sequence's progress through a [`Constraint`]. A clone goes its own way.
#[derive(Clone)]
pub struct Matcher {
    vocabulary: Vocabulary,
    /// The alternatives that the text still fits.
    branches: Vec<Branch>,
    /// Present until thinking is over or can no longer begin, with the branches as they start after it.
    thought: Option<(Thought, Vec<Branch>)>,
    /// Present until thinking is over, if free text may turn into calls.
    calls_in_thinking: Option<CallsInThinking>,
    budget: Option<Budget>,
    previous: Option<Token>,
    /// The tokens that may come next, if [`Matcher::prepare_mask`] has worked them out.
    prepared_mask: Option<SimpleVob>,
}

impl Matcher {
    /// Starts at the beginning. Fails if the constraint names a token that the model lacks, or has a useless trigger.
    pub fn new(constraint: &Constraint, vocabulary: &Vocabulary) -> Result<Self, Error> {
        let header = constraint.thinking.map_or("", |tags| tags.answer_header);
        let branches = constraint.alternatives.iter().map(|alternative| Branch::new(alternative, header, vocabulary));
        let branches = branches.collect::<Result<Vec<_>, _>>()?;
        let thought = constraint.thinking.map(|tags| (Thought::new(tags), branches.clone()));
        let calls_in_thinking = match (&constraint.alternatives[..], &branches[..]) {
            ([only], [branch]) if only.is_calls && branch.is_waiting() && thought.is_some() && header.is_empty() => {
                Some(CallsInThinking::new(branch.clone()))
            }
            _ => None,
        };
        let budget = constraint.thinking.zip(constraint.reasoning_budget);
        let budget = budget.map(|(tags, tokens)| Budget::new(tags, tokens, vocabulary));
        let vocabulary = vocabulary.clone();
        Ok(Self { vocabulary, branches, thought, calls_in_thinking, budget, previous: None, prepared_mask: None })
    }

    /// Does `work`, unless that takes a GBNF grammar `steps` or more. Then it fails with [`Error::Interrupted`], and the
    /// matcher is where it was. Other kinds of constraint cannot be interrupted.
    pub fn briefly<T>(&mut self, steps: usize, work: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        if self.gbnf_cursors().next().is_none() {
            return work(self);
        }
        let before = self.clone();
        for cursor in before.gbnf_cursors() {
            cursor.interrupt_after(Some(steps));
        }
        let result = work(self);
        let mut is_interrupted = false;
        for cursor in before.gbnf_cursors() {
            is_interrupted |= cursor.interrupt_after(None) == Some(0);
        }
        if is_interrupted {
            *self = before;
            return Err(Error::Interrupted);
        }
        result
    }

    fn gbnf_cursors(&self) -> impl Iterator<Item = &gbnf::Cursor> {
        let after_thinking = self.thought.iter().flat_map(|(_, fresh)| fresh);
        self.branches.iter().chain(after_thinking).filter_map(Branch::gbnf)
    }

    /// Whether [`Matcher::prepare_mask`] has nothing to do.
    pub fn has_mask(&self) -> bool {
        self.prepared_mask.is_some()
    }

    /// Works out now which tokens may come next, so that [`Matcher::restrict`] need not.
    pub fn prepare_mask(&mut self) -> Result<(), Error> {
        if self.prepared_mask.is_none() {
            self.prepared_mask = Some(self.mask()?);
        }
        Ok(())
    }

    /// The tokens that may come next.
    fn mask(&mut self) -> Result<SimpleVob, Error> {
        let is_thinking = self.is_thinking();
        let may_end_thinking = is_thinking && self.may_end_while_thinking();
        let Self { vocabulary, branches, thought, budget, .. } = self;
        let mut mask = match thought {
            Some((thought, _)) => thought.mask(vocabulary),
            None => vocabulary.trie().alloc_token_set(),
        };
        if !is_thinking {
            for branch in branches {
                mask.or(&branch.mask(vocabulary)?);
            }
        } else if may_end_thinking {
            vocabulary.ends().iter().for_each(|&token| mask.allow_token(token));
        }
        if let Some(budget) = budget {
            budget.restrict(&mut mask, vocabulary);
        }
        if mask.is_zero() { Err(Error::Stuck) } else { Ok(mask) }
    }

    /// Sets the logit of each forbidden token to minus infinity.
    ///
    /// Tokens that end generation are allowed where the text may end, and other control tokens where the grammar
    /// names them. Before a trigger, both are.
    pub fn restrict(&mut self, logits: &mut [f32]) -> Result<(), Error> {
        let mask = match self.prepared_mask.take() {
            Some(mask) => mask,
            None => self.mask()?,
        };
        for (logits, &word) in logits.chunks_mut(32).zip(mask.as_slice().iter().chain(std::iter::repeat(&0))) {
            if word == 0 {
                logits.fill(f32::NEG_INFINITY);
                continue;
            }
            let mut forbidden = !word & u32::MAX >> (32 - logits.len());
            while forbidden != 0 {
                logits[forbidden.trailing_zeros() as usize] = f32::NEG_INFINITY;
                forbidden &= forbidden - 1;
            }
        }
        Ok(())
    }

    /// Moves past `token`. A forbidden token is an error, and changes nothing.
    pub fn accept(&mut self, token: Token) -> Result<(), Error> {
        self.prepared_mask = None;
        if self.budget.as_ref().and_then(|budget| budget.forced().next()).is_some_and(|next| next != token) {
            return Err(Error::Forbidden(token));
        }
        let before = self.phase();
        let fits = match self.thought.as_ref().and_then(|(thought, _)| thought.after(token, &self.vocabulary)) {
            Some(phase) => self.think(token, phase)?,
            None if self.is_thinking() => self.vocabulary.ends().contains(&token) && self.may_end_while_thinking(),
            None => {
                let fits = self.advance(token)?;
                self.thought.take_if(|_| fits);
                fits
            }
        };
        if !fits {
            return Err(Error::Forbidden(token));
        }
        let after = self.phase();
        match (&mut self.calls_in_thinking, before) {
            (Some(calls_in_thinking), Some(Phase::Inside(_))) => calls_in_thinking.advance(token, &self.vocabulary)?,
            (_, Some(Phase::Before(_))) => {}
            _ => self.calls_in_thinking = None,
        }
        if let Some(budget) = &mut self.budget
            && !budget.advance(token, before, after, &self.vocabulary)
        {
            self.budget = None;
        }
        self.previous = Some(token);
        Ok(())
    }

    fn phase(&self) -> Option<Phase> {
        self.thought.as_ref().map(|(thought, _)| thought.phase)
    }

    fn is_thinking(&self) -> bool {
        matches!(self.phase(), Some(Phase::Inside(_)))
    }

    /// Only a reply that may be free text can end with its thinking open.
    fn may_end_while_thinking(&mut self) -> bool {
        self.branches.iter().any(Branch::is_waiting)
            && self.calls_in_thinking.as_mut().is_none_or(CallsInThinking::may_end)
    }

    /// Takes a token that leads the thinking to `phase`. Until the opening tag is whole, it may also be the answer's.
    fn think(&mut self, token: Token, phase: Phase) -> Result<bool, Error> {
        if matches!(phase, Phase::Before(_)) && !self.advance(token)? {
            if phase == Phase::Before(0) {
                return Ok(false);
            }
            self.branches.clear();
        }
        if let Some((thought, fresh)) = &mut self.thought {
            let earlier = std::mem::replace(&mut thought.phase, phase);
            if matches!(earlier, Phase::Before(_)) && !matches!(phase, Phase::Before(_)) {
                self.branches = std::mem::take(fresh);
            }
        }
        Ok(true)
    }

    /// Keeps the branches that `token` fits. If there are none, keeps them all and says so.
    fn advance(&mut self, token: Token) -> Result<bool, Error> {
        let fits = self.branches.iter_mut().map(|branch| branch.advance(token, &self.vocabulary));
        let fits = fits.collect::<Result<Vec<_>, _>>()?;
        let any = fits.contains(&true);
        let mut fits = fits.into_iter();
        self.branches.retain(|_| fits.next() == Some(true) || !any);
        Ok(any)
    }

    /// Tokens for the text that must come next, as the model's tokenizer would cut it. They are not yet accepted.
    ///
    /// None of them ends generation. The last of the text is left out where a token could join it to what follows.
    pub fn forced(&mut self) -> Vec<Token> {
        let closing = Vec::from_iter(self.budget.iter().flat_map(Budget::forced));
        if !closing.is_empty() {
            return closing;
        }
        let cursor = match &mut self.branches[..] {
            [branch] if self.thought.is_none() && !branch.is_waiting() => branch.cursor(),
            _ => return Vec::new(),
        };
        if let Some(token) = cursor.forced_token() {
            return Vec::from_iter((!self.vocabulary.ends().contains(&token)).then_some(token));
        }
        let bytes = cursor.forced_bytes(MAX_FORCED_BYTES);
        let Some(text) = bytes.utf8_chunks().next().map(|chunk| chunk.valid()) else { return Vec::new() };
        let mut tokens = self.vocabulary.encode_after(self.previous, text).unwrap_or_default();

        let mut ahead = cursor.clone();
        if ahead.advance(text.as_bytes(), None, &self.vocabulary) != Ok(true) || !ahead.at_boundary() {
            let mut rest = &bytes[..];
            let settled = tokens.iter().take_while(|&&token| {
                let open = self.vocabulary.trie().has_extensions(rest);
                rest = &rest[self.vocabulary.text(token).len()..];
                !open
            });
            tokens.truncate(settled.count());
        }
        tokens
    }
}

impl fmt::Debug for Matcher {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Matcher").field("branches", &self.branches.len()).finish_non_exhaustive()
    }
}
