//! Byte-level BPE: split text into words, then merge each word's bytes.

use ingle_gguf::Metadata;

use super::merge::{MergeTable, Merger};
use crate::split::PreTokenizer;
use crate::vocabulary::{Spelling, Vocabulary};
use crate::{Error, Token, keys};

pub struct ByteLevel {
    pub pre: &'static PreTokenizer,
    merges: MergeTable,
    /// Some vocabularies lack the bytes that their training text lacked. Those bytes are dropped.
    byte_tokens: [Option<Token>; 256],
}

impl ByteLevel {
    pub fn new(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self, Error> {
        let name: &str = metadata.optional(keys::PRE)?.ok_or_else(|| Error::Invalid {
            key: keys::PRE,
            problem: "is missing, so the way to split text into words is unknown".into(),
        })?;
        let pre = PreTokenizer::named(name).ok_or_else(|| Error::Unsupported {
            origin: format!("The model's {}", keys::PRE),
            what: format!("the pre-tokenizer {name:?}"),
        })?;
        let merges = MergeTable::new(keys::MERGES, metadata.require(keys::MERGES)?, vocabulary, Spelling::ByteLevel)?;
        Ok(Self { pre, merges, byte_tokens: std::array::from_fn(|byte| vocabulary.find(&[byte as u8])) })
    }

    pub fn encode(&self, vocabulary: &Vocabulary, text: &str, merger: &mut Merger, tokens: &mut Vec<Token>) {
        self.pre.split(text, &mut |word| {
            if self.pre.ignore_merges
                && let Some(token) = vocabulary.find(word.as_bytes())
            {
                return tokens.push(token);
            }
            let symbols = word.bytes().filter_map(|byte| Some((self.byte_tokens[usize::from(byte)]?, 1)));
            tokens.extend(merger.merge(symbols, |left, right, _| self.merges.get(left, right)).map(|(token, _)| token));
        });
    }
}
