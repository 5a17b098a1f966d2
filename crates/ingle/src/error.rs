//! The crate's one error type.

use std::{fmt, path::Path};

/// Why something could not be done. Its message is for people, and names the file or value, the cause, and what to do.
///
/// ```
/// let error = ingle::Model::load("missing.gguf").unwrap_err();
/// assert_eq!(error.kind(), ingle::ErrorKind::NotFound);
/// assert!(error.to_string().starts_with("missing.gguf does not exist."));
/// # Ok::<(), ingle::Error>(())
/// ```
pub struct Error {
    message: String,
    kind: ErrorKind,
    field: Option<String>,
}

/// The category of an [`Error`]'s cause. A later release may give a kind of its own to what is now
/// [`ErrorKind::Other`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The prompt, text, conversation, recording or graph is invalid, or is one that this kind of model does not take.
    Input,
    /// The input is too long.
    #[non_exhaustive]
    TooLong {
        /// The input's tokens.
        tokens: usize,
        /// The most that the model takes.
        context: usize,
    },
    /// An option is invalid.
    Setting,
    /// The constraint or a tool's schema is invalid, or a reply breaks it.
    Constraint,
    /// No file, folder or repo has the name given for a model, an adapter, a projector or a recording.
    NotFound,
    /// The work was cancelled.
    Cancelled,
    /// The cause is not in the request, but in the model, a file, the network or the machine.
    Other,
}

impl Error {
    /// Takes a message, or an inner crate's error. There are no `From` impls, which would make those types public.
    pub(crate) fn new(cause: impl Cause) -> Self {
        Self::of_kind(cause.kind(), cause)
    }

    /// An error for a cause whose type does not tell its kind, such as a message about the caller's input.
    pub(crate) fn of_kind(kind: ErrorKind, cause: impl Cause) -> Self {
        Self { message: cause.to_string(), kind, field: cause.field() }
    }

    /// This failure to open `path`, as [`ErrorKind::NotFound`] if there is nothing there.
    pub(crate) fn opening(self, path: &Path) -> Self {
        if path.exists() { self } else { Self { kind: ErrorKind::NotFound, ..self } }
    }

    /// The category of the error's cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The part of a [`Conversation`](crate::Conversation) that caused the error, such as `tools[1].name`.
    pub fn field(&self) -> Option<&str> {
        self.field.as_deref()
    }
}

/// What an [`Error`] is made from: a message, or an inner crate's error.
pub(crate) trait Cause: fmt::Display {
    /// The error's [`Error::kind`].
    fn kind(&self) -> ErrorKind {
        ErrorKind::Other
    }

    /// The error's [`Error::field`].
    fn field(&self) -> Option<String> {
        None
    }
}

impl Cause for &str {}
impl Cause for String {}
impl Cause for std::io::Error {}
impl Cause for ingle_gguf::Error {}
impl Cause for ingle_quant::UnknownFormat {}
impl Cause for ingle_models::Error {}
impl Cause for ingle_media::Error {}

impl Cause for ingle_engine::Error {
    fn kind(&self) -> ErrorKind {
        match *self {
            Self::PromptTooLong { tokens, context }
            | Self::ImagesTooLong { tokens, context, .. }
            | Self::NoMemory { tokens, room: context } => ErrorKind::TooLong { tokens, context },
            Self::EmptyPrompt | Self::WithImages(_) | Self::UnknownToken { .. } => ErrorKind::Input,
            Self::BadSetting { .. } | Self::BadCount { .. } | Self::UnknownBias { .. } | Self::NothingAllowed => {
                ErrorKind::Setting
            }
            Self::Constraint(_) => ErrorKind::Constraint,
            _ => ErrorKind::Other,
        }
    }
}

impl Cause for ingle_speech::Error {
    fn kind(&self) -> ErrorKind {
        if let Self::Setting(_) = self { ErrorKind::Setting } else { ErrorKind::Other }
    }
}

impl Cause for ingle_devices::Error {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Unknown { .. }
            | Self::NotAlone(_)
            | Self::SameGpu(..)
            | Self::BadProportion(_)
            | Self::TooManyProportions { .. }
            | Self::BadPattern { .. }
            | Self::Cpu(ingle_cpu::Error::ThreadCount(_)) => ErrorKind::Setting,
            Self::Unavailable { .. } | Self::Cpu(_) => ErrorKind::Other,
        }
    }
}

impl Cause for ingle_graph::Error {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::NoSuchCache(_) | Self::CacheHeadSize { .. } => ErrorKind::Setting,
            Self::OutOfMemory { .. } | Self::Device(_) | Self::DeviceLost(_) | Self::File(_) => ErrorKind::Other,
        }
    }
}

impl Cause for ingle_text::Error {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::TemplateRender(_) | Self::Conversation { .. } => ErrorKind::Input,
            _ => ErrorKind::Other,
        }
    }

    fn field(&self) -> Option<String> {
        if let Self::Conversation { field, .. } = self { Some(field.clone()) } else { None }
    }
}

impl Cause for ingle_grammar::Error {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Constraint
    }
}

impl Cause for ingle_hub::Error {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::UnknownRepo { .. } | Self::NotInLibrary(_) | Self::NotCached(_) => ErrorKind::NotFound,
            Self::BadName(_) | Self::NotModelAddress(_) | Self::OtherRevision { .. } => ErrorKind::Input,
            Self::Cancelled(_) => ErrorKind::Cancelled,
            _ => ErrorKind::Other,
        }
    }
}

impl Cause for ingle_workshop::Error {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Cancelled(_) => ErrorKind::Cancelled,
            Self::UnknownMix(_) | Self::BadPattern { .. } | Self::NeedsImportance(_) | Self::Requantize { .. } => {
                ErrorKind::Setting
            }
            _ => ErrorKind::Other,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.message, formatter)
    }
}

// The message is also what `unwrap`, or a `main` that returns the error, should show.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl std::error::Error for Error {}
