//! The fields that steer a reply, which are the same in every dialect.

use ingle::{Constraint, ReplyOptions, Stage, Tokenizer};
use serde::Deserialize;
use serde_json::Value;
use utoipa::{ToSchema, openapi::Object};

use crate::{
    ApiError, ReasoningFormat,
    openapi::{shapes, string_enum},
};

/// The most tokens in a reply that lists a text's tokens.
pub const MAX_TOKENS: usize = 1 << 22;
const MAX_ALTERNATIVES: usize = 256;
const MAX_BIASES: usize = 1 << 16;
const MAX_STAGES: usize = 16;
/// The most bytes in DRY's sequence breakers. The sampler compares them all at every token of a repeat.
const MAX_BREAKER_BYTES: usize = 1024;
/// The most entries in a list of texts, such as `stop`.
const MAX_TEXTS: usize = 256;
const MAX_TEXT_BYTES: usize = 1024;

/// OpenAI's sampling fields and llama-server's extras. What is absent or null keeps the server's default.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
pub struct Settings {
    /// The most tokens to generate, or -1. It overrides `max_completion_tokens`, `max_output_tokens` and `max_tokens`,
    /// of which the first that is given counts.
    pub n_predict: Option<i64>,
    pub max_completion_tokens: Option<i64>,
    pub max_output_tokens: Option<i64>,
    pub max_tokens: Option<i64>,
    pub stop: Option<Texts>,
    pub stop_sequences: Option<Texts>,
    pub ignore_eos: Option<bool>,
    /// The most tokens of reasoning. -1 keeps the server's budget.
    pub reasoning_budget_tokens: Option<i64>,
    /// Another name for `reasoning_budget_tokens`.
    pub thinking_budget_tokens: Option<i64>,
    /// vLLM's name for `reasoning_budget_tokens`.
    pub thinking_token_budget: Option<i64>,
    #[schema(schema_with = reasoning_formats)]
    pub reasoning_format: Option<ReasoningFormat>,
    /// The sampler's seed. -1 draws one.
    pub seed: Option<i128>,
    pub temperature: Option<f32>,
    pub dynatemp_range: Option<f32>,
    pub dynatemp_exponent: Option<f32>,
    pub top_k: Option<i64>,
    #[schema(minimum = 0, maximum = 1)]
    pub top_p: Option<f32>,
    #[schema(minimum = 0, maximum = 1)]
    pub min_p: Option<f32>,
    #[schema(minimum = 0, maximum = 1)]
    pub typical_p: Option<f32>,
    pub top_n_sigma: Option<f32>,
    #[schema(minimum = 0, maximum = 1)]
    pub xtc_probability: Option<f32>,
    #[schema(minimum = 0, maximum = 1)]
    pub xtc_threshold: Option<f32>,
    pub repeat_penalty: Option<f32>,
    pub frequency_penalty: Option<f32>,
    pub presence_penalty: Option<f32>,
    pub repeat_last_n: Option<i64>,
    pub dry_multiplier: Option<f32>,
    pub dry_base: Option<f32>,
    pub dry_allowed_length: Option<usize>,
    pub dry_penalty_last_n: Option<i64>,
    pub dry_sequence_breakers: Option<Texts>,
    #[schema(maximum = 2)]
    pub mirostat: Option<u8>,
    pub mirostat_tau: Option<f32>,
    pub mirostat_eta: Option<f32>,
    /// The samplers' order: names, or one string of letters.
    pub samplers: Option<Texts>,
    /// An object, or a list of pairs. A token is an id or a text, and `false` bans it.
    #[schema(value_type = Option<shapes::LogitBias>)]
    pub logit_bias: Option<Value>,
    /// GBNF that the reply must match.
    pub grammar: Option<String>,
    /// A JSON Schema that the reply must match.
    #[schema(value_type = Option<shapes::JsonSchema>)]
    pub json_schema: Option<Value>,
    /// The field to blame for a bad schema, where a dialect took it from another than `json_schema`.
    #[serde(skip)]
    pub schema_field: Option<&'static str>,
    /// Whether a schema that cannot be enforced whole is refused. Otherwise the finished reply is checked.
    #[serde(skip)]
    pub is_schema_strict: bool,
    /// As in [`ReplyOptions`]. Each dialect spells these two in its own way, and sets them itself.
    #[serde(skip)]
    pub logprobs: Option<usize>,
    #[serde(skip)]
    pub prompt_logprobs: Option<usize>,
}

