//! `/completion` and `/infill`, which differ only in how the prompt is made.

use std::sync::Arc;

use axum::{extract::State, response::Response};
use futures_util::{StreamExt, stream};
use ingle::{ReplyOverrides, Tokenizer};
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::{
    chunks::Writer,
    infill::{FimTokens, InfillInput},
    prompt::{Prompts, Reader},
};
use crate::{
    ApiError, AppState, Body, Dialect, Input, Job, Settings, field::located, held::Held, settings::at_most, sse,
};

const MAX_RESPONSE_FIELDS: usize = 256;

#[derive(Deserialize, ToSchema)]
pub struct CompletionRequest {
    prompt: Prompts,
    #[serde(flatten, deserialize_with = "located")]
    options: Request,
    #[serde(flatten, deserialize_with = "located")]
    settings: Settings,
}

#[derive(Deserialize, ToSchema)]
pub struct InfillRequest {
    #[serde(flatten, deserialize_with = "located")]
    input: InfillInput,
    #[serde(flatten, deserialize_with = "located")]
    options: Request,
    #[serde(flatten, deserialize_with = "located")]
    settings: Settings,
}

/// A completion's fields beyond the prompt and the sampling settings.
#[derive(Deserialize, ToSchema)]
#[schema(as = CompletionOptions)]
pub struct Request {
    /// The model to use. With one model served, any name means it.
    model: Option<String>,
    /// Asks for server-sent events.
    pub stream: Option<bool>,
    /// The number of choices for each prompt.
    #[schema(minimum = 1)]
    n_cmpl: Option<usize>,
    /// Another name for `n_cmpl`.
    #[schema(minimum = 1)]
    n: Option<usize>,
    /// Asks for log probabilities, with this many alternatives.
    pub n_probs: Option<usize>,
    /// A later line that is indented less than this ends the reply.
    pub n_indent: Option<usize>,
    /// Ends the reply after this long, once it has a line break.
    pub t_max_predict_ms: Option<i64>,
    pub return_tokens: Option<bool>,
    pub timings_per_token: Option<bool>,
    /// The result's fields to keep, such as `timings/prompt_n`.
    pub response_fields: Option<Vec<String>>,
    #[schema(ignore)]
    post_sampling_probs: Option<bool>,
    #[schema(ignore)]
    grammar_lazy: Option<bool>,
    #[schema(ignore)]
    lora: Option<Vec<Value>>,
}

/// What a request comes to, once its model is known.
pub struct Plan {
    /// Each prompt, as text.
    pub prompts: Vec<Arc<str>>,
    /// The number of choices for each prompt.
    pub n: usize,
    /// Tokens that end a choice, beyond the model's own.
    pub ends: Vec<u32>,
    /// The reply's `generation_settings`.
    pub settings: Arc<Value>,
    /// Only the prompt is to be computed, for the cache.
    pub is_silent: bool,
}

/// A request's prompts, tokenized.
struct Tokenized {
    prompts: Vec<Vec<u32>>,
    /// Tokens that end a reply to them, beyond the model's own.
    ends: Vec<u32>,
}

pub async fn complete(State(state): State<AppState>, body: Body) -> Result<Response, ApiError> {
    let CompletionRequest { prompt, options, settings } = body.read()?;
    generate(state, options, settings, "prompt", move |tokenizer| {
        let reader = Reader { tokenizer, add_special: true, parse_special: true };
        Ok(Tokenized { prompts: reader.prompts("prompt", &prompt)?, ends: Vec::new() })
    })
    .await
}

pub async fn infill(State(state): State<AppState>, body: Body) -> Result<Response, ApiError> {
    let InfillRequest { input, options, settings } = body.read()?;
    generate(state, options, settings, "input_prefix", move |tokenizer| {
        let fim = FimTokens::of(tokenizer)?;
        Ok(Tokenized { prompts: vec![fim.prompt(tokenizer, &input)?], ends: fim.ends() })
    })
    .await
}

async fn generate(
    state: AppState,
    request: Request,
    mut settings: Settings,
    input_field: &'static str,
    prompts: impl FnOnce(&Tokenizer) -> Result<Tokenized, ApiError> + Send + 'static,
) -> Result<Response, ApiError> {
    request.check()?;
    let model = request.model.clone();
    let n = request.n_cmpl.or(request.n).unwrap_or(1);
    let alternatives = request.n_probs;
    let (job, plan) = state
        .with_model(request.model.as_deref(), move |served| {
            let tokenizer = served.model.tokenizer();
            let Tokenized { prompts, ends } = prompts(tokenizer)?;
            let options = settings.unconstrained().apply(served.defaults.clone(), tokenizer)?;
            // Filling the cache takes one token, which is never shown.
            let is_silent = options.max_tokens == Some(0);
            if is_silent {
                settings.overrides.n_predict = Some(1);
            }
            settings.overrides.logprobs = match alternatives {
                Some(count @ 1..) => Some(count),
                // A token that has no text is only reported with its log probability.
                _ if !ends.is_empty() => Some(0),
                _ => None,
            };
            let texts = prompts.iter().map(|prompt| tokenizer.decode(prompt).into()).collect();
            let plan = Plan { prompts: texts, n, ends, settings: ReplyOverrides::describe(&options).into(), is_silent };
            let inputs = prompts.into_iter().map(Input::Tokens).collect();
            Ok((Job { model, inputs, n, settings, input_field, drops_turns: false }, plan))
        })
        .await?;

    let is_streamed = request.stream == Some(true);
    let generation = state.start(job).await.map_err(|error| match error.field.as_deref() {
        Some("n") if request.n_cmpl.is_some() => error.at("n_cmpl"),
        Some("logprobs") => error.at("n_probs"),
        _ => error,
    });
    let writer = Writer::new(generation?, request, plan);
    if !is_streamed {
        let mut held = Held::default();
        return match <[_; 1]>::try_from(writer.results(&mut held).await?) {
            Ok([only]) => held.respond(only).await,
            Err(several) => held.respond(several).await,
        };
    }
    let events = stream::unfold(writer, async |mut writer| {
        let events = match writer.next().await? {
            Ok(chunks) => chunks.iter().map(sse::data).collect(),
            Err(error) => vec![sse::data(&error.body(Dialect::Native))],
        };
        Some((stream::iter(events), writer))
    });
    Ok(sse::respond(events.flatten()))
}

impl Request {
    /// Refuses what would give a wrong answer if it were ignored.
    fn check(&self) -> Result<(), ApiError> {
        let unsupported = [
            (
                "post_sampling_probs",
                self.post_sampling_probs == Some(true) && self.n_probs > Some(0),
                "Only the model's own probabilities are given. Leave it out.",
            ),
            ("grammar_lazy", self.grammar_lazy == Some(true), "A grammar holds from the first token. Leave it out."),
            (
                "lora",
                self.lora.as_ref().is_some_and(|adapters| !adapters.is_empty()),
                "Adapters and their scales are set when the server starts, with --lora.",
            ),
        ];
        if let Some((field, _, message)) = unsupported.into_iter().find(|&(_, is_asked, _)| is_asked) {
            return Err(ApiError::invalid(field, message));
        }
        at_most("response_fields", "entries", self.response_fields.as_ref().map_or(0, Vec::len), MAX_RESPONSE_FIELDS)
    }
}
