//! What a form asks for. Every route takes both OpenAI's fields and whisper.cpp's.

use ingle::TranscribeOptions;

use super::{Route, form::Fields};
use crate::ApiError;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Json,
    Verbose,
    Text,
    Srt,
    Vtt,
}

/// A transcription request, checked and with its defaults filled in.
pub struct Order {
    pub route: Route,
    pub options: TranscribeOptions,
    pub format: Format,
    pub stream: bool,
    /// Whether to list each word with its times.
    pub words: bool,
    /// Whether to list each token with its log probability.
    pub logprobs: bool,
    /// Only the language is wanted.
    pub language_only: bool,
    /// The most characters in a segment.
    pub max_length: Option<usize>,
    /// What is added to SRT's numbers.
    pub skipped: usize,
}

fn unknown(field: &str, value: &str, known: &str) -> ApiError {
    ApiError::invalid(field, format!("\"{value:.100}\" is not supported. Choose from {known}."))
}

/// Whether a list has `wanted`. Anything else in it must be `other`.
fn lists(fields: &Fields, name: &str, wanted: &str, other: &[&str]) -> Result<bool, ApiError> {
    match fields.all(name).find(|value| *value != wanted && !other.contains(value)) {
        Some(value) => Err(unknown(name, value, &[&[wanted], other].concat().join(" and "))),
        None => Ok(fields.all(name).any(|value| value == wanted)),
    }
}

impl Order {
    pub fn read(route: Route, fields: &Fields) -> Result<Self, ApiError> {
        for name in ["diarize", "tinydiarize"] {
            if fields.switch(name)? {
                return Err(ApiError::invalid(name, "It is not supported. Whisper does not tell speakers apart."));
            }
        }
        let format = match fields.text("response_format").unwrap_or("json") {
            "json" => Format::Json,
            "verbose_json" => Format::Verbose,
            "text" => Format::Text,
            "srt" => Format::Srt,
            "vtt" => Format::Vtt,
            other => return Err(unknown("response_format", other, "json, verbose_json, text, srt and vtt")),
        };
        let stream = fields.switch("stream")?;
        let words = lists(fields, "timestamp_granularities", "word", &["segment"])?;
        if stream && ![Format::Json, Format::Text].contains(&format) {
            return Err(ApiError::invalid("stream", "It needs a response_format of json or text."));
        } else if words && format != Format::Verbose {
            return Err(ApiError::invalid("timestamp_granularities", "Words need a response_format of verbose_json."));
        }
        let max_length = fields.number("max_len")?.filter(|&length| length > 0);
        let mut options = options(fields)?;
        options.translate |= route == Route::Translations;
        options.words = words || max_length.is_some() || (route == Route::Inference && format == Format::Verbose);
        let logprobs = lists(fields, "include", "logprobs", &[])?;
        let language_only = fields.switch("detect_language")?;
        if language_only {
            options.language = None;
        }
        let skipped = fields.number::<u32>("offset_n")?.unwrap_or(0) as usize;
        Ok(Self { route, options, format, stream, words, logprobs, language_only, max_length, skipped })
    }
}

fn options(fields: &Fields) -> Result<TranscribeOptions, ApiError> {
    let mut options = TranscribeOptions::default();
    options.language = fields.text("language").map(Into::into);
    options.prompt = fields.text("prompt").unwrap_or("").into();
    options.translate = fields.switch("translate")?;
    options.carry_prompt = fields.switch("carry_initial_prompt")?;
    options.suppress_non_speech = fields.switch("suppress_nst")? || fields.switch("suppress_non_speech")?;
    options.max_context = fields.number::<i64>("max_context")?.and_then(|tokens| tokens.try_into().ok());
    let seconds = |name| fields.number::<u64>(name).map(|given| given.unwrap_or(0) as f64 / 1000.0);
    options.offset = seconds("offset_t")?;
    options.duration = Some(seconds("duration")?).filter(|&all| all > 0.0);
    for (name, count) in [("beam_size", &mut options.beams), ("best_of", &mut options.best_of)] {
        *count = fields.number::<i64>(name)?.map_or(*count, |given| given.max(1) as usize);
    }
    let numbers = [
        ("temperature", &mut options.temperature),
        ("temperature_inc", &mut options.temperature_increment),
        ("entropy_thold", &mut options.entropy_threshold),
        ("logprob_thold", &mut options.logprob_threshold),
        ("no_speech_thold", &mut options.no_speech_threshold),
    ];
    for (name, number) in numbers {
        *number = fields.number(name)?.unwrap_or(*number);
    }
    Ok(options)
}
