//! The one request type, into which every dialect translates.

use std::sync::Arc;

use ingle::{Conversation, ErrorKind, Reply};

use crate::{ApiError, AppState, Generation, Served, Settings, settings::at_most, state::blocking};

const MAX_N: usize = 128;
/// Inputs times `n`.
const MAX_CHOICES: usize = 2048;
/// Tokens that are echoed or asked for, times one more than their alternatives.
const MAX_LOGPROBS: usize = 1 << 20;

/// Something to answer or continue.
#[derive(Clone, Debug)]
pub enum Input {
    Chat(Conversation),
    /// A control token's name in it is read as that token.
    Text(String),
    Tokens(Vec<u32>),
}

#[derive(Clone, Debug)]
pub struct Job {
    pub model: Option<String>,
    pub inputs: Vec<Input>,
    /// Choices for each input. Choice `k` of input `i` has the index `i * n + k`, and the seed plus `k`.
    pub n: usize,
    pub settings: Settings,
    /// The field to blame for a bad input.
    pub input_field: &'static str,
}

impl Job {
    /// One choice for one input, which came from `messages` or `prompt`.
    pub fn new(model: Option<String>, input: Input, settings: Settings) -> Self {
        let input_field = if matches!(input, Input::Chat(_)) { "messages" } else { "prompt" };
        Self { model, inputs: vec![input], n: 1, settings, input_field }
    }

    fn choices(&self) -> Result<usize, ApiError> {
        if !(1..=MAX_N).contains(&self.n) {
            return Err(ApiError::invalid("n", format!("It is {}, but must be from 1 to {MAX_N}.", self.n)));
        } else if self.inputs.is_empty() {
            return Err(ApiError::invalid(self.input_field, "It is an empty list. Give at least one prompt."));
        }
        let choices = self.inputs.len() * self.n;
        at_most(self.input_field, "choices in all", choices, MAX_CHOICES).map(|()| choices)
    }

    /// Hands each choice to the model. A refusal drops those before it, which cancels them.
    fn submit(&self, Served { model, defaults, .. }: &Served) -> Result<Vec<Reply<'static>>, ApiError> {
        let mut options = self.settings.apply(defaults.clone(), model.tokenizer())?;
        let (seed, mut replies, mut logprobs) = (options.sampling.seed, Vec::new(), 0);
        for input in &self.inputs {
            for choice in 0..self.n as u64 {
                options.sampling.seed = seed.map(|seed| seed.wrapping_add(choice));
                let reply = match input {
                    Input::Chat(conversation) => model.respond(conversation, &options),
                    Input::Text(text) => model.complete(text, &options),
                    Input::Tokens(tokens) => model.complete_tokens(tokens, &options),
                };
                let reply = reply.map_err(|error| self.blame(error))?;
                let count = |top: Option<usize>, tokens: usize| top.map_or(0, |top| tokens * (1 + top));
                logprobs += count(options.prompt_logprobs, reply.usage().prompt_tokens)
                    + count(options.logprobs, options.max_tokens.unwrap_or(0).min(model.context_size()));
                at_most("logprobs", "or more log probabilities in all", logprobs, MAX_LOGPROBS)?;
                replies.push(reply);
            }
        }
        Ok(replies)
    }

    fn blame(&self, error: ingle::Error) -> ApiError {
        let part = error.field().and_then(|field| field.split(['[', '.']).next()).filter(|&part| part != "messages");
        if let Some(part) = part {
            return ApiError::invalid(part, &error);
        }
        match error.kind() {
            ErrorKind::Constraint => ApiError::from(error).at(self.settings.constraint_field().unwrap_or("tools")),
            ErrorKind::Setting => error.into(),
            _ => ApiError::from(error).at(self.input_field),
        }
    }
}

impl AppState {
    /// Starts a job. Whatever can be refused is refused here, before a stream begins.
    pub async fn start(&self, job: Job) -> Result<Generation, ApiError> {
        let permit = self.permits(job.choices()?)?;
        let (served, state) = (self.model(job.model.as_deref()).await?, self.clone());
        blocking(move || Ok(Generation::new(job.submit(&served)?, Arc::clone(&served), permit, state))).await
    }
}
