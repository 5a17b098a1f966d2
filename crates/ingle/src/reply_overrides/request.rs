//! Overrides in a server's requests and replies: what strangers may set, and the settings that llama-server shows.

use serde::de::value::MapDeserializer;
use serde_json::{Map, Value, json};

use super::{
    fields::ReplyOverrides,
    values::{OverrideError, Texts},
};
use crate::ReplyOptions;

/// The fields that a request cannot set. Each API spells log probabilities in its own way, and the others would let one
/// request take more of the server than its queue counts.
const NOT_IN_REQUESTS: [&str; 8] =
    ["logprobs", "prompt_logprobs", "keep", "beams", "length_penalty", "spec_type", "draft_max", "draft_min"];

const MAX_BIASED_TOKENS: usize = 1 << 16;
const MAX_STAGES: usize = 16;
/// The most bytes in DRY's sequence breakers. The sampler compares them all at every token of a repeat.
const MAX_BREAKER_BYTES: usize = 1024;
/// The most entries in a list of texts, such as `stop`.
const MAX_TEXTS: usize = 256;
const MAX_TEXT_BYTES: usize = 1024;

impl ReplyOverrides {
    /// Reads the overrides among the fields of a request's body, and refuses those that are too large.
    pub fn from_request(body: &Map<String, Value>) -> Result<Self, OverrideError> {
        let is_read = |&(field, value): &(&str, &Value)| match field {
            // Clients send an empty text for no constraint.
            "grammar" | "regex" => value != "",
            _ => !NOT_IN_REQUESTS.contains(&field),
        };
        let fields = body.iter().map(|(field, value)| (field.as_str(), value)).filter(is_read);
        let read = serde_path_to_error::deserialize(MapDeserializer::<_, serde_json::Error>::new(fields));
        // The message quotes the value, which may be of any length.
        let mut overrides: Self = read.map_err(|error| {
            OverrideError::new(error.path().to_string(), format!("{:.400}.", error.inner().to_string()))
        })?;
        // Editors ask for this stage, which only llama.cpp has.
        if let Some(Texts::Several(names)) = &mut overrides.samplers {
            names.retain(|name| name != "infill");
        }
        overrides.max_biased_tokens = Some(MAX_BIASED_TOKENS);
        overrides.check_sizes()?;
        Ok(overrides)
    }

    fn check_sizes(&self) -> Result<(), OverrideError> {
        for (field, texts) in [
            ("stop", &self.stop),
            ("stop_sequences", &self.stop_sequences),
            ("grammar_trigger", &self.grammar_trigger),
            ("dry_sequence_breakers", &self.dry_sequence_breakers),
        ] {
            let texts = texts.as_deref().unwrap_or_default();
            at_most(field, "entries", texts.len(), MAX_TEXTS)?;
            at_most(field, "bytes in one entry", texts.iter().map(String::len).max().unwrap_or(0), MAX_TEXT_BYTES)?;
        }
        let breaker_bytes = self.dry_sequence_breakers.iter().flatten().map(String::len).sum();
        at_most("dry_sequence_breakers", "bytes in all", breaker_bytes, MAX_BREAKER_BYTES)?;
        let order_field = if self.samplers.is_some() { "samplers" } else { "order" };
        at_most(order_field, "entries", self.stages()?.map_or(0, |stages| stages.len()), MAX_STAGES)
    }

    /// The fields that would set `options`, as llama-server lists them under `generation_settings`.
    pub fn describe(options: &ReplyOptions) -> Value {
        let count = |count: usize| i64::try_from(count).unwrap_or(-1);
        let sampling = &options.sampling;
        json!({
            "seed": sampling.seed.map_or(Value::from(-1), Value::from),
            "temperature": sampling.temperature,
            "dynatemp_range": sampling.dynatemp_range,
            "dynatemp_exponent": sampling.dynatemp_exponent,
            "top_k": sampling.top_k,
            "top_p": sampling.top_p,
            "min_p": sampling.min_p,
            "top_n_sigma": sampling.top_n_sigma,
            "xtc_probability": sampling.xtc_probability,
            "xtc_threshold": sampling.xtc_threshold,
            "typical_p": sampling.typical_p,
            "repeat_last_n": count(sampling.repeat_last_n),
            "repeat_penalty": sampling.repeat_penalty,
            "presence_penalty": sampling.presence_penalty,
            "frequency_penalty": sampling.frequency_penalty,
            "dry_multiplier": sampling.dry_multiplier,
            "dry_base": sampling.dry_base,
            "dry_allowed_length": sampling.dry_allowed_length,
            "dry_penalty_last_n": count(sampling.dry_last_n),
            "dry_sequence_breakers": sampling.dry_sequence_breakers,
            "mirostat": sampling.mirostat,
            "mirostat_tau": sampling.mirostat_tau,
            "mirostat_eta": sampling.mirostat_eta,
            "samplers": Vec::from_iter(sampling.order.iter().map(|stage| stage.name())),
            "stop": options.stop,
            "max_tokens": options.max_tokens.map_or(-1, count),
            "n_predict": options.max_tokens.map_or(-1, count),
            "ignore_eos": options.ignore_eos,
        })
    }
}

fn at_most(field: &str, what: &str, count: usize, most: usize) -> Result<(), OverrideError> {
    if count > most {
        return Err(OverrideError::new(field, format!("There are {count} {what}, but the limit is {most}.")));
    }
    Ok(())
}
