//! Turns a request's content blocks into the messages that a chat template takes.

use std::collections::HashSet;

use ingle::{Message, Part};

use super::{
    billing_header,
    blocks::{
        Block, ChangedTool, DocumentBlock, DocumentSource, ImageSource, SearchResultBlock, ThinkingBlock,
        ToolChangeBlock, ToolResultBlock, ToolUseBlock,
    },
};
use crate::{
    ApiError,
    content::{Content, Entry, join_paragraph, push_paragraph},
    history, images, reasoning,
    tools::Toolbox,
};

const FAILED: &str = "Error: ";

/// The messages so far. Neighbours with one role become one message, and each tool's result is one of its own.
pub struct Transcript {
    pub messages: Vec<Message>,
    /// The request's tools, as the messages have added and removed them.
    pub toolbox: Toolbox,
    /// The names of the tools that the model has been shown so far.
    known_tools: HashSet<String>,
}

impl Transcript {
    pub fn new(toolbox: Toolbox) -> Self {
        let known_tools = toolbox.functions().into_iter().map(|tool| tool.name).collect();
        Self { messages: Vec::new(), toolbox, known_tools }
    }

    /// Adds the `content` that is at `path`. What cannot be read of it is refused only if it `is_newest`.
    pub fn add(
        &mut self,
        role: &str,
        path: &str,
        content: Option<&Content<Block>>,
        is_newest: bool,
    ) -> Result<(), ApiError> {
        let entries = match content {
            Some(Content::Parts(entries)) => entries,
            None | Some(Content::Other(_)) if is_newest => return Err(refuse_content(path)),
            _ => {
                self.add_text(role, &content.map(Content::to_text).unwrap_or_default());
                return Ok(());
            }
        };
        for (index, entry) in entries.iter().enumerate() {
            match self.add_block(role, &format!("{path}[{index}]"), entry) {
                Err(error) if !is_newest => push_text(self.turn(role), entry.stand_in(&error)),
                added => added?,
            }
        }
        Ok(())
    }

    fn add_block(&mut self, role: &str, path: &str, entry: &Entry<Block>) -> Result<(), ApiError> {
        let kind = entry.kind();
        match (entry.read(path)?, role) {
            (Block::Text(block), _) => self.add_text(role, &block.text),
            (Block::Thinking(ThinkingBlock { thinking, signature }), "assistant") => {
                let thought = reasoning::decode(&signature.0).unwrap_or(thinking.0);
                join_paragraph(self.turn(role).reasoning.get_or_insert_default(), &thought);
            }
            // Only Anthropic can read it.
            (Block::RedactedThinking, "assistant") => {}
            (Block::ToolUse(ToolUseBlock { id, name, input }), "assistant") => {
                self.load_tool(&name.0);
                self.turn(role).tool_calls.push(history::call(&id.0, name.0, &input));
            }
            (Block::ToolResult(result), "user") => self.add_result(path, result),
            (Block::Thinking(_) | Block::RedactedThinking | Block::ToolUse(_) | Block::ToolResult(_), _) => {
                return Err(refuse_type(path, format!("A {kind} block cannot come from the {role}.")));
            }
            (Block::ToolAddition(change), _) => self.change_tool(role, path, change, true)?,
            (Block::ToolRemoval(change), _) => self.change_tool(role, path, change, false)?,
            // The work of hosted tools, in a conversation that began at Anthropic.
            (Block::Other, _) if kind.ends_with("_tool_use") || kind.ends_with("_tool_result") => {}
            (block, _) => push_paragraph(self.turn(role), vec![part(block, kind, path)?]),
        }
        Ok(())
    }

    fn add_text(&mut self, role: &str, text: &str) {
        let kept = if role == "system" { billing_header::strip(text) } else { text };
        let is_only_header = kept.is_empty() && !text.is_empty();
        if !is_only_header {
            push_text(self.turn(role), kept.into());
        }
    }

    fn change_tool(&mut self, role: &str, path: &str, change: ToolChangeBlock, is_added: bool) -> Result<(), ApiError> {
        let added = match change.tool {
            Some(ChangedTool::ToolDefinition(tool)) => {
                self.toolbox.declare(&format!("{path}.tool.definition"), &tool.definition)?
            }
            Some(ChangedTool::ToolReference(tool)) if is_added => vec![tool.name],
            Some(ChangedTool::ToolReference(tool)) => {
                self.toolbox.set_shown(&tool.name, false);
                Vec::new()
            }
            Some(ChangedTool::Hosted) | None => Vec::new(),
        };
        for name in added {
            if self.load_tool(&name) {
                self.turn(role).loaded_tools.push(name);
            }
        }
        Ok(())
    }

