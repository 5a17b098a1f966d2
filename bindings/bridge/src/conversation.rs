//! Reads a chat's messages, images and tools.

use std::{fs, path::PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use ingle::{Conversation, Image, Message, Tool, ToolCall, ToolChoice};
use serde_json::Value;

use crate::{
    Error, ErrorKind,
    fields::{Fields, Given, JsonText, Read, set},
};

/// Takes from `fields` the options that only a chat has. A string is one message, the user's.
pub fn read(messages: Value, fields: &mut Fields) -> Result<Conversation, Error> {
    let mut conversation = Conversation::new(match messages {
        Value::String(text) => vec![Message::new("user", text)],
        messages => Given::new(messages, "messages").read()?,
    });
    set!(fields, conversation, tools, tool_choice, parallel_calls, continue_last);
    conversation.template_arguments = fields.take("template_arguments")?.map(|JsonText(text)| text);
    Ok(conversation)
}

impl Read for Message {
    fn read(given: Given) -> Result<Self, Error> {
        given.fields(|fields| {
            let mut message = Self::new(fields.require::<String>("role")?, "");
            set!(fields, message, content, reasoning, tool_calls, tool_call_id);
            Ok(fields.take::<Vec<_>>("images")?.into_iter().flatten().fold(message, Self::with_image))
        })
    }
}

impl Read for Image {
    fn read(given: Given) -> Result<Self, Error> {
        let place = given.place.clone();
        let invalid = |cause: String| Error::new(ErrorKind::Input, format!("\"{place}\" {cause}."));
        let (path, encoded): (Option<PathBuf>, Option<String>) = match given.value.is_string() {
            true => (given.read()?, None),
            false => given.fields(|fields| Ok((fields.take("path")?, fields.take("base64")?)))?,
        };
        let file = match (path, encoded) {
            (Some(path), None) => {
                fs::read(&path).map_err(|error| format!("cannot be read from {}: {error}", path.display()))
            }
            (None, Some(mut encoded)) => {
                encoded.retain(|letter| !letter.is_ascii_whitespace());
                BASE64_STANDARD.decode(encoded).map_err(|_| "is not valid base64".into())
            }
            _ => Err("must have either a path or base64".into()),
        };
        file.map(Self::new).map_err(invalid)
    }
}

/// Reads a function's fields, which OpenAI's form puts a level down.
fn function<T>(fields: &mut Fields, read: impl FnOnce(&mut Fields) -> Result<T, Error>) -> Result<T, Error> {
    fields.take::<Given>("type")?.map(|kind| kind.choose(&[("function", ())])).transpose()?;
    match fields.take::<Given>("function")? {
        Some(function) => function.fields(read),
        None => read(fields),
    }
}

impl Read for Tool {
    fn read(given: Given) -> Result<Self, Error> {
        given.fields(|fields| {
            function(fields, |fields| {
                let JsonText(parameters) = fields.take("parameters")?.unwrap_or_default();
                let mut tool = Self::new(fields.require::<String>("name")?, "", parameters);
                set!(fields, tool, description, strict);
                Ok(tool)
            })
        })
    }
}

impl Read for ToolCall {
    fn read(given: Given) -> Result<Self, Error> {
        given.fields(|fields| {
            let id: String = fields.require("id")?;
            function(fields, |fields| {
                Ok(Self::new(id, fields.require::<String>("name")?, fields.require::<JsonText>("arguments")?.0))
            })
        })
    }
}

impl Read for ToolChoice {
    fn read(given: Given) -> Result<Self, Error> {
        if given.value.is_object() {
            return given.fields(|fields| function(fields, |fields| fields.require("name").map(Self::Named)));
        }
        given.choose(&[("auto", Self::Auto), ("none", Self::None), ("required", Self::Required)])
    }
}
