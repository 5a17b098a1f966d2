//! A model's keys and values, in file order, with typed access.

use std::collections::HashSet;

use crate::{Array, Error, Value};

pub(crate) const ALIGNMENT: &str = "general.alignment";
const DEFAULT_ALIGNMENT: usize = 32;

/// Keys and their values, in the order they were first set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata {
    pub(crate) entries: Vec<(String, Value)>,
}

impl Metadata {
    pub(crate) fn from_entries(entries: Vec<(String, Value)>) -> Result<Self, Error> {
        let mut seen = HashSet::new();
        match entries.iter().find(|(key, _)| !seen.insert(key)) {
            Some((key, _)) => Err(Error::DuplicateKey(key.clone())),
            None => Ok(Self { entries }),
        }
    }

    fn position(&self, key: &str) -> Option<usize> {
        self.entries.iter().position(|(name, _)| name == key)
    }

    /// The value of `key`, whatever its type.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.position(key).map(|index| &self.entries[index].1)
    }

    /// Replaces the value of `key` in its place, or adds it at the end.
    pub fn set(&mut self, key: impl Into<String>, value: impl Into<Value>) {
        let key = key.into();
        let value = value.into();
        match self.position(&key) {
            Some(index) => self.entries[index].1 = value,
            None => self.entries.push((key, value)),
        }
    }

    /// Takes `key` out, and returns its value.
    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.position(key).map(|index| self.entries.remove(index).1)
    }

    /// Every key and value, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.entries.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// Sets every key of `other`.
    pub fn extend(&mut self, other: Metadata) {
        for (key, value) in other.entries {
            self.set(key, value);
        }
    }

    /// The value of `key` if it is present. A value of the wrong type is an error.
    pub fn optional<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<Option<T>, Error> {
        let Some(value) = self.get(key) else { return Ok(None) };
        let wrong_type = || Error::WrongType { key: key.to_owned(), expected: T::EXPECTED, found: value.describe() };
        T::from_value(value).map(Some).ok_or_else(wrong_type)
    }

    /// The value of `key`, which must be present and of the right type.
    pub fn require<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<T, Error> {
        self.optional(key)?.ok_or_else(|| Error::MissingKey(key.to_owned()))
    }

    /// The number of bytes that tensor data is aligned to.
    pub(crate) fn alignment(&self) -> Result<usize, Error> {
        match self.get(ALIGNMENT) {
            None => Ok(DEFAULT_ALIGNMENT),
            Some(&Value::U32(bytes)) if bytes.is_power_of_two() => Ok(bytes as usize),
            Some(other) => Err(Error::BadAlignment(other.describe())),
        }
    }
}

/// A type that a metadata value can be read as.
pub trait FromValue<'a>: Sized {
    /// What the value should have been, for an error message.
    const EXPECTED: &'static str;

    /// The value as this type, if it is one.
    fn from_value(value: &'a Value) -> Option<Self>;
}

macro_rules! readable {
    ($($type:ty, $expected:literal, $pattern:pat => $result:expr;)*) => {$(
        impl<'a> FromValue<'a> for $type {
            const EXPECTED: &'static str = $expected;

            fn from_value(value: &'a Value) -> Option<Self> {
                Some(match value {
                    $pattern => $result,
                    #[allow(unreachable_patterns, reason = "integers try every value")]
                    _ => return None,
                })
            }
        }
    )*};
}

readable! {
    bool, "a boolean", Value::Bool(flag) => *flag;
    u32, "an integer from 0 to 4294967295", value => value.integer()?.try_into().ok()?;
    u64, "an integer of 0 or more", value => value.integer()?.try_into().ok()?;
    usize, "an integer of 0 or more", value => value.integer()?.try_into().ok()?;
    &'a str, "a string", Value::String(text) => text;
    &'a [String], "an array of string", Value::Array(Array::String(texts)) => texts;
    &'a [f32], "an array of f32", Value::Array(Array::F32(numbers)) => numbers;
    &'a [i32], "an array of i32", Value::Array(Array::I32(numbers)) => numbers;
}

impl FromValue<'_> for f32 {
    const EXPECTED: &'static str = "a number";

    fn from_value(value: &Value) -> Option<Self> {
        match *value {
            Value::F32(number) => Some(number),
            Value::F64(number) => Some(number as f32),
            _ => value.integer().map(|number| number as f32),
        }
    }
}
