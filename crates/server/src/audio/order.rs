//! What a form asks for. Every route takes both OpenAI's fields and whisper.cpp's.

use ingle::TranscribeOptions;
use serde::Deserialize;
use utoipa::ToSchema;

use super::Route;
use crate::ApiError;

/// The fields of a transcription's form, other than its file.
#[derive(Deserialize, ToSchema)]
pub struct TranscriptionOptions {
    /// The model to use. With one model served, any name means it.
    pub model: Option<String>,
    /// A code or an English name. It is detected if absent.
    language: Option<String>,
    prompt: Option<String>,
    response_format: Option<Format>,
    #[serde(default)]
    #[schema(rename = "timestamp_granularities[]")]
    timestamp_granularities: Vec<Granularity>,
    #[serde(default)]
    #[schema(rename = "include[]")]
    include: Vec<Extra>,
    /// Asks for server-sent events, one for each segment.
    #[serde(default)]
    stream: bool,
    #[serde(default)]
    translate: bool,
    /// Asks for the language alone.
    #[serde(default)]
    detect_language: bool,
    #[serde(default)]
    carry_initial_prompt: bool,
    #[serde(default)]
    suppress_nst: bool,
    /// Another name for `suppress_nst`.
    #[serde(default)]
    suppress_non_speech: bool,
    /// Where to start, in milliseconds.
    offset_t: Option<u64>,
    /// How much to transcribe, in milliseconds, or 0 for all.
    duration: Option<u64>,
    /// What is added to SRT's numbers.
    offset_n: Option<u32>,
    /// The most characters in a segment, or 0 for no limit.
    max_len: Option<usize>,
    max_context: Option<i64>,
    beam_size: Option<i64>,
    best_of: Option<i64>,
    #[schema(minimum = 0)]
    temperature: Option<f32>,
    #[schema(minimum = 0)]
    temperature_inc: Option<f32>,
    entropy_thold: Option<f32>,
    logprob_thold: Option<f32>,
    no_speech_thold: Option<f32>,
    #[schema(ignore)]
    diarize: Option<bool>,
    #[schema(ignore)]
    tinydiarize: Option<bool>,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = TranscriptFormat)]
pub enum Format {
    Json,
    #[serde(rename = "verbose_json")]
    Verbose,
    Text,
    Srt,
    Vtt,
}

#[derive(Deserialize, PartialEq, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Granularity {
    Word,
    Segment,
}

#[derive(Deserialize, PartialEq, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = TranscriptExtra)]
enum Extra {
    Logprobs,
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

impl Order {
    pub fn new(route: Route, form: &TranscriptionOptions) -> Result<Self, ApiError> {
        for (name, is_asked) in [("diarize", form.diarize), ("tinydiarize", form.tinydiarize)] {
            if is_asked == Some(true) {
                return Err(ApiError::invalid(name, "It is not supported. Whisper does not tell speakers apart."));
            }
        }
        let format = form.response_format.unwrap_or(Format::Json);
        let stream = form.stream;
        let words = form.timestamp_granularities.contains(&Granularity::Word);
        if stream && ![Format::Json, Format::Text].contains(&format) {
            return Err(ApiError::invalid("stream", "It needs a response_format of json or text."));
        } else if words && format != Format::Verbose {
            return Err(ApiError::invalid("timestamp_granularities", "Words need a response_format of verbose_json."));
        }
        let max_length = form.max_len.filter(|&length| length > 0);
        let mut options = options(form);
        options.translate |= route == Route::Translations;
        options.words = words || max_length.is_some() || (route == Route::Inference && format == Format::Verbose);
        let logprobs = form.include.contains(&Extra::Logprobs);
        let language_only = form.detect_language;
        if language_only {
            options.language = None;
        }
        let skipped = form.offset_n.unwrap_or(0) as usize;
        Ok(Self { route, options, format, stream, words, logprobs, language_only, max_length, skipped })
    }
}

fn options(form: &TranscriptionOptions) -> TranscribeOptions {
    let seconds = |milliseconds: u64| milliseconds as f64 / 1000.0;
    let count = |given: i64| given.max(1) as usize;
    let mut options = TranscribeOptions::default();
    options.language = form.language.clone();
    options.prompt = form.prompt.clone().unwrap_or_default();
    options.translate = form.translate;
    options.carry_prompt = form.carry_initial_prompt;
    options.suppress_non_speech = form.suppress_nst || form.suppress_non_speech;
    options.max_context = form.max_context.and_then(|tokens| tokens.try_into().ok());
    options.offset = form.offset_t.map_or(0.0, seconds);
    options.duration = form.duration.filter(|&duration| duration > 0).map(seconds);
    options.beams = form.beam_size.map_or(options.beams, count);
    options.best_of = form.best_of.map_or(options.best_of, count);
    options.temperature = form.temperature.unwrap_or(options.temperature);
    options.temperature_increment = form.temperature_inc.unwrap_or(options.temperature_increment);
    options.entropy_threshold = form.entropy_thold.unwrap_or(options.entropy_threshold);
    options.logprob_threshold = form.logprob_thold.unwrap_or(options.logprob_threshold);
    options.no_speech_threshold = form.no_speech_thold.unwrap_or(options.no_speech_threshold);
    options
}
