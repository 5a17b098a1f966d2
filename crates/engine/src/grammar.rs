//! A sequence's place in its grammar, and whether following that is too slow for the engine's thread.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use ingle_grammar::{Error, Matcher};
use ingle_text::Token;

/// The time that a grammar may take for each token, on average.
const TIME_PER_TOKEN: Duration = Duration::from_millis(2);
/// A grammar is slow while it has overdrawn its time by this much.
const MAX_DEBT: Duration = Duration::from_millis(20);
/// The steps after which a GBNF grammar is interrupted on the engine's thread. They take a few milliseconds.
const BRIEF_STEPS: usize = 200_000;

/// How long work on a grammar may take.
#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    /// Others wait for it. If the grammar is slow, or turns out so, the work fails with [`Error::Interrupted`].
    Brief,
    Unlimited,
}

/// The time that a request's grammar has taken beyond its due, in nanoseconds. The request's drafts and beams share it.
#[derive(Default)]
pub struct Debt(AtomicU64);

impl Debt {
    pub fn get(&self) -> Duration {
        Duration::from_nanos(self.0.load(Ordering::Relaxed))
    }

    /// Whether the grammar's work belongs on another thread than the engine's.
    pub fn is_high(&self) -> bool {
        self.get() >= MAX_DEBT
    }

    /// Only one thread at a time works on a request, so this need not be one atomic step with [`Self::get`].
    fn set(&self, debt: Duration) {
        self.0.store(debt.as_nanos() as u64, Ordering::Relaxed);
    }
}

/// A matcher that accepts tokens only when something is asked of it, so that all its work can be put off.
#[derive(Clone)]
pub struct Grammar {
    matcher: Matcher,
    /// The tokens that the matcher has yet to accept.
    unaccepted: Vec<Token>,
    debt: Arc<Debt>,
}

impl Grammar {
    pub fn new(matcher: Matcher, debt: Arc<Debt>) -> Self {
        Self { matcher, unaccepted: Vec::new(), debt }
    }

    /// Moves past `token`.
    pub fn push(&mut self, token: Token) {
        self.unaccepted.push(token);
        self.debt.set(self.debt.get().saturating_sub(TIME_PER_TOKEN));
    }

    /// The tokens that must come next.
    pub fn forced(&mut self, effort: Effort) -> Result<Vec<Token>, Error> {
        self.catch_up_and(effort, |matcher| Ok(matcher.forced()))
    }

    /// Whether the tokens that may come next are known.
    pub fn has_mask(&self) -> bool {
        self.unaccepted.is_empty() && self.matcher.has_mask()
    }

    /// Works out which tokens may come next.
    pub fn prepare_mask(&mut self, effort: Effort) -> Result<(), Error> {
        if self.has_mask() { Ok(()) } else { self.catch_up_and(effort, Matcher::prepare_mask) }
    }

    /// Sets the logits of forbidden tokens to minus infinity.
    pub fn restrict(&mut self, logits: &mut [f32]) -> Result<(), Error> {
        self.prepare_mask(Effort::Brief)?;
        self.matcher.restrict(logits)
    }

    fn catch_up_and<T>(
        &mut self,
        effort: Effort,
        work: impl FnOnce(&mut Matcher) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let all_work = |matcher: &mut Matcher| {
            self.unaccepted.iter().try_for_each(|&token| matcher.accept(token))?;
            work(matcher)
        };
        let start = Instant::now();
        let result = match effort {
            Effort::Brief if self.debt.is_high() => return Err(Error::Interrupted),
            Effort::Brief => self.matcher.briefly(BRIEF_STEPS, all_work),
            Effort::Unlimited => all_work(&mut self.matcher),
        };
        let mut debt = self.debt.get() + start.elapsed();
        if matches!(result, Err(Error::Interrupted)) {
            debt += MAX_DEBT;
        } else {
            self.unaccepted.clear();
        }
        self.debt.set(debt);
        result
    }
}
