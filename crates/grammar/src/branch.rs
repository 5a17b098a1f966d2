//! One of a constraint's alternatives, from its free text, if it is lazy, to its end.

use ingle_text::Token;
use llguidance::toktrie::SimpleVob;

use crate::constraint::{Alternative, Language};
use crate::cursor::Cursor;
use crate::trigger::Watch;
use crate::{Error, Vocabulary, gbnf};

#[derive(Clone)]
pub struct Branch {
    pub cursor: Cursor,
    /// Present until a lazy constraint starts.
    watch: Option<Watch>,
}

impl Branch {
    pub fn new(alternative: &Alternative, vocabulary: &Vocabulary) -> Result<Self, Error> {
        let cursor = match &alternative.language {
            Language::Gbnf(program) => Cursor::Gbnf(gbnf::Cursor::new(program, vocabulary)?),
            Language::Guidance(grammar) => Cursor::Guidance(Box::new(grammar.start(vocabulary)?)),
        };
        let watch = match &alternative.triggers[..] {
            [] => None,
            triggers => Some(Watch::new(triggers, &cursor, vocabulary)?),
        };
        Ok(Self { cursor, watch })
    }

    pub fn is_waiting(&self) -> bool {
        self.watch.is_some()
    }

    pub fn mask(&mut self, vocabulary: &Vocabulary) -> Result<SimpleVob, Error> {
        if let Some(watch) = &mut self.watch {
            return watch.mask(&self.cursor, vocabulary);
        }
        let mut mask = self.cursor.mask(vocabulary)?;
        mask.disallow_token(vocabulary.trie().eos_token());
        if self.cursor.may_end() {
            vocabulary.ends().iter().for_each(|&token| mask.allow_token(token));
        }
        Ok(mask)
    }

    /// Moves past `token`. Stays, and says so, if it does not fit.
    pub fn advance(&mut self, token: Token, vocabulary: &Vocabulary) -> Result<bool, Error> {
        let Self { cursor, watch } = self;
        Ok(match watch {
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
        })
    }
}
