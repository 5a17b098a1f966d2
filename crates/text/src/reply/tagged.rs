//! Turns arguments that stand between tags into a JSON object, with the types that the tool's schema gives them.

use std::mem::take;
use std::sync::Arc;

use serde_json::Value;

use super::literal::{Literal, stream};
use super::{CallJudge, Tags};

/// The most schemas that are read to learn one argument's types. References may go in circles.
const MAX_SCHEMAS: usize = 256;
const NOT_STRINGS: [&str; 5] = ["null", "boolean", "number", "array", "object"];

#[derive(Clone, Debug)]
enum State {
    BeforeKey,
    Key,
    /// With the types that the value may have. None stands for all.
    BeforeValue(Vec<String>),
    /// In a value that can only be a string.
    Text,
    /// In a list or an object that cannot be a string.
    Nested(Literal),
    /// In a value whose type shows only at its end.
    Open(Vec<String>),
}

#[derive(Clone)]
pub struct Tagged {
    tags: &'static Tags,
    value_ends: Vec<String>,
    schema: Arc<Value>,
    judge: Option<Arc<dyn CallJudge>>,
    /// The name of the argument that is being read.
    key: String,
    state: State,
    count: usize,
    held: String,
}

impl Tagged {
    pub fn new(tags: &'static Tags, schema: Arc<Value>, judge: Option<Arc<dyn CallJudge>>) -> Self {
        let value_ends = [tags.value_ends(tags.key_open), tags.value_ends(tags.close)].concat();
        Self {
            tags,
            value_ends,
            schema,
            judge,
            key: String::new(),
            state: State::BeforeKey,
            count: 0,
            held: String::new(),
        }
    }

    /// Appends what `c` settles to `json`, and tells whether it ends the arguments.
    pub fn push(&mut self, c: char, json: &mut String) -> bool {
        let Tags { key_open, key_close, value_open, string_flag, padding, close, .. } = *self.tags;
        self.held.push(c);
        let next = match &mut self.state {
            State::BeforeKey if self.held.ends_with(close) => {
                *json += if self.count == 0 { "{}" } else { "}" };
                return true;
            }
            State::BeforeKey if self.held.ends_with(key_open) => State::Key,
            State::Key if self.held.ends_with(key_close) => {
                self.key = self.held[..self.held.len() - key_close.len()].into();
                let key = self.key.as_str();
                json.extend([if self.count == 0 { "{" } else { ", " }, &Value::from(key).to_string(), ": "]);
                self.count += 1;
                let types = types_of(key, &self.schema);
                let is_value_next = value_open.is_empty() && padding.is_empty() && string_flag.is_none();
                if is_value_next { begin_value(types, json) } else { State::BeforeValue(types) }
            }
            State::BeforeValue(_) if string_flag.is_some_and(|flag| self.held.ends_with(flag.yes)) => {
                begin_value(vec!["string".into()], json)
            }
            State::BeforeValue(_) if string_flag.is_some_and(|flag| self.held.ends_with(flag.no)) => {
                begin_value(NOT_STRINGS.map(String::from).into(), json)
            }
            State::BeforeValue(types)
                if string_flag.is_none() && self.held.ends_with(&[value_open, padding].concat()) =>
            {
                begin_value(take(types), json)
            }
            State::Text if stream(&mut self.held, &self.value_ends, json) => {
                json.push('"');
                return self.end_value(json);
            }
            State::Open(types) if matches!(&*self.held, "[" | "{") && !allows(types, "string") => {
                let mut literal = Literal::default();
                literal.push(c, json);
                State::Nested(literal)
            }
            State::Open(types) => {
                let texts = self.value_ends.iter().filter_map(|end| self.held.strip_suffix(end));
                let Some(text) = texts.min_by_key(|text| text.len()) else { return false };
                let types = take(types);
                *json += &self.typed(text, &types);
                return self.end_value(json);
            }
            State::Nested(literal) => match literal.push(c, json) {
                true => State::BeforeKey,
                false => return false,
            },
            _ => return false,
        };
        self.state = next;
        self.held.clear();
        false
    }

