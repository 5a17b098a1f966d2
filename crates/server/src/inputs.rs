//! Reads one or several inputs, each a text or its token ids, as OpenAI's completions and embeddings take them.
//!
//! The ids go straight into their list. An untagged enum would first buffer them, at eight times the size.

use serde::{Deserialize, Deserializer, de::SeqAccess};
use serde_untagged::{
    UntaggedEnumVisitor,
    de::{Error, Seq},
};
use utoipa::ToSchema;

/// A text, its tokens, or a list of either.
#[derive(ToSchema)]
#[serde(untagged)]
pub enum Inputs {
    Several(Vec<TextOrTokens>),
    One(TextOrTokens),
}

/// A text, or its tokens.
#[derive(ToSchema)]
#[serde(untagged)]
pub enum TextOrTokens {
    Text(String),
    Tokens(Vec<u32>),
}

/// A list's first entry, which tells a list of tokens from a list of inputs.
enum First {
    Token(u32),
    Input(TextOrTokens),
}

impl Inputs {
    pub fn into_vec(self) -> Vec<TextOrTokens> {
        match self {
            Self::Several(inputs) => inputs,
            Self::One(input) => vec![input],
        }
    }
}

impl<'de> Deserialize<'de> for Inputs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        UntaggedEnumVisitor::new()
            .expecting("a text, a list of tokens, or a list of either")
            .string(|text| Ok(Self::One(TextOrTokens::Text(text.into()))))
            .seq(|mut list| match list.next_element()? {
                Some(First::Token(id)) => Ok(Self::One(TextOrTokens::Tokens(read_rest(vec![id], list)?))),
                Some(First::Input(input)) => Ok(Self::Several(read_rest(vec![input], list)?)),
                None => Ok(Self::Several(Vec::new())),
            })
            .deserialize(deserializer)
    }
}

impl<'de> Deserialize<'de> for TextOrTokens {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        UntaggedEnumVisitor::new()
            .expecting("a text or a list of tokens")
            .string(|text| Ok(Self::Text(text.into())))
            .seq(|list| list.deserialize().map(Self::Tokens))
            .deserialize(deserializer)
    }
}

impl<'de> Deserialize<'de> for First {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        UntaggedEnumVisitor::new()
            .expecting("a token, a text or a list of tokens")
            .u32(|id| Ok(Self::Token(id)))
            .string(|text| Ok(Self::Input(TextOrTokens::Text(text.into()))))
            .seq(|list| Ok(Self::Input(TextOrTokens::Tokens(list.deserialize()?))))
            .deserialize(deserializer)
    }
}

/// Adds what is left of `list` to the `entries` that were read from it.
pub fn read_rest<'de, T: Deserialize<'de>>(mut entries: Vec<T>, mut list: Seq<'_, 'de>) -> Result<Vec<T>, Error> {
    while let Some(entry) = list.next_element()? {
        entries.push(entry);
    }
    Ok(entries)
}