fn reasoning_formats() -> Object {
    string_enum(&ReasoningFormat::NAMES.map(|(name, _)| name))
}

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
pub enum Texts {
    One(String),
    Several(Vec<String>),
}

impl Texts {
    fn within_limits(&self, field: &str) -> Result<Vec<String>, ApiError> {
        let texts = match self {
            Self::One(text) => std::slice::from_ref(text),
            Self::Several(texts) => texts,
        };
        at_most(field, "entries", texts.len(), MAX_TEXTS)?;
        at_most(field, "bytes in one entry", texts.iter().map(String::len).max().unwrap_or(0), MAX_TEXT_BYTES)?;
        Ok(texts.into())
    }
}

/// Refuses a count that is past its limit.
pub fn at_most(field: &str, what: &str, count: usize, most: usize) -> Result<(), ApiError> {
    if count > most {
        return Err(ApiError::invalid(field, format!("There are {count} {what}, but the limit is {most}.")));
    }
    Ok(())
}

/// A count, for which -1 means all.
fn count(field: &str, value: i64) -> Result<Option<usize>, ApiError> {
    let refusal = |_| ApiError::invalid(field, format!("It is {value}, but must be 0 or more, or -1 for no limit."));
    if value == -1 { Ok(None) } else { usize::try_from(value).map(Some).map_err(refusal) }
}

impl Settings {
    /// Lays the settings over `options`. It may be slow, since it compiles the constraint.
    pub fn apply(&self, mut options: ReplyOptions, tokenizer: &Tokenizer) -> Result<ReplyOptions, ApiError> {
        let limits = [
            ("n_predict", self.n_predict),
            ("max_completion_tokens", self.max_completion_tokens),
            ("max_output_tokens", self.max_output_tokens),
            ("max_tokens", self.max_tokens),
        ];
        if let Some((field, limit)) = limits.into_iter().find_map(|(field, limit)| Some((field, limit?))) {
            options.max_tokens = count(field, limit)?.or(options.max_tokens);
        }
        let budgets = [
            ("reasoning_budget_tokens", self.reasoning_budget_tokens),
            ("thinking_budget_tokens", self.thinking_budget_tokens),
            ("thinking_token_budget", self.thinking_token_budget),
        ];
        if let Some((field, budget)) = budgets.into_iter().find_map(|(field, budget)| Some((field, budget?))) {
            options.reasoning_budget = count(field, budget)?.or(options.reasoning_budget);
        }
        for (field, texts) in [("stop", &self.stop), ("stop_sequences", &self.stop_sequences)] {
            options.stop.extend(texts.as_ref().map_or(Ok(Vec::new()), |texts| texts.within_limits(field))?);
        }
        at_most("logprobs", "alternatives", self.logprobs.max(self.prompt_logprobs).unwrap_or(0), MAX_ALTERNATIVES)?;
        options.logprobs = self.logprobs;
        options.prompt_logprobs = self.prompt_logprobs;
        options.ignore_eos = self.ignore_eos.unwrap_or(options.ignore_eos);
        self.apply_sampling(&mut options.sampling, tokenizer)?;
        options.constraint = self.constraint()?.or(options.constraint);
        Ok(options)
    }

    fn apply_sampling(&self, sampling: &mut ingle::Sampling, tokenizer: &Tokenizer) -> Result<(), ApiError> {
        // Checking after each one tells which field is at fault.
        macro_rules! set {
            ($($field:ident)*) => {$(
                if let Some(value) = self.$field {
                    sampling.$field = value;
                    sampling.check().map_err(|error| ApiError::invalid(stringify!($field), error))?;
                }
            )*};
        }
        set!(temperature dynatemp_range dynatemp_exponent top_p min_p typical_p top_n_sigma xtc_probability);
        set!(xtc_threshold repeat_penalty frequency_penalty presence_penalty dry_multiplier dry_base);
        set!(dry_allowed_length mirostat mirostat_tau mirostat_eta);
        if let Some(seed) = self.seed {
            sampling.seed = if seed == -1 { None } else { Some(seed as u64) };
        }
        if let Some(top_k) = self.top_k {
            sampling.top_k = top_k.try_into().unwrap_or(0);
        }
        if let Some(window) = self.repeat_last_n {
            sampling.repeat_last_n = count("repeat_last_n", window)?.unwrap_or(usize::MAX);
        }
        if let Some(window) = self.dry_penalty_last_n {
            sampling.dry_last_n = count("dry_penalty_last_n", window)?.unwrap_or(usize::MAX);
        }
        if let Some(breakers) = &self.dry_sequence_breakers {
            sampling.dry_sequence_breakers = breakers.within_limits("dry_sequence_breakers")?;
            let bytes = sampling.dry_sequence_breakers.iter().map(String::len).sum();
            at_most("dry_sequence_breakers", "bytes in all", bytes, MAX_BREAKER_BYTES)?;
        }
        if let Some(samplers) = &self.samplers {
            let order: Result<Vec<Stage>, _> = match samplers {
                Texts::One(letters) => letters.chars().map(|letter| letter.to_string().parse()).collect(),
                Texts::Several(names) => names.iter().map(|name| name.parse()).collect(),
            };
            sampling.order = order.map_err(|error| ApiError::invalid("samplers", error))?;
            at_most("samplers", "entries", sampling.order.len(), MAX_STAGES)?;
        }
        if let Some(given) = &self.logit_bias {
            sampling.logit_bias.extend(biases(given, tokenizer)?);
        }
        Ok(())
    }

