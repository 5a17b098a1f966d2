//! Reads a call's arguments with serde, and sorts its errors into the kinds that each language has a type for.

use std::{borrow::Cow, fmt::Display, str::FromStr};

use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_aux::serde_introspection::serde_introspect;
use serde_json::{Map, Value};
use serde_path_to_error::Segment;
use serde_untagged::UntaggedEnumVisitor;

use crate::error::{Error, ErrorKind};

/// The options of a call. Several structs may each read theirs.
pub struct Options {
    given: Value,
    /// The fields of the structs that were read.
    known: Vec<&'static str>,
}

impl Options {
    /// Takes a map, or null for none.
    pub fn new(given: Value) -> Result<Self, Error> {
        let given = read::<Option<Map<String, Value>>>(&given, "options")?.unwrap_or_default();
        Ok(Self { given: given.into(), known: Vec::new() })
    }

    /// Reads the options that are fields of `T`.
    pub fn some<T: DeserializeOwned>(&mut self) -> Result<T, Error> {
        self.known.extend(serde_introspect::<T>());
        read(&self.given, "")
    }

    /// Reads the options that are fields of `T`, and refuses any that no struct has read.
    pub fn rest<T: DeserializeOwned>(mut self) -> Result<T, Error> {
        let rest = self.some()?;
        let mut names = self.given.as_object().into_iter().flat_map(Map::keys);
        let Some(unknown) = names.find(|name| !self.known.contains(&name.as_str())) else { return Ok(rest) };
        self.known.sort_unstable();
        let advice = match self.known[..] {
            [] => "Leave it out".into(),
            _ => format!("Choose from {}", self.known.join(", ")),
        };
        Err(Error::new(ErrorKind::UnknownOption, format!("There is no option \"{unknown}\". {advice}.")))
    }
}

/// Refuses any option, for a call that has none yet.
pub fn no_options(options: Value) -> Result<(), Error> {
    #[derive(Deserialize)]
    struct NoOptions {}
    Options::new(options)?.rest().map(|NoOptions {}| ())
}

/// Reads the argument called `name`. An error names the part at fault, such as `messages[1].role`.
pub fn read<T: DeserializeOwned>(given: &Value, name: &str) -> Result<T, Error> {
    serde_path_to_error::deserialize(given).map_err(|error| {
        let mut place = name.to_owned();
        let mut found = given;
        for segment in error.path() {
            match segment {
                Segment::Seq { index } => {
                    place += &format!("[{index}]");
                    found = &found[index];
                }
                Segment::Map { key } => {
                    place = if place.is_empty() { key.clone() } else { format!("{place}.{key}") };
                    found = &found[key];
                }
                Segment::Enum { .. } | Segment::Unknown => {}
            }
        }
        explain(&error.inner().to_string(), &place, found)
    })
}

/// The error for what serde said of the value `found` at `place`. Its errors have no kinds, but their words are fixed.
fn explain(said: &str, place: &str, found: &Value) -> Error {
    let (problem, expected) = said.rsplit_once(", expected ").unwrap_or((said, ""));
    let expected = match expected {
        "i128" => "a whole number".into(),
        "u8" | "u32" | "u64" | "usize" => "a whole number in range, from 0 up".into(),
        "f32" | "f64" => "a number".into(),
        "a boolean" => "true or false".into(),
        "a sequence" => "a list".into(),
        other => other.replace('`', ""),
    };
    if let Some(field) = said.strip_prefix("missing field ") {
        Error::new(ErrorKind::Input, format!("\"{place}.{}\" is missing.", field.trim_matches('`')))
    } else if problem.starts_with("unknown field") {
        Error::new(ErrorKind::UnknownOption, format!("There is no option \"{place}\". It must be {expected}."))
    } else if problem.starts_with("invalid type") || problem.starts_with("invalid length") {
        Error::new(ErrorKind::Type, format!("\"{place}\" is {}, but must be {expected}.", shown_type(found)))
    } else if problem.starts_with("invalid value") || problem.starts_with("unknown variant") {
        Error::new(ErrorKind::Setting, format!("\"{place}\" is {found}, but must be {expected}."))
    } else if let Some(expected) = said.strip_prefix("expected ") {
        // These are the words of an untagged enum, none of whose variants has the value's type.
        Error::new(ErrorKind::Type, format!("\"{place}\" is {}, but must be {expected}.", shown_type(found)))
    } else {
        Error::new(ErrorKind::Setting, format!("\"{place}\" is invalid: {}.", said.trim_end_matches('.')))
    }
}

/// A value if it is short, and else its type.
pub fn shown_type(value: &Value) -> Cow<'static, str> {
    match value {
        Value::String(_) => "a string".into(),
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "a map".into(),
        short => short.to_string().into(),
    }
}

/// What a name stands for among `choices`, in either case.
pub fn choose<T: Clone, E: serde::de::Error>(name: &str, choices: &[(&str, T)]) -> Result<T, E> {
    match choices.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
        Some((_, choice)) => Ok(choice.clone()),
        None => {
            let names = Vec::from_iter(choices.iter().map(|(known, _)| *known)).join(", ");
            Err(E::invalid_value(serde::de::Unexpected::Str(name), &format!("one of {names}").as_str()))
        }
    }
}

/// A value that is given as the string that it is parsed from.
pub struct Parsed<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(given: D) -> Result<Self, D::Error> {
        String::deserialize(given)?.parse().map(Self).map_err(serde::de::Error::custom)
    }
}

/// The text of a JSON object, which may be given as that text or as a map.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a map, or a string of JSON")]
pub enum JsonText {
    Text(String),
    Map(Map<String, Value>),
}

impl From<JsonText> for String {
    fn from(json: JsonText) -> Self {
        match json {
            JsonText::Text(text) => text,
            JsonText::Map(map) => Value::Object(map).to_string(),
        }
    }
}

/// A `T` that is given as a map, or as a string for short. Unlike an untagged enum, it lets an error name the key at
/// fault.
pub struct OrString<T>(pub T);

impl<'de, T: Deserialize<'de> + From<String>> Deserialize<'de> for OrString<T> {
    fn deserialize<D: Deserializer<'de>>(given: D) -> Result<Self, D::Error> {
        let forms = UntaggedEnumVisitor::new().expecting("a string or a map");
        forms.string(|text| Ok(T::from(text.into()))).map(|map| map.deserialize()).deserialize(given).map(Self)
    }
}

/// Sets each of these fields of `$target` to that of `$given`, unless that is `None`.
macro_rules! set_given {
    ($target:ident <- $given:ident: $($field:ident),+) => {$(
        if let Some(value) = $given.$field {
            $target.$field = value.into();
        }
    )+};
}
pub(crate) use set_given;
