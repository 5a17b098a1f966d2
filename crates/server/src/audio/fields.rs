//! Reads a form's text fields into a struct.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{
    Deserializer,
    de::{
        self, DeserializeOwned, IntoDeserializer, Visitor,
        value::{MapDeserializer, SeqDeserializer},
    },
    forward_to_deserialize_any,
};

use crate::ApiError;

/// A form's names and texts, without any `[]` after a name. An empty text counts as absent.
#[derive(Default)]
pub struct Fields(pub Vec<(String, String)>);

impl Fields {
    /// Reads the fields, with `defaults` for those that are absent. Of a field that is no list, the last text counts.
    pub fn read<T: DeserializeOwned>(&self, defaults: &[(String, String)]) -> Result<T, ApiError> {
        let mut fields = by_name(defaults);
        fields.extend(by_name(&self.0));
        serde_path_to_error::deserialize(MapDeserializer::new(fields.into_iter())).map_err(|error| {
            let name = error.path().iter().next().map(ToString::to_string).unwrap_or_default();
            ApiError::invalid(name, error.inner())
        })
    }
}

fn by_name(fields: &[(String, String)]) -> BTreeMap<&str, Texts<'_>> {
    let mut grouped = BTreeMap::new();
    for (name, text) in fields.iter().filter(|(_, text)| !text.is_empty()) {
        grouped.entry(name.as_str()).or_insert(Texts(Vec::new())).0.push(text);
    }
    grouped
}

/// The texts that a form has under one name.
struct Texts<'a>(Vec<&'a str>);

impl<'a> Texts<'a> {
    fn last(&self) -> &'a str {
        self.0.last().copied().unwrap_or_default()
    }

    fn number<T: FromStr>(&self) -> Result<T, FieldError> {
        let text = self.last();
        text.trim().parse().map_err(|_| FieldError(format!("\"{text:.100}\" is not a number that it can take.")))
    }
}

impl<'de> Deserializer<'de> for Texts<'de> {
    type Error = FieldError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        visitor.visit_borrowed_str(self.last())
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        visitor.visit_seq(SeqDeserializer::new(self.0.into_iter()))
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, FieldError> {
        visitor.visit_enum(self.last().into_deserializer())
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        match &*self.last().trim().to_ascii_lowercase() {
            "true" | "1" | "yes" | "y" => visitor.visit_bool(true),
            "false" | "0" | "no" | "n" => visitor.visit_bool(false),
            other => Err(FieldError(format!("It is \"{other:.100}\", but must be true or false."))),
        }
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        visitor.visit_i64(self.number()?)
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        visitor.visit_u32(self.number()?)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        visitor.visit_u64(self.number()?)
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        visitor.visit_f32(self.number()?)
    }

    forward_to_deserialize_any! {
        i8 i16 i32 u8 u16 f64 char str string bytes byte_buf unit unit_struct newtype_struct tuple tuple_struct map
        struct identifier ignored_any
    }
}

impl<'de> IntoDeserializer<'de, FieldError> for Texts<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// What is wrong with a field's text, as a sentence.
#[derive(Debug)]
struct FieldError(String);

impl fmt::Display for FieldError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for FieldError {}

impl de::Error for FieldError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self(format!("{message}."))
    }

    fn unknown_variant(variant: &str, expected: &'static [&'static str]) -> Self {
        let known = match expected {
            [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
            _ => expected.concat(),
        };
        Self(format!("\"{variant:.100}\" is not supported. Choose from {known}."))
    }
}

#[test]
fn the_last_text_counts_and_a_default_fills_an_empty_one() {
    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Form {
        count: u32,
        switch: bool,
        list: Vec<String>,
    }

    let owned = |fields: &[(&str, &str)]| Vec::from_iter(fields.iter().map(|&(name, text)| (name.into(), text.into())));
    let fields = Fields(owned(&[("count", "1"), ("count", " 2"), ("switch", ""), ("list", "a"), ("list", "b")]));
    let form: Form = fields.read(&owned(&[("count", "9"), ("switch", "Yes"), ("list", "c")])).unwrap();
    assert_eq!(form, Form { count: 2, switch: true, list: vec!["a".into(), "b".into()] });

    let error = Fields(owned(&[("count", "-1")])).read::<Form>(&[]).unwrap_err();
    assert_eq!(error.sentence(), "count: \"-1\" is not a number that it can take.");
}
