//! What can be set about sampling, the defaults, and the values that make sense.

use ingle_gguf::Metadata;
use ingle_text::Token;

use super::order::{STAGES, Stage};
use crate::Error;

/// How tokens are chosen.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sampling {
    /// Divides the logits. At 0 or below, the likeliest token that is left is taken.
    pub temperature: f32,
    /// Lets the temperature move this far down where the model is sure, and this far up where it is not.
    pub dynatemp_range: f32,
    /// The power of the entropy that the temperature follows.
    pub dynatemp_exponent: f32,
    /// Keeps only this many of the likeliest tokens; 0 keeps all.
    pub top_k: usize,
    /// Keeps the fewest tokens whose probabilities add up to this much.
    pub top_p: f32,
    /// Drops tokens whose probability is below this fraction of the likeliest one's.
    pub min_p: f32,
    /// Keeps the tokens whose surprise is nearest the entropy, until their probabilities add up to this much.
    pub typical_p: f32,
    /// Keeps the logits within this many standard deviations of the highest; 0 or below keeps all.
    pub top_n_sigma: f32,
    /// How often XTC drops all but the least likely of the top choices.
    pub xtc_probability: f32,
    /// The probability that makes a token a top choice.
    pub xtc_threshold: f32,
    /// Divides the positive logits of recent tokens, and multiplies the negative ones.
    pub repeat_penalty: f32,
    /// The amount taken from a token's logit for each of its recent uses.
    pub frequency_penalty: f32,
    /// The amount taken once from the logit of each recent token.
    pub presence_penalty: f32,
    /// How many tokens count as recent.
    pub repeat_last_n: usize,
    /// DRY's penalty for a token that would extend a repeat of the allowed length; 0 turns DRY off.
    pub dry_multiplier: f32,
    /// Multiplies DRY's penalty for each further token in the repeat.
    pub dry_base: f32,
    /// The longest repeat that is free, in tokens.
    pub dry_allowed_length: usize,
    /// How many of the latest tokens DRY looks through.
    pub dry_last_n: usize,
    /// Texts that no repeat reaches across.
    pub dry_sequence_breakers: Vec<String>,
    /// Mirostat's version, 1 or 2; 0 turns it off. It follows the penalties, DRY and a fixed temperature, and replaces
    /// the other stages.
    pub mirostat: u8,
    /// The mean surprise that Mirostat aims at, in bits.
    pub mirostat_tau: f32,
    /// Mirostat's learning rate.
    pub mirostat_eta: f32,
    /// Amounts added to these tokens' logits before any stage. −∞ bans a token.
    pub logit_bias: Vec<(Token, f32)>,
    /// The stages that run.
    pub order: Vec<Stage>,
    /// The same seed gives the same text. Without one, each request draws its own.
    pub seed: Option<u64>,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            temperature: 0.8,
            dynatemp_range: 0.0,
            dynatemp_exponent: 1.0,
            top_k: 40,
            top_p: 0.95,
            min_p: 0.05,
            typical_p: 1.0,
            top_n_sigma: -1.0,
            xtc_probability: 0.0,
            xtc_threshold: 0.1,
            repeat_penalty: 1.0,
            frequency_penalty: 0.0,
            presence_penalty: 0.0,
            repeat_last_n: 64,
            dry_multiplier: 0.0,
            dry_base: 1.75,
            dry_allowed_length: 2,
            dry_last_n: usize::MAX,
            dry_sequence_breakers: ["\n", ":", "\"", "*"].map(String::from).into(),
            mirostat: 0,
            mirostat_tau: 5.0,
            mirostat_eta: 0.1,
            logit_bias: Vec::new(),
            order: STAGES.map(|(stage, ..)| stage).into(),
            seed: None,
        }
    }
}

type Setter = fn(&mut Sampling, f32);

