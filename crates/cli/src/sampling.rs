//! The flags that say how tokens are sampled, in llama.cpp's spelling and meaning.

use clap::Args;
use ingle::{Sampling, Stage, Tokenizer};

use crate::{input::unescape, usage::usage_error};

#[derive(Args)]
#[command(next_help_heading = "Sampling (a model's recommended settings come before these defaults)")]
pub struct SamplingFlags {
    /// The same seed gives the same text; -1 draws one [default: -1]
    #[arg(short, long, allow_negative_numbers = true)]
    seed: Option<i64>,
    /// Temperature; 0 takes the likeliest token [default: 0.8]
    #[arg(long, alias = "temperature", value_name = "T", allow_negative_numbers = true)]
    temp: Option<f32>,
    /// Let the temperature move this far either way with the entropy [default: 0]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    dynatemp_range: Option<f32>,
    /// The exponent of the entropy in dynamic temperature [default: 1]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    dynatemp_exp: Option<f32>,
    /// Keep this many of the likeliest tokens; 0 keeps all [default: 40]
    #[arg(long, value_name = "K", allow_negative_numbers = true)]
    top_k: Option<i64>,
    /// Keep the fewest tokens whose probabilities add up to P [default: 0.95]
    #[arg(long, value_name = "P", allow_negative_numbers = true, value_parser = probability)]
    top_p: Option<f32>,
    /// Drop tokens below P times the likeliest one's probability [default: 0.05]
    #[arg(long, value_name = "P", allow_negative_numbers = true, value_parser = probability)]
    min_p: Option<f32>,
    /// Keep the most typical tokens until their probabilities add up to P [default: 1]
    #[arg(long, alias = "typical-p", value_name = "P", allow_negative_numbers = true, value_parser = probability)]
    typical: Option<f32>,
    /// Keep the logits within N standard deviations of the highest; -1 keeps all [default: -1]
    #[arg(long, alias = "top-nsigma", value_name = "N", allow_negative_numbers = true)]
    top_n_sigma: Option<f32>,
    /// How often to drop all but the least likely of the top choices [default: 0]
    #[arg(long, value_name = "P", allow_negative_numbers = true, value_parser = probability)]
    xtc_probability: Option<f32>,
    /// The probability that makes a token a top choice [default: 0.1]
    #[arg(long, value_name = "P", allow_negative_numbers = true, value_parser = probability)]
    xtc_threshold: Option<f32>,
    /// Make recent tokens less likely; 1 does nothing [default: 1]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    repeat_penalty: Option<f32>,
    /// Take X from a logit for each recent use of its token [default: 0]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    frequency_penalty: Option<f32>,
    /// Take X once from the logit of each recent token [default: 0]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    presence_penalty: Option<f32>,
    /// How many tokens count as recent; -1 for all [default: 64]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = window)]
    repeat_last_n: Option<usize>,
    /// Take X from the logit of a token that would extend a repeated phrase [default: 0]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    dry_multiplier: Option<f32>,
    /// Multiply the DRY penalty by X for each further token in the repeat [default: 1.75]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    dry_base: Option<f32>,
    /// The longest repeat that is free, in tokens [default: 2]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    dry_allowed_length: Option<usize>,
    /// How many tokens to look through for repeats; -1 for all [default: -1]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = window)]
    dry_penalty_last_n: Option<usize>,
    /// A text that no repeat reaches across, or "none"; may be given several times [default: \n : " *]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    dry_sequence_breaker: Vec<String>,
    /// Hold the surprise steady with Mirostat 1 or 2, in place of top-k, top-p and their kind [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(u8).range(0..=2))]
    mirostat: Option<u8>,
    /// The mean surprise that Mirostat aims at, in bits [default: 5]
    #[arg(long, value_name = "TAU", allow_negative_numbers = true)]
    mirostat_ent: Option<f32>,
    /// Mirostat's learning rate [default: 0.1]
    #[arg(long, value_name = "ETA", allow_negative_numbers = true)]
    mirostat_lr: Option<f32>,
    /// Add to a token's logit, as in 504+1.5, or ban it, as in 504-inf; may be given several times
    #[arg(short, long, value_name = "ID+BIAS", value_parser = bias)]
    logit_bias: Vec<(u32, f32)>,
    /// The samplers to run, in order [default: penalties;dry;top_n_sigma;top_k;typ_p;top_p;min_p;xtc;temperature]
    #[arg(long, value_name = "NAMES", value_parser = Stage::list, overrides_with = "sampling_seq")]
    samplers: Option<SamplerOrder>,
    /// The samplers to run, in order, with a letter for each [default: edskypmxt]
    #[arg(long, alias = "sampler-seq", value_name = "LETTERS", value_parser = letters)]
    sampling_seq: Option<SamplerOrder>,
}

