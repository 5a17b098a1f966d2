//! A conversation as a JSON file. Every later release must open the versions that earlier ones wrote.

use std::{io::Write, path::Path};

use anyhow::{anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use ingle::{Chat, Image};
use ingle_gguf::OutputFile;
use serde_json::{Value, json};

use crate::input::read_file;

const FORMAT: &str = "ingle-chat";
/// Version 2 adds images, and is written only for a chat that has some.
const VERSION: u64 = 2;

#[derive(Debug, PartialEq)]
pub struct Saved {
    pub system: Option<String>,
    pub turns: Vec<[String; 2]>,
    /// The images of each turn.
    pub images: Vec<Vec<Image>>,
}

pub fn save(chat: &Chat, path: &Path) -> anyhow::Result<()> {
    let message = |role: &str, content: &str| json!({"role": role, "content": content});
    let mut messages = Vec::from_iter(chat.system().map(|system| message("system", system)));
    let mut version = 1;
    for ([asked, answer], images) in chat.turns().iter().zip(chat.images()) {
        let mut asked = message("user", asked);
        if !images.is_empty() {
            version = VERSION;
            asked["images"] = images.iter().map(|image| BASE64_STANDARD.encode(image.bytes())).collect();
        }
        messages.extend([asked, message("assistant", answer)]);
    }
    let mut file = OutputFile::create(path)?;
    writeln!(file, "{:#}", json!({"format": FORMAT, "version": version, "messages": messages}))
        .map_err(|error| anyhow!("{} cannot be written: {error}.", path.display()))?;
    Ok(file.commit()?)
}

pub fn load(path: &Path) -> anyhow::Result<Saved> {
    parse(&read_file(path)?).map_err(|cause| anyhow!("{} cannot be loaded: {cause}.", path.display()))
}

fn parse(text: &str) -> anyhow::Result<Saved> {
    let file: Value = serde_json::from_str(text).map_err(|error| anyhow!("it is not valid JSON ({error})"))?;
    let not_a_chat = || anyhow!("it is not a chat that /save wrote");
    ensure!(file["format"] == FORMAT, not_a_chat());
    let version = file["version"].as_u64().ok_or_else(not_a_chat)?;
    let messages = file["messages"].as_array().ok_or_else(not_a_chat)?;
    ensure!(version <= VERSION, "it has version {version}, which needs a newer ingle");
    let content = |index: usize, role: &str| {
        let message = messages.get(index).filter(|message| message["role"] == role);
        let content = message.and_then(|message| message["content"].as_str()).map(str::to_owned);
        content.ok_or_else(|| anyhow!("message {} must have the role \"{role}\" and a text as content", index + 1))
    };
    let system = content(0, "system").ok();
    let turn = |index| Ok([content(index, "user")?, content(index + 1, "assistant")?]);
    let images = |index: usize| {
        let image = |data: &Value| BASE64_STANDARD.decode(data.as_str()?).ok().map(Image::new);
        let images: Option<Vec<_>> = messages[index]["images"].as_array().into_iter().flatten().map(image).collect();
        images.ok_or_else(|| anyhow!("the images of message {} must be base64", index + 1))
    };
    let starts = (usize::from(system.is_some())..messages.len()).step_by(2);
    let turns = starts.clone().map(turn).collect::<anyhow::Result<_>>()?;
    Ok(Saved { system, turns, images: starts.map(images).collect::<anyhow::Result<_>>()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST_VERSION: &str = include_str!("../../../tests/fixtures/chat-v1.json");

    #[test]
    fn a_file_of_the_first_version_still_opens() {
        let turns = vec![["What is the capital of Italy?".into(), "It is \"Rome\".\nCiao, 世界!".into()]];
        assert_eq!(
            parse(FIRST_VERSION).unwrap(),
            Saved { system: Some("Be brief.".into()), turns, images: vec![vec![]] }
        );
    }

    #[test]
    fn a_file_of_the_second_version_has_images() {
        let messages = r#"[{"role": "user", "content": "", "images": ["R0lG"]}, {"role": "assistant", "content": ""}]"#;
        let saved = parse(&format!(r#"{{"format": "ingle-chat", "version": 2, "messages": {messages}}}"#)).unwrap();
        assert_eq!(saved.images, [[Image::new(*b"GIF")]]);
    }

    #[test]
    fn other_files_are_refused_with_the_cause() {
        let changes =
            [(": 1,", ": 3,", "newer"), ("ingle-chat", "x", "not a chat"), ("assistant", "tool", "message 3")];
        for (old, new, cause) in changes {
            assert!(parse(&FIRST_VERSION.replace(old, new)).unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}
