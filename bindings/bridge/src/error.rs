//! Errors, sorted so that each language can choose its own type or code.

use std::{any::Any, fmt};

/// Why something could not be done.
#[derive(Clone, Debug)]
pub struct Error {
    /// The category of the error's cause.
    pub kind: ErrorKind,
    /// Names the file or value, the cause, and what to do.
    pub message: String,
}

/// The category of an [`Error`]'s cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// A value has the wrong type.
    Type,
    /// There is no option of that name.
    UnknownOption,
    /// An option's value is invalid.
    Setting,
    /// The prompt, messages, image or recording are invalid.
    Input,
    /// The input is too long.
    TooLong,
    /// A grammar, pattern or schema is invalid.
    Constraint,
    /// There is no such model or recording.
    NotFound,
    /// An object can no longer be used.
    Closed,
    /// ingle itself panicked.
    Internal,
    /// The cause is in the model, a file, the network or the machine.
    Other,
}

impl Error {
    /// An error with this message.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// The error for what `catch_unwind` caught.
    pub fn from_panic(payload: Box<dyn Any + Send>) -> Self {
        let cause = payload.downcast_ref::<String>().map(String::as_str).or_else(|| payload.downcast_ref().copied());
        Self::new(ErrorKind::Internal, format!("This is a bug in ingle: {}", cause.unwrap_or("a panic")))
    }
}

impl From<ingle::Error> for Error {
    fn from(error: ingle::Error) -> Self {
        let kind = match error.kind() {
            ingle::ErrorKind::Input => ErrorKind::Input,
            ingle::ErrorKind::TooLong { .. } => ErrorKind::TooLong,
            ingle::ErrorKind::Setting => ErrorKind::Setting,
            ingle::ErrorKind::Constraint => ErrorKind::Constraint,
            ingle::ErrorKind::NotFound => ErrorKind::NotFound,
            _ => ErrorKind::Other,
        };
        Self::new(kind, error.to_string())
    }
}

impl From<ingle::OverrideError> for Error {
    fn from(ingle::OverrideError { field, kind, message }: ingle::OverrideError) -> Self {
        let kind = if kind == ingle::ErrorKind::Constraint { ErrorKind::Constraint } else { ErrorKind::Setting };
        Self::new(kind, format!("\"{field}\" is invalid. {message}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
