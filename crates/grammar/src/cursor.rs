//! A place in a constraint of either kind.

use ingle_text::Token;
use llguidance::toktrie::SimpleVob;

use crate::{Error, Vocabulary, gbnf, guidance};

#[derive(Clone)]
pub enum Cursor {
    Gbnf(gbnf::Cursor),
    Guidance(Box<guidance::Cursor>),
}

impl Cursor {
    /// The tokens that may come next, apart from those that end the text.
    pub fn mask(&mut self, vocabulary: &Vocabulary) -> Result<SimpleVob, Error> {
        match self {
            Self::Gbnf(cursor) => cursor.mask(vocabulary),
            Self::Guidance(cursor) => cursor.mask(),
        }
    }

    /// Moves past `bytes`, which are all of `token` if that is given. Stays, and says so, if they do not fit.
    pub fn advance(&mut self, bytes: &[u8], token: Option<Token>, vocabulary: &Vocabulary) -> Result<bool, Error> {
        match self {
            Self::Gbnf(cursor) => cursor.advance(bytes, token),
            Self::Guidance(cursor) => cursor.advance(bytes, token, vocabulary),
        }
    }

    pub fn may_end(&mut self) -> bool {
        match self {
            Self::Gbnf(cursor) => cursor.may_end(),
            Self::Guidance(cursor) => cursor.may_end(),
        }
    }

    /// Whether no token could begin before this place and go on after it.
    pub fn at_boundary(&self) -> bool {
        match self {
            Self::Gbnf(cursor) => cursor.at_boundary(),
            Self::Guidance(cursor) => cursor.at_boundary(),
        }
    }

    /// The token that must come next because the grammar names it.
    pub fn forced_token(&mut self) -> Option<Token> {
        match self {
            Self::Gbnf(cursor) => cursor.forced_token(),
            Self::Guidance(cursor) => cursor.forced_token(),
        }
    }

    /// Up to `most` of the bytes that must come next.
    pub fn forced_bytes(&mut self, most: usize) -> Vec<u8> {
        match self {
            Self::Gbnf(cursor) => cursor.forced_bytes(most),
            Self::Guidance(cursor) => cursor.forced_bytes(most),
        }
    }
}
