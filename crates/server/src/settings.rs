//! The fields that steer a reply, which are the same in every dialect.

use std::fmt;

use ingle::{ReplyOptions, ReplyOverrides, Tokenizer};
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::{ApiError, field, reasoning::FormatName};

/// The most tokens in a reply that lists a text's tokens.
pub const MAX_TOKENS: usize = 1 << 22;
const MAX_ALTERNATIVES: usize = 256;

/// A reply's options, and where its reasoning goes. What is absent or null keeps the server's default.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
pub struct Settings {
    pub reasoning_format: Option<FormatName>,
    #[serde(flatten, deserialize_with = "overrides")]
    pub overrides: ReplyOverrides,
    /// The field to blame for a bad schema, where a dialect took it from another than `json_schema`.
    #[serde(skip)]
    schema_field: Option<&'static str>,
}

fn overrides<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ReplyOverrides, D::Error> {
    let fields = deserializer.deserialize_map(SettingFields)?;
    ReplyOverrides::from_request(&fields).map_err(|error| field::error_at(error.field, error.message))
}

/// Collects a request's fields, but for those of its conversation, which would be costly to copy.
struct SettingFields;

impl<'de> Visitor<'de> for SettingFields {
    type Value = Map<String, Value>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut request: A) -> Result<Self::Value, A::Error> {
        let mut fields = Map::new();
        while let Some(name) = request.next_key::<String>()? {
            if ["messages", "input", "tools"].contains(&name.as_str()) {
                request.next_value::<IgnoredAny>()?;
            } else {
                fields.insert(name, request.next_value()?);
            }
        }
        Ok(fields)
    }
}

/// A JSON Schema.
#[derive(Clone, Deserialize, ToSchema)]
#[serde(untagged, expecting = "A schema must be an object, true or false")]
pub enum JsonSchema {
    #[schema(value_type = Object)]
    Object(Map<String, Value>),
    Constant(bool),
}

impl From<JsonSchema> for Value {
    fn from(schema: JsonSchema) -> Self {
        match schema {
            JsonSchema::Object(keywords) => keywords.into(),
            JsonSchema::Constant(allows_all) => allows_all.into(),
        }
    }
}

/// Refuses a count that is past its limit.
pub fn at_most(field: &str, what: &str, count: usize, most: usize) -> Result<(), ApiError> {
    if count > most {
        return Err(ApiError::invalid(field, format!("There are {count} {what}, but the limit is {most}.")));
    }
    Ok(())
}

impl Settings {
    /// Holds the reply to the JSON Schema that a dialect has at `field`.
    pub fn set_schema(&mut self, field: &'static str, schema: Value) {
        self.overrides.json_schema = Some(schema);
        self.schema_field = Some(field);
    }

    /// Lays the settings over `options`. It may be slow, since it compiles the constraint.
    pub fn apply(&self, options: ReplyOptions, tokenizer: &Tokenizer) -> Result<ReplyOptions, ApiError> {
        let alternatives = self.overrides.logprobs.max(self.overrides.prompt_logprobs);
        at_most("logprobs", "alternatives", alternatives.unwrap_or(0), MAX_ALTERNATIVES)?;
        self.overrides
            .apply(options, tokenizer)
            .map_err(|error| ApiError::invalid(self.name_in_dialect(&error.field), error.message))
    }

    /// The same settings with no constraint, which are quick to apply.
    pub fn unconstrained(&self) -> Self {
        let overrides = ReplyOverrides { grammar: None, regex: None, json_schema: None, ..self.overrides.clone() };
        Self { overrides, ..Self::default() }
    }

    /// The field that the constraint comes from, if there is one.
    pub fn constraint_field(&self) -> Option<&'static str> {
        self.overrides.constraint_field().map(|field| self.name_in_dialect(field))
    }

    fn name_in_dialect<'a>(&self, field: &'a str) -> &'a str {
        if field == "json_schema" { self.schema_field.unwrap_or(field) } else { field }
    }
}

#[test]
fn a_requests_reasoning_budget_is_laid_over_the_servers() {
    let folder = tempfile::tempdir().unwrap();
    let model = ingle::Model::load(ingle_testkit::Tiny::dense(64).write_folder(folder.path())).unwrap();
    let mut defaults = model.reply_options();
    defaults.reasoning_budget = Some(100);
    for (request, expected) in [
        ("{}", 100),
        (r#"{"thinking_budget_tokens": -1}"#, 100),
        (r#"{"thinking_budget_tokens": 0}"#, 0),
        (r#"{"thinking_token_budget": 200}"#, 200),
        (r#"{"reasoning_budget_tokens": 5, "thinking_budget_tokens": 7}"#, 5),
    ] {
        let settings: Settings = serde_json::from_str(request).unwrap();
        assert_eq!(settings.apply(defaults.clone(), model.tokenizer()).unwrap().reasoning_budget, Some(expected));
    }
}
