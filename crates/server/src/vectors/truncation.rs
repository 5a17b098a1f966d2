//! The options that cut long inputs, which each API asks for in its own words.

use ingle::EmbedOptions;
use serde::Deserialize;
use serde_json::Value;
use utoipa::{ToSchema, openapi::Object};

use crate::{
    ApiError,
    body::Field,
    history,
    openapi::{shapes, string_enum},
};

/// How long inputs are cut. Without these fields, an input that is too long is refused.
#[derive(Deserialize, ToSchema)]
pub struct Truncation {
    #[serde(default)]
    #[schema(value_type = Option<shapes::Truncate>)]
    truncate: Value,
    /// Another name for `truncate`.
    #[serde(default)]
    #[schema(value_type = Option<shapes::Truncate>)]
    truncation: Value,
    #[serde(default)]
    #[schema(schema_with = sides)]
    truncation_direction: Value,
    #[serde(default)]
    #[schema(schema_with = sides)]
    truncation_side: Value,
    /// The most tokens in an input. -1 is the context's size.
    truncate_prompt_tokens: Option<i64>,
    /// The most tokens in a document that is reranked.
    max_tokens_per_doc: Option<i64>,
}

fn sides() -> Object {
    string_enum(&["left", "right", "Left", "Right"])
}

impl Truncation {
    pub fn options(&self) -> Result<EmbedOptions, ApiError> {
        let mut options = EmbedOptions::default();
        for field in [Field::new("truncate", &self.truncate), Field::new("truncation", &self.truncation)] {
            match history::text_of(field.value).to_lowercase().as_str() {
                "" | "false" | "none" => continue,
                "true" | "end" | "right" => {}
                "start" | "left" => options.truncate_start = true,
                _ => return Err(field.is_not("true, false, \"NONE\", \"START\" or \"END\"")),
            }
            options.truncate_to = Some(usize::MAX);
        }
        for field in [
            Field::new("truncation_direction", &self.truncation_direction),
            Field::new("truncation_side", &self.truncation_side),
        ] {
            match history::text_of(field.value).to_lowercase().as_str() {
                "" => {}
                side @ ("left" | "right") => options.truncate_start = side == "left",
                _ => return Err(field.is_not("\"left\" or \"right\"")),
            }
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
        Some(other) => Err(Field::new(field, &other.into()).is_not("1 or more, or -1 for the context's size,")),
    }
}
