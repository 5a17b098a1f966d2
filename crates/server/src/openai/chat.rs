//! `/v1/chat/completions`.

use std::sync::Arc;

use axum::{extract::State, response::Response};
use ingle::{Ending, Event};
use serde::Deserialize;
use utoipa::ToSchema;

use super::{
    chat_reply::{
        AssistantMessage, CallType, ChatChoice, ChatChunkChoice, ChatLogprobs, CustomCall, FunctionCall, MessageDelta,
        ToolCall,
    },
    choices::{Envelope, FinishReason, Form, Reply, finish_reason},
    logprobs::Logprobs,
    messages::ChatConversation,
    new_id, refuse,
    response_format::ResponseFormat,
    steering,
};
use crate::{
    ApiError, AppState, Body, Choice, Input, Job, Settings,
    field::located,
    literal::AssistantRole,
    openapi::{Document, Operation, instance, schema},
    tools::{InputReader, Kind, Toolbox},
};

const UNSUPPORTED: [(&str, &str); 3] = [
    ("audio", "The model writes only text."),
    ("functions", "Use tools instead."),
    ("function_call", "Use tool_choice instead."),
];

#[derive(Deserialize, ToSchema)]
#[schema(as = ChatRequest)]
struct Request {
    logprobs: Option<bool>,
    top_logprobs: Option<usize>,
    /// Only `text` is supported.
    modalities: Option<Vec<String>>,
    response_format: Option<ResponseFormat>,
    /// Begins a stream with the message that `--prefill-assistant` continues, as a whole reply does.
    echo: Option<bool>,
    #[serde(flatten, deserialize_with = "located")]
    conversation: ChatConversation,
    #[serde(flatten, deserialize_with = "located")]
    envelope: Envelope,
    #[serde(flatten, deserialize_with = "located")]
    settings: Settings,
}

pub fn describe(document: &mut Document) {
    let operation = Operation::new("OpenAI", "Answer a conversation")
        .takes(schema::<Request>())
        .gives(instance::<Reply<ChatChoice>, ChatChoice>("ChatCompletion"))
        .streams(instance::<Reply<ChatChunkChoice>, ChatChunkChoice>("ChatCompletionChunk"));
    document.add(&["/v1/chat/completions", "/chat/completions"], operation);
}

pub async fn create(State(state): State<AppState>, body: Body) -> Result<Response, ApiError> {
    refuse(&body, &UNSUPPORTED)?;
    let request: Request = body.read()?;
    let envelope = request.envelope;
    if request.modalities.iter().flatten().any(|modality| modality != "text") {
        return Err(ApiError::invalid("modalities", "The model writes only text."));
    }
    let is_scored = request.logprobs == Some(true);
    let alternatives = request.top_logprobs.unwrap_or(0);
    if alternatives > 0 && !is_scored {
        return Err(ApiError::invalid("top_logprobs", "It needs logprobs to be true."));
    }
    let mut settings = request.settings;
    if let Some(format) = request.response_format {
        format.apply("response_format", &mut settings)?;
    }
    settings.overrides.logprobs = is_scored.then_some(alternatives);
    let (conversation, toolbox) = request.conversation.read(state.models.chat)?;
    let prefill = steering::prefill(&conversation, state.models.chat);
    let job = Job { n: envelope.n(), ..Job::new(request.conversation.model, Input::Chat(conversation), settings) };
    let mut generation = state.start(job).await.map_err(steering::rename)?;
    if let Some(begun) = &prefill
        && (!envelope.is_streamed() || request.echo == Some(true))
    {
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
    fn finish_reason(&self, ending: Ending) -> FinishReason {
        match finish_reason(ending) {
            FinishReason::Stop if self.has_calls => FinishReason::ToolCalls,
            reason => reason,
        }
    }

    /// The log probabilities that have not been sent yet, if they were asked for.
    fn take_logprobs(&mut self) -> Option<ChatLogprobs> {
        Some(ChatLogprobs { refusal: None, content: self.logprobs.as_mut()?.take() })
    }

    fn delta(&mut self, index: usize, delta: MessageDelta, finish_reason: Option<FinishReason>) -> ChatChunkChoice {
        ChatChunkChoice { delta, logprobs: self.take_logprobs(), finish_reason, index }
    }

    /// Begins a call. This API has no field for a namespace, so the tool keeps the name that the model knows.
    fn call(&mut self, name: String, arguments: String) -> ToolCall {
        let is_custom = self.toolbox.called(name.clone()).kind == Kind::Custom;
        self.input = if is_custom { Some(InputReader::default()) } else { None };
        let kind = if is_custom { CallType::Custom } else { CallType::Function };
        ToolCall { id: Some(new_id("call_")), r#type: Some(kind), ..self.piece(Some(name), arguments) }
    }

    /// The fields of the latest call for a piece of its arguments.
    fn piece(&mut self, name: Option<String>, arguments: String) -> ToolCall {
        let mut call = ToolCall::default();
        match &mut self.input {
            Some(reader) => call.custom = Some(CustomCall { input: reader.push(&arguments), name }),
            None => call.function = Some(FunctionCall { arguments, name }),
        }
        call
    }
}

impl Form for Message {
    type Whole = ChatChoice;
    type Delta = ChatChunkChoice;

    const ID_PREFIX: &str = "chatcmpl-";
    const OBJECT: &str = "chat.completion";
    const CHUNK_OBJECT: &str = "chat.completion.chunk";

    fn opening(&self, index: usize) -> Option<ChatChunkChoice> {
        let delta = MessageDelta { role: Some(AssistantRole), content: Some(String::new()), ..MessageDelta::default() };
        Some(self.clone().delta(index, delta, None))
    }

    fn chunk(&mut self, index: usize, event: Event) -> Option<ChatChunkChoice> {
        let mut delta = MessageDelta::default();
        let mut reason = None;
        match event {
            Event::Text(text) => delta.content = Some(text),
            Event::Reasoning(text) => delta.reasoning_content = Some(text),
            Event::ToolCall { index: call, name, .. } => {
                self.has_calls = true;
                delta.tool_calls.push(ToolCall { index: Some(call), ..self.call(name, String::new()) });
            }
            Event::ToolArguments { index: call, text, .. } => {
                delta.tool_calls.push(ToolCall { index: Some(call), ..self.piece(None, text) });
            }
            Event::End(ending) => reason = Some(self.finish_reason(ending)),
            Event::Token(scored) => {
                self.logprobs.as_mut()?.push(scored);
                return None;
            }
            _ => return None,
        }
        Some(self.delta(index, delta, reason))
    }

    fn whole(mut self, index: usize, choice: Choice) -> ChatChoice {
        self.has_calls = !choice.calls.is_empty();
        let message = AssistantMessage {
            role: AssistantRole,
            content: if choice.text.is_empty() && self.has_calls { None } else { Some(choice.text) },
            refusal: None,
            reasoning_content: choice.reasoning,
            tool_calls: choice.calls.into_iter().map(|call| self.call(call.name, call.arguments)).collect(),
        };
        if let Some(logprobs) = &mut self.logprobs {
            for scored in choice.scored {
                logprobs.push(scored);
            }
        }
        ChatChoice { message, logprobs: self.take_logprobs(), finish_reason: self.finish_reason(choice.ending), index }
    }
}
