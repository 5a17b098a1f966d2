//! One recording on its way through the model: where each window starts and ends, and what is kept of its text.

use std::{ops::Range, sync::Arc};

use ingle_text::{EncodeOptions, Token};

use super::{
    Error, Language, Segment, SpeechModel, TranscribeOptions, TranscriptionHandle, Vocabulary, Word,
    logits_processor::TimestampProcessor,
    loudness::Loudness,
    search::{Hypothesis, Search},
    segments::{Phrase, compression_ratio, split, text},
    units::{POSITION, SAMPLE_RATE, SECOND},
};
use crate::sampler::softmax::{exp, log_sum_exp};

/// From this temperature on, the earlier text is left out, as it may be what misleads the model.
const PROMPT_RESET_TEMPERATURE: f32 = 0.5;
/// The silence that is left before a window's first sound, and how far a timestamp may be moved to a quieter place.
const MARGIN: usize = SECOND / 5;
/// This many loud positions after a window's last segment are speech that the model passed over.
const MISSED_SPEECH: usize = 4 * SECOND / 5;
/// A shorter window is not halved, since no speech is that fast.
const DIVISIBLE: usize = 4 * SECOND;

/// The start of the samples at hand, which the model transcribes next.
struct Window {
    samples: usize,
    loudness: Loudness,
    /// Whether it may end within a word. Otherwise it ends in a pause, or with the recording.
    is_cut: bool,
    /// The encoder's output, once it has run.
    states: Option<Vec<f32>>,
}

impl Window {
    /// The window's start, up to the quietest place near its middle.
    fn halved(&self) -> Option<Self> {
        let length = self.loudness.positions();
        if length < DIVISIBLE {
            return None;
        }
        let end = self.loudness.quietest(length * 3 / 8..length * 5 / 8, MARGIN / 2)?;
        let mut loudness = self.loudness.clone();
        loudness.truncate(end);
        Some(Self { samples: end * POSITION, loudness, is_cut: false, states: None })
    }
}

/// The attempt that was kept.
struct Attempt {
    found: Hypothesis,
    temperature: f32,
    no_speech: f32,
}

/// The state of one transcription. [`Session::prepare`] and [`Session::transcribe_window`] take turns.
pub struct Session {
    vocabulary: Arc<Vocabulary>,
    options: TranscribeOptions,
    handle: TranscriptionHandle,
    suppressed: Vec<Token>,
    /// The samples at hand: a window's worth and little more.
    samples: Vec<f32>,
    /// The index of the first of `samples` in the recording.
    start: u64,
    /// How many samples have been read in all.
    read: u64,
    window: Option<Window>,
    language: Option<(Language, f32)>,
    /// A language that was detected without any speech is detected again.
    is_language_settled: bool,
    /// The prompt that comes before every window.
    carried: Vec<Token>,
    /// The latest text, on which the next window is conditioned.
    history: Vec<Token>,
    /// Where the last segment ended, in seconds.
    reached: f64,
}

impl Session {
    /// Starts a transcription, and refuses options that the model cannot follow.
    pub fn new(vocabulary: Arc<Vocabulary>, options: &TranscribeOptions) -> Result<Self, Error> {
        let language = vocabulary.check(options)?;
        let prompt = match options.prompt.trim() {
            "" => Vec::new(),
            prompt => vocabulary.tokenizer.encode(&format!(" {prompt}"), EncodeOptions::default()),
        };
        let prompt = prompt.into_iter().filter(|&token| token < vocabulary.end).collect();
        let (carried, history) = if options.carry_prompt { (prompt, Vec::new()) } else { (Vec::new(), prompt) };
        Ok(Self {
            suppressed: if options.suppress_non_speech { vocabulary.non_speech_tokens() } else { Vec::new() },
            vocabulary,
            options: options.clone(),
            handle: TranscriptionHandle::default(),
            samples: Vec::new(),
            start: (options.offset * SAMPLE_RATE as f64).round() as u64,
            read: 0,
            window: None,
            language: language.map(|language| (language, 1.0)),
            is_language_settled: language.is_some(),
            carried,
            history,
            reached: 0.0,
        })
    }

    /// The handle that follows and stops the transcription.
    pub fn handle(&self) -> &TranscriptionHandle {
        &self.handle
    }

