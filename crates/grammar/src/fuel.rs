//! The budget of work, or fuel, that llguidance's lexer has for one step.
//!
//! llguidance refills it only when it computes a mask, and a lexer that has run out rejects every byte. But text is
//! also followed with no masks, as a call in open thinking is.

use std::sync::{Mutex, MutexGuard, PoisonError};

use llguidance::TokenParser;
use llguidance::earley::{BiasComputer, Parser, ParserRecognizer};
use llguidance::toktrie::{SimpleVob, TokEnv, TokTrie};

/// The fuel of the lexer that a parser shares with all of its clones.
pub struct Fuel {
    /// One such clone, which never moves.
    parser: Mutex<Parser>,
    empty_mask: EmptyMask,
}

impl Fuel {
    pub fn of(parser: &TokenParser) -> Self {
        Self { parser: Mutex::new(parser.parser.clone()), empty_mask: EmptyMask(parser.token_env.clone()) }
    }

    /// Gives the lexer the budget of one step, by computing a mask that tries no token.
    pub fn refill(&self) {
        // A mask that follows a prefix is never taken from the parser's cache.
        self.parser().compute_bias(&self.empty_mask, b" ");
    }

    /// The limit that the lexer has gone past, if there is one.
    pub fn failure(&self) -> Option<String> {
        self.parser().get_error().map(|error| error.message())
    }

    fn parser(&self) -> MutexGuard<'_, Parser> {
        self.parser.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct EmptyMask(TokEnv);

impl BiasComputer for EmptyMask {
    fn compute_bias(&self, _: &mut ParserRecognizer<'_>, _: &[u8]) -> SimpleVob {
        self.trie().alloc_token_set()
    }

    fn trie(&self) -> &TokTrie {
        self.0.tok_trie()
    }
}