/// The samplers in order. Under this name, clap takes the list as one value.
type SamplerOrder = Vec<Stage>;

fn probability(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|probability| (0.0..=1.0).contains(probability)).ok_or("it must be a number from 0 to 1")
}

fn window(text: &str) -> Result<usize, &'static str> {
    if text == "-1" { Ok(usize::MAX) } else { text.parse().or(Err("it must be a count of tokens, or -1 for all")) }
}

fn bias(text: &str) -> Result<(u32, f32), &'static str> {
    let (token, bias) = text.split_at(text.find(['+', '-']).unwrap_or(0));
    let pair = token.parse().ok().zip(bias.parse().ok().filter(|bias: &f32| !bias.is_nan()));
    pair.ok_or("it must be a token's id and a signed number, as in 504+1.5 or 504-inf")
}

fn letters(text: &str) -> Result<SamplerOrder, String> {
    text.chars().map(|letter| letter.to_string().parse()).collect()
}

fn set<T>(setting: &mut T, flag: Option<T>) {
    if let Some(value) = flag {
        *setting = value;
    }
}

impl SamplingFlags {
    /// Changes the settings whose flags were given.
    pub fn apply(&self, sampling: &mut Sampling, tokenizer: &Tokenizer) -> anyhow::Result<()> {
        set(&mut sampling.seed, self.seed.map(|seed| seed.try_into().ok()));
        set(&mut sampling.temperature, self.temp);
        set(&mut sampling.dynatemp_range, self.dynatemp_range);
        set(&mut sampling.dynatemp_exponent, self.dynatemp_exp);
        set(&mut sampling.top_k, self.top_k.map(|count| count.try_into().unwrap_or(0)));
        set(&mut sampling.top_p, self.top_p);
        set(&mut sampling.min_p, self.min_p);
        set(&mut sampling.typical_p, self.typical);
        set(&mut sampling.top_n_sigma, self.top_n_sigma);
        set(&mut sampling.xtc_probability, self.xtc_probability);
        set(&mut sampling.xtc_threshold, self.xtc_threshold);
        set(&mut sampling.repeat_penalty, self.repeat_penalty);
        set(&mut sampling.frequency_penalty, self.frequency_penalty);
        set(&mut sampling.presence_penalty, self.presence_penalty);
        set(&mut sampling.repeat_last_n, self.repeat_last_n);
        set(&mut sampling.dry_multiplier, self.dry_multiplier);
        set(&mut sampling.dry_base, self.dry_base);
        set(&mut sampling.dry_allowed_length, self.dry_allowed_length);
        set(&mut sampling.dry_last_n, self.dry_penalty_last_n);
        set(&mut sampling.mirostat, self.mirostat);
        set(&mut sampling.mirostat_tau, self.mirostat_ent);
        set(&mut sampling.mirostat_eta, self.mirostat_lr);
        set(&mut sampling.order, self.samplers.clone().or_else(|| self.sampling_seq.clone()));
        if !self.dry_sequence_breaker.is_empty() {
            let kept = self.dry_sequence_breaker.rsplit(|breaker| breaker == "none").next().unwrap_or_default();
            sampling.dry_sequence_breakers = kept.iter().map(|breaker| unescape(breaker)).collect();
        }
        if let Some((token, _)) = self.logit_bias.iter().find(|&&(token, _)| tokenizer.piece(token).is_empty()) {
            return Err(usage_error(format!(
                "--logit-bias: this model has no token {token}. `ingle tokenize` shows ids."
            )));
        }
        sampling.logit_bias.extend(&self.logit_bias);
        sampling.check().map_err(usage_error)
    }
}
