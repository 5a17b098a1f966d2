//! The JSON of a request's content blocks. The fields of a call, a result or a thought take whatever history may hold.

use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::{
    content::Content,
    field::located,
    history::{LenientText, or_default},
    tools::Declaration,
};

#[derive(Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case", expecting = "a content block")]
pub enum Block {
    #[serde(deserialize_with = "located")]
    Text(TextBlock),
    Thinking(ThinkingBlock),
    RedactedThinking,
    #[serde(deserialize_with = "located")]
    Image(ImageBlock),
    ToolUse(ToolUseBlock),
    ToolResult(ToolResultBlock),
    #[serde(deserialize_with = "located")]
    ToolAddition(ToolChangeBlock),
    #[serde(deserialize_with = "located")]
    ToolRemoval(ToolChangeBlock),
    #[serde(deserialize_with = "located")]
    ToolReference(ToolReferenceBlock),
    #[serde(deserialize_with = "located")]
    SearchResult(SearchResultBlock),
    #[serde(deserialize_with = "located")]
    Document(DocumentBlock),
    Compaction(CompactionBlock),
    #[serde(other, skip_serializing)]
    Other,
}

#[derive(Deserialize, ToSchema)]
pub struct TextBlock {
    pub text: String,
}

#[derive(Deserialize, ToSchema)]
pub struct ThinkingBlock {
    #[serde(default)]
    pub thinking: LenientText,
    #[serde(default)]
    pub signature: LenientText,
}

#[derive(Deserialize, ToSchema)]
pub struct ImageBlock {
    pub source: ImageSource,
}

#[derive(Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case", expecting = "an object with a type")]
pub enum ImageSource {
    #[serde(deserialize_with = "located")]
    Base64(DataSource),
    #[serde(other, skip_serializing)]
    Unsupported,
}

#[derive(Deserialize, ToSchema)]
pub struct DataSource {
    pub data: String,
}

#[derive(Deserialize, ToSchema)]
pub struct ToolUseBlock {
    #[serde(default)]
    pub id: LenientText,
    #[serde(default)]
    pub name: LenientText,
    /// The call's arguments: an object, or the text of one.
    #[serde(default)]
    pub input: Value,
}

#[derive(Deserialize, ToSchema)]
pub struct ToolResultBlock {
    #[serde(default)]
    pub tool_use_id: LenientText,
    #[schema(no_recursion)]
    pub content: Option<Content<Block>>,
    #[serde(default, deserialize_with = "or_default")]
    pub is_error: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
pub struct ToolChangeBlock {
    pub tool: Option<ChangedTool>,
}

/// A tool that is added or removed in the course of a conversation.
#[derive(Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case", expecting = "an object with a type")]
pub enum ChangedTool {
    #[serde(deserialize_with = "located")]
    ToolDefinition(DefinedTool),
    #[serde(deserialize_with = "located")]
    ToolReference(NamedTool),
    /// One of Anthropic's own, such as an MCP server's.
    #[serde(other, skip_serializing)]
    Hosted,
}

#[derive(Deserialize, ToSchema)]
pub struct DefinedTool {
    pub definition: Box<Declaration>,
}

#[derive(Deserialize, ToSchema)]
pub struct NamedTool {
    pub name: String,
}

#[derive(Deserialize, ToSchema)]
pub struct ToolReferenceBlock {
    pub tool_name: String,
}

#[derive(Deserialize, ToSchema)]
pub struct SearchResultBlock {
    pub title: Option<String>,
    pub source: Option<String>,
    #[schema(no_recursion)]
    pub content: Content<Block>,
}

#[derive(Deserialize, ToSchema)]
pub struct DocumentBlock {
    pub title: Option<String>,
    pub context: Option<String>,
    pub source: DocumentSource,
}

#[derive(Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case", expecting = "an object with a type")]
pub enum DocumentSource {
    #[serde(deserialize_with = "located")]
    Text(DataSource),
    Content(ContentSource),
    #[serde(other, skip_serializing)]
    Unsupported,
}

#[derive(Deserialize, ToSchema)]
pub struct ContentSource {
    #[schema(no_recursion)]
    pub content: Content<Block>,
}

/// A summary that stands for earlier messages.
#[derive(Deserialize, ToSchema)]
pub struct CompactionBlock {
    #[serde(default)]
    pub content: LenientText,
}
