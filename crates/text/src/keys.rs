//! The GGUF keys that describe a tokenizer.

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
/// The misspelling is the format's.
pub const SEPARATOR: &str = "tokenizer.ggml.seperator_token_id";
pub const PADDING: &str = "tokenizer.ggml.padding_token_id";
pub const MASK: &str = "tokenizer.ggml.mask_token_id";
pub const CLS: &str = "tokenizer.ggml.cls_token_id";
pub const SEGMENT_TYPES: &str = "tokenizer.ggml.token_type_count";
pub const ADD_BOS: &str = "tokenizer.ggml.add_bos_token";
pub const ADD_EOS: &str = "tokenizer.ggml.add_eos_token";
pub const ADD_SEPARATOR: &str = "tokenizer.ggml.add_sep_token";
pub const ADD_SPACE_PREFIX: &str = "tokenizer.ggml.add_space_prefix";
pub const CHAT_TEMPLATE: &str = "tokenizer.chat_template";
pub const CHAT_TEMPLATE_NAMES: &str = "tokenizer.chat_templates";

// What tokenizer.json can say and standard GGUF cannot. Other programs ignore these keys.
pub const END_TOKENS: &str = "tokenizer.ingle.eos_token_ids";
pub const STRIP_LEFT: &str = "tokenizer.ingle.lstrip_token_ids";
pub const STRIP_RIGHT: &str = "tokenizer.ingle.rstrip_token_ids";
pub const NFC: &str = "tokenizer.ingle.nfc";
pub const METASPACE: &str = "tokenizer.ingle.metaspace";
pub const RANKED_MERGES: &str = "tokenizer.ingle.merges";
pub const LOWERCASE: &str = "tokenizer.ingle.lowercase";
pub const STRIP_ACCENTS: &str = "tokenizer.ingle.strip_accents";
