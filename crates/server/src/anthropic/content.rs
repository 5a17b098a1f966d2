//! Turns a request's content blocks into the messages that a chat template takes.

use ingle::{Image, Message};
use serde_json::Value;

use super::blocks::{
    CompactionBlock, ContentSource, DataSource, DocumentBlock, ImageBlock, SearchResultBlock, TextBlock, ThinkingBlock,
    ToolChangeBlock, ToolReferenceBlock, ToolResultBlock, ToolUseBlock,
};
use crate::{ApiError, body::Field, history, images, reasoning, tools::Toolbox};

const FAILED: &str = "Error: ";
/// How a block begins that Claude Code addresses to Anthropic's servers. It differs between conversations, so it would
/// keep them from sharing the cached prompt that follows it.
const BILLING_HEADER: &str = "x-anthropic-billing-header:";

/// The messages so far. Neighbours with one role become one message, and each tool's result is one of its own.
pub struct Transcript {
    pub messages: Vec<Message>,
    /// The request's tools, as the messages have added and removed them.
    pub toolbox: Toolbox,
}

impl Transcript {
    pub fn new(toolbox: Toolbox) -> Self {
        Self { messages: Vec::new(), toolbox }
    }

    /// Adds the `content` that is found at `field`. What cannot be read of it is refused only if it `is_newest`.
    pub fn add(&mut self, role: &str, field: &str, content: &Value, is_newest: bool) -> Result<(), ApiError> {
        if content.is_string() || !(is_newest || content.is_array()) {
            append(&mut self.turn(role).content, &history::text_of(content));
            return Ok(());
        }
        for block in blocks(&Field::new(field, content))? {
            match self.add_block(role, &block) {
                Err(error) if !is_newest => {
                    append(&mut self.turn(role).content, &history::stand_in(block.value, &error))
                }
                added => added?,
            }
        }
        Ok(())
    }

    fn add_block(&mut self, role: &str, block: &Field) -> Result<(), ApiError> {
        match (type_of(block)?, role) {
            ("text", "system") if is_billing_header(&block.read::<TextBlock>()?.text) => {}
            ("thinking", "assistant") => {
                let ThinkingBlock { thinking, signature } = block.read()?;
                let thought = reasoning::decode(&signature.0).unwrap_or(thinking.0);
                append(self.turn(role).reasoning.get_or_insert_default(), &thought);
            }
            // Only Anthropic can read it.
            ("redacted_thinking", "assistant") => {}
            ("tool_use", "assistant") => {
                let ToolUseBlock { id, name, input } = block.read()?;
                self.toolbox.set_shown(&name.0, true);
                self.turn(role).tool_calls.push(history::call(&id.0, name.0, &input));
            }
            ("tool_result", "user") => self.add_result(block)?,
            (kind @ ("thinking" | "redacted_thinking" | "tool_use" | "tool_result"), _) => {
                return Err(refuse_type(block, format!("A {kind} block cannot come from the {role}.")));
            }
            (kind @ ("tool_addition" | "tool_removal"), _) => {
                let ToolChangeBlock { tool } = block.read()?;
                let tool = block.child("tool", &tool);
                if tool.value["type"] == "tool_definition" {
                    self.toolbox.declare(&tool.get("definition"))?;
                } else if tool.value["type"] == "tool_reference" {
                    self.toolbox.set_shown(tool.get("name").read()?, kind == "tool_addition");
                }
            }
            // The work of hosted tools, in a conversation that began at Anthropic.
            (kind, _) if kind.ends_with("_tool_use") || kind.ends_with("_tool_result") => {}
            _ => add_to(self.turn(role), block)?,
        }
        Ok(())
    }

