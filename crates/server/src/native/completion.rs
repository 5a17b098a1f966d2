//! `/completion` and `/infill`, which differ only in how the prompt is made.

use axum::{
    Json,
    extract::State,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use ingle::Tokenizer;
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::{
    chunks::Writer,
    infill::{FimTokens, InfillInput},
    prompt::Reader,
    props::{self, GenerationSettings},
};
use crate::{
    ApiError, AppState, Body, Dialect, Input, Job, Settings,
    openapi::shapes,
    settings::{Texts, at_most},
    sse,
};

const MAX_RESPONSE_FIELDS: usize = 256;

#[derive(Deserialize, ToSchema)]
pub struct CompletionPrompt {
    #[schema(value_type = shapes::Prompts)]
    prompt: Value,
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
    pub prompts: Vec<String>,
    /// The number of choices for each prompt.
    pub n: usize,
    /// Tokens that end a choice, beyond the model's own.
    pub ends: Vec<u32>,
    /// The reply's `generation_settings`.
    pub settings: GenerationSettings,
    /// Only the prompt is to be computed, for the cache.
    pub is_silent: bool,
}

/// A request's prompts, tokenized.
struct Prompts {
    prompts: Vec<Vec<u32>>,
    /// Tokens that end a reply to them, beyond the model's own.
    ends: Vec<u32>,
}

pub async fn complete(State(state): State<AppState>, body: Body) -> Result<Response, ApiError> {
    let CompletionPrompt { prompt } = body.read()?;
    generate(state, body, "prompt", move |tokenizer| {
        let reader = Reader { tokenizer, add_special: true, parse_special: true };
        Ok(Prompts { prompts: reader.prompts("prompt", &prompt)?, ends: Vec::new() })
    })
    .await
}

pub async fn infill(State(state): State<AppState>, body: Body) -> Result<Response, ApiError> {
    let input: InfillInput = body.read()?;
    generate(state, body, "input_prefix", move |tokenizer| {
        let message = "It cannot fill in the middle: its vocabulary has no tokens for a prefix, a suffix and a middle, \
                       such as <|fim_prefix|>. Serve a model that was trained for this, such as Qwen2.5-Coder.";
        let fim = FimTokens::find(tokenizer).ok_or_else(|| ApiError::invalid("model", message))?;
        Ok(Prompts { prompts: vec![fim.prompt(tokenizer, &input)?], ends: fim.ends() })
    })
    .await
}

async fn generate(
    state: AppState,
    body: Body,
    input_field: &'static str,
    prompts: impl FnOnce(&Tokenizer) -> Result<Prompts, ApiError> + Send + 'static,
) -> Result<Response, ApiError> {
    let request: Request = body.read()?;
    let mut settings: Settings = body.read()?;
    request.check()?;
    // Editors ask for this stage, which only llama.cpp has.
    if let Some(Texts::Several(names)) = &mut settings.samplers {
        names.retain(|name| name != "infill");
    }
    let model = request.model.clone();
    let n = request.n_cmpl.or(request.n).unwrap_or(1);
    let alternatives = request.n_probs;
    let (job, plan) = state
        .with_model(request.model.as_deref(), move |served| {
            let tokenizer = served.model.tokenizer();
            let Prompts { prompts, ends } = prompts(tokenizer)?;
            // A constraint is slow to compile, and is not needed to tell the settings.
            let unconstrained = Settings { grammar: None, json_schema: None, ..settings.clone() };
            let options = unconstrained.apply(served.defaults.clone(), tokenizer)?;
            // Filling the cache takes one token, which is never shown.
            let is_silent = options.max_tokens == Some(0);
            if is_silent {
                settings.n_predict = Some(1);
            }
            settings.logprobs = match alternatives {
                Some(count @ 1..) => Some(count),
                // A token that has no text is only reported with its log probability.
                _ if !ends.is_empty() => Some(0),
                _ => None,
            };
            let texts = prompts.iter().map(|prompt| tokenizer.decode(prompt)).collect();
            let plan = Plan { prompts: texts, n, ends, settings: props::settings(&options), is_silent };
            Ok((
                Job { model, inputs: prompts.into_iter().map(Input::Tokens).collect(), n, settings, input_field },
                plan,
            ))
        })
        .await?;

    let is_streamed = request.stream == Some(true);
    let generation = state.start(job).await.map_err(|error| match error.field.as_deref() {
        Some("n") if request.n_cmpl.is_some() => error.at("n_cmpl"),
        Some("logprobs") => error.at("n_probs"),
        _ => error,
    });
    let mut writer = Writer::new(generation?, request, plan);
    if !is_streamed {
        let results = writer.results().await?;
        return Ok(match &results[..] {
            [only] => Json(only).into_response(),
            several => Json(several).into_response(),
        });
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
