//! The fields of a request that make up its conversation.

use ingle::{Conversation, ToolChoice};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::{blocks::Block, transcript::Transcript};
use crate::{
    ApiError,
    content::Content,
    field::required,
    history,
    settings::JsonSchema,
    tools::{Declaration, Toolbox},
};

#[derive(Deserialize, ToSchema)]
#[schema(as = MessageConversation)]
pub struct Request {
    /// The model to use. With one model served, any name means it.
    pub model: Option<String>,
    /// Asks for server-sent events.
    pub stream: Option<bool>,
    system: Option<Content<Block>>,
    /// A last message from the assistant is continued.
    messages: Vec<Turn>,
    tools: Option<Vec<Declaration>>,
    tool_choice: Option<Choice>,
    thinking: Option<Thinking>,
    output_config: Option<Output>,
}

#[derive(Deserialize, ToSchema)]
#[serde(expecting = "a message")]
#[schema(as = InputMessage)]
struct Turn {
    role: Role,
    content: Option<Content<Block>>,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = InputRole)]
enum Role {
    User,
    Assistant,
    System,
}

impl Role {
    /// The role's name in a template.
    fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Assistant => "assistant",
            Self::System => "system",
        }
    }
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
    display: Option<ThinkingDisplay>,
    budget_tokens: Option<u32>,
}

#[derive(Deserialize, PartialEq, ToSchema)]
#[serde(rename_all = "snake_case")]
enum ThinkingDisplay {
    Summarized,
    Omitted,
    /// Any other, which is taken for `summarized`.
    #[serde(other, skip_serializing)]
    Other,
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
#[serde(expecting = "an object with a type")]
#[schema(as = OutputFormat)]
struct Format {
    r#type: FormatKind,
    schema: JsonSchema,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = OutputFormatType)]
enum FormatKind {
    JsonSchema,
}

impl Request {
    pub fn conversation(&self) -> Result<Conversation, ApiError> {
        if self.messages.is_empty() {
            return Err(ApiError::invalid("messages", "It is empty. Give at least one message."));
        }
        let mut transcript = Transcript::new(toolbox(self.tools.as_deref().unwrap_or_default())?);
        match &self.system {
            None => {}
            Some(Content::Text(text)) if text.is_empty() => {}
            Some(system) => transcript.add("system", "system", Some(system), true)?,
        }
        let newest = history::newest(self.messages.iter().map(Turn::speaker));
        for (index, Turn { role, content }) in self.messages.iter().enumerate() {
            transcript.add(
                role.name(),
                &format!("messages[{index}].content"),
                content.as_ref(),
                Some(index) == newest,
            )?;
        }

        let Transcript { messages, mut toolbox, .. } = transcript;
        let mut conversation = Conversation::new(messages);
        conversation.continue_last = true;
        if let Some(choice) = &self.tool_choice {
            conversation.tool_choice = match choice.r#type {
                ChoiceKind::Auto => ToolChoice::Auto,
                ChoiceKind::Any => ToolChoice::Required,
                ChoiceKind::None => ToolChoice::None,
                ChoiceKind::Tool => {
                    let name = required(choice.name.as_deref(), "tool_choice", "name")?;
                    let name = toolbox.choose(choice.namespace.as_deref(), name)?;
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
        let Format { r#type: FormatKind::JsonSchema, schema } = self.output_config.as_ref()?.format.as_ref()?;
        Some(schema.clone().into())
    }

    pub fn thinking_budget(&self) -> Option<u32> {
        self.thinking.as_ref().filter(|thinking| thinking.r#type != ThinkingKind::Disabled)?.budget_tokens
    }

    pub fn omits_thinking(&self) -> bool {
        self.thinking.as_ref().is_some_and(|thinking| thinking.display == Some(ThinkingDisplay::Omitted))
    }
}

impl Turn {
    /// The turn's role, where tools' results count as the tools' own.
    fn speaker(&self) -> &str {
        match &self.content {
            Some(Content::Parts(blocks)) if blocks.iter().any(|block| block.kind() == "tool_result") => "tool",
            _ => self.role.name(),
        }
    }
}

/// Reads a request's tools.
///
/// A deferred tool is hidden until the conversation loads it. Anthropic's hosted search cannot do that here, so a
/// request that relies on it gets all of its tools shown.
fn toolbox(list: &[Declaration]) -> Result<Toolbox, ApiError> {
    let mut toolbox = Toolbox::anthropic();
    toolbox.declare_all(list)?;
    let mut kinds = list.iter().filter_map(|entry| entry.tool.r#type.as_deref());
    if !kinds.any(|kind| kind.starts_with("tool_search_")) {
        for entry in list.iter().filter(|entry| entry.defer_loading == Some(true)) {
            toolbox.set_shown(entry.tool.inline.name.as_deref().unwrap_or_default(), false);
        }
    }
    Ok(toolbox)
}
