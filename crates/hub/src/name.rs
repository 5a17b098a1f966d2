//! Model names of the form `owner/name[:TYPE]`.

use std::fmt;
use std::str::FromStr;

use crate::{Error, address};

/// The hub's own limit on an owner or a name.
const MAX_PART_BYTES: usize = 96;

/// A repo on the hub, and perhaps one type of its weights. Every part is safe in a path and in a URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    repo: String,
    quant: Option<String>,
}

impl Name {
    /// `owner/name`.
    pub fn repo(&self) -> &str {
        &self.repo
    }

    /// Whether `text` is meant as an address on the hub, be it a valid one or not.
    pub fn is_address(text: &str) -> bool {
        address::path_of(text).is_some()
    }

    /// What follows the colon, as it was written.
    pub fn quant(&self) -> Option<&str> {
        self.quant.as_deref()
    }
}

pub(crate) fn is_word_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.')
}

/// Whether `part` is a valid owner or name. The cache joins those with `--`, so neither may hold one or help to form
/// one.
fn is_repo_part(part: &str) -> bool {
    (1..=MAX_PART_BYTES).contains(&part.len())
        && part.chars().all(is_word_character)
        && part.trim_matches(['.', '-']) == part
        && !part.contains("--")
        && !part.contains("..")
}

/// Whether `text` may follow the colon. It may be a whole file name, for repos whose files do not differ by type alone.
pub(crate) fn is_quant(text: &str) -> bool {
    !text.trim_matches('.').is_empty() && text.chars().all(is_word_character)
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let name = address::to_name(text)?;
        let (repo, quant) = match name.split_once(':') {
            // Ollama's clients add this tag to a name that has none.
            Some((repo, "latest")) => (repo, None),
            Some((repo, quant)) => (repo, Some(quant)),
            None => (&*name, None),
        };
        match repo.split_once('/') {
            Some((owner, name)) if is_repo_part(owner) && is_repo_part(name) && quant.is_none_or(is_quant) => {
                Ok(Self { repo: repo.to_owned(), quant: quant.map(str::to_owned) })
            }
            _ => Err(Error::BadName(text.to_owned())),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.quant {
            Some(quant) => write!(f, "{}:{quant}", self.repo),
            None => f.write_str(&self.repo),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_prints_as_it_was_written() {
        for text in ["a/b", "HuggingFaceTB/SmolLM2-1.7B-Instruct:q4_k_m", "a_b/c:UD-Q4_K_XL"] {
            assert_eq!(text.parse::<Name>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn paths_and_malformed_names_are_refused() {
        for text in
            ["", "a", "a/", "/a", "a/b/c", "../a", "./a", "a/..", "a/b\\c", "a--b/c", "a/b:", "a/b:../c", "a/b?c"]
        {
            assert!(matches!(text.parse::<Name>(), Err(Error::BadName(_))), "{text}");
        }
    }
}
