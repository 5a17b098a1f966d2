//! The envelope that chat and text completions share: a list of choices, whole or in chunks.

use axum::response::Response;
use futures_util::{StreamExt, stream};
use ingle::{Ending, Event};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Timings, new_id, timings, unix_seconds,
    usage::{self, Counts},
};
use crate::{
    ApiError, Choice, Dialect, Generation, blocking,
    held::{Held, logprobs_in},
    sse,
};

/// How a route spells one choice.
pub trait Form: Send + 'static {
    /// A choice of an unstreamed reply.
    type Whole: Serialize + Send + 'static;
    /// A choice of a stream's chunk.
    type Delta: Serialize;

    const ID_PREFIX: &str;
    const OBJECT: &str;
    const CHUNK_OBJECT: &str;

    /// The chunk that comes before any event's, if there is one.
    fn opening(&self, index: usize) -> Option<Self::Delta>;
    /// The chunk that an event makes, if it makes one. [`Event::End`] does.
    fn chunk(&mut self, index: usize, event: Event) -> Option<Self::Delta>;
    fn whole(self, index: usize, choice: Choice) -> Self::Whole;
}

/// The fields that chat and text completions both have, other than settings.
#[derive(Deserialize, ToSchema)]
#[schema(as = Choices)]
pub struct Envelope {
    #[schema(minimum = 1)]
    n: Option<usize>,
    /// Asks for server-sent events.
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    timings_per_token: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(expecting = "an object")]
struct StreamOptions {
    include_usage: Option<bool>,
}

/// A chat or text completion, or a chunk of one.
#[derive(Serialize, ToSchema)]
pub struct Reply<C> {
    #[serde(flatten)]
    header: CompletionHeader,
    choices: Vec<C>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<Counts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timings: Option<Timings>,
}

/// The fields that every chunk of a completion repeats.
#[derive(Clone, Serialize, ToSchema)]
struct CompletionHeader {
    id: String,
    object: &'static str,
    created: u64,
    model: String,
    system_fingerprint: &'static str,
}

#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FinishReason {
    Stop,
    Length,
    ToolCalls,
}

pub fn finish_reason(ending: Ending) -> FinishReason {
    if matches!(ending, Ending::Finished | Ending::StopString) { FinishReason::Stop } else { FinishReason::Length }
}

impl Envelope {
    pub fn n(&self) -> usize {
        self.n.unwrap_or(1)
    }

    pub fn is_streamed(&self) -> bool {
        self.stream == Some(true)
    }

    /// Answers with a job that has begun. There is a form for each of its choices.
    pub async fn answer<F: Form>(self, mut generation: Generation, forms: Vec<F>) -> Result<Response, ApiError> {
        let is_streamed = self.is_streamed();
        let header = CompletionHeader {
            id: new_id(F::ID_PREFIX),
            object: if is_streamed { F::CHUNK_OBJECT } else { F::OBJECT },
            created: unix_seconds(),
            model: generation.served.name.clone(),
            system_fingerprint: concat!("ingle-", env!("CARGO_PKG_VERSION")),
        };
        if is_streamed {
            let unsent_logprobs = vec![0; forms.len()];
            return Ok(
                Chunks { envelope: self, header, open: forms.len(), forms, unsent_logprobs, generation }.respond()
            );
        }
        let mut held = Held::default();
        let choices = held.choices(&mut generation).await?;
        let total = usage::total(&generation, self.n());
        drop(generation);
        let numbered = forms.into_iter().zip(choices).enumerate();
        let choices =
            blocking(|| Ok(numbered.map(|(index, (form, choice))| form.whole(index, choice)).collect())).await?;
        held.respond(Reply { header, choices, usage: Some(usage::counts(total)), timings: Some(timings(&total)) }).await
    }
}

struct Chunks<F> {
    envelope: Envelope,
    header: CompletionHeader,
    forms: Vec<F>,
    /// How many log probabilities each form has gathered since its last chunk.
    unsent_logprobs: Vec<usize>,
    /// How many choices have not ended.
    open: usize,
    generation: Generation,
}

impl<F: Form> Chunks<F> {
    fn respond(self) -> Response {
        // Clients expect to meet the choices in the order of their indices, whichever has a token first.
        let openings = self.forms.iter().enumerate().filter_map(|(index, form)| form.opening(index));
        let openings = Vec::from_iter(openings.map(|choice| sse::data(&self.chunk(vec![choice]))));
        let rest = stream::unfold(self, |mut chunks| async move {
            let events = match chunks.generation.next().await? {
                Ok((index, event)) => chunks.on_event(index, event).iter().map(sse::data).collect(),
                Err(error) => vec![sse::data(&error.body(Dialect::OpenAi))],
            };
            Some((stream::iter(events), chunks))
        });
        sse::respond(stream::iter(openings).chain(rest.flatten()).chain(stream::iter([sse::done()])))
    }

    fn chunk(&self, choices: Vec<F::Delta>) -> Reply<F::Delta> {
        Reply { header: self.header.clone(), choices, usage: None, timings: None }
    }

    /// The chunks that an event of choice `index` makes.
    fn on_event(&mut self, index: usize, event: Event) -> Vec<Reply<F::Delta>> {
        self.open -= usize::from(matches!(event, Event::End(_)));
        self.unsent_logprobs[index] += logprobs_in(&event);
        let mut choice = self.forms[index].chunk(index, event);
        if choice.is_none() && self.unsent_logprobs[index] >= sse::MAX_UNSENT_LOGPROBS {
            choice = self.forms[index].chunk(index, Event::Text(String::new()));
        }
        let Some(choice) = choice else { return Vec::new() };
        self.unsent_logprobs[index] = 0;
        let mut chunk = self.chunk(vec![choice]);
        if self.open > 0 && self.envelope.timings_per_token != Some(true) {
            return vec![chunk];
        }
        let total = usage::total(&self.generation, self.envelope.n());
        chunk.timings = Some(timings(&total));
        let include_usage = self.envelope.stream_options.as_ref().and_then(|options| options.include_usage);
        if self.open > 0 || include_usage != Some(true) {
            return vec![chunk];
        }
        let last =
            Reply { usage: Some(usage::counts(total)), timings: Some(timings(&total)), ..self.chunk(Vec::new()) };
        vec![chunk, last]
    }
}
