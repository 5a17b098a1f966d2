//! The crate's one error type.

use std::{fmt, path::Path};

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why something could not be done. Its message is for people, and names the file or value, the cause, and what to do.
///
/// ```
/// let error = ingle::Model::load("missing.gguf").unwrap_err();
/// assert_eq!(error.kind(), ingle::ErrorKind::NotFound);
/// assert!(error.to_string().starts_with("missing.gguf does not exist."));
/// # Ok::<(), ingle::Error>(())
/// ```
pub struct Error {
    cause: Cause,
    kind: ErrorKind,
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
    pub(crate) fn new(cause: impl Into<Cause>) -> Self {
        let cause = cause.into();
        Self { kind: kind_of(&cause), cause }
    }

    /// An error for a cause whose type does not tell its kind, such as a message about the caller's input.
    pub(crate) fn of_kind(kind: ErrorKind, cause: impl Into<Cause>) -> Self {
        Self { kind, cause: cause.into() }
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
        let ingle_text::Error::Conversation { field, .. } = self.cause.downcast_ref()? else { return None };
        Some(field)
    }
}

fn kind_of(cause: &Cause) -> ErrorKind {
    use ingle_devices::Error as Devices;
    use ingle_engine::Error as Engine;
    use ingle_graph::Error as Graph;
    use ingle_hub::Error as Hub;
    use ingle_text::Error as Text;
    use ingle_workshop::Error as Workshop;
    match cause.downcast_ref() {
        Some(&(Engine::PromptTooLong { tokens, context } | Engine::ImagesTooLong { tokens, context, .. })) => {
            return ErrorKind::TooLong { tokens, context };
        }
        Some(Engine::EmptyPrompt | Engine::WithImages(_) | Engine::UnknownToken { .. }) => return ErrorKind::Input,
        Some(Engine::BadSetting { .. } | Engine::BadCount { .. }) => return ErrorKind::Setting,
        Some(Engine::UnknownBias { .. } | Engine::NothingAllowed) => return ErrorKind::Setting,
        Some(Engine::Constraint(_)) => return ErrorKind::Constraint,
        _ => {}
    }
    if let Some(Devices::Unknown { .. } | Devices::NotAlone(_) | Devices::Cpu(ingle_cpu::Error::ThreadCount(_)))
    | Some(Devices::BadShare(_) | Devices::BadPattern { .. } | Devices::TooManyShares { .. }) = cause.downcast_ref()
    {
        return ErrorKind::Setting;
    }
    if let Some(Graph::NoSuchCache(_) | Graph::CacheHeadSize { .. }) = cause.downcast_ref() {
        return ErrorKind::Setting;
    }
    if let Some(Text::TemplateRender(_) | Text::Conversation { .. }) = cause.downcast_ref() {
        return ErrorKind::Input;
    }
    match cause.downcast_ref() {
        Some(Hub::UnknownRepo { .. }) => return ErrorKind::NotFound,
        Some(Hub::Cancelled(_)) => return ErrorKind::Cancelled,
        _ => {}
    }
    match cause.downcast_ref() {
        Some(Workshop::Cancelled(_)) => ErrorKind::Cancelled,
        Some(Workshop::UnknownMix(_) | Workshop::BadPattern { .. }) => ErrorKind::Setting,
        Some(Workshop::NeedsImportance(_) | Workshop::Requantize { .. }) => ErrorKind::Setting,
        _ if cause.is::<ingle_grammar::Error>() => ErrorKind::Constraint,
        _ => ErrorKind::Other,
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.cause, formatter)
    }
}

// The message is also what `unwrap`, or a `main` that returns the error, should show.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl std::error::Error for Error {}
