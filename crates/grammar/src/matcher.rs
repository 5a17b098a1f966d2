//! Holds one sequence of tokens to a constraint.

use std::fmt;

use ingle_text::Token;

use crate::constraint::Language;
use crate::cursor::Cursor;
use crate::trigger::Watch;
use crate::{Constraint, Error, Vocabulary, gbnf};

/// How far [`Matcher::forced`] looks. A grammar may force text without end.
const MAX_FORCED_BYTES: usize = 1024;

/// One sequence's progress through a [`Constraint`]. A clone goes its own way.
#[derive(Clone)]
pub struct Matcher {
    vocabulary: Vocabulary,
    cursor: Cursor,
    /// Present until a lazy constraint starts.
    watch: Option<Watch>,
    previous: Option<Token>,
}

impl Matcher {
    /// Starts at the beginning. Fails if the constraint names a token that the model lacks, or has a useless trigger.
    pub fn new(constraint: &Constraint, vocabulary: &Vocabulary) -> Result<Self, Error> {
        let cursor = match &constraint.language {
            Language::Gbnf(program) => Cursor::Gbnf(gbnf::Cursor::new(program, vocabulary)?),
            Language::Guidance(grammar) => Cursor::Guidance(Box::new(grammar.start(vocabulary.factory())?)),
        };
        let watch = match &constraint.triggers[..] {
            [] => None,
            triggers => Some(Watch::new(triggers, &cursor, vocabulary)?),
        };
        Ok(Self { vocabulary: vocabulary.clone(), cursor, watch, previous: None })
    }

    /// Sets the logit of each forbidden token to minus infinity.
    ///
    /// Tokens that end generation are allowed where the text may end, and other control tokens where the grammar
    /// names them. Before a trigger, both are.
    pub fn restrict(&mut self, logits: &mut [f32]) -> Result<(), Error> {
        let mask = match &mut self.watch {
            Some(watch) => watch.mask(&self.cursor, &self.vocabulary)?,
            None => {
                let mut mask = self.cursor.mask(&self.vocabulary)?;
                mask.disallow_token(self.vocabulary.trie().eos_token());
                if self.cursor.may_end() {
                    self.vocabulary.ends().iter().for_each(|&token| mask.allow_token(token));
                }
                mask
            }
        };
        if mask.is_zero() {
            return Err(Error::Stuck);
        }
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
        let Self { vocabulary, cursor, watch, .. } = self;
        let fits = match watch {
            None if vocabulary.ends().contains(&token) && cursor.may_end() => true,
            None => cursor.advance(vocabulary.text(token), Some(token), vocabulary)?,
            Some(waiting) => match waiting.triggered(token, vocabulary) {
                None => {
                    waiting.pass(token, vocabulary);
                    true
                }
                Some((bytes, whole)) => {
                    let fits = cursor.advance(&bytes, whole, vocabulary)?;
                    watch.take_if(|_| fits);
                    fits
                }
            },
        };
        if !fits {
            return Err(Error::Forbidden(token));
        }
        self.previous = Some(token);
        Ok(())
    }

    /// Tokens for the text that must come next, as the model's tokenizer would cut it. They are not yet accepted.
    ///
    /// None of them ends generation. The last of the text is left out where a token could join it to what follows.
    pub fn forced(&mut self) -> Vec<Token> {
        if self.watch.is_some() {
            return Vec::new();
        }
        if let Some(token) = self.cursor.forced_token() {
            return Vec::from_iter((!self.vocabulary.ends().contains(&token)).then_some(token));
        }
        let bytes = self.cursor.forced_bytes(MAX_FORCED_BYTES);
        let Some(text) = bytes.utf8_chunks().next().map(|chunk| chunk.valid()) else { return Vec::new() };
        let mut tokens = self.vocabulary.encode_after(self.previous, text).unwrap_or_default();

        let mut ahead = self.cursor.clone();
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
        formatter.debug_struct("Matcher").field("started", &self.watch.is_none()).finish_non_exhaustive()
    }
}
