//! `/api/generate`: one turn of a chat, a raw prompt, or the middle of a text.

use std::time::Instant;

use axum::{extract::State, response::Response};
use ingle::{Message, catalog::Task};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    TAG,
    reply::{self, Clock, Line, Output, Writer},
    request::{self, Steering},
};
use crate::{
    ApiError, AppState, Body, Input, Job,
    field::located,
    native::{FimTokens, InfillInput},
    openapi::{Document, Operation, instance, schema},
    state::blocking,
};

/// Ollama's own client sends an empty text for each of these fields that it does not use.
#[derive(Deserialize, ToSchema)]
#[schema(as = OllamaGenerateRequest)]
struct Request {
    /// Without a prompt or images, the request only loads the model, or unloads it if `keep_alive` is 0.
    prompt: Option<String>,
    /// The text after the place to fill in.
    suffix: Option<String>,
    system: Option<String>,
    /// Only `{{ .Prompt }}` is supported, which is the same as `raw`.
    template: Option<String>,
    /// Continues the prompt as it is, with no chat template.
    raw: Option<bool>,
    images: Option<Vec<String>>,
    /// An earlier reply's `context`, whose conversation this goes on with.
    context: Option<Vec<u32>>,
    #[serde(flatten, deserialize_with = "located")]
    steering: Steering,
}

#[derive(Default, Serialize, ToSchema)]
#[schema(as = OllamaGenerateOutput)]
struct GenerateOutput {
    response: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    thinking: String,
    /// The conversation so far, for the next request.
    #[serde(skip_serializing_if = "Option::is_none")]
    context: Option<Vec<u32>>,
}

/// The texts of a conversation, the user's and the assistant's in turn.
///
/// Ollama's `context` is the prompt's tokens. Here it is the code points of this list's JSON, so that each turn is rendered
/// by the template as a chat's is, and no text can come back as a control token.
#[derive(Default)]
struct Context(Vec<String>);

impl Context {
    fn read(numbers: &[u32]) -> Result<Self, ApiError> {
        if numbers.is_empty() {
            return Ok(Self::default());
        }
        let json: Option<String> = numbers.iter().map(|&number| char::from_u32(number)).collect();
        let texts = json.and_then(|json| serde_json::from_str(&json).ok());
        let refusal =
            || ApiError::invalid("context", "It did not come whole from this server. Leave it out to start anew.");
        texts.map(Self).ok_or_else(refusal)
    }

    fn write(&self) -> Vec<u32> {
        serde_json::Value::from(self.0.clone()).to_string().chars().map(u32::from).collect()
    }

    fn messages(&self) -> impl Iterator<Item = Message> {
        self.0.iter().zip(["user", "assistant"].into_iter().cycle()).map(|(text, role)| Message::new(role, text))
    }
}

pub fn describe(document: &mut Document) {
    let line = || instance::<Line<GenerateOutput>, GenerateOutput>("OllamaGenerateReply");
    let operation = Operation::new(TAG, "Answer or continue a prompt").takes(schema::<Request>());
    document.add(&["/api/generate"], operation.gives(line()).streams_lines(line()));
}

pub async fn create(State(state): State<AppState>, body: Body) -> Result<Response, ApiError> {
    let arrival = Instant::now();
    let Request { prompt, suffix, system, template, raw, images, context, steering } = body.read()?;
    let [suffix, system, template] = [suffix, system, template].map(|text| text.filter(|text| !text.is_empty()));
    let prompt = prompt.unwrap_or_default();
    let images = images.unwrap_or_default();
    if prompt.is_empty() && suffix.is_none() && images.is_empty() {
        let reason = steering.choice.load_or_unload(&state).await?;
        return Ok(reply::empty(&steering, GenerateOutput::default(), reason));
    }
    if template.as_ref().is_some_and(|template| template.replace(char::is_whitespace, "") != "{{.Prompt}}") {
        return Err(ApiError::invalid("template", "Go templates are not supported. Send the whole prompt with raw."));
    }
    let is_raw = raw == Some(true) || template.is_some();
    if (is_raw || suffix.is_some()) && !images.is_empty() {
        return Err(ApiError::invalid("images", "They need the chat template, so leave out raw and suffix."));
    }

    let served = steering.choice.load(&state, Task::Generate).await?;
    let clock = Clock { arrival, loading: arrival.elapsed() };
    let mut ends = Vec::new();
    let mut history = None;
    let input = if let Some(suffix) = suffix {
        let tokenizer = served.model.tokenizer().clone();
        let (tokens, fim_ends) = blocking(move || {
            let fim = FimTokens::of(&tokenizer)?;
            Ok((fim.prompt(&tokenizer, &InfillInput::between(&prompt, &suffix))?, fim.ends()))
        })
        .await?;
        ends = fim_ends;
        Input::Tokens(tokens)
    } else if is_raw {
        Input::Text(prompt)
    } else {
        let mut context = Context::read(context.as_deref().unwrap_or_default())?;
        let mut messages = Vec::from_iter(system.map(|text| Message::new("system", text)));
        messages.extend(context.messages());
        let mut message = Message::new("user", &prompt);
        for (place, data) in images.iter().enumerate() {
            message = message.with_image(request::image(&format!("images[{place}]"), data)?);
        }
        messages.push(message);
        context.0.extend([prompt, String::new()]);
        history = Some(context);
        Input::Chat(steering.conversation(messages))
    };

    let mut job = Job { input_field: "prompt", ..steering.job(&served, input)? };
    if !ends.is_empty() {
        // A token that has no text is only reported with its log probability.
        job.settings.overrides.logprobs.get_or_insert(0);
    }
    let mut writer = Writer::new(state.start(job).await?, &steering, clock);
    writer.ends = ends;
    let form = move |Output { text, thinking, .. }, is_last| {
        if let Some(answer) = history.as_mut().and_then(|context| context.0.last_mut()) {
            answer.push_str(&text);
        }
        let context = history.as_ref().filter(|_| is_last).map(Context::write);
        GenerateOutput { response: text, thinking, context }
    };
    writer.respond(form).await
}