    /// Goes on from the tag that has shown a value to be over, and tells whether that ends the arguments.
    fn end_value(&mut self, json: &mut String) -> bool {
        let is_last = take(&mut self.held).ends_with(self.tags.close);
        json.extend(is_last.then_some('}'));
        self.state = State::Key;
        is_last
    }

    /// `text` in JSON: as a value of one of `types` if it reads as a valid one, with its digits as they are, or else as
    /// a string.
    fn typed(&self, text: &str, types: &[String]) -> String {
        let json = Literal::translate(text);
        let string = Value::from(text);
        let is_valid =
            |value: &Value| self.judge.as_ref().is_none_or(|judge| judge.allows(&self.schema, &self.key, value));
        let is_other = match serde_json::from_str::<Value>(&json) {
            Ok(value) if value.is_string() || !allows(types, type_name(&value)) => false,
            Ok(_) if !allows(types, "string") => true,
            Ok(_)
                if schemas_of(&self.key, &self.schema)
                    .into_iter()
                    .flat_map(constants)
                    .any(|known| *known == string) =>
            {
                false
            }
            Ok(ref value) => is_valid(value) || !is_valid(&string),
            Err(_) => false,
        };
        if is_other { json } else { string.to_string() }
    }
}

/// The state at the start of a value that may have these `types`.
fn begin_value(types: Vec<String>, json: &mut String) -> State {
    if types.is_empty() || types.iter().any(|name| name != "string") {
        return State::Open(types);
    }
    json.push('"');
    State::Text
}

fn allows(types: &[String], name: &str) -> bool {
    types.is_empty() || types.iter().any(|other| other == name || other == "number" && name == "integer")
}

/// JSON Schema's narrowest name for the type of `value`.
fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) if value.as_f64().is_some_and(|number| number.fract() == 0.0) => "integer",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// The schemas that `root` has for the argument `key`, with those that they combine or refer to.
fn schemas_of<'a>(key: &str, root: &'a Value) -> Vec<&'a Value> {
    let objects = parts(vec![root], root);
    let declared = |name: &str, key: Option<&str>| {
        let schemas = objects.iter().filter_map(|object| key.map_or(object.get(name), |key| object[name].get(key)));
        Some(schemas.collect::<Vec<_>>()).filter(|schemas| !schemas.is_empty())
    };
    let schemas = declared("properties", Some(key)).unwrap_or_else(|| {
        let patterns = objects.iter().filter_map(|object| object["patternProperties"].as_object());
        patterns
            .flat_map(|patterns| patterns.values())
            .chain(declared("additionalProperties", None).into_iter().flatten())
            .collect()
    });
    parts(schemas, root)
}

fn constants(schema: &Value) -> impl Iterator<Item = &Value> {
    schema["enum"].as_array().into_iter().flatten().chain(schema.get("const"))
}

/// All the types that `root` names for the argument `key`.
fn types_of(key: &str, root: &Value) -> Vec<String> {
    let mut types = Vec::new();
    for schema in schemas_of(key, root) {
        let named = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
        types.extend(named.iter().filter_map(Value::as_str).map(String::from));
        types.extend(constants(schema).map(type_name).map(String::from));
        types.extend((schema["nullable"] == true).then(|| "null".into()));
    }
    types
}

/// `schemas`, and those that they combine or refer to.
fn parts<'a>(mut schemas: Vec<&'a Value>, root: &'a Value) -> Vec<&'a Value> {
    let mut next = 0;
    while let Some(&schema) = schemas.get(next)
        && next < MAX_SCHEMAS
    {
        schemas.extend(["allOf", "anyOf", "oneOf"].iter().filter_map(|name| schema[name].as_array()).flatten());
        schemas.extend(["then", "else"].iter().filter_map(|name| schema.get(name)));
        schemas.extend(schema["$ref"].as_str().and_then(|reference| root.pointer(reference.strip_prefix('#')?)));
        next += 1;
    }
    schemas
}
