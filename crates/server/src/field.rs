//! Reads JSON into a request's type, with errors that name the field.
//!
//! serde loses an error's path wherever it buffers its input: in a flattened field, in a variant of an internally
//! tagged enum, and in an untagged enum. [`located`] carries the path across the first two, and
//! [`deserialize_by_shape`] across the third.

use std::fmt::Display;

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use crate::ApiError;

const REQUIRED: &str = "This field is required.";

/// Reads the part of a body that is at `path`.
pub fn read<'a, T: Deserialize<'a>>(path: &str, json: &'a Value) -> Result<T, ApiError> {
    read_from(path, json)
}

/// Reads the part of a body that is at `path`, from JSON in any form.
pub fn read_from<'de, T: Deserialize<'de>>(
    path: &str,
    json: impl Deserializer<'de, Error = serde_json::Error>,
) -> Result<T, ApiError> {
    located(json).map_err(|error| {
        // The position is within one field's text, and so would mislead.
        let position = format!(" at line {} column {}", error.line(), error.column());
        refusal(path, error.to_string().trim_end_matches(&position))
    })
}

/// Deserializes a `T`. An error's message begins with the path of the fault within it.
pub fn located<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
    serde_path_to_error::deserialize(deserializer).map_err(|error| {
        if error.path().iter().len() == 0 { error.into_inner() } else { error_at(error.path(), error.inner()) }
    })
}

/// A serde error that blames the field at `path`, within the value that is being read.
pub fn error_at<E: de::Error>(path: impl Display, message: impl Display) -> E {
    E::custom(format_args!("at `{path}`: {message}"))
}

/// The refusal for serde's `message` about the value at `path`.
fn refusal(path: &str, message: &str) -> ApiError {
    if let Some((inner, message)) = message.strip_prefix("at `").and_then(|rest| rest.split_once("`: ")) {
        refusal(&join(path, inner), message)
    } else if let Some(name) = message.strip_prefix("missing field `").and_then(|rest| rest.strip_suffix('`')) {
        ApiError::invalid(join(path, name), REQUIRED)
    } else if message.starts_with("invalid type: null") && !path.ends_with(']') {
        ApiError::invalid(path, REQUIRED)
    } else {
        // The message quotes the value, which may be of any length.
        ApiError::invalid(path, format!("{:.400}.", message.trim_end_matches('.')))
    }
}

fn join(path: &str, inner: &str) -> String {
    if path.is_empty() || inner.starts_with('[') { format!("{path}{inner}") } else { format!("{path}.{inner}") }
}

/// The field `name` of the object at `path`, which only some types of that object need.
pub fn required<T>(value: Option<T>, path: &str, name: &str) -> Result<T, ApiError> {
    value.ok_or_else(|| ApiError::invalid(join(path, name), REQUIRED))
}

/// Implements `Deserialize` for an untagged enum. The first pattern that the JSON matches picks the variant, so a fault
/// within it is reported as such. `$expected` describes all of the patterns.
macro_rules! deserialize_by_shape {
    ($name:ty, $expected:literal, { $($shape:pat $(if $guard:expr)? => $variant:ident,)+ }) => {
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let json = <serde_json::Value as serde::Deserialize>::deserialize(deserializer)?;
                let variant = match &json {
                    $($shape $(if $guard)? => $crate::field::located(json).map(Self::$variant),)+
                    _ => {
                        let message = format!("It is {:.64}, but must be {}", json.to_string(), $expected);
                        Err(serde::de::Error::custom(message))
                    }
                };
                variant.map_err(serde::de::Error::custom)
            }
        }
    };
}

pub(crate) use deserialize_by_shape;

#[cfg(test)]
#[expect(dead_code, reason = "only the errors are looked at")]
mod tests {
    use serde_json::json;

    use super::*;

    #[derive(Debug, Deserialize)]
    struct Request {
        #[serde(flatten, deserialize_with = "located")]
        drawing: Drawing,
    }

    #[derive(Debug, Deserialize)]
    struct Drawing {
        shapes: Shapes,
    }

    #[derive(Debug)]
    enum Shapes {
        One(Shape),
        Several(Vec<Shape>),
    }

    deserialize_by_shape!(Shapes, "a shape or a list", {
        Value::Object(_) => One,
        Value::Array(_) => Several,
    });

    #[derive(Debug, Deserialize)]
    #[serde(tag = "type")]
    enum Shape {
        #[serde(deserialize_with = "located")]
        Circle(Circle),
    }

    #[derive(Debug, Deserialize)]
    struct Circle {
        radius: u8,
    }

    #[test]
    fn a_fault_is_named_through_each_of_serdes_buffers() {
        let circle = |radius: Value| json!({"type": "Circle", "radius": radius});
        for (shapes, expected) in [
            (json!(1), "shapes: It is 1, but must be a shape or a list."),
            (json!({}), "shapes.type: This field is required."),
            (json!([{"type": "Star"}]), "shapes[0].type: unknown variant `Star`, expected `Circle`."),
            (json!([{"type": "Circle"}]), "shapes[0].radius: This field is required."),
            (circle(Value::Null), "shapes.radius: This field is required."),
            (
                json!([circle(1.into()), circle("at `x`: ".into())]),
                "shapes[1].radius: invalid type: string \"at `x`: \", expected u8.",
            ),
        ] {
            assert_eq!(read::<Request>("", &json!({"shapes": shapes})).unwrap_err().sentence(), expected);
        }
    }
}
