//! The one request type, into which every dialect translates.

use std::sync::Arc;

use ingle::{Conversation, ErrorKind, Model, Reply, ReplyOptions};

use crate::{
    ApiError, AppState, Generation, Served, Settings, held::MAX_LOGPROBS, history, settings::at_most, state::blocking,
};

const MAX_N: usize = 128;
/// The most choices in a request: its inputs times `n`.
const MAX_CHOICES: usize = 2048;
/// The most entries of `logit_bias` in a request, of which each choice has a copy.
const MAX_BIASES: usize = 1 << 19;
/// A request's choices pause when the events that its client has yet to read take this many bytes.
const MAX_UNREAD_BYTES: usize = 256 << 10;
/// The least of those that one choice may have.
const MIN_UNREAD_BYTES: usize = 16 << 10;
/// The most damaged images that are left out of a history. Each costs another rendering of the prompt.
const MAX_DAMAGED_IMAGES: usize = 32;

/// Something to answer or continue.
#[derive(Clone, Debug)]
pub enum Input {
    Chat(Conversation),
    /// A raw prompt. A special token's name in it is read as that token.
    Text(String),
    Tokens(Vec<u32>),
}

impl Input {
    fn adapt_to(&mut self, model: &Model) {
        if let Self::Chat(conversation) = self {
            history::adapt(conversation, model);
        }
    }

    fn tokens(&self, model: &Model) -> Result<Vec<u32>, ingle::Error> {
        match self {
            Self::Chat(conversation) => model.render(conversation).map(|(_, tokens)| tokens),
            Self::Text(text) => Ok(model.tokenizer().encode(text, true, true)),
            Self::Tokens(tokens) => Ok(tokens.clone()),
        }
    }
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
    /// Whether a chat that is too long loses its oldest turns, in place of being refused.
    pub drops_turns: bool,
}

impl Job {
    /// One choice for one input, which came from `messages` or `prompt`.
    pub fn new(model: Option<String>, input: Input, settings: Settings) -> Self {
        let input_field = if matches!(input, Input::Chat(_)) { "messages" } else { "prompt" };
        Self { model, inputs: vec![input], n: 1, settings, input_field, drops_turns: false }
    }

    fn choices(&self) -> Result<usize, ApiError> {
        if !(1..=MAX_N).contains(&self.n) {
            return Err(ApiError::invalid("n", format!("It is {}, but must be from 1 to {MAX_N}.", self.n)));
        } else if self.inputs.is_empty() {
            return Err(ApiError::invalid(self.input_field, "It is an empty list. Give at least one prompt."));
        }
        let choices = self.inputs.len() * self.n;
        at_most(self.input_field, "choices in all", choices, MAX_CHOICES)?;
        Ok(choices)
    }

    /// Hands each choice to the model. A refusal drops those before it, which cancels them.
    fn submit(mut self, Served { model, defaults, .. }: &Served) -> Result<Vec<Reply<'static>>, ApiError> {
        let options = self.settings.apply(defaults.clone(), model.tokenizer())?;
        let mut prompt_tokens = 0;
        // Only these can be echoed. A chat is tokenized as it starts.
        for input in self.inputs.iter_mut().filter(|input| !matches!(input, Input::Chat(_))) {
            let tokens = input.tokens(model)?;
            prompt_tokens += tokens.len().min(model.context_size());
            *input = Input::Tokens(tokens);
        }
        let logprobs = options.prompt_logprobs.map_or(0, |top| self.n * prompt_tokens * (1 + top));
        at_most("logprobs", "log probabilities in all", logprobs, MAX_LOGPROBS)?;
        let biases = self.inputs.len() * self.n * options.sampling.logit_bias.len();
        at_most("logit_bias", "biases for all the choices together", biases, MAX_BIASES)?;

        let mut choices = vec![options; self.n];
        for (offset, ReplyOptions { sampling, .. }) in (0..).zip(&mut choices) {
            sampling.seed = sampling.seed.map(|seed| seed.wrapping_add(offset));
        }
        let mut replies = Vec::new();
        for mut input in std::mem::take(&mut self.inputs) {
            input.adapt_to(model);
            let started: Result<Vec<_>, _> = match &mut input {
                Input::Chat(conversation) => respond(model, conversation, &choices, self.drops_turns),
                input => {
                    let tokens = input.tokens(model)?;
                    choices.iter().map(|options| model.complete_tokens(&tokens, options)).collect()
                }
            };
            replies.extend(started.map_err(|error| self.blame(error))?);
        }
        for reply in &replies {
            reply.limit_unread((MAX_UNREAD_BYTES / replies.len()).max(MIN_UNREAD_BYTES));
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

/// Starts a reply for each of `choices`. Damage past an image's header shows only as a reply starts, which is then
/// tried again without that image. With `drops_turns`, one that is too long is tried again without its oldest turns.
fn respond(
    model: &Model,
    conversation: &mut Conversation,
    choices: &[ReplyOptions],
    mut drops_turns: bool,
) -> Result<Vec<Reply<'static>>, ingle::Error> {
    for _ in 0..MAX_DAMAGED_IMAGES {
        match model.respond_each(conversation, choices) {
            Err(error) if history::omit_damaged_image(conversation, &error) => {}
            Err(error) if drops_turns && matches!(error.kind(), ErrorKind::TooLong { .. }) => {
                drops_turns = false;
                *conversation = model.fit(conversation.clone())?;
            }
            started => return started,
        }
    }
    model.respond_each(conversation, choices)
}

impl AppState {
    /// Starts a job. Whatever can be refused is refused here, before a stream begins.
    pub async fn start(&self, job: Job) -> Result<Generation, ApiError> {
        let permit = self.permits(job.choices()?)?;
        let served = self.model(job.model.as_deref()).await?;
        let state = self.clone();
        let format = job.settings.reasoning_format.map_or(served.reasoning_format, Into::into);
        blocking(move || Ok(Generation::new(job.submit(&served)?, format, Arc::clone(&served), permit, state))).await
    }

    /// The tokens that each of a job's inputs would be run as.
    pub async fn prompts(&self, mut job: Job) -> Result<Vec<Vec<u32>>, ApiError> {
        job.choices()?;
        self.with_model(job.model.clone().as_deref(), move |Served { model, .. }| {
            job.inputs.iter_mut().for_each(|input| input.adapt_to(model));
            job.inputs.iter().map(|input| input.tokens(model).map_err(|error| job.blame(error))).collect()
        })
        .await
    }
}
