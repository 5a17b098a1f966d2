//! The forms that a request's field may take, where it is read through a [`Field`](crate::body::Field) and not by
//! serde, whose untagged enums cannot say which entry is at fault.

#![expect(dead_code, reason = "only the schemas of these types are used")]

use serde_json::Value;
use utoipa::ToSchema;

use crate::tools::Heading;

#[derive(ToSchema)]
#[serde(untagged)]
pub enum LogitBias {
    #[schema(value_type = Object)]
    ByToken(Value),
    Pairs(Vec<Vec<Value>>),
}

#[derive(ToSchema)]
#[serde(untagged)]
pub enum JsonSchema {
    #[schema(value_type = Object)]
    Object(Value),
    Constant(bool),
}

/// A call's arguments: an object, or the text of one.
#[derive(ToSchema)]
#[serde(untagged)]
pub enum Arguments {
    Text(String),
    #[schema(value_type = Object)]
    Object(Value),
}

/// An image as a data URL in base64. Nothing is fetched.
#[derive(ToSchema)]
#[serde(untagged)]
pub enum ImageUrl {
    Bare(String),
    Wrapped { url: String },
}

/// A tool of OpenAI's APIs. A chat has the fields under the type's name, and a response beside it. A hosted tool, such
/// as `web_search`, is skipped.
#[derive(ToSchema)]
pub struct Tool {
    #[schema(examples("function", "custom", "namespace", "tool_search"))]
    r#type: String,
    function: Option<Function>,
    custom: Option<Heading>,
    name: Option<String>,
    description: Option<String>,
    parameters: Option<JsonSchema>,
    strict: Option<bool>,
    /// A custom tool's input: text, or a grammar.
    #[schema(value_type = Option<Object>)]
    format: Value,
    /// A namespace's tools.
    #[schema(no_recursion)]
    tools: Option<Vec<Tool>>,
}

#[derive(ToSchema)]
pub struct Function {
    #[serde(flatten)]
    heading: Heading,
    parameters: Option<JsonSchema>,
}

/// A tool of Anthropic's API.
#[derive(ToSchema)]
pub struct AnthropicTool {
    /// A hosted tool, such as web search, is skipped.
    r#type: Option<String>,
    name: Option<String>,
    description: Option<String>,
    input_schema: Option<JsonSchema>,
    strict: Option<bool>,
    defer_loading: Option<bool>,
}

#[derive(ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolMode {
    Auto,
    None,
    Required,
}

#[derive(ToSchema)]
#[serde(untagged)]
pub enum ToolChoice {
    Mode(ToolMode),
    /// One tool, a namespace, or `allowed_tools`.
    Tools {
        r#type: String,
    },
}

/// What a reply must match. A chat has the schema under `json_schema`, and a response beside the type.
#[derive(ToSchema)]
pub struct ResponseFormat {
    r#type: FormatType,
    json_schema: Option<SchemaFormat>,
    #[serde(flatten)]
    inline: SchemaFormat,
}

#[derive(ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FormatType {
    Text,
    JsonObject,
    JsonSchema,
}

#[derive(ToSchema)]
pub struct SchemaFormat {
    name: Option<String>,
    schema: Option<JsonSchema>,
    /// Refuses a schema that cannot be enforced whole.
    strict: Option<bool>,
}

#[derive(ToSchema)]
#[serde(untagged)]
pub enum TextOrToken {
    Text(String),
    Token(u32),
}

/// A prompt of llama-server's API.
#[derive(ToSchema)]
#[serde(untagged)]
pub enum Prompt {
    Text(String),
    Mixed(Vec<TextOrToken>),
    Wrapped { prompt_string: String },
}

#[derive(ToSchema)]
#[serde(untagged)]
pub enum Prompts {
    One(Prompt),
    Several(Vec<Prompt>),
}

#[derive(ToSchema)]
#[serde(untagged)]
pub enum EmbeddingInput {
    Text(String),
    Tokens(Vec<u32>),
}

#[derive(ToSchema)]
#[serde(untagged)]
pub enum EmbeddingInputs {
    One(EmbeddingInput),
    Several(Vec<EmbeddingInput>),
}

#[derive(ToSchema)]
#[serde(untagged)]
pub enum RerankDocument {
    Text(String),
    Wrapped { text: String },
}

#[derive(ToSchema)]
#[serde(untagged)]
pub enum Truncate {
    Switch(bool),
    End(TruncatedEnd),
}

#[derive(ToSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum TruncatedEnd {
    None,
    Start,
    End,
}
