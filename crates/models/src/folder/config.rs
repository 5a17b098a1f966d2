//! Checked reading of `config.json`.

use std::path::Path;

use ingle_gguf::Bytes;
use serde_json::Value;

use crate::{Error, Fault, net::MAX_SIZE};

pub fn read_json(path: &Path) -> Result<Value, Error> {
    let bytes = Bytes::map(path)?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    serde_json::from_str(&text).map_err(|error| super::damaged(&bytes, format!("not valid JSON ({error})")).at(path))
}

/// A JSON object. A null is the same as an absent key.
#[derive(Clone, Copy)]
pub struct Config<'a>(pub &'a Value);

impl<'a> Config<'a> {
    pub fn get(self, key: &str) -> Option<&'a Value> {
        self.0.get(key).filter(|value| !value.is_null())
    }

    pub fn section(self, key: &str) -> Option<Self> {
        self.get(key).map(Self)
    }

    pub fn text(self, key: &str) -> Option<&'a str> {
        self.get(key)?.as_str()
    }

    pub fn optional_number(self, key: &str) -> Result<Option<f64>, Fault> {
        self.get(key).map(|value| value.as_f64().ok_or_else(|| Fault::bad_value(key, value, "a number"))).transpose()
    }

    pub fn number(self, key: &str) -> Result<f64, Fault> {
        self.optional_number(key)?.ok_or_else(|| Fault::bad_value(key, "missing", "a number"))
    }

    pub fn optional_size(self, key: &str) -> Result<Option<u32>, Fault> {
        match self.optional_number(key)? {
            Some(size) if size.fract() != 0.0 || !(1.0..=MAX_SIZE as f64).contains(&size) => {
                Err(Fault::bad_value(key, size, format!("a whole number from 1 to {MAX_SIZE}")))
            }
            size => Ok(size.map(|size| size as u32)),
        }
    }

    pub fn size(self, key: &str) -> Result<u32, Fault> {
        self.optional_size(key)?.ok_or_else(|| Fault::bad_value(key, "missing", "a whole number"))
    }

    /// Refuses any value of `key` but the one that is implemented.
    pub fn insist(self, key: &str, implemented: &Value) -> Result<(), Fault> {
        match self.get(key) {
            Some(value) if value != implemented => Err(Fault::Unsupported(format!("{key} = {value}"))),
            _ => Ok(()),
        }
    }
}
