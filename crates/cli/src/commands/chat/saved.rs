//! A conversation as a JSON file. Every later release must open the versions that earlier ones wrote.

use std::{io::Write, path::Path};

use anyhow::{anyhow, bail, ensure};
use ingle::Chat;
use ingle_gguf::OutputFile;
use serde_json::{Value, json};

use crate::input::read_file;

const FORMAT: &str = "ingle-chat";
const VERSION: u64 = 1;

#[derive(Debug, PartialEq)]
pub struct Saved {
    pub system: Option<String>,
    pub turns: Vec<[String; 2]>,
}

pub fn save(chat: &Chat, path: &Path) -> anyhow::Result<()> {
    let message = |role: &str, content: &str| json!({"role": role, "content": content});
    let mut messages = Vec::from_iter(chat.system().map(|system| message("system", system)));
    for [asked, answer] in chat.turns() {
        messages.extend([message("user", asked), message("assistant", answer)]);
    }
    let mut file = OutputFile::create(path)?;
    writeln!(file, "{:#}", json!({"format": FORMAT, "version": VERSION, "messages": messages}))
        .map_err(|error| anyhow!("{} cannot be written: {error}.", path.display()))?;
    Ok(file.commit()?)
}

pub fn load(path: &Path) -> anyhow::Result<Saved> {
    parse(&read_file(path)?).map_err(|cause| anyhow!("{} cannot be loaded: {cause}.", path.display()))
}

fn parse(text: &str) -> anyhow::Result<Saved> {
    let file: Value = serde_json::from_str(text).map_err(|error| anyhow!("it is not valid JSON ({error})"))?;
    let (true, Some(version), Some(messages)) =
        (file["format"] == FORMAT, file["version"].as_u64(), file["messages"].as_array())
    else {
        bail!("it is not a chat that /save wrote");
    };
    ensure!(version <= VERSION, "it has version {version}, which needs a newer ingle");
    let content = |index: usize, role: &str| {
        let message = messages.get(index).filter(|message| message["role"] == role);
        let content = message.and_then(|message| message["content"].as_str()).map(str::to_owned);
        content.ok_or_else(|| anyhow!("message {} must have the role \"{role}\" and a text as content", index + 1))
    };
    let system = content(0, "system").ok();
    let turn = |index| Ok([content(index, "user")?, content(index + 1, "assistant")?]);
    let turns = (usize::from(system.is_some())..messages.len()).step_by(2).map(turn).collect::<anyhow::Result<_>>()?;
    Ok(Saved { system, turns })
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST_VERSION: &str = include_str!("../../../tests/fixtures/chat-v1.json");

    #[test]
    fn a_file_of_the_first_version_still_opens() {
        let turns = vec![["What is the capital of Italy?".into(), "It is \"Rome\".\nCiao, 世界!".into()]];
        assert_eq!(parse(FIRST_VERSION).unwrap(), Saved { system: Some("Be brief.".into()), turns });
    }

    #[test]
    fn other_files_are_refused_with_the_cause() {
        let changes =
            [(": 1,", ": 2,", "newer"), ("ingle-chat", "x", "not a chat"), ("assistant", "tool", "message 3")];
        for (old, new, cause) in changes {
            assert!(parse(&FIRST_VERSION.replace(old, new)).unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}
