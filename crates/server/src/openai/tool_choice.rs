//! Reads `tool_choice`, which chats and responses have in common.

use std::collections::HashSet;

use ingle::Tool;
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::{
    ApiError,
    field::{deserialize_by_shape, located, required},
    settings::at_most,
    tools::{Kind, TOOL_SEARCH, Toolbox},
};

/// The most entries in `allowed_tools`.
const MAX_ALLOWED: usize = 1024;

/// Whether the model must call a tool, and which ones it may.
#[derive(ToSchema)]
#[serde(untagged)]
pub enum ToolChoice {
    Mode(ToolMode),
    Allowed(AllowedToolsChoice),
    Named(ToolReference),
}

deserialize_by_shape!(ToolChoice, "\"auto\", \"none\", \"required\" or a function", {
    Value::String(_) => Mode,
    json if json["type"] == "allowed_tools" => Allowed,
    Value::Object(_) => Named,
});

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolMode {
    Auto,
    None,
    Required,
}

/// A choice whose `type` is `allowed_tools`. A chat has the list under that name, and a response beside the type.
#[derive(Deserialize, ToSchema)]
pub struct AllowedToolsChoice {
    allowed_tools: Option<AllowedTools>,
    #[serde(flatten, deserialize_with = "located")]
    inline: AllowedTools,
}

#[derive(Deserialize, ToSchema)]
#[serde(expecting = "an object")]
struct AllowedTools {
    mode: Option<ToolMode>,
    tools: Option<Vec<ToolReference>>,
}

/// A tool or a namespace. A chat has the name under the type's name, and a response beside the type.
#[derive(Deserialize, ToSchema)]
#[serde(expecting = "a tool")]
pub struct ToolReference {
    #[schema(examples("function", "custom", "namespace", "tool_search"))]
    r#type: String,
    function: Option<ToolName>,
    custom: Option<ToolName>,
    #[serde(flatten, deserialize_with = "located")]
    inline: ToolName,
}

#[derive(Deserialize, ToSchema)]
#[serde(expecting = "an object with a name")]
struct ToolName {
    name: Option<String>,
    namespace: Option<String>,
}

impl ToolChoice {
    /// The choice as the model's template takes it. Removes from `tools` those that it does not allow.
    pub fn apply(&self, toolbox: &Toolbox, tools: &mut Vec<Tool>) -> Result<ingle::ToolChoice, ApiError> {
        match self {
            Self::Mode(mode) => mode.among(tools, "tool_choice"),
            Self::Allowed(AllowedToolsChoice { allowed_tools: Some(allowed), .. }) => {
                allowed.apply("tool_choice.allowed_tools", toolbox, tools)
            }
            Self::Allowed(choice) => choice.inline.apply("tool_choice", toolbox, tools),
            Self::Named(reference) => match &reference.flat_names("tool_choice", toolbox)?[..] {
                [] => Err(ApiError::invalid("tool_choice", "It names no tool that the model can call here.")),
                [name] => Ok(ingle::ToolChoice::Named(name.clone())),
                names => {
                    tools.retain(|tool| names.contains(&tool.name));
                    Ok(ingle::ToolChoice::Required)
                }
            },
        }
    }
}

impl ToolMode {
    fn among(self, tools: &[Tool], path: &str) -> Result<ingle::ToolChoice, ApiError> {
        match self {
            Self::Auto => Ok(ingle::ToolChoice::Auto),
            Self::None => Ok(ingle::ToolChoice::None),
            Self::Required if tools.is_empty() => {
                Err(ApiError::invalid(path, "It requires a tool, but none is given that the model can call."))
            }
            Self::Required => Ok(ingle::ToolChoice::Required),
        }
    }
}

impl AllowedTools {
    fn apply(&self, path: &str, toolbox: &Toolbox, tools: &mut Vec<Tool>) -> Result<ingle::ToolChoice, ApiError> {
        let references = self.tools.as_deref().unwrap_or_default();
        at_most("tool_choice", "tools", references.len(), MAX_ALLOWED)?;
        let mut allowed = HashSet::new();
        for (index, reference) in references.iter().enumerate() {
            allowed.extend(reference.flat_names(&format!("{path}.tools[{index}]"), toolbox)?);
        }
        tools.retain(|tool| allowed.contains(&tool.name));
        self.mode.unwrap_or(ToolMode::Auto).among(tools, &format!("{path}.mode"))
    }
}

impl ToolReference {
    /// The model's names for what it refers to: one tool, those of a namespace, or none for a hosted tool.
    fn flat_names(&self, path: &str, toolbox: &Toolbox) -> Result<Vec<String>, ApiError> {
        let (tool, path) = match (self.r#type.as_str(), &self.function, &self.custom) {
            ("function", Some(function), _) => (function, format!("{path}.function")),
            ("custom", _, Some(custom)) => (custom, format!("{path}.custom")),
            _ => (&self.inline, path.into()),
        };
        let name = || required(tool.name.as_deref(), &path, "name");
        Ok(match self.r#type.as_str() {
            "function" | "custom" => vec![toolbox.choose(tool.namespace.as_deref(), name()?)?],
            "namespace" => toolbox.members(name()?).collect(),
            TOOL_SEARCH if toolbox.called(TOOL_SEARCH.into()).kind == Kind::Search => vec![TOOL_SEARCH.into()],
            _ => Vec::new(),
        })
    }
}
