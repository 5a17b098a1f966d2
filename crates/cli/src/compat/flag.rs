//! A flag on its way to clap, and what is to be said about the flags.

use std::ffi::{OsStr, OsString};

/// A flag with its value, or an argument that is only a value.
#[derive(Clone, Default)]
pub struct Flag {
    /// What the user wrote: the flag, or a variable's name.
    pub shown: String,
    pub spelling: String,
    /// The flag's long spelling, without dashes. It is empty for a positional argument.
    pub name: String,
    pub value: Option<OsString>,
    /// Whether the value stays a word of its own, so that clap can tell when it was forgotten.
    pub is_apart: bool,
}

impl Flag {
    /// A flag that the command has itself.
    pub fn own(name: &str, value: Option<OsString>) -> Self {
        let name = name.trim_start_matches('-');
        Self { spelling: format!("--{name}"), name: name.into(), value, ..Self::default() }
    }

    pub fn parse(word: &str) -> Self {
        word.split_once('=').map_or_else(|| Self::own(word, None), |(name, value)| Self::own(name, Some(value.into())))
    }

    pub fn text(&self) -> Option<&str> {
        self.value.as_deref().and_then(OsStr::to_str)
    }

    pub fn names_model(&self) -> bool {
        // A word such as `-t4` is left whole for clap.
        let is_plain = self.name.is_empty() && !self.text().is_some_and(|text| text.starts_with('-'));
        is_plain || ["model", "hf-repo"].contains(&self.name.as_str())
    }

    pub fn words(&self) -> Vec<OsString> {
        let flag = OsString::from(format!("--{}", self.name));
        match self.value.clone() {
            None => vec![flag],
            Some(value) if self.name.is_empty() => vec![value],
            Some(value) if self.is_apart => vec![flag, value],
            Some(value) => vec![[flag, value].join("=".as_ref())],
        }
    }
}

#[derive(Default)]
pub struct Diagnostics {
    /// Notes of ignored flags, which are shown under `-v`.
    pub notes: Vec<String>,
    /// Errors, which are all shown together, so that a script is mended in one go.
    pub refusals: Vec<String>,
}
