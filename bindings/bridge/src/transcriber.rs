//! Speech to text.

use std::{
    io::Cursor,
    path::{Path, PathBuf},
};

use ingle::{Language, Recording, Segment, SpokenToken, TranscribeOptions, Transcription, Word};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Error, ErrorKind, EventKind, Stream,
    arguments::{Options, set_given},
    loading,
    stream::Sink,
    threads::with_large_stack,
    unforked::Unforked,
};

/// A speech model in memory. It stays there until its clones and streams are gone.
#[derive(Clone)]
pub struct Transcriber(Unforked<ingle::Transcriber>);

/// Sound that is to be transcribed.
pub enum Audio {
    /// A file.
    Path(PathBuf),
    /// A file's bytes.
    Bytes(Vec<u8>),
    /// One channel of samples from −1 to 1, and how many of them a second has.
    Samples(Vec<f32>, u32),
}

/// The fields of [`TranscribeOptions`].
#[derive(Deserialize)]
struct TranscribeFields {
    language: Option<String>,
    translate: Option<bool>,
    prompt: Option<String>,
    carry_prompt: Option<bool>,
    max_context: Option<usize>,
    words: Option<bool>,
    offset: Option<f64>,
    duration: Option<f64>,
    beams: Option<usize>,
    best_of: Option<usize>,
    temperature: Option<f32>,
    temperature_increment: Option<f32>,
    suppress_non_speech: Option<bool>,
    entropy_threshold: Option<f32>,
    logprob_threshold: Option<f32>,
    no_speech_threshold: Option<f32>,
}

impl TranscribeFields {
    fn options(self) -> TranscribeOptions {
        let mut options = TranscribeOptions::default();
        set_given!(options <- self: language, translate, prompt, carry_prompt, max_context, words, offset, duration);
        set_given!(options <- self: beams, best_of, temperature, temperature_increment, suppress_non_speech);
        set_given!(options <- self: entropy_threshold, logprob_threshold, no_speech_threshold);
        options
    }
}

impl Transcriber {
    /// Loads a Whisper.
    pub fn load(name: &Path, options: Value) -> Result<Self, Error> {
        let options = loading::speech_model(options)?;
        with_large_stack(|| Ok(Self(Unforked::new(ingle::Transcriber::load_with(name, &options)?))))
    }

    /// Gives the segments of a recording.
    pub fn transcribe(&self, audio: Audio, options: Value) -> Result<Stream, Error> {
        with_large_stack(|| {
            let options = Options::new(options)?.rest::<TranscribeFields>()?.options();
            let recording = match audio {
                Audio::Path(path) => Recording::open(path),
                Audio::Bytes(file) => Recording::from_reader(Cursor::new(file), "the recording"),
                Audio::Samples(samples, rate) => Recording::from_samples(finite(samples)?, rate),
            };
            let transcription = self.0.get()?.transcribe(recording?, &options)?;
            let handle = transcription.handle();
            Stream::spawn(move || handle.cancel(), |sink| relay(transcription, sink))
        })
    }
}

fn finite(samples: Vec<f32>) -> Result<Vec<f32>, Error> {
    let Some(index) = samples.iter().position(|sample| !sample.is_finite()) else { return Ok(samples) };
    Err(Error::new(ErrorKind::Input, format!("Sample {index} is {}, but must be a finite number.", samples[index])))
}

fn relay(mut transcription: Transcription, sink: &Sink) -> Result<Value, Error> {
    let mut text = String::new();
    for segment in &mut transcription {
        let segment = segment?;
        text += &segment.text;
        sink.send(EventKind::Segment, fields_of(&segment));
    }
    Ok(json!({
        "reason": if sink.is_cancelled() { "cancelled" } else { "finished" },
        "text": text.trim(),
        "language": transcription.language().map(Language::code),
        "duration": transcription.duration(),
        "warnings": transcription.warnings(),
    }))
}

fn fields_of(segment: &Segment) -> Value {
    let word =
        |word: &Word| json!({"text": word.text, "start": word.start, "end": word.end, "probability": word.probability});
    let token = |token: &SpokenToken| json!({"id": token.id, "text": token.text, "probability": token.probability});
    json!({
        "start": segment.start,
        "end": segment.end,
        "text": segment.text,
        "words": Vec::from_iter(segment.words.iter().map(word)),
        "tokens": Vec::from_iter(segment.tokens.iter().map(token)),
        "avg_logprob": segment.avg_logprob,
        "no_speech_prob": segment.no_speech_prob,
    })
}
