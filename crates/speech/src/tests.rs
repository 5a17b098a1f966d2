//! Sessions, with a recognizer that has no decoder, on recordings in which each word is a tone whose height is a letter.

use std::{convert::Infallible, ops::Range};

use crate::{units::POSITION, *};

/// A word of one letter, at some positions.
pub type Spoken = (u8, Range<usize>);

/// So many positions of a `background` level, with words in it.
pub fn recording(positions: usize, background: f32, words: &[Spoken]) -> Vec<f32> {
    let mut levels = vec![background; positions];
    words.iter().for_each(|(letter, time)| levels[time.clone()].fill(f32::from(*letter) / 256.0));
    levels.into_iter().flat_map(|level| [level, -level].repeat(POSITION / 2)).collect()
}

/// Words of 20 positions, one every `period`.
pub fn speech(count: usize, period: usize) -> Vec<Spoken> {
    (0..count).map(|index| (b'a' + (index * 7 % 26) as u8, index * period + 3..index * period + 23)).collect()
}

/// The words in a recording that has these `levels` at its positions.
pub fn words_in(levels: impl Iterator<Item = f32>) -> Vec<Spoken> {
    let levels = Vec::from_iter(levels);
    let mut end = 0;
    let runs = levels.chunk_by(|left, right| left == right).map(|run| {
        end += run.len();
        ((run[0] * 256.0) as u8, end - run.len()..end)
    });
    runs.filter(|(letter, _)| letter.is_ascii_alphabetic()).collect()
}

pub fn chunks(samples: &[f32]) -> impl Iterator<Item = Result<Vec<f32>, Infallible>> {
    samples.chunks(7001).map(|chunk| Ok(chunk.to_vec()))
}

pub fn run(mut session: Session, samples: &[f32]) -> Vec<Segment> {
    let mut audio = chunks(samples);
    let mut segments = Vec::new();
    while session.prepare(&mut audio).unwrap() {
        segments.extend(session.transcribe_window().unwrap());
    }
    segments
}

fn token(text: &str) -> SpokenToken {
    SpokenToken { text: text.into(), ..SpokenToken::default() }
}

/// Writes phrases of four words. Each word is a space and a letter, and takes up the pause before it.
struct ToneRecognizer;

impl Recognizer for ToneRecognizer {
    fn limits(&self) -> WindowLimits {
        WindowLimits { positions: 1000, takes_cut_windows: false }
    }

    fn language(&self) -> Option<(Language, f32)> {
        Some((Language::ENGLISH, 1.0))
    }

    fn detect_language(&mut self, _: &[f32]) -> Result<(), Error> {
        unreachable!("the language is known")
    }

    fn recognize(&mut self, window: &Window, samples: &[f32]) -> Result<Recognition, Error> {
        let words = words_in(samples.iter().copied().step_by(POSITION));
        let tokens = |&(letter, _): &Spoken| [token(" "), token(&char::from(letter).to_string())];
        let phrase = |words: &[Spoken]| Phrase { time: 0..1, tokens: words.iter().flat_map(tokens).collect() };
        let starts = words.iter().flat_map(|(_, time)| [time.start, time.end]);
        Ok(Recognition::Text(WindowText {
            phrases: words.chunks(4).map(phrase).collect(),
            end: window.positions(),
            token_starts: [0].into_iter().chain(starts).collect(),
            ..WindowText::default()
        }))
    }
}

#[test]
fn words_have_their_own_times_in_every_window() {
    let words = speech(70, 41);
    let session = Session::new(Box::new(ToneRecognizer), &TranscribeOptions::default(), TranscriptionHandle::default());
    let segments = run(session, &recording(2900, 0.001, &words));
    let found: Vec<_> = segments.iter().flat_map(|segment| &segment.words).collect();
    let times = |word: &&Word| {
        (word.text.as_bytes()[1], (word.start * 50.0).round() as usize..(word.end * 50.0).round() as usize)
    };
    assert_eq!(found.iter().map(times).collect::<Vec<_>>(), words);
    assert_eq!((segments[1].start, segments[1].end), (found[4].start, found[7].end));
}

#[test]
fn words_keep_their_punctuation_and_whole_characters() {
    let words = |language: &str, texts: &[&str]| {
        let phrase = Phrase { time: 0..1, tokens: texts.iter().copied().map(token).collect() };
        let ranges = phrase.words(Language::named(language).unwrap());
        ranges.into_iter().map(|range| segments::text(&phrase.tokens[range])).collect::<Vec<_>>()
    };
    assert_eq!(words("en", &[" \"", "I", "'m", " Al", "ex", ".\"", " -", " Hi"]), [" \"I'm", " Alex.\"", " - Hi"]);
    assert_eq!(words("ja", &["「", "", "日", "本", "」", "G", "PU", "です", "。"]), ["「日", "本」", "GPU", "です。"]);
}
