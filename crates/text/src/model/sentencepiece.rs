//! SentencePiece BPE: merge the characters of a whole text, and spell what has no token in bytes.

use std::ops::Range;

use ingle_gguf::Metadata;

use super::merge::{Merge, MergeTable, Merger, NO_TOKEN};
use crate::vocabulary::{Kind, SPACE_MARK, Spelling, Vocabulary};
use crate::{Error, Token, keys};

/// Which pair merges first.
enum Order {
    /// The pair that makes the token of highest score. Holds each token's rank.
    Scores(Vec<u32>),
    /// The pair that comes first in tokenizer.json's list.
    Merges(MergeTable),
}

pub struct SentencePiece {
    order: Order,
    byte_tokens: [Option<Token>; 256],
    unknown: Option<Token>,
    prefix_at_start: bool,
    prefix_after_added: bool,
    /// Whether a space that is already there serves as the prefix, as with the Metaspace pre-tokenizer.
    metaspace: bool,
}

impl SentencePiece {
    pub fn new(metadata: &Metadata, vocabulary: &Vocabulary, unknown: Option<Token>) -> Result<Self, Error> {
        // Only the model `llama` is ranked by scores. The others have the list of merges of a byte-level vocabulary.
        let has_merges = metadata.require::<&str>(keys::MODEL)? != "llama";
        let key = if has_merges { keys::MERGES } else { keys::RANKED_MERGES };
        let merges = if has_merges { Some(metadata.require(key)?) } else { metadata.optional(key)? };
        let order = match merges {
            Some(lines) => Order::Merges(MergeTable::new(key, lines, vocabulary, Spelling::MarkedSpaces)?),
            None => Order::Scores(keys::scores(metadata)?.iter().copied().map(rank).collect()),
        };
        let mut byte_tokens = [None; 256];
        for token in vocabulary.tokens_of(Kind::Byte) {
            byte_tokens[usize::from(vocabulary.piece(token)[0])] = Some(token);
        }
        let prefix = metadata.optional(keys::ADD_SPACE_PREFIX)?.unwrap_or(!has_merges);
        let (metaspace, prefix_after_added) = match metadata.optional::<&str>(keys::METASPACE)? {
            None => (false, prefix),
            Some("always") => (true, prefix),
            Some("first") => (true, false),
            Some(other) => {
                let problem = format!("is {other:?}, not \"first\" or \"always\"");
                return Err(Error::Invalid { key: keys::METASPACE, problem });
            }
        };
        Ok(Self { order, byte_tokens, unknown, prefix_at_start: prefix, prefix_after_added, metaspace })
    }

    /// Whether a space is put before text at the very start, or else before text that follows an added token.
    pub fn prefixes(&self, at_start: bool) -> bool {
        if at_start { self.prefix_at_start } else { self.prefix_after_added }
    }

    pub fn encode(
        &self,
        vocabulary: &Vocabulary,
        text: &str,
        at_start: bool,
        merger: &mut Merger,
        tokens: &mut Vec<Token>,
    ) {
        let mut text = text.replace(SPACE_MARK, " ");
        if self.prefixes(at_start) && !(self.metaspace && text.starts_with(' ')) {
            text.insert(0, ' ');
        }
        let find = |span: Range<usize>| vocabulary.find(&text.as_bytes()[span]);
        let symbols =
            text.char_indices().map(|(at, c)| (find(at..at + c.len_utf8()).unwrap_or(NO_TOKEN), c.len_utf8()));
        let rule = |left, right, span| match &self.order {
            Order::Scores(ranks) => find(span).map(|token| Merge { rank: ranks[token as usize], token }),
            Order::Merges(table) => table.get(left, right),
        };
        for (token, span) in merger.merge(symbols, rule) {
            if token != NO_TOKEN {
                tokens.push(token);
                continue;
            }
            let bytes = text[span].bytes().map(|byte| self.byte_tokens[usize::from(byte)]);
            if bytes.clone().all(|token| token.is_some()) {
                tokens.extend(bytes.flatten());
            } else if tokens.last() != self.unknown.as_ref() {
                tokens.extend(self.unknown);
            }
        }
    }
}

/// Orders scores as integers, highest score first. Adding zero makes -0 tie with 0.
fn rank(score: f32) -> u32 {
    let bits = (score + 0.0).to_bits();
    if bits >> 31 == 1 { bits } else { !bits & (u32::MAX >> 1) }
}
