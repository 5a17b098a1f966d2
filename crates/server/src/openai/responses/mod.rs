//! `/v1/responses`, without stored state: each request brings its whole conversation.

mod input;
mod output;

use axum::{
    Json,
    extract::State,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use ingle::Conversation;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use self::output::Output;
use super::{
    logprobs::Logprobs,
    new_id, refuse,
    steering::{self, Layout},
    unix_seconds,
};
use crate::{ApiError, AppState, Body, ChatOptions, Input, Job, body::Field, sse, tools::Toolbox};

const STATELESS: &str = "This server stores nothing. Send the whole conversation as input.";
const UNSUPPORTED: [(&str, &str); 5] = [
    ("previous_response_id", STATELESS),
    ("conversation", STATELESS),
    ("prompt", STATELESS),
    ("context_management", STATELESS),
    ("background", "This server stores nothing. Wait for the response, or stream it."),
];

#[derive(Deserialize)]
struct Request {
    model: Option<String>,
    instructions: Option<String>,
    stream: Option<bool>,
    include: Option<Vec<String>>,
    top_logprobs: Option<usize>,
    text: Option<Map<String, Value>>,
    reasoning: Option<Map<String, Value>>,
}

/// All that a response's body gives to the model's template, and its tools as the client knows them.
pub fn conversation(body: &Body, options: ChatOptions) -> Result<(Conversation, Toolbox), ApiError> {
    let mut toolbox = Toolbox::openai();
    toolbox.declare_all(&Field::of(body, "tools"))?;
    let messages = input::messages(Field::of(body, "instructions").read()?, &Field::of(body, "input"), &mut toolbox)?;
    let mut conversation = steering::conversation(body, Layout::Responses, messages, &toolbox)?;
    conversation.continue_last = options.prefill_assistant;
    Ok((conversation, toolbox))
}

pub async fn create(State(state): State<AppState>, body: Body) -> Result<Response, ApiError> {
    refuse(&body, &UNSUPPORTED)?;
    let request: Request = body.read()?;
    let mut settings = steering::settings(&body, Layout::Responses)?;
    let includes = |wanted: &str| request.include.iter().flatten().any(|name| name == wanted);
    let is_scored = includes("message.output_text.logprobs");
    settings.logprobs = match request.top_logprobs {
        Some(count @ 1..) => Some(count),
        _ if is_scored => Some(0),
        _ => None,
    };
    let (conversation, toolbox) = conversation(&body, state.models.chat)?;
    let echoed = steering::echoed(&body, &conversation, state.models.chat);
    let job = Job { input_field: "input", ..Job::new(request.model.clone(), Input::Chat(conversation), settings) };
    let mut generation = state.start(job).await.map_err(steering::rename)?;
    if let Some(begun) = &echoed {
        generation.echo(begun);
    }

    let served = &generation.served;
    let response = unanswered(&body, &request, &served.name);
    let mut output = Output::new(response, Logprobs::new(served.model.tokenizer()), toolbox);
    output.encodes_reasoning = includes("reasoning.encrypted_content");
    if request.stream != Some(true) {
        while let Some((_, event)) = generation.next().await.transpose()? {
            output.on_event(event, generation.replies()[0].usage());
            output.take_events();
        }
        return Ok(Json(output.response).into_response());
    }
    let opening = stream::iter(output.take_events());
    let rest = stream::unfold((generation, output), |(mut generation, mut output)| async move {
        match generation.next().await? {
            Ok((_, event)) => output.on_event(event, generation.replies()[0].usage()),
            Err(error) => output.fail(&error),
        }
        Some((stream::iter(output.take_events()), (generation, output)))
    });
    Ok(sse::respond(opening.chain(rest.flatten()).map(|event| sse::typed(&event))))
}

/// A response that has no output yet. It repeats what the request chose.
fn unanswered(body: &Body, request: &Request, model: &str) -> Value {
    let given =
        |field: &str, default: Value| Some(&body.0[field]).filter(|value| !value.is_null()).cloned().unwrap_or(default);
    let mut text = request.text.clone().unwrap_or_default();
    text.entry("format").or_insert(json!({"type": "text"}));
    json!({
        "id": new_id("resp_"),
        "object": "response",
        "created_at": unix_seconds(),
        "status": "in_progress",
        "model": model,
        "output": [],
        "usage": null,
        "error": null,
        "incomplete_details": null,
        "instructions": request.instructions,
        "max_output_tokens": body.0["max_output_tokens"],
        "temperature": body.0["temperature"],
        "top_p": body.0["top_p"],
        "reasoning": request.reasoning,
        "text": text,
        "tools": given("tools", json!([])),
        "tool_choice": given("tool_choice", "auto".into()),
        "parallel_tool_calls": given("parallel_tool_calls", true.into()),
        "metadata": given("metadata", json!({})),
        "previous_response_id": null,
        "store": false,
        "truncation": "disabled",
    })
}
