//! Reads the format that a reply must have.

use serde::Deserialize;
use serde_json::json;
use utoipa::ToSchema;

use crate::{ApiError, Settings, field::located, settings::JsonSchema};

/// What a reply must match. A chat has the schema under `json_schema`, and a response beside the type.
#[derive(Deserialize, ToSchema)]
#[serde(expecting = "an object with a type")]
pub struct ResponseFormat {
    r#type: FormatType,
    json_schema: Option<SchemaFormat>,
    #[serde(flatten, deserialize_with = "located")]
    inline: SchemaFormat,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum FormatType {
    Text,
    JsonObject,
    JsonSchema,
}

#[derive(Deserialize, ToSchema)]
#[serde(expecting = "an object with a schema")]
struct SchemaFormat {
    schema: Option<JsonSchema>,
    /// Refuses a schema that cannot be enforced whole.
    strict: Option<bool>,
}

impl ResponseFormat {
    /// Gives `settings` the schema that this format, which is at `field`, asks for.
    pub fn apply(self, field: &'static str, settings: &mut Settings) -> Result<(), ApiError> {
        // llama-server takes a schema beside the type, whichever that is.
        let SchemaFormat { schema, strict } = match (self.r#type, self.json_schema) {
            (FormatType::Text, _) => return Ok(()),
            (FormatType::JsonSchema, Some(nested)) if self.inline.schema.is_none() => nested,
            _ => self.inline,
        };
        settings.overrides.strict_schema = strict;
        match (schema, &settings.overrides.json_schema) {
            (None, Some(_)) => {}
            (None, None) => settings.set_schema(field, json!({"type": "object"})),
            (Some(_), Some(_)) => {
                return Err(ApiError::invalid("json_schema", format!("Give it or {field}, not both.")));
            }
            (Some(schema), None) => settings.set_schema(field, schema.into()),
        }
        Ok(())
    }
}
