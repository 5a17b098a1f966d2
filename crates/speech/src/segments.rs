//! What a transcript is made of: segments, words and tokens.

use miniz_oxide::deflate::core::{
    CompressionStrategy, CompressorOxide, TDEFLFlush, compress_to_output, create_comp_flags_from_zip_params,
};

/// A stretch of speech. Times are in seconds from the start of the recording.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Segment {
    /// When the segment starts, which is never before the end of the segment before.
    pub start: f64,
    /// When the segment ends, which is never past the end of the recording.
    pub end: f64,
    /// The text, with the space that parts it from the segment before.
    pub text: String,
    /// The words, if they were asked for. Together they make the text.
    pub words: Vec<Word>,
    /// The tokens, which together make the text.
    pub tokens: Vec<SpokenToken>,
    /// The mean log probability of its window's tokens.
    pub avg_logprob: f32,
    /// How likely the model found it that its window has no speech.
    pub no_speech_prob: f32,
    /// How many times smaller zlib makes its window's text. Above about 2.4, that text repeats itself.
    pub compression_ratio: f32,
    /// The temperature of the attempt that was kept.
    pub temperature: f32,
    /// Where its window starts.
    pub window_start: f64,
}

/// A word, with the space before it and the punctuation around it.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Word {
    /// The word's text. In a language without spaces, a character or a few.
    pub text: String,
    /// When the word starts, in seconds from the start of the recording.
    pub start: f64,
    /// When the word ends, in seconds from the start of the recording.
    pub end: f64,
    /// The mean probability of the word's tokens.
    pub probability: f32,
}

/// A token of a transcript.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct SpokenToken {
    /// The token's index in the vocabulary.
    pub id: u32,
    /// The characters that the token completes, if any.
    pub text: String,
    /// How likely the model found the token.
    pub probability: f32,
}

pub fn text(tokens: &[SpokenToken]) -> String {
    tokens.iter().map(|token| token.text.as_str()).collect()
}

/// How many times smaller zlib makes `text`. Like zlib, it takes the fixed codes where they are shorter.
pub fn compression_ratio(text: &str) -> f32 {
    let size = |strategy: CompressionStrategy| {
        let flags = create_comp_flags_from_zip_params(6, 15, strategy as i32);
        let mut size = 0;
        compress_to_output(&mut CompressorOxide::new(flags), text.as_bytes(), TDEFLFlush::Finish, |bytes| {
            size += bytes.len();
            true
        });
        size
    };
    text.len() as f32 / size(CompressionStrategy::Default).min(size(CompressionStrategy::Fixed)) as f32
}
