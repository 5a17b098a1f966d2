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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Model;

    fn model() -> (Model, tempfile::TempDir) {
        let folder = tempfile::tempdir().unwrap();
        (Model::load(ingle_testkit::Tiny::dense(64).write_folder(folder.path())).unwrap(), folder)
    }

    fn apply(request: Value, defaults: &ReplyOptions, model: &Model) -> Result<ReplyOptions, OverrideError> {
        ReplyOverrides::from_request(request.as_object().unwrap())?.apply(defaults.clone(), model.tokenizer())
    }

    #[test]
    fn the_first_of_several_names_counts_and_minus_one_keeps_the_default() {
        let (model, _folder) = model();
        let defaults = ReplyOptions { max_tokens: Some(50), reasoning_budget: Some(100), ..ReplyOptions::default() };
        for (request, max_tokens, budget) in [
            (json!({"max_tokens": -1, "thinking_budget_tokens": -1}), 50, 100),
            (json!({"max_tokens": 1, "max_completion_tokens": 2, "thinking_token_budget": 0}), 2, 0),
            (json!({"n_predict": null, "max_tokens": 3, "reasoning_budget": 7, "reasoning_budget_tokens": 5}), 3, 5),
        ] {
            let options = apply(request, &defaults, &model).unwrap();
            assert_eq!((options.max_tokens, options.reasoning_budget), (Some(max_tokens), Some(budget)));
        }
    }

    #[test]
    fn what_a_request_cannot_set_is_ignored() {
        let (model, _folder) = model();
        let defaults = ReplyOptions::default();
        let request = json!({"keep": 1, "beams": 64, "draft_min": 9, "logprobs": true, "grammar": "", "novel": [1]});
        assert_eq!(format!("{:?}", apply(request, &defaults, &model).unwrap()), format!("{defaults:?}"));
    }

    #[test]
    fn an_error_names_the_field_as_it_was_sent() {
        let (model, _folder) = model();
        for (field, value) in [
            ("temperature", json!("hot")),
            ("min_p", json!(2)),
            ("max_output_tokens", json!(-5)),
            ("dry_last_n", json!(-2)),
            ("dry_penalty_last_n", json!(-2)),
            ("order", json!("top_q")),
            ("samplers", json!("k".repeat(17))),
            ("stop_sequences", json!("a".repeat(1025))),
            ("logit_bias", json!([[260, 1]])),
            ("logit_bias", json!({"a".repeat(65537): 1})),
            ("regex", json!("(")),
        ] {
            assert_eq!(apply(json!({field: value}), &ReplyOptions::default(), &model).unwrap_err().field, field);
        }
    }

    #[test]
    fn a_description_sent_as_a_request_gives_the_same_options() {
        let (model, _folder) = model();
        let defaults = ReplyOptions::default();
        let request = json!({"seed": u64::MAX, "top_p": 0.3, "repeat_last_n": -1, "samplers": "yk", "stop": "."});
        let options = apply(request, &defaults, &model).unwrap();
        let again = apply(ReplyOverrides::describe(&options), &defaults, &model).unwrap();
        assert_eq!(format!("{again:?}"), format!("{options:?}"));
        assert_eq!(options.sampling.seed, Some(u64::MAX));
    }

    #[cfg(feature = "utoipa")]
    #[test]
    fn the_schema_leaves_out_what_a_request_cannot_set() {
        let schema = json!(<ReplyOverrides as utoipa::PartialSchema>::schema());
        let fields = schema["properties"].as_object().unwrap();
        assert!(fields.contains_key("top_k") && schema.get("required").is_none(), "{schema}");
        assert_eq!(NOT_IN_REQUESTS.into_iter().find(|&field| fields.contains_key(field)), None);
    }
}
