//! Cuts a window's tokens into segments at its timestamps, and segments into words.

use std::ops::Range;

use ingle_text::TextStream;
use miniz_oxide::deflate::core::{
    CompressionStrategy, CompressorOxide, TDEFLFlush, compress_to_output, create_comp_flags_from_zip_params,
};

use super::{Language, Vocabulary, search::Hypothesis};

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

/// A segment within its window.
#[derive(Default)]
pub struct Phrase {
    pub time: Range<usize>,
    pub tokens: Vec<SpokenToken>,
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

/// The phrases that a timestamp closes, and the one that was opened after them, which may have no tokens yet.
pub fn split(found: &Hypothesis, vocabulary: &Vocabulary) -> (Vec<Phrase>, Option<Phrase>) {
    let mut closed = Vec::new();
    let mut open = None::<Phrase>;
    let mut stream = TextStream::default();
    for (&id, &logprob) in found.tokens.iter().zip(&found.logprobs).filter(|(id, _)| **id != vocabulary.end) {
        match (vocabulary.time(id), &mut open) {
            (None, open) => {
                let text = stream.push(vocabulary.tokenizer.piece(id));
                let probability = libm::expf(logprob);
                open.get_or_insert_default().tokens.push(SpokenToken { id, text, probability });
            }
            // A timestamp within a character counts for nothing.
            (Some(_), _) if !stream.clone().finish().is_empty() => {}
            (Some(time), Some(phrase)) => {
                phrase.time.end = time;
                closed.extend(open.take());
            }
            (Some(time), None) => open = Some(Phrase { time: time..time, tokens: Vec::new() }),
        }
    }
    (closed, open)
}

impl Phrase {
    /// Whether it is neither blank, nor a note on some other sound, such as `[Music]`.
    pub fn has_speech(&self) -> bool {
        let text = text(&self.tokens);
        let enclosed = |pair: &[char; 2]| text.trim().strip_prefix(pair[0])?.strip_suffix(pair[1]);
        let is_note = [['[', ']'], ['(', ')'], ['*', '*']]
            .iter()
            .any(|pair| enclosed(pair).is_some_and(|inner| !inner.contains(pair)));
        !is_note && text.contains(char::is_alphanumeric)
    }

    /// Whether it says only that nothing was said.
    pub fn is_silence(&self) -> bool {
        let text = text(&self.tokens).to_lowercase();
        let letters: String = text.chars().filter(|letter| letter.is_alphanumeric()).collect();
        let is_blank = text.chars().all(|sign| sign.is_whitespace() || sign == '.');
        is_blank || (!self.has_speech() && ["blankaudio", "silence", "noaudio", "nospeech"].contains(&&*letters))
    }

    /// The tokens of each word.
    pub fn words(&self, language: Language) -> Vec<Range<usize>> {
        let mut words = Vec::<Range<usize>>::new();
        let mut start = 0;
        let mut has_letters = false;
        // A token that completes no character goes with those after it.
        for (index, token) in self.tokens.iter().enumerate().filter(|(_, token)| !token.text.is_empty()) {
            let is_letters = token.text.contains(char::is_alphanumeric);
            let continues_latin = || {
                let is_latin = |letter: char| letter.is_ascii_alphanumeric();
                token.text.starts_with(is_latin) && self.tokens[start - 1].text.ends_with(is_latin)
            };
            let parts = || token.text.starts_with(' ') || (!language.has_spaces() && is_letters && !continues_latin());
            match words.last_mut() {
                Some(word) if !(has_letters && parts()) => {
                    word.end = index + 1;
                    has_letters = has_letters || is_letters;
                }
                _ => {
                    words.push(start..index + 1);
                    has_letters = is_letters;
                }
            }
            start = index + 1;
        }
        words
    }
}
