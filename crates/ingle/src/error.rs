//! The crate's one error type.

use std::fmt;

/// Why something could not be done. Its message names the file or value, the cause, and what to do.
pub struct Error(Box<dyn std::error::Error + Send + Sync>);

impl Error {
    /// Takes a message, or an inner crate's error. There are no `From` impls, which would make those types public.
    pub(crate) fn new(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self(cause.into())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.0, formatter)
    }
}

// The message is also what `unwrap`, or a `main` that returns the error, should show.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl std::error::Error for Error {}