    fn gbnf(&self) -> Option<&str> {
        self.grammar.as_deref().filter(|grammar| !grammar.is_empty())
    }

    /// The field that the constraint comes from, if there is one.
    pub fn constraint_field(&self) -> Option<&'static str> {
        if self.json_schema.is_some() {
            Some(self.schema_field.unwrap_or("json_schema"))
        } else if self.gbnf().is_some() {
            Some("grammar")
        } else {
            None
        }
    }

    fn constraint(&self) -> Result<Option<Constraint>, ApiError> {
        let Some(field) = self.constraint_field() else { return Ok(None) };
        let constraint = match (&self.json_schema, self.gbnf()) {
            (Some(_), Some(_)) => return Err(ApiError::invalid("grammar", format!("Give it or {field}, not both."))),
            (Some(schema), None) if self.is_schema_strict => Constraint::json_schema(&schema.to_string()),
            (Some(schema), None) => Constraint::relaxed_json_schema(&schema.to_string()),
            (None, grammar) => Constraint::gbnf(grammar.unwrap_or_default()),
        };
        constraint.map(Some).map_err(|error| ApiError::invalid(field, error))
    }
}

fn biases(given: &Value, tokenizer: &Tokenizer) -> Result<Vec<(u32, f32)>, ApiError> {
    let refusal = |message: String| ApiError::invalid("logit_bias", message);
    let malformed = || refusal("It must map tokens to numbers or false, as an object or a list of pairs.".into());
    let key = |key: &String| key.parse::<i64>().map_or_else(|_| key.as_str().into(), Value::from);
    let pairs: Vec<(Value, Value)> = match given {
        Value::Object(entries) => entries.iter().map(|(token, bias)| (key(token), bias.clone())).collect(),
        list => Deserialize::deserialize(list).map_err(|_| malformed())?,
    };
    let mut biases = Vec::new();
    for (token, bias) in pairs {
        let bias = if bias == false { f32::NEG_INFINITY } else { bias.as_f64().ok_or_else(malformed)? as f32 };
        let id = token.as_u64().and_then(|id| u32::try_from(id).ok()).filter(|&id| !tokenizer.piece(id).is_empty());
        let tokens = match token.as_str() {
            Some(text) => tokenizer.encode(text, false, false),
            None => vec![id.ok_or_else(|| refusal(format!("This model has no token {token}.")))?],
        };
        biases.extend(tokens.into_iter().map(|token| (token, bias)));
        at_most("logit_bias", "or more tokens", biases.len(), MAX_BIASES)?;
    }
    Ok(biases)
}

#[test]
fn a_requests_reasoning_budget_is_laid_over_the_servers() {
    let folder = tempfile::tempdir().unwrap();
    let model = ingle::Model::load(ingle_testkit::Tiny::dense(64).write_folder(folder.path())).unwrap();
    let mut defaults = model.reply_options();
    defaults.reasoning_budget = Some(100);
    for (request, expected) in [
        ("{}", 100),
        (r#"{"thinking_budget_tokens": -1}"#, 100),
        (r#"{"thinking_budget_tokens": 0}"#, 0),
        (r#"{"thinking_token_budget": 200}"#, 200),
        (r#"{"reasoning_budget_tokens": 5, "thinking_budget_tokens": 7}"#, 5),
    ] {
        let settings: Settings = serde_json::from_str(request).unwrap();
        assert_eq!(settings.apply(defaults.clone(), model.tokenizer()).unwrap().reasoning_budget, Some(expected));
    }
}
