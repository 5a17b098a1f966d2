//! The envelope that chat and text completions share: a list of choices, whole or in chunks.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use ingle::{Ending, Event};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{new_id, timings, unix_seconds, usage};
use crate::{ApiError, Choice, Dialect, Generation, blocking, sse};

/// How a route spells one choice. The envelope adds its `index`.
pub trait Form: Send + 'static {
    const ID_PREFIX: &str;
    const OBJECT: &str;
    const CHUNK_OBJECT: &str;

    /// The chunk that comes before any event's, if there is one.
    fn opening(&self) -> Option<Value>;
    /// The chunk that an event makes, if it makes one. [`Event::End`] does.
    fn chunk(&mut self, event: Event) -> Option<Value>;
    fn whole(self, choice: Choice) -> Value;
}

/// The fields that both routes have, other than settings.
#[derive(Deserialize)]
pub struct Envelope {
    pub model: Option<String>,
    n: Option<usize>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    timings_per_token: Option<bool>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct StreamOptions {
    include_usage: Option<bool>,
}

pub fn finish_reason(ending: Ending) -> &'static str {
    if matches!(ending, Ending::Finished | Ending::StopString) { "stop" } else { "length" }
}

impl Envelope {
    pub fn n(&self) -> usize {
        self.n.unwrap_or(1)
    }

    /// Answers with a job that has begun. There is a form for each of its choices.
    pub async fn answer<F: Form>(self, mut generation: Generation, forms: Vec<F>) -> Result<Response, ApiError> {
        let is_streamed = self.stream == Some(true);
        let mut reply = json!({
            "id": new_id(F::ID_PREFIX),
            "object": if is_streamed { F::CHUNK_OBJECT } else { F::OBJECT },
            "created": unix_seconds(),
            "model": generation.served.name,
            "system_fingerprint": concat!("ingle-", env!("CARGO_PKG_VERSION")),
            "choices": [],
        });
        if is_streamed {
            return Ok(Chunks { envelope: self, blank: reply, open: forms.len(), forms, generation }.respond());
        }
        let choices = generation.whole().await?;
        let total = usage::total(&generation, self.n());
        reply["usage"] = usage::counts(total);
        reply["timings"] = timings(&total);
        // With log probabilities, this can be megabytes.
        blocking(move || {
            let choices = forms.into_iter().zip(choices).map(|(form, choice)| form.whole(choice));
            reply["choices"] = choices.enumerate().map(|(index, choice)| indexed(index, choice)).collect();
            Ok(Json(reply).into_response())
        })
        .await
    }
}

fn indexed(index: usize, mut choice: Value) -> Value {
    choice["index"] = index.into();
    choice
}

struct Chunks<F> {
    envelope: Envelope,
    /// A chunk without choices.
    blank: Value,
    forms: Vec<F>,
    /// How many choices have not ended.
    open: usize,
    generation: Generation,
}

impl<F: Form> Chunks<F> {
    fn respond(self) -> Response {
        // Clients expect to meet the choices in the order of their indices, whichever has a token first.
        let openings = self.forms.iter().enumerate().filter_map(|(index, form)| Some(self.of(index, form.opening()?)));
        let openings = stream::iter(Vec::from_iter(openings));
        let rest = stream::unfold(self, |mut chunks| async move {
            let event = chunks.generation.next().await?;
            Some((stream::iter(chunks.on_event(event)), chunks))
        });
        let done = stream::iter([sse::Event::default().data("[DONE]")]);
        sse::respond(openings.chain(rest.flatten()).map(|chunk| sse::data(&chunk)).chain(done))
    }

    fn of(&self, index: usize, choice: Value) -> Value {
        let mut chunk = self.blank.clone();
        chunk["choices"] = vec![indexed(index, choice)].into();
        chunk
    }

    fn on_event(&mut self, event: Result<(usize, Event), ApiError>) -> Vec<Value> {
        let (index, event) = match event {
            Ok(event) => event,
            Err(error) => return vec![error.body(Dialect::OpenAi)],
        };
        self.open -= usize::from(matches!(event, Event::End(_)));
        let Some(choice) = self.forms[index].chunk(event) else { return Vec::new() };
        let mut chunk = self.of(index, choice);
        if self.open > 0 && self.envelope.timings_per_token != Some(true) {
            return vec![chunk];
        }
        let total = usage::total(&self.generation, self.envelope.n());
        chunk["timings"] = timings(&total);
        if self.open > 0
            || self.envelope.stream_options.as_ref().and_then(|options| options.include_usage) != Some(true)
        {
            return vec![chunk];
        }
        let mut last = self.blank.clone();
        last["usage"] = usage::counts(total);
        last["timings"] = timings(&total);
        vec![chunk, last]
    }
}
