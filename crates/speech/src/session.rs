//! One recording on its way through a recognizer: where each window starts and ends, and the times of its text.

use crate::{
    error::Error,
    handle::TranscriptionHandle,
    languages::Language,
    loudness::Loudness,
    options::TranscribeOptions,
    phrase::Phrase,
    recognizer::{Recognition, Recognizer, WindowLimits, WindowText},
    segments::{Segment, Word, compression_ratio, text},
    units::{MARGIN, POSITION, SAMPLE_RATE, SECOND},
    window::Window,
};

/// The state of one transcription. [`Session::prepare`] and [`Session::transcribe_window`] take turns.
pub struct Session {
    recognizer: Box<dyn Recognizer>,
    options: TranscribeOptions,
    handle: TranscriptionHandle,
    /// The samples at hand: a window's worth and little more.
    samples: Vec<f32>,
    /// The index of the first of `samples` in the recording.
    start: u64,
    /// How many samples have been read in all.
    read: u64,
    window: Option<Window>,
    /// Where the last segment ended, in seconds.
    reached: f64,
}

impl Session {
    /// Starts a transcription. The `recognizer` has been given the same `options` and `handle`.
    pub fn new(recognizer: Box<dyn Recognizer>, options: &TranscribeOptions, handle: TranscriptionHandle) -> Self {
        Self {
            recognizer,
            options: options.clone(),
            handle,
            samples: Vec::new(),
            start: (options.offset * SAMPLE_RATE as f64).round() as u64,
            read: 0,
            window: None,
            reached: 0.0,
        }
    }

    /// The handle that follows and stops the transcription.
    pub fn handle(&self) -> &TranscriptionHandle {
        &self.handle
    }

    /// The language as far as it is known, with its probability.
    pub fn language(&self) -> Option<(Language, f32)> {
        self.recognizer.language()
    }

