//! The JSON in which the APIs declare tools. Clients mix their forms, so one type reads them all.

use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::custom::InputFormat;
use crate::field::located;

/// A tool, or a namespace of tools.
#[derive(Deserialize, ToSchema)]
#[serde(expecting = "a tool")]
#[schema(as = ToolOrNamespace)]
pub struct Declaration {
    /// A namespace's tools.
    pub tools: Option<Vec<ToolDeclaration>>,
    /// In Anthropic's API, hides the tool until the conversation loads it.
    pub defer_loading: Option<bool>,
    #[serde(flatten, deserialize_with = "located")]
    pub tool: ToolDeclaration,
}

/// A tool. A chat has its definition under the type's name, and the other APIs beside the type. A hosted tool, such as
/// `web_search`, is skipped.
#[derive(Deserialize, ToSchema)]
#[serde(expecting = "a tool")]
#[schema(as = Tool)]
pub struct ToolDeclaration {
    /// Only Anthropic's API may leave it out.
    #[schema(examples("function", "custom", "namespace", "tool_search"))]
    pub r#type: Option<String>,
    pub function: Option<Box<Definition>>,
    custom: Option<Box<Definition>>,
    #[serde(flatten, deserialize_with = "located")]
    pub inline: Definition,
}

/// A tool's name, and what it takes.
#[derive(Deserialize, ToSchema)]
#[serde(expecting = "a tool")]
#[schema(as = ToolDefinition)]
pub struct Definition {
    pub name: Option<String>,
    pub description: Option<String>,
    /// The JSON Schema of a function's arguments, in OpenAI's APIs.
    #[schema(value_type = Option<Object>)]
    pub parameters: Option<Map<String, Value>>,
    /// The JSON Schema of a function's arguments, in Anthropic's API.
    #[schema(value_type = Option<Object>)]
    pub input_schema: Option<Map<String, Value>>,
    /// Refuses a schema that cannot be enforced whole.
    pub strict: Option<bool>,
    pub format: Option<Box<InputFormat>>,
    /// Who runs a `tool_search`. It is skipped unless that is the `client`.
    pub execution: Option<String>,
}

impl ToolDeclaration {
    /// The definition of the tool at `path`, and its own path.
    pub fn definition(&self, path: &str) -> (&Definition, String) {
        match (self.r#type.as_deref(), &self.function, &self.custom) {
            (Some("function"), Some(function), _) => (function, format!("{path}.function")),
            (Some("custom"), _, Some(custom)) => (custom, format!("{path}.custom")),
            _ => (&self.inline, path.into()),
        }
    }
}
