//! Reads what chats and responses have in common: tools, the reply's format and the template's variables.

use std::collections::HashSet;

use ingle::{Conversation, Message, Tool, ToolChoice};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use crate::{
    ApiError, Body, ChatOptions, Settings,
    body::Field,
    openapi::shapes,
    settings::at_most,
    tools::{Kind, TOOL_SEARCH, Toolbox},
};

/// The most entries in `allowed_tools`.
const MAX_ALLOWED: usize = 1024;

/// Which API a body belongs to.
#[derive(Clone, Copy)]
pub enum Layout {
    Chat,
    Responses,
}

/// The fields that steer the template, in chats and responses alike.
#[derive(Deserialize, ToSchema)]
pub struct Steering {
    #[serde(default)]
    #[schema(value_type = Option<shapes::ToolChoice>)]
    tool_choice: Value,
    parallel_tool_calls: Option<bool>,
    /// More variables for the model's template.
    #[schema(value_type = Option<Object>)]
    chat_template_kwargs: Option<Map<String, Value>>,
}

/// The conversation that these messages make with the rest of the body.
pub fn conversation(
    body: &Body,
    messages: Vec<Message>,
    toolbox: &Toolbox,
    reasoning_effort: Option<&str>,
) -> Result<Conversation, ApiError> {
    let request: Steering = body.read()?;
    let mut conversation = Conversation::new(messages);
    conversation.tools = toolbox.functions();
    conversation.tool_choice =
        choose(Field::new("tool_choice", &request.tool_choice), toolbox, &mut conversation.tools)?;
    conversation.parallel_calls = request.parallel_tool_calls.unwrap_or(true);

    let mut variables = request.chat_template_kwargs.unwrap_or_default();
    match reasoning_effort {
        Some("none") => _ = variables.entry("enable_thinking").or_insert(false.into()),
        Some(effort) => _ = variables.entry("reasoning_effort").or_insert(effort.into()),
        None => {}
    }
    if !variables.is_empty() {
        conversation.template_arguments = Some(Value::Object(variables).to_string());
    }
    Ok(conversation)
}

/// The assistant's last message, if the reply is to begin with it. llama-server's does, and its stream with `echo`.
pub fn echoed(body: &Body, conversation: &Conversation, options: ChatOptions) -> Option<Message> {
    let echoes = options.prefill_assistant && (body.0["stream"] != true || body.0["echo"] == true);
    let last = conversation.messages.last()?;
    let is_continued = conversation.continue_last && last.role == "assistant" && last.tool_calls.is_empty();
    if echoes && is_continued { Some(last.clone()) } else { None }
}

/// Reads `tool_choice`, and removes from `tools` those that it does not allow.
fn choose(choice: Field, toolbox: &Toolbox, tools: &mut Vec<Tool>) -> Result<ToolChoice, ApiError> {
    let mode = if choice.value["type"] == "allowed_tools" {
        let choice = choice.payload();
        let references = choice.get("tools").entries()?;
        at_most("tool_choice", "tools", references.len(), MAX_ALLOWED)?;
        let mut allowed = HashSet::new();
        for reference in references {
            allowed.extend(flat_names(&reference, toolbox)?);
        }
        tools.retain(|tool| allowed.contains(&tool.name));
        choice.get("mode")
    } else if choice.value.is_object() {
        let names = flat_names(&choice, toolbox)?;
        return match &names[..] {
            [] => Err(ApiError::invalid("tool_choice", "It names no tool that the model can call here.")),
            [name] => Ok(ToolChoice::Named(name.clone())),
            _ => {
                tools.retain(|tool| names.contains(&tool.name));
                Ok(ToolChoice::Required)
            }
        };
    } else {
        choice
    };
    match if mode.value.is_null() { Some("auto") } else { mode.value.as_str() } {
        Some("auto") => Ok(ToolChoice::Auto),
        Some("none") => Ok(ToolChoice::None),
        Some("required") if tools.is_empty() => {
            Err(ApiError::invalid(mode.path, "It requires a tool, but none is given that the model can call."))
        }
        Some("required") => Ok(ToolChoice::Required),
        _ => Err(mode.is_not("\"auto\", \"none\", \"required\" or a function")),
    }
}

/// The model's names for what a choice refers to: one tool, those of a namespace, or none for a hosted tool.
fn flat_names(reference: &Field, toolbox: &Toolbox) -> Result<Vec<String>, ApiError> {
    let fields = reference.payload();
    Ok(match reference.get("type").read()? {
        "function" | "custom" => {
            let name = fields.get("name").read()?;
            vec![toolbox.choose(&fields.path, fields.get("namespace").read()?, name)?]
        }
        "namespace" => toolbox.members(fields.get("name").read()?).collect(),
        TOOL_SEARCH if toolbox.called(TOOL_SEARCH.into()).kind == Kind::Search => vec![TOOL_SEARCH.into()],
        _ => Vec::new(),
    })
}

/// Names a refused field as these routes do, where a [`Job`](crate::Job) calls it something else.
pub fn rename(error: ApiError) -> ApiError {
    match error.field.as_deref() {
        Some("logprobs") => error.at("top_logprobs"),
        Some("template_arguments") => error.at("chat_template_kwargs"),
        _ => error,
    }
}

/// The body's settings, with the schema that its `format` asks for.
pub fn settings(body: &Body, format: Field, layout: Layout) -> Result<Settings, ApiError> {
    let mut settings: Settings = body.read()?;
    let field = match layout {
        Layout::Chat => "response_format",
        Layout::Responses => "text.format",
    };
    let described = match format.value["type"].as_str() {
        _ if format.value.is_null() => return Ok(settings),
        Some("text") => return Ok(settings),
        // llama-server takes a schema beside the type, whichever that is.
        Some("json_schema") if format.value["schema"].is_null() && matches!(layout, Layout::Chat) => {
            format.get("json_schema")
        }
        Some("json_schema" | "json_object") => format,
        _ => return Err(format.get("type").is_not("\"text\", \"json_object\" or \"json_schema\"")),
    };
    settings.is_schema_strict = described.get("strict").read::<Option<bool>>()?.unwrap_or(false);
    match (described.get("schema").value, &settings.json_schema) {
        (Value::Null, Some(_)) => return Ok(settings),
        (Value::Null, None) => settings.json_schema = Some(json!({"type": "object"})),
        (_, Some(_)) => return Err(ApiError::invalid("json_schema", format!("Give it or {field}, not both."))),
        (schema, None) => settings.json_schema = Some(schema.clone()),
    }
    settings.schema_field = Some(field);
    Ok(settings)
}
