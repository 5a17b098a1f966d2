//! The flags that say what to transcribe, and how to decode it.

use ingle::TranscribeOptions;

#[derive(clap::Args)]
#[command(next_help_heading = "Decoding")]
pub struct DecodingFlags {
    /// The spoken language, as a code or an English name
    #[arg(short, long, default_value = "auto")]
    language: String,
    /// Translate into English (-tr)
    #[arg(long, alias = "tr")]
    translate: bool,
    /// The initial prompt, which suggests names, spellings and style
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Put the prompt before every 30 s window, and not only the first
    #[arg(long)]
    carry_initial_prompt: bool,
    /// The most tokens of earlier text that a window is conditioned on; -1 for all that fit (-mc)
    #[arg(long, alias = "mc", value_name = "N", default_value_t = -1, allow_negative_numbers = true)]
    max_context: i64,
    /// Start this far into the recording (-ot)
    #[arg(long, alias = "ot", value_name = "MS", default_value_t = 0)]
    offset_t: u64,
    /// Transcribe only this much; 0 for all
    #[arg(short, long, value_name = "MS", default_value_t = 0)]
    duration: u64,
    /// Beams to search with; 1 is greedy [default: 5] (-bs)
    #[arg(long, aliases = ["bs", "beams"], value_name = "N", allow_negative_numbers = true)]
    beam_size: Option<i64>,
    /// Samples to choose from when the temperature is above 0 [default: 5] (-bo)
    #[arg(long, alias = "bo", value_name = "N", allow_negative_numbers = true)]
    best_of: Option<i64>,
    /// The first temperature [default: 0] (-tp)
    #[arg(long, aliases = ["tp", "temp"], value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// What the temperature rises by at each fallback [default: 0.2] (-tpi)
    #[arg(long, alias = "tpi", value_name = "T", allow_negative_numbers = true)]
    temperature_inc: Option<f32>,
    /// Never fall back to a higher temperature (-nf)
    #[arg(long, alias = "nf")]
    no_fallback: bool,
    /// Fall back if the tokens' entropy is lower, as when they repeat [default: 2.4] (-et)
    #[arg(long, alias = "et", value_name = "X", allow_negative_numbers = true)]
    entropy_thold: Option<f32>,
    /// Fall back if the tokens' mean log probability is lower [default: -1] (-lpt)
    #[arg(long, alias = "lpt", value_name = "X", allow_negative_numbers = true)]
    logprob_thold: Option<f32>,
    /// Skip a doubtful window if silence is likelier than this [default: 0.6] (-nth)
    #[arg(long, alias = "nth", value_name = "P", allow_negative_numbers = true)]
    no_speech_thold: Option<f32>,
    /// Suppress non-speech tokens, such as [MUSIC] (-sns)
    #[arg(long, alias = "sns")]
    suppress_nst: bool,
}

impl DecodingFlags {
    pub fn options(&self) -> TranscribeOptions {
        let mut options = TranscribeOptions::default();
        options.language = Some(self.language.clone());
        options.translate = self.translate;
        options.prompt = self.prompt.clone().unwrap_or_default();
        options.carry_prompt = self.carry_initial_prompt;
        options.max_context = self.max_context.try_into().ok();
        options.offset = self.offset_t as f64 / 1000.0;
        options.duration = if self.duration > 0 { Some(self.duration as f64 / 1000.0) } else { None };
        options.beams = self.beam_size.map_or(options.beams, |beams| beams.max(1) as usize);
        options.best_of = self.best_of.map_or(options.best_of, |samples| samples.max(1) as usize);
        options.temperature = self.temperature.unwrap_or(options.temperature);
        options.temperature_increment =
            if self.no_fallback { 0.0 } else { self.temperature_inc.unwrap_or(options.temperature_increment) };
        options.entropy_threshold = self.entropy_thold.unwrap_or(options.entropy_threshold);
        options.logprob_threshold = self.logprob_thold.unwrap_or(options.logprob_threshold);
        options.no_speech_threshold = self.no_speech_thold.unwrap_or(options.no_speech_threshold);
        options.suppress_non_speech = self.suppress_nst;
        options
    }
}
