//! Whisper at work on one recording: its language, its prompts, and the temperature fallback.

use std::sync::Arc;

use ingle_engine::{
    EncoderInput,
    sampler::softmax::{exp, log_sum_exp},
};
use ingle_models::ports;
use ingle_text::{EncodeOptions, Token};

use super::{
    alignment::Alignment,
    edges::{Settled, settle},
    hypothesis::Hypothesis,
    logits_processor::TimestampProcessor,
    model::Whisper,
    requests::WindowRequests,
    vocabulary::Vocabulary,
};
use crate::{
    Error, Language, Phrase, Recognition, Recognizer, Session, TranscribeOptions, TranscriptionHandle, Window,
    WindowLimits, WindowText,
    units::{MARGIN, SAMPLE_RATE},
};

/// From this temperature on, the earlier text is left out, as it may be what misleads the model.
const PROMPT_RESET_TEMPERATURE: f32 = 0.5;

/// The attempt that was kept.
struct Attempt {
    hypothesis: Hypothesis,
    temperature: f32,
    no_speech_prob: f32,
}

struct WhisperRecognizer {
    model: Arc<Whisper>,
    vocabulary: Arc<Vocabulary>,
    options: TranscribeOptions,
    handle: TranscriptionHandle,
    suppressed: Arc<[Token]>,
    language: Option<(Language, f32)>,
    /// A language that was detected without any speech is detected again.
    is_language_settled: bool,
    /// The next window's input, if its language was detected in advance. The engine may still have it encoded.
    next_input: Option<Arc<EncoderInput>>,
    /// The prompt that comes before every window.
    carried: Vec<Token>,
    /// The latest text, on which the next window is conditioned.
    history: Vec<Token>,
    /// Whether any window has had a phrase.
    has_text: bool,
}

impl Whisper {
    /// Starts a transcription, and refuses options that the model cannot follow.
    pub fn start(self: &Arc<Self>, options: &TranscribeOptions) -> Result<Session, Error> {
        let language = self.check(options)?;
        let vocabulary = self.vocabulary.clone();
        let mut prompt = match options.prompt.trim() {
            "" => Vec::new(),
            prompt => vocabulary.tokenizer.encode(&format!(" {prompt}"), EncodeOptions::default()),
        };
        prompt.retain(|&token| token < vocabulary.end);
        let (carried, history) = if options.carry_prompt { (prompt, Vec::new()) } else { (Vec::new(), prompt) };
        let handle = TranscriptionHandle::default();
        let recognizer = WhisperRecognizer {
            model: self.clone(),
            suppressed: if options.suppress_non_speech { vocabulary.non_speech_tokens() } else { Vec::new() }.into(),
            vocabulary,
            options: options.clone(),
            handle: handle.clone(),
            language: language.map(|language| (language, 1.0)),
            is_language_settled: language.is_some(),
            next_input: None,
            carried,
            history,
            has_text: false,
        };
        Ok(Session::new(Box::new(recognizer), options, handle))
    }
}

impl Recognizer for WhisperRecognizer {
    fn limits(&self) -> WindowLimits {
        WindowLimits { positions: self.vocabulary.positions, takes_cut_windows: self.vocabulary.has_timestamps }
    }

    fn warning(&self) -> Option<&'static str> {
        if !self.options.translate || self.vocabulary.translates {
            return None;
        }
        Some(
            "Turbo and distilled models were not trained to translate, so the text may stay in its own language. \
             Take large-v3, or a model from tiny to medium.",
        )
    }

    fn language(&self) -> Option<(Language, f32)> {
        self.language
    }

    fn detect_language(&mut self, samples: &[f32]) -> Result<(), Error> {
        let input = self.model.encoder_input(samples, self.options.words);
        self.next_input = Some(input.clone());
        let requests = WindowRequests { engine: &self.model.engine, input, handle: &self.handle };
        self.language = self.likeliest_language(&requests)?;
        Ok(())
    }

    fn recognize(&mut self, window: &Window, samples: &[f32]) -> Result<Recognition, Error> {
        let model = self.model.clone();
        let handle = self.handle.clone();
        let detected = self.next_input.take();
        let detects = !self.is_language_settled && detected.is_none();
        let input = detected.unwrap_or_else(|| model.encoder_input(samples, self.options.words));
        let requests = WindowRequests { engine: &model.engine, input, handle: &handle };
        if detects {
            self.language = self.likeliest_language(&requests)?;
        }
        let attempt = self.decode_with_fallback(&requests, window)?;
        if attempt.hypothesis.overflows(&self.vocabulary)
            && let Some(half) = window.halved()
        {
            return Ok(Recognition::Retry(half));
        }
        let Settled { mut phrases, end } = settle(&attempt.hypothesis, window, &self.vocabulary);
        phrases.retain(|phrase| !phrase.is_silence());
        self.is_language_settled |= phrases.iter().any(Phrase::has_speech);
        self.remember(&attempt, &phrases);
        let mut token_starts = Vec::new();
        if self.options.words && !phrases.is_empty() {
            token_starts = self.align(requests, &phrases, end.min(window.positions()))?;
        }
        let Attempt { hypothesis, temperature, no_speech_prob } = attempt;
        let avg_logprob = hypothesis.mean_logprob();
        Ok(Recognition::Text(WindowText { phrases, end, token_starts, avg_logprob, no_speech_prob, temperature }))
    }
}

