//! Checked reading of `config.json`.

use std::path::Path;

use ingle_gguf::Bytes;
use serde_json::Value;

use crate::{Error, ModelError, net::MAX_SIZE};

pub fn read_json(path: &Path) -> Result<Value, Error> {
    let bytes = Bytes::map(path)?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let text = ingle_text::tag_non_finite(&text);
    serde_json::from_str(&text).map_err(|error| super::damaged(path, &bytes, format!("not valid JSON ({error})")))
}

/// A JSON object. A null is the same as an absent key.
#[derive(Clone, Copy)]
pub struct Config<'a>(pub &'a Value);

impl<'a> Config<'a> {
    pub fn get(self, key: &str) -> Option<&'a Value> {
        self.0.get(key).filter(|value| !value.is_null())
    }

    /// Reads `key` with `read`. A value that `read` refuses is an error, never a default.
    fn typed<T>(
        self,
        key: &str,
        expected: &str,
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, ModelError> {
        self.get(key).map(|value| read(value).ok_or_else(|| ModelError::bad_value(key, value, expected))).transpose()
    }

    pub fn section(self, key: &str) -> Result<Option<Self>, ModelError> {
        self.typed(key, "an object", |value| value.is_object().then_some(Self(value)))
    }

    pub fn text(self, key: &str) -> Result<Option<&'a str>, ModelError> {
        self.typed(key, "a string", Value::as_str)
    }

    pub fn flag(self, key: &str) -> Result<Option<bool>, ModelError> {
        self.typed(key, "true or false", Value::as_bool)
    }

    pub fn optional_number(self, key: &str) -> Result<Option<f64>, ModelError> {
        self.typed(key, "a number", Value::as_f64)
    }

    /// Reads a number that is positive as an `f32`. Zero is refused, since GGUF's keys take it to mean "does not
    /// apply".
    pub fn optional_factor(self, key: &str) -> Result<Option<f64>, ModelError> {
        let is_factor = |&number: &f64| number > 0.0 && (number as f32).is_normal();
        self.typed(key, "a positive number", |value| value.as_f64().filter(is_factor))
    }

    pub fn factor(self, key: &str) -> Result<f64, ModelError> {
        self.optional_factor(key)?.ok_or_else(|| ModelError::bad_value(key, "missing", "a positive number"))
    }

    pub fn optional_size(self, key: &str) -> Result<Option<u32>, ModelError> {
        let is_size = |size: &f64| size.fract() == 0.0 && (1.0..=MAX_SIZE as f64).contains(size);
        let expected = format!("a whole number from 1 to {MAX_SIZE}");
        self.typed(key, &expected, |value| value.as_f64().filter(is_size).map(|size| size as u32))
    }

    pub fn size(self, key: &str) -> Result<u32, ModelError> {
        self.optional_size(key)?.ok_or_else(|| ModelError::bad_value(key, "missing", "a whole number"))
    }

    /// Reads a whole number that may be 0.
    pub fn count(self, key: &str) -> Result<Option<u32>, ModelError> {
        if self.get(key).is_some_and(|value| value == 0) { Ok(Some(0)) } else { self.optional_size(key) }
    }

    pub fn list(self, key: &str, len: usize) -> Result<Option<&'a Vec<Value>>, ModelError> {
        self.typed(key, &format!("a list of {len}"), |value| value.as_array().filter(|list| list.len() == len))
    }

    /// Reads a list of `len` positive numbers.
    pub fn factors(self, key: &str, len: usize) -> Result<Vec<f32>, ModelError> {
        let expected = format!("a list of {len} positive numbers");
        let factor = |value: &Value| value.as_f64().map(|number| number as f32).filter(|&number| number > 0.0);
        let read = |value: &Value| value.as_array().filter(|list| list.len() == len)?.iter().map(factor).collect();
        self.typed(key, &expected, read)?.ok_or_else(|| ModelError::bad_value(key, "missing", expected))
    }

    /// Requires `key` to be absent, or one of the `implemented` names.
    pub fn require_one_of(self, key: &str, implemented: &[&str]) -> Result<(), ModelError> {
        match self.text(key)? {
            Some(name) if !implemented.contains(&name) => Err(ModelError::Unsupported(format!("{key} = \"{name}\""))),
            _ => Ok(()),
        }
    }

    /// Requires `key` to be absent, or to have the `implemented` value.
    pub fn require(self, key: &str, implemented: &Value) -> Result<(), ModelError> {
        match self.get(key) {
            Some(value) if value != implemented => Err(ModelError::Unsupported(format!("{key} = {value}"))),
            _ => Ok(()),
        }
    }
}
