//! The fields of each type of content block in a request. A field that history may hold in any form takes any JSON.

use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::history::LenientText;

/// A text, or a list of content blocks.
#[derive(ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "blocks are read one at a time, so that history can keep the others")]
pub enum Content {
    Text(String),
    Blocks(Vec<Block>),
}

#[derive(ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[expect(dead_code, reason = "a block is read as its type's struct, so that an error names the field")]
pub enum Block {
    Text(TextBlock),
    Thinking(ThinkingBlock),
    RedactedThinking,
    Image(ImageBlock),
    ToolUse(ToolUseBlock),
    ToolResult(ToolResultBlock),
    ToolAddition(ToolChangeBlock),
    ToolRemoval(ToolChangeBlock),
    ToolReference(ToolReferenceBlock),
    SearchResult(SearchResultBlock),
    Document(DocumentBlock),
    Compaction(CompactionBlock),
}

#[derive(Deserialize, ToSchema)]
pub struct TextBlock {
    pub text: String,
}

#[derive(Deserialize, ToSchema)]
pub struct ThinkingBlock {
    #[serde(default)]
    #[schema(required)]
    pub thinking: LenientText,
    #[serde(default)]
    pub signature: LenientText,
}

#[derive(Deserialize, ToSchema)]
pub struct ImageBlock {
    #[serde(default)]
    #[schema(value_type = ImageSource, required)]
    pub source: Value,
}

#[derive(ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[expect(dead_code, reason = "a source is read as its type's struct")]
pub enum ImageSource {
    Base64(DataSource),
}

#[derive(Deserialize, ToSchema)]
pub struct DataSource {
    pub data: String,
}

#[derive(Deserialize, ToSchema)]
pub struct ToolUseBlock {
    #[serde(default)]
    #[schema(required)]
    pub id: LenientText,
    #[serde(default)]
    #[schema(required)]
    pub name: LenientText,
    #[serde(default)]
    #[schema(value_type = Object, required)]
    pub input: Value,
}

#[derive(Deserialize, ToSchema)]
pub struct ToolResultBlock {
    #[serde(default)]
    #[schema(required)]
    pub tool_use_id: LenientText,
    #[serde(default)]
    #[schema(value_type = Option<Content>, no_recursion)]
    pub content: Value,
    #[serde(default)]
    #[schema(value_type = Option<bool>)]
    pub is_error: Value,
}

#[derive(Deserialize, ToSchema)]
pub struct ToolChangeBlock {
    /// A `tool_definition` or a `tool_reference`.
    #[serde(default)]
    #[schema(value_type = Object, required)]
    pub tool: Value,
}

#[derive(Deserialize, ToSchema)]
pub struct ToolReferenceBlock {
    pub tool_name: String,
}

#[derive(Deserialize, ToSchema)]
pub struct SearchResultBlock {
    pub title: Option<String>,
    pub source: Option<String>,
    #[serde(default)]
    #[schema(value_type = Content, required, no_recursion)]
    pub content: Value,
}

#[derive(Deserialize, ToSchema)]
pub struct DocumentBlock {
    pub title: Option<String>,
    pub context: Option<String>,
    #[serde(default)]
    #[schema(value_type = DocumentSource, required)]
    pub source: Value,
}

#[derive(ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[expect(dead_code, reason = "a source is read as its type's struct")]
pub enum DocumentSource {
    Text(DataSource),
    Content(ContentSource),
}

#[derive(Deserialize, ToSchema)]
pub struct ContentSource {
    #[serde(default)]
    #[schema(value_type = Content, required, no_recursion)]
    pub content: Value,
}

/// A summary that stands for earlier messages.
#[derive(Deserialize, ToSchema)]
pub struct CompactionBlock {
    #[serde(default)]
    pub content: LenientText,
}
