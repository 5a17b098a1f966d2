//! The options that cut long inputs, which each API asks for in its own words.

use ingle::EmbedOptions;
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned},
};
use serde_json::Value;
use utoipa::ToSchema;

use crate::ApiError;

/// How long inputs are cut. Without these fields, an input that is too long is refused. Their words are read in any
/// case.
#[derive(Deserialize, ToSchema)]
pub struct Truncation {
    #[serde(default, deserialize_with = "in_any_case")]
    truncate: Option<Truncate>,
    /// Another name for `truncate`.
    #[serde(default, deserialize_with = "in_any_case")]
    truncation: Option<Truncate>,
    #[serde(default, deserialize_with = "in_any_case")]
    truncation_direction: Option<Side>,
    /// Another name for `truncation_direction`.
    #[serde(default, deserialize_with = "in_any_case")]
    truncation_side: Option<Side>,
    /// The most tokens in an input. -1 is the context's size.
    truncate_prompt_tokens: Option<i64>,
    /// The most tokens in a document that is reranked.
    max_tokens_per_doc: Option<i64>,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(untagged, expecting = "It must be true, false, \"NONE\", \"START\" or \"END\"")]
enum Truncate {
    Switch(bool),
    End(TruncatedEnd),
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
enum TruncatedEnd {
    #[serde(alias = "none", alias = "false")]
    None,
    #[serde(alias = "start", alias = "left")]
    Start,
    #[serde(alias = "end", alias = "right", alias = "true")]
    End,
}

#[derive(Clone, Copy, Deserialize, PartialEq, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = TruncatedSide)]
enum Side {
    Left,
    Right,
}

/// Reads a word as its lower case. An empty one counts as absent.
fn in_any_case<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<Option<T>, D::Error> {
    let json = match Value::deserialize(deserializer)? {
        Value::String(word) if word.is_empty() => Value::Null,
        Value::String(word) => word.to_lowercase().into(),
        other => other,
    };
    serde_json::from_value(json).map_err(de::Error::custom)
}

impl Truncation {
    pub fn options(&self) -> Result<EmbedOptions, ApiError> {
        let mut options = EmbedOptions::default();
        for truncate in [self.truncate, self.truncation].into_iter().flatten() {
            match truncate {
                Truncate::Switch(false) | Truncate::End(TruncatedEnd::None) => continue,
                Truncate::Switch(true) | Truncate::End(TruncatedEnd::End) => {}
                Truncate::End(TruncatedEnd::Start) => options.truncate_start = true,
            }
            options.truncate_to = Some(usize::MAX);
        }
        if let Some(side) = self.truncation_side.or(self.truncation_direction) {
            options.truncate_start = side == Side::Left;
        }
        options.truncate_document_to = limit("max_tokens_per_doc", self.max_tokens_per_doc)?;
        if options.truncate_document_to.is_some() {
            options.truncate_to = Some(usize::MAX);
        }
        options.truncate_to = limit("truncate_prompt_tokens", self.truncate_prompt_tokens)?.or(options.truncate_to);
        Ok(options)
    }
}

fn limit(field: &str, tokens: Option<i64>) -> Result<Option<usize>, ApiError> {
    match tokens {
        None => Ok(None),
        Some(-1) => Ok(Some(usize::MAX)),
        Some(limit @ 1..) => Ok(Some(usize::try_from(limit).unwrap_or(usize::MAX))),
        Some(other) => Err(ApiError::invalid(
            field,
            format!("It is {other}, but must be 1 or more, or -1 for the context's size."),
        )),
    }
}
