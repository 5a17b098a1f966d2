//! The names of the entry points of a model's graph, and of their inputs and outputs.

/// The entry point that takes tokens: a decoder, or a text encoder such as BERT.
pub const TEXT: &str = "text";
/// The entry point that takes an image's tile or a window of audio.
pub const ENCODER: &str = "encoder";
/// The entry point of a multi-token prediction (MTP) head, which takes tokens too.
pub const MTP: &str = "mtp";
/// The entry point of an encoder's layers that follow pooling. Its input is [`HIDDEN`], with a row for each text, and
/// its output is [`EMBEDDINGS`] or [`SCORES`].
pub const POOLED: &str = "pooled";

/// An output: the last hidden state of each wanted row.
pub const HIDDEN: &str = "hidden";
/// An output of a model that generates: the logits of each wanted token.
pub const LOGITS: &str = "logits";
/// An output of a model that has a classifier: each wanted token's score for each label.
pub const SCORES: &str = "scores";

/// An output of a model whose MTP head has a KV cache: the last hidden state of every token.
pub const ALL_HIDDEN: &str = "all_hidden";
/// The input of an MTP head: for each token, the hidden state that it was sampled from.
pub const PREVIOUS_HIDDEN: &str = "previous_hidden";
/// An output of an MTP head with a large vocabulary: the first of its [`LOGITS`], which are computed before the rest.
pub const TRIMMED_LOGITS: &str = "trimmed_logits";

/// An input of a decoder that takes media: an element for each row, which is 1 for text and 0 for media. The token
/// of a row of media is 0.
pub const TEXT_MASK: &str = "text_mask";
/// An input of a decoder that takes media: each row's media embedding, which is all zeros for text.
pub const MEDIA_EMBEDDINGS: &str = "media_embeddings";

/// An input of a vision tower: each patch's normalised pixels.
pub const PIXEL_VALUES: &str = "pixel_values";
/// An input of a vision tower: each patch's position embedding, with the patch embedding's bias.
pub const POSITION_EMBEDDINGS: &str = "position_embeddings";
/// The output of a media encoder: one pass's embeddings, which [`MediaInput::arrange`](crate::MediaInput) takes.
pub const EMBEDDINGS: &str = "embeddings";

/// The input of a speech encoder: a log-mel spectrogram, with a row for each frame.
pub const MEL: &str = "mel";

/// An output of a speech encoder: the cross-attention keys of a decoder `layer` that has an alignment head.
pub fn cross_keys(layer: usize) -> String {
    format!("cross_keys.{layer}")
}

/// An output of a speech decoder: every token's cross-attention queries in a `layer` that has an alignment head.
pub fn cross_queries(layer: usize) -> String {
    format!("cross_queries.{layer}")
}