    /// Shows a tool to the model, and says whether that is the first time.
    fn load_tool(&mut self, name: &str) -> bool {
        self.toolbox.set_shown(name, true);
        self.known_tools.insert(name.into())
    }

    fn add_result(&mut self, path: &str, ToolResultBlock { tool_use_id, content, is_error }: ToolResultBlock) {
        let mut result = Message::tool_result(tool_use_id.0, "");
        match &content {
            Some(content @ Content::Parts(entries)) if content.has_parts() || entries.is_empty() => {
                for (index, entry) in entries.iter().enumerate() {
                    match self.result_part(&mut result, &format!("{path}.content[{index}]"), entry) {
                        Ok(part) => push_paragraph(&mut result, vec![part]),
                        Err(error) => push_text(&mut result, entry.stand_in(&error)),
                    }
                }
            }
            Some(data) => result.push_text(&data.to_text()),
            None => {}
        }
        // Templates have no place for the flag.
        if is_error == Some(true) {
            result.content.insert(0, Part::Text(FAILED.into()));
        }
        self.messages.push(result);
    }

    /// A part of `result`. One that refers to a tool loads it.
    fn result_part(&mut self, result: &mut Message, path: &str, entry: &Entry<Block>) -> Result<Part, ApiError> {
        let block = entry.read(path)?;
        if let Block::ToolReference(reference) = &block
            && self.load_tool(&reference.tool_name)
        {
            result.loaded_tools.push(reference.tool_name.clone());
        }
        part(block, entry.kind(), path)
    }

    fn turn(&mut self, role: &str) -> &mut Message {
        if self.messages.last().is_none_or(|last| last.role != role) {
            self.messages.push(Message::new(role, ""));
        }
        self.messages.last_mut().expect("there is one by now")
    }
}

fn push_text(message: &mut Message, paragraph: String) {
    push_paragraph(message, vec![Part::Text(paragraph)]);
}

fn refuse_content(path: &str) -> ApiError {
    ApiError::invalid(path, "It must be a string or a list of content blocks.")
}

/// Refuses the `type` of the block or the source at `path`.
fn refuse_type(path: &str, message: impl ToString) -> ApiError {
    ApiError::invalid(format!("{path}.type"), message)
}

/// The image or the text of the block at `path`, whose type is `kind`.
fn part(block: Block, kind: &str, path: &str) -> Result<Part, ApiError> {
    let Block::Image(image) = block else { return block_text(block, kind, path).map(Part::Text) };
    match image.source {
        ImageSource::Base64(source) => {
            images::from_base64(&format!("{path}.source.data"), &source.data).map(Part::Image)
        }
        ImageSource::Unsupported => {
            let message = "An image must be given as base64. The server fetches no URL and opens no file.";
            Err(refuse_type(&format!("{path}.source"), message))
        }
    }
}

/// What the model reads in place of the block at `path`, whose type is `kind`.
fn block_text(block: Block, kind: &str, path: &str) -> Result<String, ApiError> {
    let (headings, body) = match block {
        Block::Text(block) => return Ok(block.text),
        Block::ToolReference(block) => return Ok(block.tool_name),
        Block::Compaction(block) => return Ok(block.content.0),
        Block::SearchResult(SearchResultBlock { title, source, content }) => {
            ([title, source], content_text(content, &format!("{path}.content"))?)
        }
        Block::Document(DocumentBlock { title, context, source }) => {
            ([title, context], document_text(source, &format!("{path}.source"))?)
        }
        _ => return Err(refuse_type(path, format!("Blocks of type \"{kind:.60}\" are not supported here."))),
    };
    let mut text = String::new();
    for paragraph in headings.iter().flatten().chain([&body]) {
        join_paragraph(&mut text, paragraph);
    }
    Ok(text)
}

/// The text of a string, or of a list of blocks.
fn content_text(content: Content<Block>, path: &str) -> Result<String, ApiError> {
    let entries = match content {
        Content::Text(text) => return Ok(text),
        Content::Parts(entries) => entries,
        Content::Other(_) => return Err(refuse_content(path)),
    };
    let mut text = String::new();
    for (index, entry) in entries.iter().enumerate() {
        let path = format!("{path}[{index}]");
        join_paragraph(&mut text, &block_text(entry.read(&path)?, entry.kind(), &path)?);
    }
    Ok(text)
}

fn document_text(source: DocumentSource, path: &str) -> Result<String, ApiError> {
    match source {
        DocumentSource::Text(source) => Ok(source.data),
        DocumentSource::Content(source) => content_text(source.content, &format!("{path}.content")),
        DocumentSource::Unsupported => {
            Err(refuse_type(path, "A document must be given as text. Nothing is fetched, and no PDF is read."))
        }
    }
}
