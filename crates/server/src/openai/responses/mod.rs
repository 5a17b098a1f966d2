//! `/v1/responses`, without stored state: each request brings its whole conversation.

mod input;
mod output;
mod reply;

use axum::{extract::State, response::Response};
use futures_util::{StreamExt, stream};
use ingle::Conversation;
use serde::Deserialize;
use utoipa::ToSchema;

use self::{
    input::ResponseInput,
    output::Output,
    reply::{EchoedOptions, ResponseEvent},
};
use super::{
    logprobs::Logprobs,
    refuse,
    response_format::ResponseFormat,
    steering::{self, Steering},
};
use crate::{
    ApiError, AppState, Body, ChatOptions, Input, Job, Settings,
    field::located,
    held::Held,
    openapi::{Document, Operation, schema},
    sse,
    tools::{Declaration, Toolbox},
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
#[schema(as = ResponseRequest)]
struct Request {
    /// Asks for server-sent events.
    stream: Option<bool>,
    include: Option<Vec<String>>,
    top_logprobs: Option<usize>,
    text: Option<ResponseText>,
    /// Begins a stream with the message that `--prefill-assistant` continues, as a whole reply does.
    echo: Option<bool>,
    #[serde(flatten, deserialize_with = "located")]
    conversation: ResponseConversation,
    #[serde(flatten, deserialize_with = "located")]
    settings: Settings,
}

#[derive(Deserialize, ToSchema)]
#[serde(expecting = "an object")]
struct ResponseText {
    format: Option<ResponseFormat>,
}

/// All that a response's request gives to the model's template.
#[derive(Deserialize, ToSchema)]
pub struct ResponseConversation {
    /// The model to use. With one model served, any name means it.
    pub model: Option<String>,
    input: ResponseInput,
    instructions: Option<String>,
    tools: Option<Vec<Declaration>>,
    reasoning: Option<ReasoningOptions>,
    #[serde(flatten, deserialize_with = "located")]
    steering: Steering,
}

#[derive(Deserialize, ToSchema)]
#[serde(expecting = "an object")]
struct ReasoningOptions {
    effort: Option<String>,
}

pub fn describe(document: &mut Document) {
    let operation = Operation::new("OpenAI", "Answer a list of items")
        .takes(schema::<Request>())
        .gives(schema::<reply::Response>())
        .streams(schema::<ResponseEvent>());
    document.add(&["/v1/responses", "/responses"], operation);
}

impl ResponseConversation {
    /// The conversation, and its tools as the client knows them.
    pub fn read(&self, options: ChatOptions) -> Result<(Conversation, Toolbox), ApiError> {
        let mut toolbox = Toolbox::openai();
        toolbox.declare_all(self.tools.as_deref().unwrap_or_default())?;
        let messages = self.input.messages(self.instructions.as_deref(), &mut toolbox)?;
        let effort = self.reasoning.as_ref().and_then(|reasoning| reasoning.effort.as_deref());
        let mut conversation = self.steering.conversation(messages, &toolbox, effort)?;
        conversation.continue_last = options.prefill_assistant;
        Ok((conversation, toolbox))
    }
}

pub async fn create(State(state): State<AppState>, body: Body) -> Result<Response, ApiError> {
    refuse(&body, &UNSUPPORTED)?;
    let request: Request = body.read()?;
    let options: EchoedOptions = body.read()?;
    let is_streamed = request.stream == Some(true);
    let mut settings = request.settings;
    if let Some(format) = request.text.and_then(|text| text.format) {
        format.apply("text.format", &mut settings)?;
    }
    let includes = |wanted: &str| request.include.iter().flatten().any(|name| name == wanted);
    let is_scored = includes("message.output_text.logprobs");
    settings.overrides.logprobs = match request.top_logprobs {
        Some(count @ 1..) => Some(count),
        _ if is_scored => Some(0),
        _ => None,
    };
    let (conversation, toolbox) = request.conversation.read(state.models.chat)?;
    let prefill = steering::prefill(&conversation, state.models.chat);
    let job = Job { input_field: "input", ..Job::new(request.conversation.model, Input::Chat(conversation), settings) };
    let mut generation = state.start(job).await.map_err(steering::rename)?;
    if let Some(begun) = &prefill
        && (!is_streamed || request.echo == Some(true))
    {
        generation.echo(begun);
    }

    let served = &generation.served;
    let response = reply::Response::new(served.name.clone(), options);
    let mut output = Output::new(response, Logprobs::new(served.model.tokenizer()), toolbox);
    output.encodes_reasoning = includes("reasoning.encrypted_content");
    if !is_streamed {
        let mut held = Held::default();
        while let Some((_, event)) = held.next(&mut generation).await.transpose()? {
            output.on_event(event, generation.replies()[0].usage());
            output.take_events();
        }
        drop(generation);
        return held.respond(output.response).await;
    }
    let opening = stream::iter(output.take_events());
    let rest =
        stream::unfold((generation, output, Held::repeated()), |(mut generation, mut output, mut held)| async move {
            match held.next(&mut generation).await? {
                Ok((_, event)) => output.on_event(event, generation.replies()[0].usage()),
                Err(error) => output.fail(&error),
            }
            Some((stream::iter(output.take_events()), (generation, output, held)))
        });
    Ok(sse::respond(opening.chain(rest.flatten()).map(|event| sse::typed(&event))))
}
