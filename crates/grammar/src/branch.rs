//! One of a constraint's alternatives, from its free text, if it is lazy, to its end.

use ingle_text::Token;
use llguidance::toktrie::SimpleVob;

use crate::constraint::{Alternative, Language};
use crate::cursor::Cursor;
use crate::trigger::{Triggered, Watch};
use crate::{Error, Vocabulary, gbnf, guidance};

#[derive(Clone)]
pub struct Branch {
    cursor: Cursor,
    /// Present until the header of an answer is whole.
    header: Option<Cursor>,
    /// Present until a lazy constraint starts.
    watch: Option<Watch>,
}

impl Branch {
    pub fn new(alternative: &Alternative, header: &'static str, vocabulary: &Vocabulary) -> Result<Self, Error> {
        let cursor = match &alternative.language {
            Language::Gbnf(program) => Cursor::Gbnf(gbnf::Cursor::new(program, vocabulary)?),
            Language::Guidance(grammar) => Cursor::Guidance(Box::new(grammar.start(vocabulary)?)),
        };
        let watch =
            alternative.triggers.as_ref().map(|triggers| Watch::new(triggers, &cursor, vocabulary)).transpose()?;
        let has_header = !header.is_empty() && !alternative.is_calls && watch.is_none();
        let header = has_header.then(|| exactly(header, vocabulary)).transpose()?;
        Ok(Self { cursor, header, watch })
    }

    /// The place in whatever comes next.
    pub fn cursor(&mut self) -> &mut Cursor {
        self.header.as_mut().unwrap_or(&mut self.cursor)
    }

    /// The place in the branch's grammar, if that is in GBNF.
    pub fn gbnf(&self) -> Option<&gbnf::Cursor> {
        if let Cursor::Gbnf(cursor) = &self.cursor { Some(cursor) } else { None }
    }

    pub fn is_waiting(&self) -> bool {
        self.watch.is_some()
    }

    pub fn mask(&mut self, vocabulary: &Vocabulary) -> Result<SimpleVob, Error> {
        if let Some(watch) = &mut self.watch {
            return watch.mask(&self.cursor, vocabulary);
        }
        let mut mask = self.cursor().mask(vocabulary)?;
        mask.disallow_token(vocabulary.trie().eos_token());
        if self.cursor().may_end() {
            vocabulary.ends().iter().for_each(|&token| mask.allow_token(token));
        }
        Ok(mask)
    }

    /// Moves past `token`. Stays, and says so, if it does not fit.
    pub fn advance(&mut self, token: Token, vocabulary: &Vocabulary) -> Result<bool, Error> {
        let Self { cursor, header, watch } = self;
        if let Some(place) = header {
            let fits = place.advance(vocabulary.text(token), Some(token), vocabulary)?;
            header.take_if(|place| place.may_end());
            return Ok(fits);
        }
        Ok(match watch {
            None if vocabulary.ends().contains(&token) && cursor.may_end() => true,
            None => cursor.advance(vocabulary.text(token), Some(token), vocabulary)?,
            Some(waiting) => match waiting.advance(token, vocabulary) {
                None => true,
                Some(Triggered { bytes, token }) => {
                    let fits = cursor.advance(&bytes, token, vocabulary)?;
                    watch.take_if(|_| fits);
                    fits
                }
            },
        })
    }
}

/// The start of `text`, whose control tokens may be written as such.
fn exactly(text: &'static str, vocabulary: &Vocabulary) -> Result<Cursor, Error> {
    let grammar = guidance::Grammar::of_regex("header", &regex_syntax::escape(text))?;
    Ok(Cursor::Guidance(Box::new(grammar.with_markers(&vocabulary.controls(text)).start(vocabulary)?)))
}
