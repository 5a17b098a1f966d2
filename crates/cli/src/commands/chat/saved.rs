//! A conversation as a JSON file. Every later release must open the versions that earlier ones wrote.

use std::{io::Write, path::Path};

use anyhow::{anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use ingle::{Image, Message};
use ingle_gguf::OutputFile;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::input::read_file;

const FORMAT: &str = "ingle-chat";
const NEWEST_VERSION: u64 = 3;

/// A message as the file has it. A chat at a terminal has no tools, and puts images before the text.
#[derive(Deserialize, Serialize)]
#[serde(expecting = "an object")]
struct SavedMessage {
    role: String,
    content: String,
    /// The images' files in base64, since version 2.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    images: Vec<String>,
    /// The assistant's reasoning, since version 3. Before that, any that was kept is part of the content.
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<String>,
}

impl SavedMessage {
    fn new(message: &Message) -> Self {
        Self {
            role: message.role.clone(),
            content: message.text(),
            images: message.images().map(|image| BASE64_STANDARD.encode(image.bytes())).collect(),
            reasoning: message.reasoning.clone(),
        }
    }

    /// The oldest version that holds all of the message. A file gets no newer one than it needs, so that older
    /// releases open what they can, and refuse what they would lose part of.
    fn version(&self) -> u64 {
        if self.reasoning.is_some() {
            3
        } else if !self.images.is_empty() {
            2
        } else {
            1
        }
    }

    fn into_message(self) -> anyhow::Result<Message> {
        let mut message = Message::new(self.role, self.content);
        message.reasoning = self.reasoning;
        for encoded in self.images {
            let file = BASE64_STANDARD.decode(encoded).map_err(|_| anyhow!("its images must be base64"))?;
            message = message.with_image(Image::new(file));
        }
        Ok(message)
    }
}

pub fn save(messages: &[Message], path: &Path) -> anyhow::Result<()> {
    let mut file = OutputFile::create(path)?;
    file.write_all(to_text(messages).as_bytes())
        .map_err(|error| anyhow!("{} cannot be written: {error}.", path.display()))?;
    Ok(file.commit()?)
}

pub fn load(path: &Path) -> anyhow::Result<Vec<Message>> {
    parse(&read_file(path)?).map_err(|cause| anyhow!("{} cannot be loaded: {cause}.", path.display()))
}

fn to_text(messages: &[Message]) -> String {
    let messages = Vec::from_iter(messages.iter().map(SavedMessage::new));
    let version = messages.iter().map(SavedMessage::version).max().unwrap_or(1);
    format!("{:#}\n", json!({"format": FORMAT, "version": version, "messages": messages}))
}

/// The messages of a file: perhaps a system prompt, and then the user's and the assistant's in turn.
fn parse(text: &str) -> anyhow::Result<Vec<Message>> {
    let file: Value = serde_json::from_str(text).map_err(|error| anyhow!("it is not valid JSON ({error})"))?;
    let not_a_chat = || anyhow!("it is not a chat that /save wrote");
    ensure!(file["format"] == FORMAT, not_a_chat());
    let version = file["version"].as_u64().ok_or_else(not_a_chat)?;
    let saved = file["messages"].as_array().ok_or_else(not_a_chat)?;
    ensure!(version <= NEWEST_VERSION, "it has version {version}, which needs a newer ingle");

    let mut messages = Vec::new();
    let mut next_role = "user";
    for (number, saved) in (1..).zip(saved) {
        let message =
            SavedMessage::deserialize(saved).map_err(anyhow::Error::from).and_then(SavedMessage::into_message);
        let message = message.map_err(|cause| anyhow!("message {number} is invalid: {cause}"))?;
        if number > 1 || message.role != "system" {
            ensure!(message.role == next_role, "message {number} must have the role \"{next_role}\"");
            next_role = if next_role == "user" { "assistant" } else { "user" };
        }
        messages.push(message);
    }
    ensure!(next_role == "user", "its last message has no answer");
    Ok(messages)
}

#[cfg(test)]
mod tests {
    use super::*;

    // The release of version 0.1.0 wrote these.
    const VERSION_1: &str = include_str!("../../../tests/fixtures/chat-v1.json");
    const VERSION_1_THINKING: &str = include_str!("../../../tests/fixtures/chat-v1-thinking.json");
    const VERSION_2: &str = include_str!("../../../tests/fixtures/chat-v2.json");

    #[test]
    fn a_file_of_the_first_version_still_opens() {
        let expected = [
            Message::new("system", "Be brief."),
            Message::new("user", "What is the capital of Italy?"),
            Message::new("assistant", "It is \"Rome\".\nCiao, 世界!"),
        ];
        assert_eq!(parse(VERSION_1).unwrap(), expected);
    }

    #[test]
    fn a_file_of_the_second_version_has_images() {
        let messages = parse(VERSION_2).unwrap();
        assert_eq!(Vec::from_iter(messages.iter().map(|message| message.images().count())), [0, 2, 0, 0, 0]);
        assert!(messages[1].images().all(|image| image.bytes().starts_with(b"BM")));
    }

    #[test]
    fn a_released_file_is_saved_again_byte_for_byte() {
        for file in [VERSION_1, VERSION_1_THINKING, VERSION_2] {
            assert_eq!(to_text(&parse(file).unwrap()), file);
        }
    }

    #[test]
    fn reasoning_is_kept_in_the_third_version() {
        let mut messages = parse(VERSION_1).unwrap();
        messages[2].reasoning = Some("Not Milan.".into());
        let text = to_text(&messages);
        assert!(text.contains("\"version\": 3,"), "{text}");
        assert_eq!(parse(&text).unwrap(), messages);
    }

    #[test]
    fn other_files_are_refused_with_the_cause() {
        let changes =
            [(": 1,", ": 4,", "newer"), ("ingle-chat", "x", "not a chat"), ("assistant", "tool", "message 3")];
        for (old, new, cause) in changes {
            assert!(parse(&VERSION_1.replace(old, new)).unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}