impl WhisperRecognizer {
    /// The window's likeliest language, with its probability among the languages.
    fn likeliest_language(&self, requests: &WindowRequests) -> Result<Option<(Language, f32)>, Error> {
        let row = requests.logits(&[self.vocabulary.start()])?;
        let logits = &row[self.vocabulary.language(Language(0)) as usize..][..self.vocabulary.languages];
        let best = (0..logits.len()).rev().max_by(|&left, &right| logits[left].total_cmp(&logits[right]));
        Ok(best.map(|best| (Language(best), exp(logits[best] - log_sum_exp(logits)))))
    }

    /// The start-of-transcript sequence: the start token, then the language and the task.
    fn sot_sequence(&self) -> Vec<Token> {
        let vocabulary = &self.vocabulary;
        let mut tokens = vec![vocabulary.start()];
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
        let is_stub = self.has_text && window.is_last && window.samples < 5 * SAMPLE_RATE;
        let budget = if is_stub { 0 } else { budget - carried.len() };
        let history = &self.history[self.history.len().saturating_sub(budget)..];
        let is_empty = carried.is_empty() && history.is_empty();
        if is_empty { Vec::new() } else { [&[self.vocabulary.previous()], carried, history].concat() }
    }

    /// Temperature fallback: tries each until the text neither repeats itself nor is unsure, or else keeps the best.
    fn decode_with_fallback(&self, requests: &WindowRequests, window: &Window) -> Result<Attempt, Error> {
        let vocabulary = &self.vocabulary;
        let options = &self.options;
        let earlier = self.earlier(window);
        let logits = requests.logits(&[&earlier[..], &[vocabulary.start()]].concat())?;
        let no_speech_prob = exp(logits[vocabulary.no_speech() as usize] - log_sum_exp(&logits));
        let nothing = |temperature| Attempt { hypothesis: Hypothesis::default(), temperature, no_speech_prob };
        // The model is sure of the words that it makes up for a loud hiss, so a slighter doubt is enough there.
        if window.loudness.steady().is_some() && no_speech_prob > options.no_speech_threshold / 2.0 {
            return Ok(nothing(options.temperature));
        }
        let sound = if window.is_cut { None } else { window.loudness.sound() };
        let sound_end = sound.map(|sound| sound.end.saturating_sub(MARGIN / 2));
        let mut best: Option<Attempt> = None;
        for temperature in options.temperatures() {
            let is_conditioned = temperature < PROMPT_RESET_TEMPERATURE || best.is_none();
            let mut prompt = [if is_conditioned { &earlier[..] } else { &[] }, &self.sot_sequence()].concat();
            if !vocabulary.has_timestamps {
                prompt.push(vocabulary.no_timestamps());
            }
            let processor = TimestampProcessor {
                vocabulary: vocabulary.clone(),
                suppressed: self.suppressed.clone(),
                prompt_tokens: prompt.len(),
                sound_end,
                entropy_threshold: options.entropy_threshold,
            };
            let hypothesis = requests.decode(&prompt, &processor, temperature, options)?;
            let is_sure = hypothesis.mean_logprob() >= options.logprob_threshold;
            if !is_sure && no_speech_prob > options.no_speech_threshold {
                return Ok(nothing(temperature));
            } else if is_sure && !hypothesis.repeats {
                return Ok(Attempt { hypothesis, temperature, no_speech_prob });
            } else if best.as_ref().is_none_or(|best| hypothesis.is_better_than(&best.hypothesis)) {
                best = Some(Attempt { hypothesis, temperature, no_speech_prob });
            }
        }
        Ok(best.expect("there is a first temperature"))
    }

    /// Keeps the text for the next window, unless it is doubtful.
    fn remember(&mut self, attempt: &Attempt, phrases: &[Phrase]) {
        self.has_text |= !phrases.is_empty();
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
        let is_hot = attempt.temperature > PROMPT_RESET_TEMPERATURE.max(self.options.temperature);
        let kept = if attempt.hypothesis.repeats || is_hot { 0 } else { self.vocabulary.context };
        self.history.drain(..self.history.len().saturating_sub(kept));
    }

    /// Where each token of `phrases` starts, and then where the last ends, among the window's first `positions`.
    fn align(&self, requests: WindowRequests, phrases: &[Phrase], positions: usize) -> Result<Vec<usize>, Error> {
        let mut tokens = self.sot_sequence();
        // Each token's query attends to the sound of the token after it.
        let first_row = tokens.len();
        tokens.push(self.vocabulary.no_timestamps());
        tokens.extend(phrases.iter().flat_map(|phrase| &phrase.tokens).map(|token| token.id));
        let mut alignment = Alignment::new(tokens.len() - first_row, positions);
        let layers = self.model.alignment_layers();
        let trace = requests.trace(tokens, layers.iter().copied().map(ports::cross_queries).collect())?;
        // Another window may have the cross-attention pages during the work on this thread.
        drop(requests);

        let width = self.model.sizes.width;
        let head_size = width / self.model.sizes.text_heads;
        for ((&layer, queries), keys) in layers.iter().zip(&trace.decoder_outputs).zip(&*trace.encoder_outputs) {
            for head in self.model.alignment_heads.iter().filter(|head| head.layer == layer) {
                let columns = head.head * head_size..(head.head + 1) * head_size;
                let column = |column: usize| keys[column..].iter().step_by(width).take(positions).copied();
                let transposed_keys = Vec::from_iter(columns.clone().flat_map(column));
                alignment.add(queries.chunks(width).skip(first_row).map(|row| &row[columns.clone()]), &transposed_keys);
            }
        }
        Ok(alignment.starts())
    }
}
