//! The fields of a request that make up its conversation.

use ingle::{Conversation, Tool, ToolChoice};
use serde::Deserialize;
use serde_json::{Value, json};

use super::content::Transcript;
use crate::ApiError;

#[derive(Deserialize)]
pub struct Request {
    pub model: Option<String>,
    pub stream: Option<bool>,
    system: Option<Value>,
    messages: Vec<Turn>,
    tools: Option<Vec<Definition>>,
    tool_choice: Option<Choice>,
    thinking: Option<Thinking>,
    output_config: Option<Output>,
}

#[derive(Deserialize)]
#[serde(expecting = "a message")]
struct Turn {
    role: String,
    content: Value,
}

#[derive(Deserialize)]
#[serde(expecting = "a tool")]
struct Definition {
    r#type: Option<String>,
    name: String,
    description: Option<String>,
    input_schema: Option<Value>,
    strict: Option<bool>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a type")]
struct Choice {
    r#type: ChoiceKind,
    name: Option<String>,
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
    pub fn conversation(&self) -> Result<Conversation, ApiError> {
        if self.messages.is_empty() {
            return Err(ApiError::invalid("messages", "It is empty. Give at least one message."));
        }
        let mut transcript = Transcript::default();
        if let Some(system) = self.system.as_ref().filter(|system| **system != "") {
            transcript.add("system", "system", system)?;
        }
        for (index, Turn { role, content }) in self.messages.iter().enumerate() {
            if !["user", "assistant", "system"].contains(&role.as_str()) {
                let message = format!("It is \"{role:.40}\", but must be user, assistant or system.");
                return Err(ApiError::invalid(format!("messages[{index}].role"), message));
            }
            transcript.add(role, &format!("messages[{index}].content"), content)?;
        }

        let mut conversation = Conversation::new(transcript.messages);
        conversation.continue_last = conversation.messages.last().is_some_and(|last| last.role == "assistant");
        let tools = self.tools.iter().flatten().enumerate().map(|(index, definition)| definition.tool(index));
        conversation.tools = tools.collect::<Result<_, _>>()?;
        if let Some(choice) = &self.tool_choice {
            conversation.tool_choice = choice.tool_choice()?;
            conversation.parallel_calls = choice.disable_parallel_tool_use != Some(true);
        }
        // In this API a model thinks only if it is asked to. Templates have two names for the switch.
        let thinks = self.thinking.as_ref().is_some_and(|thinking| thinking.r#type != ThinkingKind::Disabled);
        conversation.template_arguments = Some(json!({"enable_thinking": thinks, "thinking": thinks}).to_string());
        Ok(conversation)
    }

    /// What the reply must match.
    pub fn schema(&self) -> Option<Value> {
        self.output_config.as_ref()?.format.as_ref().map(|Format::JsonSchema { schema }| schema.clone())
    }

    pub fn omits_thinking(&self) -> bool {
        self.thinking.as_ref().is_some_and(|thinking| thinking.display.as_deref() == Some("omitted"))
    }
}

impl Definition {
    fn tool(&self, index: usize) -> Result<Tool, ApiError> {
        if let Some(kind) = self.r#type.as_ref().filter(|kind| *kind != "custom") {
            let message = format!("\"{kind:.60}\" is one of Anthropic's own tools. Give tools with an input_schema.");
            return Err(ApiError::invalid(format!("tools[{index}].type"), message));
        }
        let schema = json!(self.input_schema);
        if !schema.is_object() || schema["type"].as_str().is_some_and(|kind| kind != "object") {
            return Err(ApiError::invalid(
                format!("tools[{index}].input_schema"),
                "It must be the schema of an object.",
            ));
        }
        let mut tool = Tool::new(&self.name, self.description.as_deref().unwrap_or(""), schema.to_string());
        tool.strict = self.strict == Some(true);
        Ok(tool)
    }
}

impl Choice {
    fn tool_choice(&self) -> Result<ToolChoice, ApiError> {
        let missing = || ApiError::invalid("tool_choice.name", "This field is required.");
        Ok(match self.r#type {
            ChoiceKind::Auto => ToolChoice::Auto,
            ChoiceKind::Any => ToolChoice::Required,
            ChoiceKind::Tool => ToolChoice::Named(self.name.clone().ok_or_else(missing)?),
            ChoiceKind::None => ToolChoice::None,
        })
    }
}
