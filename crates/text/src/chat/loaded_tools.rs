//! Describes a tool where a conversation loads it. Templates list tools near a prompt's start, so adding it to the list
//! would have all that follows computed again.

use std::collections::HashMap;

use serde_json::Value;

use super::{Message, history::is_system, tojson::dumps};

const INTRODUCTION: &str = "You can now call these tools too, in the same way as the others:";

/// A conversation in which each tool is described once.
pub struct Described {
    pub messages: Vec<Message>,
    /// The tools that no message describes, for the template to list.
    pub listed: Vec<Value>,
}

/// Writes the messages' [`Message::loaded_tools`] into their texts. `tools` are all that the model is shown.
pub fn describe(messages: &[Message], tools: Vec<Value>) -> Described {
    let first_reply = messages.iter().position(|message| message.role == "assistant").unwrap_or(messages.len());
    let mut loaded_at = HashMap::new();
    for (index, message) in messages.iter().enumerate().skip(first_reply) {
        if message.role != "assistant" {
            for name in &message.loaded_tools {
                loaded_at.entry(name.as_str()).or_insert(index);
            }
        }
    }
    let place = |tool: &Value| loaded_at.get(tool["function"]["name"].as_str()?).copied();
    // A template tells the model how to call only if it has a tool to list.
    let has_list = tools.iter().any(|tool| place(tool).is_none());

    let mut descriptions = vec![Vec::new(); messages.len()];
    let mut listed = Vec::new();
    for tool in tools {
        match place(&tool) {
            Some(index) if has_list => descriptions[index].push(dumps(&tool["function"])),
            _ => listed.push(tool),
        }
    }

    let mut described = Vec::new();
    for (message, lines) in messages.iter().zip(descriptions) {
        let mut message = message.clone();
        if !lines.is_empty() {
            let gap = if message.content.is_empty() { "" } else { "\n\n" };
            message.push_text(&format!("{gap}{INTRODUCTION}\n{}", lines.join("\n")));
        }
        let only_loads = is_system(&message) && message.content.is_empty() && !message.loaded_tools.is_empty();
        if !only_loads {
            described.push(message);
        }
    }
    Described { messages: described, listed }
}
