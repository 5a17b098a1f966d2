//! `/api/chat`.

use std::time::Instant;

use axum::{extract::State, response::Response};
use ingle::{Message, catalog::Task};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{
    TAG,
    reply::{self, Clock, Line, Output, ToolCall, Writer},
    request::{self, Steering},
};
use crate::{
    ApiError, AppState, Body, Input,
    field::located,
    history::{self, LenientText, or_default},
    literal::AssistantRole,
    openai::Role,
    openapi::{Document, Operation, instance, schema},
    tools::{Declaration, Toolbox},
};

#[derive(Deserialize, ToSchema)]
#[schema(as = OllamaChatRequest)]
struct Request {
    /// Without any, the request only loads the model, or unloads it if `keep_alive` is 0.
    messages: Option<Vec<Turn>>,
    tools: Option<Vec<Declaration>>,
    #[serde(flatten, deserialize_with = "located")]
    steering: Steering,
}

#[derive(Deserialize, ToSchema)]
#[serde(expecting = "a message")]
#[schema(as = OllamaMessage)]
struct Turn {
    role: Role,
    #[serde(default)]
    content: LenientText,
    #[serde(default, deserialize_with = "or_default")]
    thinking: Option<String>,
    /// Images in base64, which go before the text.
    images: Option<Vec<String>>,
    #[serde(default, deserialize_with = "or_default")]
    #[schema(value_type = Option<Vec<EarlierCall>>)]
    tool_calls: Vec<EarlierCall>,
    /// The tool whose result this is.
    #[serde(default, deserialize_with = "or_default")]
    tool_name: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    tool_call_id: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[schema(as = OllamaEarlierCall)]
struct EarlierCall {
    #[serde(default)]
    id: LenientText,
    function: CalledFunction,
}

#[derive(Deserialize, ToSchema)]
#[schema(as = OllamaCalledFunction)]
struct CalledFunction {
    #[serde(default)]
    name: LenientText,
    #[serde(default)]
    arguments: Value,
}

#[derive(Serialize, ToSchema)]
#[schema(as = OllamaChatOutput)]
struct ChatOutput {
    message: AssistantMessage,
}

#[derive(Serialize, ToSchema)]
#[schema(as = OllamaAssistantMessage)]
struct AssistantMessage {
    role: AssistantRole,
    content: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    thinking: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<ToolCall>,
}

impl From<Output> for ChatOutput {
    fn from(Output { text, thinking, calls }: Output) -> Self {
        Self { message: AssistantMessage { role: AssistantRole, content: text, thinking, tool_calls: calls } }
    }
}

pub fn describe(document: &mut Document) {
    let line = || instance::<Line<ChatOutput>, ChatOutput>("OllamaChatReply");
    let operation = Operation::new(TAG, "Answer a conversation").takes(schema::<Request>());
    document.add(&["/api/chat"], operation.gives(line()).streams_lines(line()));
}

pub async fn create(State(state): State<AppState>, body: Body) -> Result<Response, ApiError> {
    let arrival = Instant::now();
    let Request { messages, tools, steering } = body.read()?;
    let Some(turns) = messages.filter(|turns| !turns.is_empty()) else {
        let reason = steering.choice.load_or_unload(&state).await?;
        return Ok(reply::empty(&steering, ChatOutput::from(Output::default()), reason));
    };
    let mut toolbox = Toolbox::openai();
    toolbox.declare_all(tools.as_deref().unwrap_or_default())?;
    let mut conversation = steering.conversation(read_messages(turns)?);
    conversation.tools = toolbox.functions();
    conversation.continue_last = true;

    let served = steering.choice.load(&state, Task::Generate).await?;
    let clock = Clock { arrival, loading: arrival.elapsed() };
    let generation = state.start(steering.job(&served, Input::Chat(conversation))?).await?;
    Writer::new(generation, &steering, clock).respond(|output, _| ChatOutput::from(output)).await
}

fn read_messages(turns: Vec<Turn>) -> Result<Vec<Message>, ApiError> {
    let newest = history::newest(turns.iter().map(|turn| turn.role.name()));
    let mut messages = Vec::new();
    // The latest calls that have no result yet.
    let mut unanswered: Vec<ingle::ToolCall> = Vec::new();
    for (index, turn) in turns.into_iter().enumerate() {
        let mut message = Message::new(turn.role.name(), turn.content.0);
        for (place, data) in turn.images.iter().flatten().enumerate() {
            match request::image(&format!("messages[{index}].images[{place}]"), data) {
                Ok(image) => message = message.with_image(image),
                Err(error) if Some(index) == newest => return Err(error),
                Err(error) => message.push_text(&history::note(&error.message)),
            }
        }
        message.reasoning = turn.thinking.filter(|thinking| !thinking.is_empty());
        for (place, EarlierCall { id, function }) in turn.tool_calls.into_iter().enumerate() {
            let id = if id.0.is_empty() { format!("call_{index}_{place}") } else { id.0 };
            message.tool_calls.push(history::call(&id, function.name.0, &function.arguments));
        }
        if message.role == "tool" {
            // Most clients keep no ids. A result then answers the first open call of its tool, or else the first of all.
            let by_id = unanswered.iter().position(|call| Some(&call.id) == turn.tool_call_id.as_ref());
            let by_name = unanswered.iter().position(|call| Some(&call.name) == turn.tool_name.as_ref());
            let place = by_id.or(by_name).unwrap_or(0);
            message.tool_call_id =
                if unanswered.is_empty() { turn.tool_call_id } else { Some(unanswered.remove(place).id) };
        } else if message.role == "assistant" {
            unanswered = message.tool_calls.clone();
        }
        messages.push(message);
    }
    Ok(messages)
}

#[test]
fn a_result_without_an_id_answers_the_first_open_call_of_its_tool() {
    let call = |name| serde_json::json!({"function": {"name": name, "arguments": {"a": 1}}});
    let turns = serde_json::json!([
        {"role": "assistant", "tool_calls": [call("weather"), call("clock"), call("weather")]},
        {"role": "tool", "tool_name": "clock", "content": "noon"},
        {"role": "tool", "content": "rain"},
        {"role": "tool", "tool_name": "weather", "tool_call_id": "unknown", "content": "sun"},
    ]);
    let messages = read_messages(serde_json::from_value(turns).unwrap()).unwrap();
    let answered = Vec::from_iter(messages[1..].iter().map(|result| result.tool_call_id.clone().unwrap()));
    assert_eq!(answered, [1, 0, 2].map(|place| messages[0].tool_calls[place].id.clone()));
    assert_eq!(messages[0].tool_calls[0].arguments, r#"{"a":1}"#);
}
