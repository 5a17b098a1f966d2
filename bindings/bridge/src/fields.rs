//! Reads JSON values as Rust's types, with errors that name the invalid value's path.

use std::path::PathBuf;

use serde_json::{Map, Value};

use crate::{Error, ErrorKind};

/// A value, and where the caller put it, such as `messages[1].role`.
pub struct Given {
    pub value: Value,
    pub place: String,
}

impl Given {
    pub fn new(value: Value, place: impl Into<String>) -> Self {
        Self { value, place: place.into() }
    }

    pub fn read<T: Read>(self) -> Result<T, Error> {
        T::read(self)
    }

    pub fn wrong_type(&self, wanted: &str) -> Error {
        let found = match &self.value {
            Value::String(_) => "a string".into(),
            Value::Array(_) => "a list".into(),
            Value::Object(_) => "a map".into(),
            short => short.to_string(),
        };
        Error::new(ErrorKind::Type, format!("\"{}\" is {found}, but must be {wanted}.", self.place))
    }

    pub fn wrong_value(&self, wanted: &str) -> Error {
        Error::new(ErrorKind::Setting, format!("\"{}\" is {}, but must be {wanted}.", self.place, self.value))
    }

    /// What this name stands for, in either case.
    pub fn choose<T: Clone>(self, choices: &[(&str, T)]) -> Result<T, Error> {
        let wanted = || format!("one of {}", Vec::from_iter(choices.iter().map(|(name, _)| *name)).join(", "));
        let given = self.value.as_str().ok_or_else(|| self.wrong_type(&wanted()))?;
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(given));
        found.map(|(_, choice)| choice.clone()).ok_or_else(|| self.wrong_value(&wanted()))
    }

    /// Each key of a map, with its value.
    pub fn entries(self) -> Result<impl Iterator<Item = (String, Given)>, Error> {
        let Value::Object(map) = self.value else { return Err(self.wrong_type("a map")) };
        Ok(map.into_iter().map(move |(key, value)| (key.clone(), Given::new(value, format!("{}.{key}", self.place)))))
    }

    /// Reads a map with `read`, and refuses any key that it did not ask for.
    pub fn fields<T>(self, read: impl FnOnce(&mut Fields) -> Result<T, Error>) -> Result<T, Error> {
        let Value::Object(map) = self.value else { return Err(self.wrong_type("a map")) };
        Fields { map, prefix: self.place + ".", known: Vec::new() }.read_all(read)
    }
}

/// Reads the options of a call, which may be null, as [`Given::fields`] reads a map.
pub fn options<T>(options: Value, read: impl FnOnce(&mut Fields) -> Result<T, Error>) -> Result<T, Error> {
    let map = match options {
        Value::Null => Map::new(),
        Value::Object(map) => map,
        other => return Err(Given::new(other, "options").wrong_type("a map")),
    };
    Fields { map, prefix: String::new(), known: Vec::new() }.read_all(read)
}

/// The keys of a map that have not been read yet.
pub struct Fields {
    map: Map<String, Value>,
    prefix: String,
    known: Vec<&'static str>,
}

impl Fields {
    fn read_all<T>(mut self, read: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        let result = read(&mut self)?;
        let Some(key) = self.map.keys().next() else { return Ok(result) };
        self.known.sort_unstable();
        let hint = if self.known.is_empty() {
            "Leave it out".into()
        } else {
            format!("Choose from {}", self.known.join(", "))
        };
        Err(Error::new(ErrorKind::UnknownOption, format!("There is no option \"{}{key}\". {hint}.", self.prefix)))
    }

    pub fn take<T: Read>(&mut self, key: &'static str) -> Result<Option<T>, Error> {
        self.known.push(key);
        let value = self.map.shift_remove(key).filter(|value| !value.is_null());
        value.map(|value| Given::new(value, format!("{}{key}", self.prefix)).read()).transpose()
    }

    pub fn require<T: Read>(&mut self, key: &'static str) -> Result<T, Error> {
        self.take(key)?.ok_or_else(|| Error::new(ErrorKind::Input, format!("\"{}{key}\" is missing.", self.prefix)))
    }

    /// Sets `target` from `key`, if that is given.
    pub fn set<T: Read>(&mut self, key: &'static str, target: &mut T) -> Result<(), Error> {
        if let Some(value) = self.take(key)? {
            *target = value;
        }
        Ok(())
    }
}

/// Sets each of these fields of `$target` from the key with its name.
macro_rules! set {
    ($fields:expr, $target:expr, $($name:ident),+ $(,)?) => {
        $($fields.set(stringify!($name), &mut $target.$name)?;)+
    };
}
pub(crate) use set;

pub trait Read: Sized {
    fn read(given: Given) -> Result<Self, Error>;
}

impl Read for Given {
    fn read(given: Given) -> Result<Self, Error> {
        Ok(given)
    }
}

impl Read for bool {
    fn read(given: Given) -> Result<Self, Error> {
        given.value.as_bool().ok_or_else(|| given.wrong_type("true or false"))
    }
}

macro_rules! whole_numbers {
    ($($type:ty),+) => {$(
        impl Read for $type {
            fn read(given: Given) -> Result<Self, Error> {
                if !given.value.is_u64() && !given.value.is_i64() {
                    return Err(given.wrong_type("a whole number"));
                }
                let number = given.value.as_u64().ok_or_else(|| given.wrong_value("0 or more"))?;
                Self::try_from(number).map_err(|_| given.wrong_value(&format!("at most {}", Self::MAX)))
            }
        }
    )+};
}
whole_numbers!(u8, u32, u64, usize);

impl Read for f64 {
    fn read(given: Given) -> Result<Self, Error> {
        given.value.as_f64().ok_or_else(|| given.wrong_type("a number"))
    }
}

impl Read for f32 {
    fn read(given: Given) -> Result<Self, Error> {
        given.read::<f64>().map(|number| number as f32)
    }
}

impl Read for String {
    fn read(given: Given) -> Result<Self, Error> {
        if let Value::String(text) = given.value { Ok(text) } else { Err(given.wrong_type("a string")) }
    }
}

impl Read for PathBuf {
    fn read(given: Given) -> Result<Self, Error> {
        given.read::<String>().map(Self::from)
    }
}

impl<T: Read> Read for Option<T> {
    fn read(given: Given) -> Result<Self, Error> {
        given.read().map(Some)
    }
}

/// A string stands for a list of one.
impl<T: Read> Read for Vec<T> {
    fn read(given: Given) -> Result<Self, Error> {
        let item = |(index, value)| Given::new(value, format!("{}[{index}]", given.place)).read();
        match given.value {
            Value::Array(items) => items.into_iter().enumerate().map(item).collect(),
            Value::String(_) => Ok(vec![given.read()?]),
            _ => Err(given.wrong_type("a list")),
        }
    }
}

/// The text of a JSON object, which may be given as that text or as a map.
#[derive(Default)]
pub struct JsonText(pub String);

impl Read for JsonText {
    fn read(given: Given) -> Result<Self, Error> {
        match given.value {
            Value::String(text) => Ok(Self(text)),
            Value::Object(_) => Ok(Self(given.value.to_string())),
            _ => Err(given.wrong_type("a map, or a string of JSON")),
        }
    }
}
