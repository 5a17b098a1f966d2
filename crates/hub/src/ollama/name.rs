//! Names in Ollama's library, of the form `[namespace/]model[:tag]`.

use std::fmt;
use std::str::FromStr;

use crate::Error;
use crate::name::is_word_character;

/// The host under which a store keeps the library's models.
pub(super) const HOST: &str = "registry.ollama.ai";
/// The namespace of the models whose names have none.
pub(super) const NAMESPACE: &str = "library";

/// A model in Ollama's library. Every part is safe in a path and in a URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    pub(super) namespace: String,
    pub(super) model: String,
    pub(super) tag: String,
}

impl Name {
    /// `namespace/model`, as the library's URLs have it.
    pub(super) fn repo(&self) -> String {
        format!("{}/{}", self.namespace, self.model)
    }
}

fn is_part(part: &str) -> bool {
    (1..=80).contains(&part.len())
        && part.chars().all(is_word_character)
        && !part.starts_with(['.', '-'])
        && !part.ends_with('.')
}

/// Reads `model[:tag]`, or the address of a model's page. A namespace needs the address, as `owner/name` is a repo on
/// the Hugging Face hub.
impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bare = text.strip_prefix("https://").unwrap_or(text);
        let page = ["ollama.com", HOST].iter().find_map(|host| bare.strip_prefix(host)?.strip_prefix('/'));
        let (namespace, rest) = match page.map(|path| path.trim_end_matches('/')) {
            Some(path) => path.split_once('/').unwrap_or((NAMESPACE, path)),
            None => (NAMESPACE, text),
        };
        let (model, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
        if ![namespace, model, tag].into_iter().all(is_part) {
            return Err(Error::BadName(text.to_owned()));
        }
        Ok(Self { namespace: namespace.to_owned(), model: model.to_owned(), tag: tag.to_owned() })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &*self.namespace {
            NAMESPACE => write!(formatter, "{}:{}", self.model, self.tag),
            _ => write!(formatter, "{}:{}", self.repo(), self.tag),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gets_the_default_tag_and_loses_the_default_namespace() {
        for (text, name) in [
            ("llama3.2", "llama3.2:latest"),
            ("qwen3:8b", "qwen3:8b"),
            ("https://ollama.com/library/qwen3:8b", "qwen3:8b"),
            ("ollama.com/someone/tuned", "someone/tuned:latest"),
        ] {
            assert_eq!(text.parse::<Name>().unwrap().to_string(), name);
        }
    }

    #[test]
    fn a_path_is_no_name() {
        for text in ["", "..", "a/b", "a:../b", "a:", "/a", "a\\b", "ollama.com/../a", "ollama.com/a/b/c", "a b"] {
            assert!(text.parse::<Name>().is_err(), "{text}");
        }
    }
}
