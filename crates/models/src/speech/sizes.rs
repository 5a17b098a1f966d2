//! A speech model's sizes.

use crate::{ModelError, net::Net};

/// The most positions in a window or in its text.
const MAX_POSITIONS: usize = 8192;
/// The most layers in the decoder, and the most heads in one. Each head may be an alignment head.
const MAX_COUNT: usize = 256;

/// A speech model's sizes.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the encoder has audio, and the decoder text")]
pub struct SpeechSizes {
    pub vocabulary: usize,
    pub mel_bins: usize,
    pub width: usize,
    pub audio_positions: usize,
    pub audio_heads: usize,
    pub audio_layers: usize,
    pub text_positions: usize,
    pub text_heads: usize,
    pub text_layers: usize,
}

impl SpeechSizes {
    pub(super) fn load(net: &Net) -> Result<Self, ModelError> {
        let within = |key: &str, least: usize, most: usize| match net.size(key)? {
            size if (least..=most).contains(&size) => Ok(size),
            size => Err(net.bad_value(key, size, format!("from {least} to {most}"))),
        };
        Ok(Self {
            vocabulary: net.rows("token_embd.weight").unwrap_or(1),
            mel_bins: within("encoder.mel_band_count", 1, 256)?,
            width: net.size("embedding_length")?,
            audio_positions: within("encoder.context_length", 100, MAX_POSITIONS)?,
            audio_heads: net.size("encoder.attention.head_count")?,
            audio_layers: net.size("encoder.block_count")?,
            text_positions: within("context_length", 16, MAX_POSITIONS)?,
            text_heads: within("attention.head_count", 1, MAX_COUNT)?,
            text_layers: within("block_count", 1, MAX_COUNT)?,
        })
    }
}
