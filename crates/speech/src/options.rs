//! How a recording is transcribed.

use crate::error::Error;

/// The most beams, and the most samples at a temperature.
pub const MAX_BEAMS: usize = 16;

/// How a recording is transcribed. The defaults are `whisper-cli`'s, except that the language is detected.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TranscribeOptions {
    /// The spoken language, as a code, a locale or an English name. Without one, or with `auto`, it is detected.
    pub language: Option<String>,
    /// Gives the text in English.
    pub translate: bool,
    /// Text that is taken to come before the recording, which guides spelling and style.
    pub prompt: String,
    /// Puts the prompt before every window, and does not let the transcript push it out.
    pub carry_prompt: bool,
    /// The most tokens of earlier text that a window is conditioned on. The model takes up to 223.
    pub max_context: Option<usize>,
    /// How many transcripts are followed at once at a temperature of 0. By default, 5; 1 is greedy.
    pub beams: usize,
    /// How many transcripts are sampled at a temperature above 0. By default, 5.
    pub best_of: usize,
    /// The temperature of a window's first attempt. By default, 0.
    pub temperature: f32,
    /// What the temperature rises by for each further attempt, up to 1. By default, 0.2; with 0 there are none.
    pub temperature_increment: f32,
    /// An attempt whose last 32 tokens have less entropy than this, in nats, is repeating itself. By default, 2.4.
    pub entropy_threshold: f32,
    /// An attempt whose tokens' mean log probability is lower than this is unsure. By default, −1.
    pub logprob_threshold: f32,
    /// An unsure window that is likelier than this to have no speech gives no text. By default, 0.6.
    pub no_speech_threshold: f32,
    /// Rules out notes such as `[Music]`.
    pub suppress_non_speech: bool,
    /// Times each word, and fits each segment's times to its words.
    pub words: bool,
    /// Seconds to leave out at the start.
    pub offset: f64,
    /// The most seconds to transcribe.
    pub duration: Option<f64>,
}

impl Default for TranscribeOptions {
    fn default() -> Self {
        Self {
            language: None,
            translate: false,
            prompt: String::new(),
            carry_prompt: false,
            max_context: None,
            beams: 5,
            best_of: 5,
            temperature: 0.0,
            temperature_increment: 0.2,
            entropy_threshold: 2.4,
            logprob_threshold: -1.0,
            no_speech_threshold: 0.6,
            suppress_non_speech: false,
            words: false,
            offset: 0.0,
            duration: None,
        }
    }
}

impl TranscribeOptions {
    /// The temperature of each attempt.
    pub(crate) fn temperatures(&self) -> impl Iterator<Item = f32> + use<> {
        let first = self.temperature;
        let increment = self.temperature_increment;
        let more = if increment > 0.0 { ((1.0 - first) / increment + 1e-3) as usize } else { 0 };
        (0..=more).map(move |index| first + index as f32 * increment)
    }

    /// Refuses numbers that make no sense for any model.
    pub(crate) fn check(&self) -> Result<(), Error> {
        let bad = |name: &str, value: &dyn ToString, expected: &str| {
            Err(Error::Setting(format!("The {name} is {}, but must be {expected}.", value.to_string())))
        };
        for (name, count) in [("beam size", self.beams), ("number of samples", self.best_of)] {
            if !(1..=MAX_BEAMS).contains(&count) {
                return bad(name, &count, &format!("from 1 to {MAX_BEAMS}"));
            }
        }
        let thresholds = [
            ("entropy threshold", self.entropy_threshold),
            ("log probability threshold", self.logprob_threshold),
            ("no-speech threshold", self.no_speech_threshold),
        ];
        let times = [("offset", self.offset), ("duration", self.duration.unwrap_or(0.0))];
        let increment = self.temperature_increment;
        if !(0.0..=2.0).contains(&self.temperature) {
            return bad("temperature", &self.temperature, "from 0 to 2");
        } else if increment != 0.0 && !(0.01..=2.0).contains(&increment) {
            return bad("temperature increment", &increment, "0, or from 0.01 to 2");
        } else if let Some((name, value)) = thresholds.iter().find(|(_, value)| value.is_nan()) {
            return bad(name, value, "a number");
        } else if let Some((name, value)) = times.iter().find(|(_, value)| !(0.0..).contains(value)) {
            return bad(name, value, "0 or more seconds");
        }
        Ok(())
    }
}
