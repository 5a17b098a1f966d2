//! The error for bad usage, which ends the program with status 2.

use std::fmt::{self, Display};

/// Bad usage that clap cannot see.
#[derive(Debug)]
pub struct UsageError(String);

impl Display for UsageError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

pub fn usage_error(message: impl Display) -> anyhow::Error {
    anyhow::Error::msg(UsageError(message.to_string()))
}
