//! Metadata values to JSON, and from text.

use ingle_gguf::{Array, Value};
use serde_json::{Value as Json, json};

use crate::Error;

/// A metadata value as `gguf show` gives it.
pub struct Described {
    /// The value's type, such as `u32` or `[string]`.
    pub kind: &'static str,
    pub json: Json,
}

macro_rules! plain_types {
    ($($variant:ident $name:literal $json:expr,)*) => {
        /// The names of the types of value, arrays aside.
        pub const TYPES: &[&str] = &[$($name),*];

        /// A value's type and its JSON.
        pub fn describe(value: &Value) -> Described {
            match value {
                $(Value::$variant(value) => Described { kind: $name, json: $json(value) },)*
                Value::Array(array) => describe_array(array),
            }
        }

        fn describe_array(array: &Array) -> Described {
            match array {
                $(Array::$variant(values) => Described {
                    kind: concat!("[", $name, "]"),
                    json: values.iter().map($json).collect(),
                },)*
                Array::Array(arrays) => Described {
                    kind: "[array]",
                    json: arrays.iter().map(|array| describe_array(array).json).collect(),
                },
            }
        }

        /// `None` for an unknown type, and `Some(None)` for a text that is not of the type.
        fn parse_as(kind: &str, text: &str) -> Option<Option<Value>> {
            Some(match kind {
                $($name => text.parse().ok().map(Value::$variant),)*
                $(concat!("[", $name, "]") => elements(text).map(|values| Array::$variant(values).into()),)*
                _ => return None,
            })
        }
    };
}

plain_types! {
    U8 "u8" |value| json!(value),
    I8 "i8" |value| json!(value),
    U16 "u16" |value| json!(value),
    I16 "i16" |value| json!(value),
    U32 "u32" |value| json!(value),
    I32 "i32" |value| json!(value),
    U64 "u64" |value| json!(value),
    I64 "i64" |value| json!(value),
    F32 "f32" float,
    F64 "f64" float,
    Bool "bool" |value| json!(value),
    String "string" |value| json!(value),
}

/// A float as JSON, with the fewest digits that give it back. JSON has no NaN or infinity, so those become strings.
fn float(number: &impl ToString) -> Json {
    let text = number.to_string();
    text.parse().ok().and_then(serde_json::Number::from_f64).map_or(Json::String(text), Json::Number)
}

fn elements<T: std::str::FromStr>(text: &str) -> Option<Vec<T>> {
    let elements: Vec<Json> = serde_json::from_str(text).ok()?;
    elements.iter().map(|element| element.as_str().map_or(element.to_string(), str::to_owned).parse().ok()).collect()
}

/// Reads `text` as a value of type `kind`, an array as JSON. Without a type, it takes the first that fits of
/// `bool`, `u32`, `i64`, `f32` and `string`.
pub fn parse(text: &str, kind: Option<&str>) -> Result<Value, Error> {
    let is_valid = |value: &Value| match *value {
        Value::F32(number) => number.is_finite(),
        Value::F64(number) => number.is_finite(),
        _ => true,
    };
    let Some(kind) = kind else {
        let mut candidates = ["bool", "u32", "i64", "f32"].into_iter().filter_map(|kind| parse_as(kind, text)?);
        return Ok(candidates.find(is_valid).unwrap_or_else(|| text.into()));
    };
    let parsed = parse_as(&kind.to_ascii_lowercase(), text).ok_or_else(|| Error::UnknownValueType(kind.into()))?;
    parsed.filter(is_valid).ok_or_else(|| Error::BadValue { text: text.chars().take(80).collect(), kind: kind.into() })
}
