//! Turns a request's content blocks into the messages that a chat template takes.

use ingle::{Image, Message};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    ApiError,
    body::{Field, read_at},
    history, images, reasoning,
    tools::Toolbox,
};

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

/// A content block, and its place in the request.
struct Block<'a> {
    value: &'a Value,
    field: String,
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
        for block in blocks(field, content)? {
            match self.add_block(role, &block) {
                Err(error) if !is_newest => {
                    append(&mut self.turn(role).content, &history::stand_in(block.value, &error))
                }
                added => added?,
            }
        }
        Ok(())
    }

    fn add_block(&mut self, role: &str, block: &Block) -> Result<(), ApiError> {
        match (block.get("type")?, role) {
            ("text", "system") if is_billing_header(block.get("text")?) => {}
            ("thinking", "assistant") => {
                let carried = block.value["signature"].as_str().and_then(reasoning::decode);
                let thought = carried.unwrap_or_else(|| history::text_of(&block.value["thinking"]));
                append(self.turn(role).reasoning.get_or_insert_default(), &thought);
            }
            // Only Anthropic can read it.
            ("redacted_thinking", "assistant") => {}
            ("tool_use", "assistant") => {
                let name = history::text_of(&block.value["name"]);
                self.toolbox.set_shown(&name, true);
                self.turn(role).tool_calls.push(history::call(&block.value["id"], name, &block.value["input"]));
            }
            ("tool_result", "user") => self.add_result(block)?,
            (kind @ ("thinking" | "redacted_thinking" | "tool_use" | "tool_result"), _) => {
                return Err(block.refuse("type", format!("A {kind} block cannot come from the {role}.")));
            }
            (kind @ ("tool_addition" | "tool_removal"), _) => {
                let tool = Field { path: format!("{}.tool", block.field), value: &block.value["tool"] };
                if tool.value["type"] == "tool_definition" {
                    self.toolbox.declare(&tool.get("definition"))?;
                } else if tool.value["type"] == "tool_reference" {
                    self.toolbox.set_shown(tool.get("name").read()?, kind == "tool_addition");
                }
            }
            // The work of hosted tools, in a conversation that began at Anthropic.
            (kind, _) if kind.ends_with("_tool_use") || kind.ends_with("_tool_result") => {}
            _ => block.add_to(self.turn(role))?,
        }
        Ok(())
    }

    fn add_result(&mut self, block: &Block) -> Result<(), ApiError> {
        let mut result = Message::tool_result(history::text_of(&block.value["tool_use_id"]), "");
        let content = &block.value["content"];
        if history::has_parts(content) {
            for part in blocks(&format!("{}.content", block.field), content)? {
                if let Some(name) = part.value["tool_name"].as_str() {
                    self.toolbox.set_shown(name, true);
                }
                if let Err(error) = part.add_to(&mut result) {
                    append(&mut result.content, &history::stand_in(part.value, &error));
                }
            }
        } else if content.as_array().is_none_or(|list| !list.is_empty()) {
            result.content = history::text_of(content);
        }
        // Templates have no place for the flag.
        if block.value["is_error"] == true {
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

fn blocks<'a>(field: &str, content: &'a Value) -> Result<impl Iterator<Item = Block<'a>>, ApiError> {
    let list = content.as_array();
    let list = list.ok_or_else(|| ApiError::invalid(field, "It must be a string or a list of content blocks."))?;
    Ok(list.iter().enumerate().map(move |(index, value)| Block { value, field: format!("{field}[{index}]") }))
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

impl<'a> Block<'a> {
    fn get<T: Deserialize<'a>>(&self, name: &str) -> Result<T, ApiError> {
        read_at(&format!("{}.{name}", self.field), &self.value[name]).map_err(|error| match self.value.get(name) {
            Some(_) => error,
            None => self.refuse(name, "This field is required."),
        })
    }

    fn refuse(&self, name: &str, message: impl ToString) -> ApiError {
        ApiError::invalid(format!("{}.{name}", self.field), message)
    }

    fn add_to(&self, message: &mut Message) -> Result<(), ApiError> {
        match self.get("type")? {
            "image" => images::push(message, self.image()?),
            _ => append(&mut message.content, &self.text()?),
        }
        Ok(())
    }

    fn source(&self) -> Self {
        Block { value: &self.value["source"], field: format!("{}.source", self.field) }
    }

    fn image(&self) -> Result<Image, ApiError> {
        let source = self.source();
        match source.get("type")? {
            "base64" => images::from_base64(&format!("{}.data", source.field), source.get("data")?),
            _ => {
                Err(source
                    .refuse("type", "An image must be given as base64. The server fetches no URL and opens no file."))
            }
        }
    }

    /// The text of the string or blocks under `content`.
    fn content(&self) -> Result<String, ApiError> {
        let content = &self.value["content"];
        if let Some(text) = content.as_str() {
            return Ok(text.into());
        }
        let field = format!("{}.content", self.field);
        let mut text = String::new();
        for block in blocks(&field, content)? {
            append(&mut text, &block.text()?);
        }
        Ok(text)
    }

    /// What the model reads in place of this block.
    fn text(&self) -> Result<String, ApiError> {
        let (headings, body) = match self.get("type")? {
            "text" => return self.get("text"),
            "tool_reference" => return self.get("tool_name"),
            "compaction" => return Ok(history::text_of(&self.value["content"])),
            "search_result" => (["title", "source"], self.content()?),
            "document" => (["title", "context"], self.document()?),
            kind => {
                let message = format!("Blocks of type \"{kind:.60}\" are not supported here.");
                return Err(self.refuse("type", message));
            }
        };
        let mut text = String::new();
        for heading in headings {
            append(&mut text, self.get::<Option<&str>>(heading)?.unwrap_or(""));
        }
        append(&mut text, &body);
        Ok(text)
    }

    fn document(&self) -> Result<String, ApiError> {
        let source = self.source();
        match source.get("type")? {
            "text" => source.get("data"),
            "content" => source.content(),
            _ => {
                Err(source.refuse("type", "A document must be given as text. Nothing is fetched, and no PDF is read."))
            }
        }
    }
}