    /// The language as far as it is known, with its probability.
    pub fn language(&self) -> Option<(Language, f32)> {
        self.language
    }

    /// Why the model may not do as the options ask.
    pub fn warning(&self) -> Option<&'static str> {
        if !self.options.translate || self.vocabulary.translates {
            return None;
        }
        Some(
            "Turbo and distilled models were not trained to translate, so the text may stay in its own language. \
             Take large-v3, or a model from tiny to medium.",
        )
    }

    /// Reads on to the next window with any sound, and says whether there is one. It needs no model.
    pub fn prepare<E>(&mut self, audio: &mut impl Iterator<Item = Result<Vec<f32>, E>>) -> Result<bool, E> {
        let positions = self.vocabulary.positions;
        let full = self.vocabulary.positions * POSITION;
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
                    if !self.vocabulary.has_timestamps {
                        end = end.or_else(|| loudness.quietest(positions - positions / 4..positions, MARGIN / 2));
                    }
                    loudness.truncate(end.unwrap_or(positions));
                    let samples = self.samples.len().min(loudness.positions() * POSITION);
                    if loudness.sound().is_some() {
                        self.window = Some(Window { samples, loudness, is_cut: end.is_none(), states: None });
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

    /// Detects the language in the prepared window, unless it is known. The window is not encoded again.
    pub fn detect(&mut self, model: &mut dyn SpeechModel) -> Result<(), Error> {
        if self.language.is_none() { self.attend(model, false) } else { Ok(()) }
    }

    /// Encodes the prepared window for cross-attention, and detects the language if that is not settled.
    fn attend(&mut self, model: &mut dyn SpeechModel, aligning: bool) -> Result<(), Error> {
        let Some(Window { samples, states, .. }) = &mut self.window else { return Ok(()) };
        let states = match states {
            Some(states) => states,
            None => states.insert(model.encode(&self.samples[..*samples], &self.handle)?),
        };
        model.attend(states, aligning)?;
        if !self.is_language_settled {
            let first = self.vocabulary.language(Language(0)) as usize;
            model.predict(&[self.vocabulary.start()], &[&[]], &mut |_, row| {
                let logits = &row[first..][..self.vocabulary.languages];
                let best = (0..logits.len()).rev().max_by(|&left, &right| logits[left].total_cmp(&logits[right]));
                self.language = best.map(|best| (Language(best), exp(logits[best] - log_sum_exp(logits))));
            })?;
        }
        Ok(())
    }

    /// Transcribes the prepared window, and moves past what is certain of it. That may be nothing yet.
    pub fn transcribe_window(&mut self, model: &mut dyn SpeechModel) -> Result<Vec<Segment>, Error> {
        self.attend(model, self.options.words)?;
        let Some(window) = self.window.take() else { return Ok(Vec::new()) };
        let attempt = self.attempts(model, &window)?;
        if self.overflows(&attempt.found)
            && let Some(half) = window.halved()
        {
            self.window = Some(half);
            return Ok(Vec::new());
        }
        let (mut phrases, next) = self.settle(&attempt, &window);
        phrases.retain(|phrase| !phrase.is_silence());
        self.is_language_settled |= phrases.iter().any(Phrase::has_speech);
        self.remember(&attempt, &phrases);

        let seconds =
            |position: usize| (self.start + window.samples.min(position * POSITION) as u64) as f64 / SAMPLE_RATE as f64;
        let mut words = self.words(model, &phrases, &window.loudness, next, &seconds)?.into_iter();
        let all: String = phrases.iter().map(|phrase| text(&phrase.tokens)).collect();
        let compression_ratio = compression_ratio(all.trim());
        let mut segments = Vec::new();
        for Phrase { time, tokens } in phrases {
            let mut words = words.next().unwrap_or_default();
            for word in &mut words {
                word.start = word.start.max(self.reached);
                word.end = word.end.max(self.reached);
            }
            let start = words.first().map_or(seconds(time.start), |word| word.start).max(self.reached);
            self.reached = words.last().map_or(seconds(time.end), |word| word.end).max(start);
            segments.push(Segment {
                start,
                end: self.reached,
                text: text(&tokens),
                words,
                tokens,
                avg_logprob: attempt.found.mean_logprob(),
                no_speech_prob: attempt.no_speech,
                compression_ratio,
                temperature: attempt.temperature,
                window_start: seconds(0),
            });
        }
        let count = segments.len();
        let from = seconds(0);
        let to = seconds(next);
        tracing::info!(
            "Transcribed {count} segments from {from:.2} s to {to:.2} s at temperature {:.1}.",
            attempt.temperature
        );
        self.advance(next);
        Ok(segments)
    }

    /// The start-of-transcript sequence: the start token, then the language and the task.
    fn sot_sequence(&self) -> Vec<Token> {
        let vocabulary = &self.vocabulary;
        let mut tokens = vec![self.vocabulary.start()];
        if vocabulary.is_multilingual()
            && let Some((language, _)) = self.language
        {
            tokens.extend([vocabulary.language(language), vocabulary.task(self.options.translate)]);
        }
        tokens
    }

    /// The text before the window, as far as the context allows.
    fn earlier(&self, window: &Window) -> Vec<Token> {
        let budget = (self.vocabulary.context / 2 - 1).min(self.options.max_context.unwrap_or(usize::MAX));
        let carried = &self.carried[self.carried.len().saturating_sub(budget)..];
        // After a long text, the model tends to fill a short last window with more of the same.
        let is_stub = self.reached > 0.0 && window.samples == self.samples.len() && window.samples < 5 * SAMPLE_RATE;
        let budget = if is_stub { 0 } else { budget - carried.len() };
        let history = &self.history[self.history.len().saturating_sub(budget)..];
        let is_empty = carried.is_empty() && history.is_empty();
        if is_empty { Vec::new() } else { [&[self.vocabulary.previous()], carried, history].concat() }
    }

    /// Temperature fallback: tries each until the text neither repeats itself nor is unsure, or else keeps the best.
    fn attempts(&self, model: &mut dyn SpeechModel, window: &Window) -> Result<Attempt, Error> {
        let vocabulary = &*self.vocabulary;
        let options = &self.options;
        let earlier = self.earlier(window);
        let mut no_speech = 0.0;
        model.predict(&[&earlier[..], &[vocabulary.start()]].concat(), &[&[]], &mut |_, row| {
            no_speech = exp(row[vocabulary.no_speech() as usize] - log_sum_exp(row));
        })?;
        // The model is sure of the words that it makes up for a loud hiss, so a slighter doubt is enough there.
        if window.loudness.steady().is_some() && no_speech > options.no_speech_threshold / 2.0 {
            return Ok(Attempt { found: Hypothesis::default(), temperature: options.temperature, no_speech });
        }
        let sound = if window.is_cut { None } else { window.loudness.sound() };
        let last = sound.map(|sound| sound.end.saturating_sub(MARGIN / 2));
        let processor = &TimestampProcessor { vocabulary, suppressed: &self.suppressed, last };
        let mut best: Option<Attempt> = None;
        for temperature in options.temperatures() {
            let is_conditioned = temperature < PROMPT_RESET_TEMPERATURE || best.is_none();
            let mut prompt = [if is_conditioned { &earlier[..] } else { &[] }, &self.sot_sequence()].concat();
            if !vocabulary.has_timestamps {
                prompt.push(vocabulary.no_timestamps());
            }
            let found = Search { processor, options, handle: &self.handle, prompt: &prompt, temperature }.run(model)?;
            let is_sure = found.mean_logprob() >= options.logprob_threshold;
            if !is_sure && no_speech > options.no_speech_threshold {
                return Ok(Attempt { found: Hypothesis::default(), temperature, no_speech });
            } else if is_sure && !found.repeats {
                return Ok(Attempt { found, temperature, no_speech });
            } else if best.as_ref().is_none_or(|best| found.is_better_than(&best.found)) {
                best = Some(Attempt { found, temperature, no_speech });
            }
        }
        Ok(best.expect("there is a first temperature"))
    }

    /// Whether the token budget ran out within the first phrase, so that no timestamp tells how far it got.
    fn overflows(&self, found: &Hypothesis) -> bool {
        let (closed, open) = split(found, &self.vocabulary);
        !found.has_ended && !found.repeats && closed.is_empty() && open.is_some()
    }

    /// The phrases to keep, and where the next window starts: at the first sound that they may not cover.
    fn settle(&self, Attempt { found, .. }: &Attempt, window: &Window) -> (Vec<Phrase>, usize) {
        let Window { loudness, is_cut, .. } = window;
        let length = window.loudness.positions();
        let (mut phrases, open) = split(found, &self.vocabulary);
        let is_open = open.is_some();
        let dropped = match open {
            Some(open) if !open.tokens.is_empty() && (phrases.is_empty() || (found.has_ended && !is_cut)) => {
                let end = loudness.sound().map_or(length, |sound| sound.end);
                phrases.push(Phrase { time: open.time.start..end, ..open });
                return (phrases, length);
            }
            // The edge may have taken the end of its last word.
            None if *is_cut && phrases.len() > 1 => phrases.pop_if(|last| last.time.end + SECOND > length),
            open => open,
        };
        let has_speech = phrases.iter().any(Phrase::has_speech);
        let is_unfinished = !found.has_ended || dropped.is_some_and(|rest| rest.tokens.is_empty() || rest.has_speech());
        // A word may have begun at the edge.
        let latest = if *is_cut && !has_speech { length - length / 16 } else { length };
        // A note often ends long before its music does, and going on from each would decode that many times over.
        let end = phrases.last().map(|last| last.time.end);
        let Some(end) = end.filter(|&end| has_speech || is_unfinished || 2 * end >= length) else {
            return (phrases, latest);
        };
        if !is_cut && loudness.speech_from(end) < if is_open { MARGIN } else { MISSED_SPEECH } {
            return (phrases, length);
        }
        let next = loudness.quietest(end.saturating_sub(MARGIN)..end + MARGIN + 1, 3).unwrap_or(length);
        (phrases, next.min(latest).max(MARGIN))
    }

    /// Keeps the text for the next window, unless it is doubtful.
    fn remember(&mut self, attempt: &Attempt, phrases: &[Phrase]) {
        let has_timestamps = self.vocabulary.has_timestamps;
        let stamp = |time: usize| (self.vocabulary.timestamps().start + time) as Token;
        for Phrase { time, tokens } in phrases.iter().filter(|phrase| phrase.has_speech()) {
            if has_timestamps {
                self.history.push(stamp(time.start));
            }
            self.history.extend(tokens.iter().map(|token| token.id));
            if has_timestamps {
                self.history.push(stamp(time.end));
            }
        }
        let is_doubtful =
            attempt.found.repeats || attempt.temperature > PROMPT_RESET_TEMPERATURE.max(self.options.temperature);
        let kept = if is_doubtful { 0 } else { self.vocabulary.context };
        self.history.drain(..self.history.len().saturating_sub(kept));
    }

    /// Each phrase's words, if they are wanted. All lie before the position `end`.
    fn words(
        &self,
        model: &mut dyn SpeechModel,
        phrases: &[Phrase],
        loudness: &Loudness,
        end: usize,
        seconds: &dyn Fn(usize) -> f64,
    ) -> Result<Vec<Vec<Word>>, Error> {
        if !self.options.words || phrases.is_empty() {
            return Ok(Vec::new());
        }
        let spoken: Vec<_> = phrases.iter().flat_map(|phrase| &phrase.tokens).map(|token| token.id).collect();
        let tokens = [&self.sot_sequence()[..], &[self.vocabulary.no_timestamps()], &spoken].concat();
        let starts = model.align(&tokens, spoken.len() + 1, end.min(loudness.positions()))?;
        let written = match self.language {
            Some((language, _)) if !self.options.translate => language,
            _ => Language::ENGLISH,
        };
        let mut starts = &starts[..];
        let words = |phrase: &Phrase| {
            let word = |range: Range<usize>| {
                let tokens = &phrase.tokens[range.clone()];
                // Punctuation takes up the pause after a word.
                let sounding = tokens.iter().rposition(|token| token.text.contains(char::is_alphanumeric));
                let end = sounding.map_or(range.end, |last| range.start + last + 1);
                let time = loudness.trimmed(starts[range.start]..starts[end]);
                let probability = tokens.iter().map(|token| token.probability).sum::<f32>() / tokens.len() as f32;
                Word { text: text(tokens), start: seconds(time.start), end: seconds(time.end), probability }
            };
            let words = phrase.words(written).into_iter().map(word).collect();
            starts = &starts[phrase.tokens.len()..];
            words
        };
        Ok(phrases.iter().map(words).collect())
    }
}