    fn add_result(&mut self, block: &Field) -> Result<(), ApiError> {
        let ToolResultBlock { tool_use_id, content, is_error } = block.read()?;
        let mut result = Message::tool_result(tool_use_id.0, "");
        if history::has_parts(&content) {
            for part in blocks(&block.child("content", &content))? {
                if let Some(name) = part.value["tool_name"].as_str() {
                    self.toolbox.set_shown(name, true);
                }
                if let Err(error) = add_to(&mut result, &part) {
                    append(&mut result.content, &history::stand_in(part.value, &error));
                }
            }
        } else if content.as_array().is_none_or(|list| !list.is_empty()) {
            result.content = history::text_of(&content);
        }
        // Templates have no place for the flag.
        if is_error == true {
            result.content.insert_str(0, FAILED);
            result.images.iter_mut().for_each(|(offset, _)| *offset += FAILED.len());
        }
        self.messages.push(result);
        Ok(())
    }

    fn turn(&mut self, role: &str) -> &mut Message {
        if self.messages.last().is_none_or(|last| last.role != role) {
            self.messages.push(Message::new(role, ""));
        }
        self.messages.last_mut().expect("there is one by now")
    }
}

fn blocks<'a>(content: &Field<'a>) -> Result<Vec<Field<'a>>, ApiError> {
    if !content.value.is_array() {
        return Err(ApiError::invalid(&content.path, "It must be a string or a list of content blocks."));
    }
    content.entries()
}

fn is_billing_header(text: &str) -> bool {
    text.starts_with(BILLING_HEADER) && !text.trim_end().contains('\n')
}

/// Adds a paragraph.
fn append(text: &mut String, more: &str) {
    if !text.is_empty() && !more.is_empty() {
        text.push_str("\n\n");
    }
    text.push_str(more);
}

/// The `type` of a block or a source.
fn type_of<'a>(object: &Field<'a>) -> Result<&'a str, ApiError> {
    if object.value.get("type").is_none() {
        return Err(refuse_type(object, "This field is required."));
    }
    object.get("type").read()
}

fn refuse_type(object: &Field, message: impl ToString) -> ApiError {
    ApiError::invalid(object.get("type").path, message)
}

fn add_to(message: &mut Message, block: &Field) -> Result<(), ApiError> {
    match type_of(block)? {
        "image" => images::push(message, image(block)?),
        _ => append(&mut message.content, &block_text(block)?),
    }
    Ok(())
}

fn image(block: &Field) -> Result<Image, ApiError> {
    let ImageBlock { source } = block.read()?;
    let source = block.child("source", &source);
    if type_of(&source)? != "base64" {
        let message = "An image must be given as base64. The server fetches no URL and opens no file.";
        return Err(refuse_type(&source, message));
    }
    images::from_base64(&source.get("data").path, &source.read::<DataSource>()?.data)
}

/// The text of a string, or of a list of blocks.
fn content_text(content: &Field) -> Result<String, ApiError> {
    if let Some(text) = content.value.as_str() {
        return Ok(text.into());
    }
    let mut text = String::new();
    for block in blocks(content)? {
        append(&mut text, &block_text(&block)?);
    }
    Ok(text)
}

/// What the model reads in place of a block.
fn block_text(block: &Field) -> Result<String, ApiError> {
    let (headings, body) = match type_of(block)? {
        "text" => return Ok(block.read::<TextBlock>()?.text),
        "tool_reference" => return Ok(block.read::<ToolReferenceBlock>()?.tool_name),
        "compaction" => return Ok(block.read::<CompactionBlock>()?.content.0),
        "search_result" => {
            let SearchResultBlock { title, source, content } = block.read()?;
            ([title, source], content_text(&block.child("content", &content))?)
        }
        "document" => {
            let DocumentBlock { title, context, source } = block.read()?;
            ([title, context], document_text(&block.child("source", &source))?)
        }
        kind => return Err(refuse_type(block, format!("Blocks of type \"{kind:.60}\" are not supported here."))),
    };
    let mut text = String::new();
    for heading in headings.iter().flatten() {
        append(&mut text, heading);
    }
    append(&mut text, &body);
    Ok(text)
}

fn document_text(source: &Field) -> Result<String, ApiError> {
    match type_of(source)? {
        "text" => Ok(source.read::<DataSource>()?.data),
        "content" => content_text(&source.child("content", &source.read::<ContentSource>()?.content)),
        _ => Err(refuse_type(source, "A document must be given as text. Nothing is fetched, and no PDF is read.")),
    }
}
