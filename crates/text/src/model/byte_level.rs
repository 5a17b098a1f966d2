//! Byte-level BPE: split text into words, then merge each word's bytes.

use ingle_gguf::Metadata;

use super::merge::{Merge, MergeTable, Merger};
use crate::split::{self, PreTokenizer};
use crate::vocabulary::{Spelling, Vocabulary};
use crate::{Error, Token, keys};

pub struct ByteLevel {
    pub pre: &'static PreTokenizer,
    /// The list of merges. Without one, the pair that makes the token of lowest id merges first.
    merges: Option<MergeTable>,
    /// Whether a word that is a token is taken whole.
    ignore_merges: bool,
    /// Each byte's token. Some vocabularies lack the bytes that their training text lacked, and those are dropped.
    byte_tokens: [Option<Token>; 256],
}

impl ByteLevel {
    pub fn new(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self, Error> {
        let name = pre_tokenizer_name(metadata)?;
        let pre = PreTokenizer::named(name).ok_or_else(|| Error::Unsupported {
            origin: format!("The model's {}", keys::PRE),
            what: format!("the pre-tokenizer {name:?}"),
        })?;
        let merges = match metadata.optional(keys::MERGE_BY_ID)? {
            Some(true) => None,
            // Kimi's own tokenizer is tiktoken, which has no list of merges.
            _ if name == "kimi-k2" && metadata.get(keys::MERGES).is_none() => None,
            _ => Some(MergeTable::new(keys::MERGES, metadata.require(keys::MERGES)?, vocabulary, Spelling::ByteLevel)?),
        };
        let ignore_merges = metadata.optional(keys::IGNORE_MERGES)?.unwrap_or(pre.ignore_merges);
        Ok(Self { pre, merges, ignore_merges, byte_tokens: std::array::from_fn(|byte| vocabulary.find(&[byte as u8])) })
    }

    pub fn encode(&self, vocabulary: &Vocabulary, text: &str, merger: &mut Merger, tokens: &mut Vec<Token>) {
        let rule = |left, right, _| match &self.merges {
            Some(merges) => merges.get(left, right),
            None => {
                let joined = [vocabulary.piece(left), vocabulary.piece(right)].concat();
                vocabulary.find(&joined).map(|token| Merge { rank: token, token })
            }
        };
        self.pre.split(text, &mut |word| {
            if self.ignore_merges
                && let Some(token) = vocabulary.find(word.as_bytes())
            {
                return tokens.push(token);
            }
            let symbols = word.bytes().filter_map(|byte| Some((self.byte_tokens[usize::from(byte)]?, 1)));
            tokens.extend(merger.merge(symbols, rule).map(|(token, _)| token));
        });
    }
}

/// The pre-tokenizer that the file names. Where it names none, or only `default`, a well-known vocabulary gets its own.
fn pre_tokenizer_name(metadata: &Metadata) -> Result<&str, Error> {
    let given: &str = metadata.optional(keys::PRE)?.unwrap_or_default();
    if !matches!(given, "" | "default") {
        return Ok(given);
    }
    let recognized = split::recognize(metadata.require(keys::TOKENS)?);
    if recognized.is_none() && given.is_empty() {
        tracing::warn!(
            "The model has no {}, and its vocabulary is not a known one. Its text is split in the default way, which \
            may lower its quality. Convert the model again, or set that key.",
            keys::PRE
        );
    }
    Ok(recognized.unwrap_or("default"))
}