/// The numbers under `general.sampling`.
const KEYS: [(&str, Setter); 11] = [
    ("temp", |sampling, value| sampling.temperature = value),
    ("top_k", |sampling, value| sampling.top_k = value as usize),
    ("top_p", |sampling, value| sampling.top_p = value),
    ("min_p", |sampling, value| sampling.min_p = value),
    ("xtc_probability", |sampling, value| sampling.xtc_probability = value),
    ("xtc_threshold", |sampling, value| sampling.xtc_threshold = value),
    ("penalty_repeat", |sampling, value| sampling.repeat_penalty = value),
    ("penalty_last_n", |sampling, value| sampling.repeat_last_n = if value < 0.0 { usize::MAX } else { value as _ }),
    ("mirostat", |sampling, value| sampling.mirostat = value as u8),
    ("mirostat_tau", |sampling, value| sampling.mirostat_tau = value),
    ("mirostat_eta", |sampling, value| sampling.mirostat_eta = value),
];

impl Sampling {
    /// The defaults, changed by a model's `general.sampling.*` keys. A senseless one is left out with a warning.
    #[doc(hidden)]
    pub fn recommended(metadata: &Metadata) -> Self {
        let mut sampling = Self::default();
        let ignore = |key: &str, error| tracing::warn!("The model's {key} is ignored. {error}");
        for (name, set) in KEYS {
            let key = format!("general.sampling.{name}");
            let mut changed = sampling.clone();
            match metadata.optional(&key) {
                Ok(Some(value)) => set(&mut changed, value),
                Ok(None) => {}
                Err(error) => ignore(&key, error.to_string()),
            }
            match changed.check() {
                Ok(()) => sampling = changed,
                Err(error) => ignore(&key, error.to_string()),
            }
        }
        let key = "general.sampling.sequence";
        let names = metadata.optional(key).map_err(|error| error.to_string());
        match names.and_then(|names| names.map(Stage::list).transpose()) {
            Ok(order) => sampling.order = order.unwrap_or(sampling.order),
            Err(error) => ignore(key, error),
        }
        sampling
    }

    /// Names the first setting that makes no sense.
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), Error> {
        let finite = (f32::MIN..=f32::MAX, "a finite number");
        let probability = (0.0..=1.0, "from 0 to 1");
        let not_negative = (0.0..=f32::MAX, "0 or more");
        let any = (f32::NEG_INFINITY..=f32::INFINITY, "a number");
        let checks = [
            ("temperature", self.temperature, &finite),
            ("dynamic temperature's range", self.dynatemp_range, &not_negative),
            ("dynamic temperature's exponent", self.dynatemp_exponent, &not_negative),
            ("top-p", self.top_p, &probability),
            ("min-p", self.min_p, &probability),
            ("typical-p", self.typical_p, &probability),
            ("top-n-sigma", self.top_n_sigma, &finite),
            ("XTC probability", self.xtc_probability, &probability),
            ("XTC threshold", self.xtc_threshold, &probability),
            ("repeat penalty", self.repeat_penalty, &(f32::MIN_POSITIVE..=f32::MAX, "above 0")),
            ("frequency penalty", self.frequency_penalty, &finite),
            ("presence penalty", self.presence_penalty, &finite),
            ("DRY multiplier", self.dry_multiplier, &not_negative),
            ("DRY base", self.dry_base, &(1.0..=f32::MAX, "1 or more")),
            ("Mirostat version", self.mirostat.into(), &(0.0..=2.0, "0, 1 or 2")),
            ("Mirostat target entropy", self.mirostat_tau, &not_negative),
            ("Mirostat learning rate", self.mirostat_eta, &not_negative),
        ];
        let biases = self.logit_bias.iter().map(|&(_, bias)| ("logit bias", bias, &any));
        match checks.into_iter().chain(biases).find(|(_, value, (range, _))| !range.contains(value)) {
            Some((name, value, &(_, expected))) => Err(Error::BadSetting { name, value, expected }),
            None => Ok(()),
        }
    }
}
