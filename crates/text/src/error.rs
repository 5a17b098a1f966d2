//! What can go wrong while loading a tokenizer or applying a chat template.

use std::path::PathBuf;

/// A failure to load a tokenizer or to apply a chat template.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A metadata key is missing or has the wrong type.
    #[error(transparent)]
    Metadata(#[from] ingle_gguf::Error),
    /// A metadata value makes no sense.
    #[error("The model's {key} {problem}. Download or convert the model again.")]
    Invalid {
        /// The GGUF key.
        key: &'static str,
        /// What is wrong with its value.
        problem: String,
    },
    /// A GGUF file's tokenizer is invalid.
    #[error("{}: {problem}", path.display())]
    InFile {
        /// The file.
        path: PathBuf,
        /// What is wrong with the tokenizer.
        problem: Box<Error>,
    },
    /// A file could not be read.
    #[error("Cannot read {}: {cause}. Check that the model's folder is complete and readable.", path.display())]
    Read {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: std::io::Error,
    },
    /// A file's content makes no sense.
    #[error("{} is not valid: {problem}. Download the file again.", path.display())]
    Malformed {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// The tokenizer has a part that is not implemented.
    #[error("{origin} asks for {what}, which ingle does not support. Use a model listed in docs/tokenizers.md.")]
    Unsupported {
        /// The file or GGUF key that names the part.
        origin: String,
        /// The part.
        what: String,
    },
    /// A chat template does not compile.
    #[error("The chat template is not valid: {0}. Correct it, or use another template.")]
    TemplateSyntax(String),
    /// A part of a conversation makes no sense.
    #[error("In the conversation, `{field}` {problem}.")]
    Conversation {
        /// The part, such as `messages[1].role`.
        field: String,
        /// What is wrong with it.
        problem: String,
    },
    /// A chat template refused a conversation, or failed on it.
    #[error("The chat template cannot format this conversation: {0}. Change the messages, or use another template.")]
    TemplateRender(String),
}
