//! A stretch of a window's text: whether it is speech, and where its words part.

use std::ops::Range;

use crate::{
    languages::Language,
    segments::{SpokenToken, text},
};

/// A segment within its window.
#[derive(Default)]
pub struct Phrase {
    /// The positions at which the phrase is spoken.
    pub time: Range<usize>,
    /// The tokens of its text.
    pub tokens: Vec<SpokenToken>,
}

impl Phrase {
    /// Whether the phrase is neither blank, nor a note on some other sound, such as `[Music]`.
    pub fn has_speech(&self) -> bool {
        let text = text(&self.tokens);
        let enclosed = |pair: &[char; 2]| text.trim().strip_prefix(pair[0])?.strip_suffix(pair[1]);
        let is_note = [['[', ']'], ['(', ')'], ['*', '*']]
            .iter()
            .any(|pair| enclosed(pair).is_some_and(|inner| !inner.contains(pair)));
        !is_note && text.contains(char::is_alphanumeric)
    }

    /// Whether the phrase says only that nothing was said.
    pub fn is_silence(&self) -> bool {
        let text = text(&self.tokens).to_lowercase();
        let letters: String = text.chars().filter(|letter| letter.is_alphanumeric()).collect();
        let is_blank = text.chars().all(|sign| sign.is_whitespace() || sign == '.');
        is_blank || (!self.has_speech() && ["blankaudio", "silence", "noaudio", "nospeech"].contains(&&*letters))
    }

    /// The tokens of each word.
    pub(crate) fn words(&self, language: Language) -> Vec<Range<usize>> {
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
