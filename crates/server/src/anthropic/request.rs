//! The fields of a request that make up its conversation.

use ingle::{Conversation, ToolChoice};
use serde::Deserialize;
use serde_json::{Value, json};

use super::content::Transcript;
use crate::{ApiError, Body, body::Field, history, tools::Toolbox};

#[derive(Deserialize)]
pub struct Request {
    pub model: Option<String>,
    pub stream: Option<bool>,
    system: Option<Value>,
    messages: Vec<Turn>,
    tool_choice: Option<Choice>,
    thinking: Option<Thinking>,
    output_config: Option<Output>,
}

#[derive(Deserialize)]
#[serde(expecting = "a message")]
struct Turn {
    role: String,
    #[serde(default)]
    content: Value,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a type")]
struct Choice {
    r#type: ChoiceKind,
    disable_parallel_tool_use: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ChoiceKind {
    Auto,
    Any,
    Tool,
    None,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a type")]
struct Thinking {
    r#type: ThinkingKind,
    display: Option<String>,
    budget_tokens: Option<u32>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum ThinkingKind {
    Enabled,
    Adaptive,
    BetweenTools,
    Disabled,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Output {
    format: Option<Format>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", expecting = "an object with a type")]
enum Format {
    JsonSchema { schema: Value },
}

impl Request {
    pub fn conversation(&self, body: &Body) -> Result<Conversation, ApiError> {
        if self.messages.is_empty() {
            return Err(ApiError::invalid("messages", "It is empty. Give at least one message."));
        }
        let mut transcript = Transcript::new(toolbox(&Field::of(body, "tools"))?);
        if let Some(system) = self.system.as_ref().filter(|system| **system != "") {
            transcript.add("system", "system", system, true)?;
        }
        let newest = history::newest(self.messages.iter().map(Turn::speaker));
        for (index, Turn { role, content }) in self.messages.iter().enumerate() {
            if !["user", "assistant", "system"].contains(&role.as_str()) {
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
                    let name = toolbox.choose(&Field::of(body, "tool_choice"))?;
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
    pub fn schema(&self) -> Option<Value> {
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
