//! `/v1/responses`, without stored state: each request brings its whole conversation.

mod input;
mod output;
mod reply;

use axum::{
    Json,
    extract::State,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use ingle::Conversation;
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use self::{
    input::ResponseInput,
    output::Output,
    reply::{EchoedOptions, ResponseEvent},
};
use super::{
    logprobs::Logprobs,
    refuse,
    steering::{self, Layout, Steering},
};
use crate::{
    ApiError, AppState, Body, ChatOptions, Input, Job, Settings,
    body::Field,
    openapi::{BodySchema, Document, Operation, all_of, schema, shapes},
    sse,
    tools::Toolbox,
};

const STATELESS: &str = "This server stores nothing. Send the whole conversation as input.";
const UNSUPPORTED: [(&str, &str); 5] = [
    ("previous_response_id", STATELESS),
    ("conversation", STATELESS),
    ("prompt", STATELESS),
    ("context_management", STATELESS),
    ("background", "This server stores nothing. Wait for the response, or stream it."),
];

#[derive(Deserialize, ToSchema)]
#[schema(as = ResponseOptions)]
struct Request {
    /// The model to use. With one model served, any name means it.
    model: Option<String>,
    /// Asks for server-sent events.
    stream: Option<bool>,
    include: Option<Vec<String>>,
    top_logprobs: Option<usize>,
    text: Option<ResponseText>,
}

#[derive(Default, Deserialize, ToSchema)]
struct ResponseText {
    #[serde(default)]
    #[schema(value_type = Option<shapes::ResponseFormat>)]
    format: Value,
}

/// The fields of a response's request that make up its conversation.
#[derive(Deserialize, ToSchema)]
struct ResponseConversation {
    #[serde(default)]
    #[schema(value_type = ResponseInput, required)]
    input: Value,
    instructions: Option<String>,
    #[serde(default)]
    #[schema(value_type = Option<Vec<shapes::Tool>>)]
    tools: Value,
    reasoning: Option<ReasoningOptions>,
}

#[derive(Deserialize, ToSchema)]
#[serde(expecting = "an object")]
struct ReasoningOptions {
    effort: Option<String>,
}

pub fn request_schema() -> BodySchema {
    let parts = [schema::<ResponseConversation>(), schema::<Steering>(), schema::<Request>(), schema::<Settings>()];
    all_of("ResponseRequest", parts)
}

pub fn describe(document: &mut Document) {
    let operation = Operation::new("OpenAI", "Answer a list of items")
        .takes(request_schema())
        .gives(schema::<reply::Response>())
        .streams(schema::<ResponseEvent>());
    document.add(&["/v1/responses", "/responses"], operation);
}

/// All that a response's body gives to the model's template, and its tools as the client knows them.
pub fn conversation(body: &Body, options: ChatOptions) -> Result<(Conversation, Toolbox), ApiError> {
    let ResponseConversation { input, instructions, tools, reasoning } = body.read()?;
    let mut toolbox = Toolbox::openai();
    toolbox.declare_all(&Field::new("tools", &tools))?;
    let messages = input::messages(instructions.as_deref(), &Field::new("input", &input), &mut toolbox)?;
    let effort = reasoning.and_then(|reasoning| reasoning.effort);
    let mut conversation = steering::conversation(body, messages, &toolbox, effort.as_deref())?;
    conversation.continue_last = options.prefill_assistant;
    Ok((conversation, toolbox))
}

pub async fn create(State(state): State<AppState>, body: Body) -> Result<Response, ApiError> {
    refuse(&body, &UNSUPPORTED)?;
    let options: EchoedOptions = body.read()?;
    let request: Request = body.read()?;
    let format = request.text.unwrap_or_default().format;
    let mut settings = steering::settings(&body, Field::new("text.format", &format), Layout::Responses)?;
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
    let response = reply::Response::new(served.name.clone(), options);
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
