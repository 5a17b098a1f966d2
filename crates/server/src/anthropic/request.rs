//! The fields of a request that make up its conversation.

use ingle::{Conversation, ToolChoice};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::{ToSchema, openapi::Object};

use super::{blocks::Content, content::Transcript};
use crate::{
    ApiError,
    body::Field,
    history,
    openapi::{shapes, string_enum},
    tools::Toolbox,
};

const ROLES: [&str; 3] = ["user", "assistant", "system"];

#[derive(Deserialize, ToSchema)]
#[schema(as = MessageConversation)]
pub struct Request {
    /// The model to use. With one model served, any name means it.
    pub model: Option<String>,
    /// Asks for server-sent events.
    pub stream: Option<bool>,
    #[schema(value_type = Option<Content>)]
    system: Option<Value>,
    /// A last message from the assistant is continued.
    messages: Vec<Turn>,
    #[serde(default)]
    #[schema(value_type = Option<Vec<shapes::AnthropicTool>>)]
    tools: Value,
    tool_choice: Option<Choice>,
    thinking: Option<Thinking>,
    output_config: Option<Output>,
}

#[derive(Deserialize, ToSchema)]
#[serde(expecting = "a message")]
#[schema(as = InputMessage)]
struct Turn {
    #[schema(schema_with = roles)]
    role: String,
    #[serde(default)]
    #[schema(value_type = Content, required)]
    content: Value,
}

fn roles() -> Object {
    string_enum(&ROLES)
}

#[derive(Deserialize, ToSchema)]
#[serde(expecting = "an object with a type")]
#[schema(as = AnthropicToolChoice)]
struct Choice {
    r#type: ChoiceKind,
    /// The tool to call, if the type is `tool`.
    name: Option<String>,
    /// The namespace of the tool to call.
    namespace: Option<String>,
    disable_parallel_tool_use: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = AnthropicToolMode)]
enum ChoiceKind {
    Auto,
    Any,
    Tool,
    None,
}

#[derive(Deserialize, ToSchema)]
#[serde(expecting = "an object with a type")]
struct Thinking {
    r#type: ThinkingKind,
    #[schema(schema_with = displays)]
    display: Option<String>,
    budget_tokens: Option<u32>,
}

fn displays() -> Object {
    string_enum(&["summarized", "omitted"])
}

#[derive(Deserialize, PartialEq, ToSchema)]
#[serde(rename_all = "snake_case")]
enum ThinkingKind {
    Enabled,
    Adaptive,
    BetweenTools,
    Disabled,
}

#[derive(Deserialize, ToSchema)]
#[serde(expecting = "an object")]
#[schema(as = OutputConfig)]
struct Output {
    format: Option<Format>,
}

#[derive(Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case", expecting = "an object with a type")]
#[schema(as = OutputFormat)]
enum Format {
    JsonSchema {
        #[schema(value_type = shapes::JsonSchema)]
        schema: Value,
    },
}

impl Request {
    pub fn conversation(&self) -> Result<Conversation, ApiError> {
        if self.messages.is_empty() {
            return Err(ApiError::invalid("messages", "It is empty. Give at least one message."));
        }
        let mut transcript = Transcript::new(toolbox(&Field::new("tools", &self.tools))?);
        if let Some(system) = self.system.as_ref().filter(|system| **system != "") {
            transcript.add("system", "system", system, true)?;
        }
        let newest = history::newest(self.messages.iter().map(Turn::speaker));
        for (index, Turn { role, content }) in self.messages.iter().enumerate() {
            if !ROLES.contains(&role.as_str()) {
                let message = format!("It is \"{role:.40}\", but must be user, assistant or system.");
                return Err(ApiError::invalid(format!("messages[{index}].role"), message));
            }
            transcript.add(role, &format!("messages[{index}].content"), content, Some(index) == newest)?;
        }

        let Transcript { messages, mut toolbox } = transcript;
        let mut conversation = Conversation::new(messages);
        conversation.continue_last = true;
        if let Some(choice) = &self.tool_choice {
            conversation.tool_choice = match choice.r#type {
                ChoiceKind::Auto => ToolChoice::Auto,
                ChoiceKind::Any => ToolChoice::Required,
                ChoiceKind::None => ToolChoice::None,
                ChoiceKind::Tool => {
                    let name = toolbox.choose("tool_choice", choice.namespace.as_deref(), choice.name.as_deref())?;
                    toolbox.set_shown(&name, true);
                    ToolChoice::Named(name)
                }
            };
            conversation.parallel_calls = choice.disable_parallel_tool_use != Some(true);
        }
        conversation.tools = toolbox.functions();
        // In this API a model thinks only if it is asked to. Templates have two names for the switch.
        let thinks = self.thinking.as_ref().is_some_and(|thinking| thinking.r#type != ThinkingKind::Disabled);
        conversation.template_arguments = Some(json!({"enable_thinking": thinks, "thinking": thinks}).to_string());
        Ok(conversation)
    }

    /// The JSON Schema that the reply must match.
    pub fn output_schema(&self) -> Option<Value> {
        self.output_config.as_ref()?.format.as_ref().map(|Format::JsonSchema { schema }| schema.clone())
    }

    pub fn thinking_budget(&self) -> Option<u32> {
        self.thinking.as_ref().filter(|thinking| thinking.r#type != ThinkingKind::Disabled)?.budget_tokens
    }

    pub fn omits_thinking(&self) -> bool {
        self.thinking.as_ref().is_some_and(|thinking| thinking.display.as_deref() == Some("omitted"))
    }
}

impl Turn {
    /// The turn's role, where tools' results count as the tools' own.
    fn speaker(&self) -> &str {
        let mut blocks = self.content.as_array().into_iter().flatten();
        if blocks.any(|block| block["type"] == "tool_result") { "tool" } else { &self.role }
    }
}

/// Reads a request's tools.
///
/// A deferred tool is hidden until the conversation loads it. Anthropic's hosted search cannot do that here, so a
/// request that relies on it gets all of its tools shown.
fn toolbox(list: &Field) -> Result<Toolbox, ApiError> {
    let mut toolbox = Toolbox::anthropic();
    toolbox.declare_all(list)?;
    let entries = list.entries()?;
    let is_search = |entry: &Field| entry.value["type"].as_str().is_some_and(|kind| kind.starts_with("tool_search_"));
    if !entries.iter().any(is_search) {
        for entry in entries.iter().filter(|entry| entry.value["defer_loading"] == true) {
            toolbox.set_shown(entry.value["name"].as_str().unwrap_or_default(), false);
        }
    }
    Ok(toolbox)
}
