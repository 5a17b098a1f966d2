//! Turns a reply's events into the lines of `/api/chat` and `/api/generate`, which differ only in where the text is.

use std::time::{Duration, Instant, SystemTime};

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use ingle::{Ending, Event, Usage};
use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::{request::Steering, stream_lines, timestamp};
use crate::{
    ApiError, Generation,
    generation::Call,
    held::MAX_LOGPROBS,
    openai::{Logprobs, TokenLogprobs, new_id},
    settings::at_most,
    sse::MAX_UNSENT_LOGPROBS,
};

/// A whole reply, or a line of a stream. Only the last has the counts and the times, which are in nanoseconds.
#[derive(Serialize, ToSchema)]
pub struct Line<T> {
    model: String,
    created_at: String,
    #[serde(flatten)]
    output: T,
    done: bool,
    /// `stop`, `length`, `load` or `unload`.
    #[serde(skip_serializing_if = "Option::is_none")]
    done_reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    logprobs: Vec<TokenLogprobs>,
    #[serde(flatten)]
    metrics: Metrics,
}

#[derive(Default, Serialize, ToSchema)]
#[schema(as = OllamaMetrics)]
struct Metrics {
    #[serde(skip_serializing_if = "Option::is_none")]
    total_duration: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    load_duration: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_eval_count: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_eval_duration: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    eval_count: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    eval_duration: Option<u64>,
}

/// A duration in nanoseconds. It is never zero, as clients divide by it.
pub fn nanoseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX).max(1)
}

#[derive(Serialize, ToSchema)]
#[schema(as = OllamaToolCall)]
pub struct ToolCall {
    id: String,
    function: FunctionCall,
}

#[derive(Serialize, ToSchema)]
#[schema(as = OllamaFunctionCall)]
struct FunctionCall {
    index: usize,
    name: String,
    #[schema(value_type = Object)]
    arguments: Map<String, Value>,
}

/// What the model has made since the last line.
#[derive(Default)]
pub struct Output {
    pub text: String,
    pub thinking: String,
    pub calls: Vec<ToolCall>,
}

impl<T: Serialize> Line<T> {
    fn new(model: String, output: T, done_reason: Option<&'static str>) -> Self {
        let created_at = timestamp(SystemTime::now());
        let done = done_reason.is_some();
        Self { model, created_at, output, done, done_reason, logprobs: Vec::new(), metrics: Metrics::default() }
    }
}

/// The reply to a request that only loads or unloads its model.
pub fn empty<T: Serialize>(steering: &Steering, output: T, done_reason: &'static str) -> Response {
    Json(Line::new(steering.choice.model.clone().unwrap_or_default(), output, Some(done_reason))).into_response()
}

/// When a request came, and how long its model took to load.
pub struct Clock {
    pub arrival: Instant,
    pub loading: Duration,
}

/// Reads a generation, and gives a line at a time.
pub struct Writer {
    generation: Generation,
    /// The model's name as the request had it, by which clients match their replies.
    model: String,
    is_streamed: bool,
    clock: Clock,
    /// Tokens that end the reply, beyond the model's own.
    pub ends: Vec<u32>,
    output: Output,
    /// The call whose arguments are still coming. Ollama sends each call whole.
    open_call: Option<(usize, Call)>,
    logprobs: Option<Logprobs>,
    /// How many log probabilities wait to be sent, alternatives included.
    unsent: usize,
    is_done: bool,
}

impl Writer {
    pub fn new(generation: Generation, steering: &Steering, clock: Clock) -> Self {
        let named = steering.choice.model.clone().filter(|name| !name.is_empty());
        Self {
            model: named.unwrap_or(generation.served.name.clone()),
            is_streamed: steering.is_streamed(),
            clock,
            ends: Vec::new(),
            output: Output::default(),
            open_call: None,
            logprobs: steering.is_scored().then(|| Logprobs::new(generation.served.model.tokenizer())),
            unsent: 0,
            is_done: false,
            generation,
        }
    }

    /// Replies with the lines that `form` makes of each piece of output. Its flag marks the last.
    pub async fn respond<T: Serialize + Send>(
        mut self,
        mut form: impl FnMut(Output, bool) -> T + Send + 'static,
    ) -> Result<Response, ApiError> {
        if !self.is_streamed {
            return Ok(Json(self.next(&mut form).await?).into_response());
        }
        Ok(stream_lines(stream::unfold((self, form), async |(mut writer, mut form)| {
            if writer.is_done {
                return None;
            }
            let line = writer.next(&mut form).await;
            writer.is_done |= line.is_err();
            Some((line, (writer, form)))
        })))
    }

    async fn next<T: Serialize>(&mut self, form: &mut impl FnMut(Output, bool) -> T) -> Result<Line<T>, ApiError> {
        let ending = loop {
            let Some(event) = self.generation.next().await else { break Some(Ending::Cancelled) };
            let ending = self.take(event?.1);
            at_most("top_logprobs", "log probabilities in the reply", self.unsent, MAX_LOGPROBS)?;
            let Output { text, thinking, calls } = &self.output;
            let has_news = !(text.is_empty() && thinking.is_empty() && calls.is_empty());
            if ending.is_some() || (self.is_streamed && (has_news || self.unsent > MAX_UNSENT_LOGPROBS)) {
                break ending;
            }
        };
        self.is_done = ending.is_some();
        self.unsent = 0;
        let reason = ending.map(|ending| match ending {
            Ending::MaxTokens | Ending::ContextFull => "length",
            _ => "stop",
        });
        let mut line = Line::new(self.model.clone(), form(std::mem::take(&mut self.output), self.is_done), reason);
        line.logprobs = self.logprobs.as_mut().map(Logprobs::take).unwrap_or_default();
        if self.is_done {
            line.metrics = self.metrics(self.generation.replies()[0].usage());
        }
        Ok(line)
    }

    /// Takes in an event, and says how the reply ends, if it does.
    fn take(&mut self, event: Event) -> Option<Ending> {
        match event {
            Event::Text(text) => self.output.text += &text,
            Event::Reasoning(text) => self.output.thinking += &text,
            Event::ToolCall { index, name, .. } => {
                self.close_call();
                self.open_call = Some((index, Call { name, arguments: String::new() }));
            }
            Event::ToolArguments { text, .. } => self.open_call.as_mut()?.1.arguments += &text,
            Event::Token(scored) if self.ends.contains(&scored.token) => return Some(Ending::Finished),
            Event::Token(scored) => {
                let logprobs = self.logprobs.as_mut()?;
                self.unsent += 1 + scored.top.len();
                logprobs.push(scored);
            }
            Event::End(ending) => {
                self.close_call();
                return Some(ending);
            }
            _ => {}
        }
        None
    }

    /// Adds the open call to the output. One that was cut short has no arguments to give, and is left out.
    fn close_call(&mut self) {
        if let Some((index, Call { name, arguments })) = self.open_call.take()
            && let Ok(arguments) = serde_json::from_str(&arguments)
        {
            self.output.calls.push(ToolCall { id: new_id("call_"), function: FunctionCall { index, name, arguments } });
        }
    }

    fn metrics(&self, usage: Usage) -> Metrics {
        Metrics {
            total_duration: Some(nanoseconds(self.clock.arrival.elapsed())),
            load_duration: Some(nanoseconds(self.clock.loading)),
            prompt_eval_count: Some(usage.prompt_tokens),
            prompt_eval_duration: Some(nanoseconds(usage.prompt_time)),
            eval_count: Some(usage.generated_tokens),
            eval_duration: Some(nanoseconds(usage.generation_time)),
        }
    }
}
