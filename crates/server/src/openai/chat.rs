//! `/v1/chat/completions`.

use std::sync::Arc;

use axum::{extract::State, response::Response};
use ingle::{Ending, Event};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    choices::{Envelope, Form, finish_reason},
    conversation,
    logprobs::Logprobs,
    new_id, refuse,
    steering::{self, Layout},
};
use crate::{
    ApiError, AppState, Body, Choice, Input, Job,
    tools::{InputReader, Kind, Toolbox},
};

const UNSUPPORTED: [(&str, &str); 3] = [
    ("audio", "The model writes only text."),
    ("functions", "Use tools instead."),
    ("function_call", "Use tool_choice instead."),
];

#[derive(Deserialize)]
struct Request {
    logprobs: Option<bool>,
    top_logprobs: Option<usize>,
    modalities: Option<Vec<String>>,
}

pub async fn create(State(state): State<AppState>, body: Body) -> Result<Response, ApiError> {
    refuse(&body, &UNSUPPORTED)?;
    let request: Request = body.read()?;
    let envelope: Envelope = body.read()?;
    if request.modalities.iter().flatten().any(|modality| modality != "text") {
        return Err(ApiError::invalid("modalities", "The model writes only text."));
    }
    let is_scored = request.logprobs == Some(true);
    let alternatives = request.top_logprobs.unwrap_or(0);
    if alternatives > 0 && !is_scored {
        return Err(ApiError::invalid("top_logprobs", "It needs logprobs to be true."));
    }
    let mut settings = steering::settings(&body, Layout::Chat)?;
    settings.logprobs = is_scored.then_some(alternatives);
    let (conversation, toolbox) = conversation(&body, state.models.chat)?;
    let echoed = steering::echoed(&body, &conversation, state.models.chat);
    let job = Job { n: envelope.n(), ..Job::new(envelope.model.clone(), Input::Chat(conversation), settings) };
    let mut generation = state.start(job).await.map_err(steering::rename)?;
    if let Some(begun) = &echoed {
        generation.echo(begun);
    }
    let logprobs = is_scored.then(|| Logprobs::new(generation.served.model.tokenizer()));
    let forms = vec![Message { logprobs, has_calls: false, toolbox: Arc::new(toolbox), input: None }; envelope.n()];
    envelope.answer(generation, forms).await
}

#[derive(Clone)]
struct Message {
    logprobs: Option<Logprobs>,
    has_calls: bool,
    toolbox: Arc<Toolbox>,
    /// Reads the latest call's arguments, if that is a custom tool's.
    input: Option<InputReader>,
}

impl Message {
    /// A choice that has `message` under `key`, and the log probabilities that have not been sent yet.
    fn choice(&mut self, key: &str, message: Value, ending: Option<Ending>) -> Value {
        let reason = ending.map(|ending| match finish_reason(ending) {
            "stop" if self.has_calls => "tool_calls",
            reason => reason,
        });
        let mut choice = json!({key: message, "logprobs": null, "finish_reason": reason});
        if let Some(logprobs) = &mut self.logprobs {
            choice["logprobs"] = json!({"refusal": null});
            choice["logprobs"]["content"] = logprobs.take().into();
        }
        choice
    }

    /// Begins a call. This API has no field for a namespace, so the tool keeps the name that the model knows.
    fn call(&mut self, name: &str, arguments: &str) -> Value {
        let is_custom = self.toolbox.called(name.into()).kind == Kind::Custom;
        self.input = is_custom.then(InputReader::default);
        let kind = if is_custom { "custom" } else { "function" };
        let mut call = self.arguments(arguments);
        call[kind]["name"] = name.into();
        call["id"] = new_id("call_").into();
        call["type"] = kind.into();
        call
    }

    /// The fields of the latest call for a piece of its arguments.
    fn arguments(&mut self, piece: &str) -> Value {
        match &mut self.input {
            Some(reader) => json!({"custom": {"input": reader.push(piece)}}),
            None => json!({"function": {"arguments": piece}}),
        }
    }
}

impl Form for Message {
    const ID_PREFIX: &str = "chatcmpl-";
    const OBJECT: &str = "chat.completion";
    const CHUNK_OBJECT: &str = "chat.completion.chunk";

    fn opening(&self) -> Option<Value> {
        Some(self.clone().choice("delta", json!({"role": "assistant", "content": ""}), None))
    }

    fn chunk(&mut self, event: Event) -> Option<Value> {
        let delta = match event {
            Event::Text(text) => json!({"content": text}),
            Event::Reasoning(text) => json!({"reasoning_content": text}),
            Event::ToolCall { index, name, .. } => {
                let mut call = self.call(&name, "");
                call["index"] = index.into();
                self.has_calls = true;
                json!({"tool_calls": [call]})
            }
            Event::ToolArguments { index, text, .. } => {
                let mut call = self.arguments(&text);
                call["index"] = index.into();
                json!({"tool_calls": [call]})
            }
            Event::End(ending) => return Some(self.choice("delta", json!({}), Some(ending))),
            Event::Token(scored) => {
                self.logprobs.as_mut()?.push(scored);
                return None;
            }
            _ => return None,
        };
        Some(self.choice("delta", delta, None))
    }

    fn whole(mut self, choice: Choice) -> Value {
        self.has_calls = !choice.calls.is_empty();
        let content = Some(choice.text).filter(|text| !(text.is_empty() && self.has_calls));
        let mut message = json!({"role": "assistant", "content": content, "refusal": null});
        if !choice.reasoning.is_empty() {
            message["reasoning_content"] = choice.reasoning.into();
        }
        if self.has_calls {
            message["tool_calls"] = choice.calls.iter().map(|call| self.call(&call.name, &call.arguments)).collect();
        }
        if let Some(logprobs) = &mut self.logprobs {
            choice.scored.into_iter().for_each(|scored| logprobs.push(scored));
        }
        self.choice("message", message, Some(choice.ending))
    }
}
