//! A whole conversation, with the tools that the model may call.

use std::{fmt, sync::Arc};

/// A JPEG, PNG, WebP, GIF, BMP, TIFF or HEIC file. Clones share it.
#[derive(Clone, PartialEq, Eq)]
pub struct Image(Arc<[u8]>);

impl Image {
    /// Makes an image from a file's bytes, which are checked when a model is given the image.
    pub fn new(file: impl Into<Arc<[u8]>>) -> Self {
        Self(file.into())
    }

    /// The file's bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Image({} bytes)", self.0.len())
    }
}

/// A piece of a message's content.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Part {
    /// Text. Nothing is put between it and the text of the next part.
    Text(String),
    /// An image, which only the user and tools may show.
    Image(Image),
}

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: `system`, `user`, `assistant` or `tool`. `developer` is read as `system`.
    pub role: String,
    /// What the message says and shows, or a tool's result, in order.
    pub content: Vec<Part>,
    /// The assistant's reasoning before its answer. The model's template decides whether it is shown again.
    pub reasoning: Option<String>,
    /// The calls that the assistant made.
    pub tool_calls: Vec<ToolCall>,
    /// The call that a tool's result answers.
    pub tool_call_id: Option<String>,
    /// The names of those of [`Conversation::tools`] that arrive with this message, as with the result of a search for
    /// tools. After the assistant's first turn, they are described here rather than in the template's list, so that the
    /// prompt before this message stays cached.
    pub loaded_tools: Vec<String>,
}

impl Message {
    /// A message that is only text. With an empty text, it has no parts.
    pub fn new(role: impl Into<String>, text: impl Into<String>) -> Self {
        let text = text.into();
        let content = if text.is_empty() { Vec::new() } else { vec![Part::Text(text)] };
        Self {
            role: role.into(),
            content,
            reasoning: None,
            tool_calls: Vec::new(),
            tool_call_id: None,
            loaded_tools: Vec::new(),
        }
    }

    /// Adds an image before all of the text, which is where models expect it, and after any others there.
    #[must_use]
    pub fn with_image(mut self, image: Image) -> Self {
        let leading_images = self.content.iter().take_while(|part| matches!(part, Part::Image(_))).count();
        self.content.insert(leading_images, Part::Image(image));
        self
    }

    /// The result of the call that has this id.
    pub fn tool_result(id: impl Into<String>, content: impl Into<String>) -> Self {
        Self { tool_call_id: Some(id.into()), ..Self::new("tool", content) }
    }

    /// The texts of the message's parts, joined.
    pub fn text(&self) -> String {
        let texts = self.content.iter().filter_map(|part| match part {
            Part::Text(text) => Some(text.as_str()),
            _ => None,
        });
        texts.collect()
    }

    /// The images among the message's parts, in order.
    pub fn images(&self) -> impl Iterator<Item = &Image> {
        self.content.iter().filter_map(|part| match part {
            Part::Image(image) => Some(image),
            _ => None,
        })
    }

    /// Adds text at the end of the content, to the last part if that is text.
    pub fn push_text(&mut self, text: &str) {
        match self.content.last_mut() {
            Some(Part::Text(last)) => last.push_str(text),
            _ if text.is_empty() => {}
            _ => self.content.push(Part::Text(text.into())),
        }
    }
}

/// A call that the assistant made earlier.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCall {
    /// The call's id: any text, by which the result refers to this call.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// The arguments, as a JSON object. Other text, as from a call that was cut short, is shown as the argument
    /// `invalid_json`.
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
    /// The name that calls refer to the tool by.
    pub name: String,
    /// What the tool does, for the model to read.
    pub description: String,
    /// The JSON Schema of the tool's arguments, which are an object. Empty if it takes none.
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
    /// The model answers in text.
    None,
    /// The model calls at least one tool.
    Required,
    /// The model calls the tool of this name, once.
    Named(String),
}

/// Everything that a reply answers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Conversation {
    /// The turns so far.
    pub messages: Vec<Message>,
    /// The tools that the model may call.
    pub tools: Vec<Tool>,
    /// Whether the reply calls a tool, and which.
    pub tool_choice: ToolChoice,
    /// Whether one reply may make several calls. By default it may.
    pub parallel_calls: bool,
    /// A JSON object of more variables for the model's template, such as `{"enable_thinking": false}`.
    pub template_arguments: Option<String>,
    /// Whether a last message that is the assistant's is continued, rather than answered. By default it is not,
    /// and one with calls never is.
    pub continue_last: bool,
}

impl Conversation {
    /// A conversation without tools.
    pub fn new(messages: Vec<Message>) -> Self {
        Self {
            messages,
            tools: Vec::new(),
            tool_choice: ToolChoice::Auto,
            parallel_calls: true,
            template_arguments: None,
            continue_last: false,
        }
    }
}
