//! A whole conversation, with the tools that the model may call.

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: `system`, `user`, `assistant` or `tool`. `developer` is read as `system`.
    pub role: String,
    /// What they say, or a tool's result.
    pub content: String,
    /// What the assistant thought first. The model's template decides whether it is shown again.
    pub reasoning: Option<String>,
    /// The calls that the assistant made.
    pub tool_calls: Vec<ToolCall>,
    /// The call that a tool's result answers.
    pub tool_call_id: Option<String>,
}

impl Message {
    /// A message that is only text.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into(), reasoning: None, tool_calls: Vec::new(), tool_call_id: None }
    }

    /// The result of the call that has this id.
    pub fn tool_result(id: impl Into<String>, content: impl Into<String>) -> Self {
        Self { tool_call_id: Some(id.into()), ..Self::new("tool", content) }
    }
}

/// A call that the assistant made earlier.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCall {
    /// Any text, by which the result refers to this call.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// A JSON object. Other text, as from a call that was cut short, is shown to the model as a JSON string.
    pub arguments: String,
}

impl ToolCall {
    /// A call of the tool `name`.
    pub fn new(id: impl Into<String>, name: impl Into<String>, arguments: impl Into<String>) -> Self {
        Self { id: id.into(), name: name.into(), arguments: arguments.into() }
    }
}

/// A function that the model may call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tool {
    /// What calls name it by.
    pub name: String,
    /// What it does, for the model to read.
    pub description: String,
    /// The JSON Schema of its arguments, which are an object. Empty if it takes none.
    pub parameters: String,
    /// Whether a keyword of the schema that cannot be enforced is an error. Otherwise the model only reads it.
    pub strict: bool,
}

impl Tool {
    /// A tool that is not strict.
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: impl Into<String>) -> Self {
        Self { name: name.into(), description: description.into(), parameters: parameters.into(), strict: false }
    }
}

/// Whether a reply calls a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// It answers in text.
    None,
    /// It calls at least one.
    Required,
    /// It calls this one, once.
    Named(String),
}

/// Everything that a reply answers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Conversation {
    /// The turns so far.
    pub messages: Vec<Message>,
    /// What the model may call.
    pub tools: Vec<Tool>,
    /// Whether it does.
    pub tool_choice: ToolChoice,
    /// Whether one reply may make several calls. By default it may.
    pub parallel_calls: bool,
    /// A JSON object of more variables for the model's template, such as `{"enable_thinking": false}`.
    pub template_arguments: Option<String>,
    /// Whether a last message that is the assistant's is continued, rather than answered. By default it is not.
    pub continue_last: bool,
}

impl Conversation {
    /// A conversation without tools.
    pub fn new(messages: Vec<Message>) -> Self {
        let (tools, tool_choice) = Default::default();
        Self { messages, tools, tool_choice, parallel_calls: true, template_arguments: None, continue_last: false }
    }
}
