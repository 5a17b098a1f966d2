//! Calls that a model writes while its thinking is still open.
//!
//! Thinking is free, so nothing is forbidden in them. But a reply that ends there makes them its calls, so it may end
//! only if they are valid. Otherwise the model has to close its thinking, and then call under the grammar.

use ingle_text::Token;

use crate::branch::Branch;
use crate::{Error, Vocabulary};

#[derive(Clone)]
pub struct CallsInThinking {
    /// Free text that may turn into calls.
    start: Branch,
    /// A copy of `start` that has followed the thinking since calls last broke off.
    latest: Branch,
    has_broken_off: bool,
}

impl CallsInThinking {
    pub fn new(start: Branch) -> Self {
        Self { latest: start.clone(), start, has_broken_off: false }
    }

    pub fn advance(&mut self, token: Token, vocabulary: &Vocabulary) -> Result<(), Error> {
        if !self.latest.advance(token, vocabulary)? {
            self.has_broken_off = true;
            self.latest = self.start.clone();
            self.latest.advance(token, vocabulary)?;
        }
        Ok(())
    }

    /// Whether the thinking has no calls, or ends in valid ones.
    pub fn may_end(&mut self) -> bool {
        if self.latest.is_waiting() { !self.has_broken_off } else { self.latest.cursor().may_end() }
    }
}
