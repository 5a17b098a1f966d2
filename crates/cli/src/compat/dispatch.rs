//! Chooses the command for a tool that has two jobs.

use std::path::Path;

use ingle::gguf::Gguf;

use super::{flag::Flag, tools::Tool};
use crate::flags::locate;

/// The one of `tool`'s commands that `flags` ask for. If it `may_fetch`, that can depend on the model.
pub fn command_for(tool: &Tool, flags: &[Flag], may_fetch: bool) -> anyhow::Result<&'static str> {
    let has = |names: &[&str]| flags.iter().any(|flag| names.contains(&flag.name.as_str()));
    let takes_second = match tool.name {
        _ if tool.commands.len() == 1 => false,
        "llama-gguf-split" => has(&["merge"]),
        "llama-mtmd-cli" => has(&["prompt", "file", "binary-file"]),
        _ if has(&["no-conversation", "in-prefix", "in-suffix", "in-prefix-bos"]) => true,
        _ if has(&["conversation", "image", "chat-template", "chat-template-file", "help"]) => false,
        _ => match flags.iter().rfind(|flag| flag.names_model()).and_then(|flag| flag.value.as_ref()) {
            Some(model) if may_fetch => lacks_template(model.as_ref())?,
            _ => false,
        },
    };
    Ok(tool.commands[usize::from(takes_second)])
}

/// llama.cpp chats with a model that has a template, and continues the prompt with any other.
fn lacks_template(model: &Path) -> anyhow::Result<bool> {
    let path = locate(model)?;
    Ok(path.is_file() && Gguf::open(path)?.get("tokenizer.chat_template").is_none())
}
