//! Every token's bytes and kind, and the way back from bytes to a token.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::{Error, Token, keys};

/// The most tokens in a vocabulary.
pub const MAX_TOKENS: usize = 1 << 22;

/// How SentencePiece, and GGUF's form of WordPiece, spell a space.
pub const SPACE_MARK: char = '▁';

/// A token's type. The values are GGUF's.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Normal = 1,
    Control = 3,
    /// Matched as a whole wherever its text appears.
    UserDefined = 4,
    /// Padding, with no text.
    Unused = 5,
    /// One byte, spelled `<0x41>`.
    Byte = 6,
}

impl Kind {
    pub fn from_code(code: i32) -> Result<Self, Error> {
        match code {
            0 | 1 => Ok(Self::Normal),
            // 2 marks the unknown token, which behaves as any control token.
            2 | 3 => Ok(Self::Control),
            4 => Ok(Self::UserDefined),
            5 => Ok(Self::Unused),
            6 => Ok(Self::Byte),
            _ => Err(Error::Invalid { key: keys::TYPES, problem: format!("has the unknown type {code}") }),
        }
    }
}

/// How a vocabulary writes a token's bytes as a string.
#[derive(Clone, Copy, PartialEq)]
pub enum Spelling {
    /// One printable character for each byte, as GPT-2 does.
    ByteLevel,
    /// Plain text, with [`SPACE_MARK`] for a space.
    MarkedSpaces,
}

/// The bytes that are not their own character in a byte-level vocabulary. They take U+0100 onwards, in order.
const MOVED_BYTES: [u8; 68] = {
    let mut bytes = [0xAD; 68];
    let mut index = 0;
    while index < 67 {
        bytes[index] = if index <= 0x20 { index } else { index - 0x21 + 0x7F } as u8;
        index += 1;
    }
    bytes
};

/// The character that stands for `byte` in a byte-level vocabulary.
pub fn byte_level_letter(byte: u8) -> char {
    let moved = MOVED_BYTES.binary_search(&byte).ok().and_then(|index| char::from_u32(0x100 + index as u32));
    moved.unwrap_or(byte.into())
}

impl Spelling {
    /// Appends the bytes that `text` stands for.
    pub fn read(self, text: &str, bytes: &mut Vec<u8>) {
        for c in text.chars() {
            match (self, c as usize) {
                (Self::ByteLevel, code @ ..0x100) => bytes.push(code as u8),
                (Self::ByteLevel, code @ 0x100..0x144) => bytes.push(MOVED_BYTES[code - 0x100]),
                (Self::MarkedSpaces, _) if c == SPACE_MARK => bytes.push(b' '),
                _ => bytes.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
    }
}

/// The byte that a token spelled like `<0x41>` stands for.
pub fn byte_value(text: &str) -> Option<u8> {
    let digits = text.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}

pub struct Vocabulary {
    bytes: Vec<u8>,
    /// Token `t` is `bytes[bounds[t]..bounds[t + 1]]`.
    bounds: Vec<usize>,
    kinds: Vec<Kind>,
    /// The tokens by their bytes. It holds no control token, so ordinary text can never be merged into one.
    index: HashTable<Token>,
    hasher: RandomState,
}

impl Vocabulary {
    /// Builds the vocabulary from `texts` and `kinds`, which have the same length.
    pub fn new(texts: &[String], kinds: Vec<Kind>, spelling: Spelling) -> Result<Self, Error> {
        let mut bytes = Vec::with_capacity(texts.iter().map(String::len).sum());
        let mut bounds = Vec::with_capacity(texts.len() + 1);
        bounds.push(0);
        for (text, kind) in texts.iter().zip(&kinds) {
            match (kind, spelling) {
                (Kind::Unused, _) => {}
                (Kind::Control, _) | (Kind::UserDefined, Spelling::ByteLevel) => bytes.extend(text.as_bytes()),
                (Kind::Normal | Kind::UserDefined, _) => spelling.read(text, &mut bytes),
                (Kind::Byte, _) => bytes.push(byte_value(text).ok_or_else(|| Error::Invalid {
                    key: keys::TOKENS,
                    problem: format!("has the byte token {text:?}, which is not of the form <0x41>"),
                })?),
            }
            bounds.push(bytes.len());
        }

        let mut vocabulary = Self { bytes, bounds, kinds, index: HashTable::new(), hasher: RandomState::default() };
        let mut index = HashTable::with_capacity(texts.len());
        let hash = |token: &Token| vocabulary.hasher.hash_one(vocabulary.piece(*token));
        // Of two tokens with the same bytes, the normal one wins.
        for wanted in [Kind::Normal, Kind::UserDefined] {
            for token in vocabulary.tokens_of(wanted) {
                // Spaces are always respelled before a lookup, so a normal token with a real one is out of reach.
                if wanted == Kind::UserDefined || !texts[token as usize].contains(' ') {
                    let piece = vocabulary.piece(token);
                    index.entry(hash(&token), |other| vocabulary.piece(*other) == piece, hash).or_insert(token);
                }
            }
        }
        vocabulary.index = index;
        Ok(vocabulary)
    }

    pub fn len(&self) -> usize {
        self.kinds.len()
    }

    pub fn kind(&self, token: Token) -> Kind {
        self.kinds.get(token as usize).copied().unwrap_or(Kind::Unused)
    }

    pub fn tokens_of(&self, kind: Kind) -> impl Iterator<Item = Token> {
        (0..).zip(&self.kinds).filter(move |(_, other)| **other == kind).map(|(token, _)| token)
    }

    pub fn piece(&self, token: Token) -> &[u8] {
        match self.bounds.get(token as usize..) {
            Some(&[start, end, ..]) => &self.bytes[start..end],
            _ => &[],
        }
    }

    /// The normal or user-defined token with exactly these bytes.
    pub fn find(&self, piece: &[u8]) -> Option<Token> {
        self.index.find(self.hasher.hash_one(piece), |token| self.piece(*token) == piece).copied()
    }
}
