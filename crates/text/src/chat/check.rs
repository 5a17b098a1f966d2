//! Refuses conversations that make no sense, and reads the JSON in the others.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::{Conversation, Tool, ToolChoice};
use crate::{CallForm, Error};

const ROLES: [&str; 5] = ["system", "developer", "user", "assistant", "tool"];
const MAX_TOOLS: usize = 1024;
const MAX_NAME_BYTES: usize = 256;

fn refuse<T>(field: impl Into<String>, problem: impl Into<String>) -> Result<T, Error> {
    Err(Error::Conversation { field: field.into(), problem: problem.into() })
}

pub fn messages(conversation: &Conversation) -> Result<(), Error> {
    if conversation.messages.is_empty() {
        return refuse("messages", "is empty. Give at least one");
    }
    for (index, message) in conversation.messages.iter().enumerate() {
        let role = &message.role;
        let field = |name| format!("messages[{index}].{name}");
        if !ROLES.contains(&role.as_str()) {
            return refuse(field("role"), format!("is {role:?}, but must be one of {}", ROLES.join(", ")));
        } else if role != "assistant" && !message.tool_calls.is_empty() {
            return refuse(field("tool_calls"), "is given, but only the assistant makes calls");
        } else if message.images().next().is_some() && !matches!(role.as_str(), "user" | "tool") {
            return refuse(field("content"), "has an image, but only the user and tools show images");
        }
    }
    Ok(())
}

/// The tools that the model is shown, as templates expect them.
pub fn tools(Conversation { tools, tool_choice, .. }: &Conversation) -> Result<Vec<Value>, Error> {
    if tools.len() > MAX_TOOLS {
        return refuse("tools", format!("has {} entries, which is over the limit of {MAX_TOOLS}", tools.len()));
    }
    let mut names = BTreeSet::new();
    let mut shown = Vec::new();
    for (index, Tool { name, description, parameters, .. }) in tools.iter().enumerate() {
        let field = |name| format!("tools[{index}].{name}");
        if !(1..=MAX_NAME_BYTES).contains(&name.len())
            || name.contains(|c: char| c.is_control() || "\"\\[]".contains(c))
        {
            let rule = format!("must have 1 to {MAX_NAME_BYTES} bytes, and no quote, backslash, bracket or line break");
            return refuse(field("name"), rule);
        } else if !names.insert(name) {
            return refuse(field("name"), format!("is {name:?}, as an earlier tool's is. Give each its own"));
        }
        let parameters = match parameters.trim() {
            "" => json!({"type": "object", "properties": {}}),
            text => object(&field("parameters"), text)?.into(),
        };
        if parameters["type"].as_str().is_some_and(|kind| kind != "object") {
            return refuse(field("parameters"), format!("has the type {}, not \"object\"", parameters["type"]));
        }
        let function = json!({"name": name, "description": description, "parameters": parameters});
        shown.push(json!({"type": "function", "function": function}));
    }
    match tool_choice {
        ToolChoice::Required if tools.is_empty() => refuse("tool_choice", "requires a call, but there are no tools"),
        ToolChoice::Named(name) if !names.contains(name) => {
            refuse("tool_choice", format!("names {name:?}, which is not among the tools"))
        }
        ToolChoice::None => Ok(Vec::new()),
        _ => Ok(shown),
    }
}

/// Refuses a name that could not be told from what follows it in a call.
pub fn names(conversation: &Conversation, form: &CallForm) -> Result<(), Error> {
    for (index, tool) in conversation.tools.iter().enumerate() {
        if let Some(c) = tool.name.chars().find(|&c| form.name_ends.contains(c)) {
            return refuse(
                format!("tools[{index}].name"),
                format!("has {c:?}, which ends a name in this model's calls"),
            );
        }
    }
    Ok(())
}

pub fn template_arguments(text: Option<&str>) -> Result<Map<String, Value>, Error> {
    const FIELD: &str = "template_arguments";
    let arguments = object(FIELD, text.unwrap_or("{}"))?;
    match ["messages", "tools"].into_iter().find(|&name| arguments.contains_key(name)) {
        Some(name) => refuse(FIELD, format!("cannot set {name:?}")),
        None => Ok(arguments),
    }
}

fn object(field: &str, text: &str) -> Result<Map<String, Value>, Error> {
    let parsed = serde_json::from_str(text.trim_start_matches('\u{FEFF}'));
    parsed.or_else(|error| refuse(field, format!("must be a JSON object ({error})")))
}
