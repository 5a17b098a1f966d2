//! Picks tensors and nodes by name.

use std::{fmt, str::FromStr};

use regex_lite::{Regex, RegexBuilder};

use crate::Error;

/// A regular expression that is looked for anywhere in a name, in either case.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    /// Whether the pattern is found in `name`.
    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(pattern: &str) -> Result<Self, Error> {
        let built = RegexBuilder::new(pattern).case_insensitive(true).build();
        built.map(Self).map_err(|cause| Error::BadPattern { pattern: pattern.into(), cause })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