    /// Why the model may not do as the options ask.
    pub fn warning(&self) -> Option<&'static str> {
        self.recognizer.warning()
    }

    /// Reads on to the next window with any sound, and says whether there is one. It needs no model.
    pub fn prepare<E>(&mut self, audio: &mut impl Iterator<Item = Result<Vec<f32>, E>>) -> Result<bool, E> {
        let WindowLimits { positions, takes_cut_windows } = self.recognizer.limits();
        let full = positions * POSITION;
        while self.window.is_none() {
            self.fill(audio, full + 1)?;
            if self.samples.is_empty() || self.handle.is_cancelled() {
                return Ok(false);
            }
            let mut loudness = Loudness::of(&self.samples[..full.min(self.samples.len())]);
            match loudness.sound() {
                None => self.advance(positions),
                // The model is not let to begin later than this.
                Some(sound) if sound.start > SECOND => self.advance(sound.start - MARGIN),
                Some(_) => {
                    let goes_on = self.samples.len() > full;
                    let mut end = if goes_on { loudness.late_pause() } else { Some(positions) };
                    if !takes_cut_windows {
                        end = end.or_else(|| loudness.quietest(positions - positions / 4..positions, MARGIN / 2));
                    }
                    loudness.truncate(end.unwrap_or(positions));
                    let samples = self.samples.len().min(loudness.positions() * POSITION);
                    if loudness.sound().is_some() {
                        let is_last = samples == self.samples.len();
                        self.window = Some(Window { samples, is_cut: end.is_none(), is_last, loudness });
                    } else {
                        self.advance(loudness.positions());
                    }
                }
            }
        }
        Ok(true)
    }

    fn fill<E>(&mut self, audio: &mut impl Iterator<Item = Result<Vec<f32>, E>>, wanted: usize) -> Result<(), E> {
        let seconds = self.options.offset + self.options.duration.unwrap_or(f64::INFINITY);
        let end = (seconds * SAMPLE_RATE as f64).round() as u64;
        while self.samples.len() < wanted && self.read < end && !self.handle.is_cancelled() {
            let Some(chunk) = audio.next().transpose()? else { break };
            let [first, last] = [self.start, end].map(|at| at.saturating_sub(self.read).min(chunk.len() as u64));
            self.samples.extend(&chunk[first as usize..last as usize]);
            self.read += chunk.len() as u64;
        }
        Ok(())
    }

    fn advance(&mut self, positions: usize) {
        self.start += self.samples.drain(..self.samples.len().min(positions * POSITION)).len() as u64;
        self.handle.reach(self.start);
    }

    /// Detects the language in the prepared window, unless it is known.
    pub fn detect_language(&mut self) -> Result<(), Error> {
        match &self.window {
            Some(window) if self.language().is_none() => {
                self.recognizer.detect_language(&self.samples[..window.samples])
            }
            _ => Ok(()),
        }
    }

    /// Transcribes the prepared window, and moves past what is certain of it. That may be nothing yet.
    pub fn transcribe_window(&mut self) -> Result<Vec<Segment>, Error> {
        let Some(window) = self.window.take() else { return Ok(Vec::new()) };
        let window_text = match self.recognizer.recognize(&window, &self.samples[..window.samples])? {
            Recognition::Text(window_text) => window_text,
            Recognition::Retry(shorter) => {
                self.window = Some(shorter);
                return Ok(Vec::new());
            }
        };
        let end = window_text.end;
        tracing::info!(
            "Transcribed {} segments from {:.2} s to {:.2} s at temperature {:.1}.",
            window_text.phrases.len(),
            self.seconds(&window, 0),
            self.seconds(&window, end),
            window_text.temperature
        );
        let segments = self.segments(&window, window_text);
        self.advance(end);
        Ok(segments)
    }

    /// The time in the recording of a `position` in its current `window`.
    fn seconds(&self, window: &Window, position: usize) -> f64 {
        (self.start + window.samples.min(position * POSITION) as u64) as f64 / SAMPLE_RATE as f64
    }

    /// Gives a window's phrases their times in the recording, which never go back.
    fn segments(&mut self, window: &Window, window_text: WindowText) -> Vec<Segment> {
        let WindowText { phrases, token_starts, avg_logprob, no_speech_prob, temperature, .. } = window_text;
        let all: String = phrases.iter().map(|phrase| text(&phrase.tokens)).collect();
        let compression_ratio = compression_ratio(all.trim());
        let mut token_starts = &token_starts[..];
        let mut segments = Vec::new();
        for phrase in phrases {
            let mut words = Vec::new();
            if !token_starts.is_empty() {
                words = self.words(window, &phrase, token_starts);
                token_starts = &token_starts[phrase.tokens.len()..];
            }
            let Phrase { time, tokens } = phrase;
            let start = words.first().map_or(self.seconds(window, time.start), |word| word.start).max(self.reached);
            self.reached = words.last().map_or(self.seconds(window, time.end), |word| word.end).max(start);
            segments.push(Segment {
                start,
                end: self.reached,
                text: text(&tokens),
                words,
                tokens,
                avg_logprob,
                no_speech_prob,
                compression_ratio,
                temperature,
                window_start: self.seconds(window, 0),
            });
        }
        segments
    }

    /// The words of a phrase whose tokens start at `token_starts`.
    fn words(&self, window: &Window, phrase: &Phrase, token_starts: &[usize]) -> Vec<Word> {
        let written = match self.language() {
            Some((language, _)) if !self.options.translate => language,
            _ => Language::ENGLISH,
        };
        let mut words = Vec::new();
        for range in phrase.words(written) {
            let tokens = &phrase.tokens[range.clone()];
            // Punctuation takes up the pause after a word.
            let sounding = tokens.iter().rposition(|token| token.text.contains(char::is_alphanumeric));
            let end = sounding.map_or(range.end, |last| range.start + last + 1);
            let time = window.loudness.trimmed(token_starts[range.start]..token_starts[end]);
            words.push(Word {
                text: text(tokens),
                start: self.seconds(window, time.start).max(self.reached),
                end: self.seconds(window, time.end).max(self.reached),
                probability: tokens.iter().map(|token| token.probability).sum::<f32>() / tokens.len() as f32,
            });
        }
        words
    }
}
