//! WordPiece, as BERT has it: normalize, split at spaces and punctuation, then take the longest pieces.

use ingle_gguf::Metadata;
use unicode_general_category::{GeneralCategory, get_general_category};
use unicode_normalization::UnicodeNormalization;

use crate::split::is_any_punctuation;
use crate::vocabulary::Vocabulary;
use crate::{Error, Token, keys};

pub struct WordPiece {
    unknown: Token,
    lowercase: bool,
    strip_accents: bool,
}

impl WordPiece {
    /// A word of more characters is the unknown token.
    pub const MAX_WORD_CHARS: usize = 100;

    pub fn new(metadata: &Metadata, unknown: Option<Token>) -> Result<Self, Error> {
        let lowercase = keys::LOWERCASE.read(metadata)?.unwrap_or(true);
        Ok(Self {
            unknown: unknown.ok_or_else(|| Error::Invalid { key: keys::UNKNOWN, problem: "is missing".into() })?,
            lowercase,
            strip_accents: keys::STRIP_ACCENTS.read(metadata)?.unwrap_or(lowercase),
        })
    }

    pub fn encode(&self, vocabulary: &Vocabulary, text: &str, tokens: &mut Vec<Token>) {
        let mut text: String = text.chars().filter(|&c| !is_dropped(c)).collect();
        if self.strip_accents {
            text = text.nfd().filter(|&c| get_general_category(c) != GeneralCategory::NonspacingMark).collect();
        }
        if self.lowercase {
            // By character, because `str::to_lowercase` would give a word's last sigma its final form.
            text = text.chars().flat_map(char::to_lowercase).collect();
        }
        // A word's first piece is stored with a space before it.
        let mut word = String::from(" ");
        for c in text.chars() {
            let alone = is_any_punctuation(c) || is_ideograph(c);
            if alone || c.is_whitespace() {
                self.end_word(vocabulary, &mut word, tokens);
            }
            if !c.is_whitespace() {
                word.push(c);
            }
            if alone {
                self.end_word(vocabulary, &mut word, tokens);
            }
        }
        self.end_word(vocabulary, &mut word, tokens);
    }

    fn end_word(&self, vocabulary: &Vocabulary, word: &mut String, tokens: &mut Vec<Token>) {
        let before = tokens.len();
        if word.len() > 1 && push_pieces(vocabulary, word, tokens).is_none() {
            tokens.truncate(before);
            tokens.push(self.unknown);
        }
        word.truncate(1);
    }
}

/// Appends the longest pieces that make up `word`. Returns `None` if some part of it matches no piece.
fn push_pieces(vocabulary: &Vocabulary, word: &str, tokens: &mut Vec<Token>) -> Option<()> {
    if word[1..].chars().count() > WordPiece::MAX_WORD_CHARS {
        return None;
    }
    let mut rest = word.as_bytes();
    while !rest.is_empty() {
        let (token, len) = (1..=rest.len()).rev().find_map(|len| Some((vocabulary.find(&rest[..len])?, len)))?;
        tokens.push(token);
        rest = &rest[len..];
    }
    Some(())
}

fn is_dropped(c: char) -> bool {
    use GeneralCategory::{Control, Format, PrivateUse};
    c == char::REPLACEMENT_CHARACTER
        || !matches!(c, '\t' | '\n' | '\r') && matches!(get_general_category(c), Control | Format | PrivateUse)
}

fn is_ideograph(c: char) -> bool {
    matches!(
        c as u32,
        0x3400..=0x4DBF
            | 0x4E00..=0x9FFF
            | 0xF900..=0xFAFF
            | 0x20000..=0x2A6DF
            | 0x2A700..=0x2B81F
            | 0x2B920..=0x2CEAF
            | 0x2F800..=0x2FA1F
    )
}
