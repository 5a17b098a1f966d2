//! The GGUF keys that describe a tokenizer.

use std::borrow::Cow;

use ingle_gguf::{Array, Error, Metadata, Value};

pub const MODEL: &str = "tokenizer.ggml.model";
pub const PRE: &str = "tokenizer.ggml.pre";
pub const TOKENS: &str = "tokenizer.ggml.tokens";
pub const TYPES: &str = "tokenizer.ggml.token_type";
pub const SCORES: &str = "tokenizer.ggml.scores";
pub const MERGES: &str = "tokenizer.ggml.merges";
pub const BOS: &str = "tokenizer.ggml.bos_token_id";
pub const EOS: &str = "tokenizer.ggml.eos_token_id";
pub const EOT: &str = "tokenizer.ggml.eot_token_id";
pub const EOM: &str = "tokenizer.ggml.eom_token_id";
pub const UNKNOWN: &str = "tokenizer.ggml.unknown_token_id";
/// The key for the separator token. The misspelling is the format's.
pub const SEPARATOR: &str = "tokenizer.ggml.seperator_token_id";
pub const PADDING: &str = "tokenizer.ggml.padding_token_id";
pub const MASK: &str = "tokenizer.ggml.mask_token_id";
pub const CLS: &str = "tokenizer.ggml.cls_token_id";
pub const SEGMENT_TYPES: &str = "tokenizer.ggml.token_type_count";
pub const ADD_BOS: &str = "tokenizer.ggml.add_bos_token";
pub const ADD_EOS: &str = "tokenizer.ggml.add_eos_token";
pub const ADD_SEPARATOR: &str = "tokenizer.ggml.add_sep_token";
pub const ADD_SPACE_PREFIX: &str = "tokenizer.ggml.add_space_prefix";
pub const TIDY_SPACES: &str = "tokenizer.ggml.remove_extra_whitespaces";
pub const CHARSMAP: &str = "tokenizer.ggml.precompiled_charsmap";
pub const CHAT_TEMPLATE: &str = "tokenizer.chat_template";
pub const CHAT_TEMPLATE_NAMES: &str = "tokenizer.chat_templates";
pub const RERANK_TEMPLATE: &str = "tokenizer.chat_template.rerank";

// What tokenizer.json can say and standard GGUF cannot. Other programs ignore these keys.
pub const END_TOKENS: &str = "tokenizer.ingle.eos_token_ids";
pub const STRIP_LEFT: &str = "tokenizer.ingle.lstrip_token_ids";
pub const STRIP_RIGHT: &str = "tokenizer.ingle.rstrip_token_ids";
pub const AFTER_BOS: &str = "tokenizer.ingle.after_bos_token_ids";
pub const PAIR_SEPARATOR: &str = "tokenizer.ingle.pair_separator";
pub const TEMPLATE_WRITES_BOS: &str = "tokenizer.ingle.template_writes_bos";
pub const IGNORE_MERGES: &str = "tokenizer.ingle.ignore_merges";
pub const MERGE_BY_ID: &str = "tokenizer.ingle.merge_by_id";
pub const WHITE_SPACE: &str = "tokenizer.ingle.white_space";
pub const METASPACE: &str = "tokenizer.ingle.metaspace";
pub const RANKED_MERGES: &str = "tokenizer.ingle.merges";

/// A flag of the normalizer, by its standard key and by the key that ingle's earlier files have.
pub struct NormalizerFlag {
    pub key: &'static str,
    earlier_key: &'static str,
}

impl NormalizerFlag {
    pub fn read(&self, metadata: &Metadata) -> Result<Option<bool>, Error> {
        Ok(metadata.optional(self.key)?.or(metadata.optional(self.earlier_key)?))
    }
}

pub const NFC: NormalizerFlag =
    NormalizerFlag { key: "tokenizer.ggml.normalizer.nfc", earlier_key: "tokenizer.ingle.nfc" };
pub const LOWERCASE: NormalizerFlag =
    NormalizerFlag { key: "tokenizer.ggml.normalizer.lowercase", earlier_key: "tokenizer.ingle.lowercase" };
pub const STRIP_ACCENTS: NormalizerFlag =
    NormalizerFlag { key: "tokenizer.ggml.normalizer.strip_accents", earlier_key: "tokenizer.ingle.strip_accents" };

/// The tokens' scores, which some converters write as integers.
pub fn scores(metadata: &Metadata) -> Result<Cow<'_, [f32]>, Error> {
    Ok(match metadata.get(SCORES) {
        Some(Value::Array(Array::I32(scores))) => scores.iter().map(|&score| score as f32).collect(),
        Some(Value::Array(Array::U32(scores))) => scores.iter().map(|&score| score as f32).collect(),
        Some(Value::Array(Array::I64(scores))) => scores.iter().map(|&score| score as f32).collect(),
        _ => Cow::Borrowed(metadata.require(SCORES)?),
    })
}
