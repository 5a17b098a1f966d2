//! Checks a finished reply against the whole of a schema that its grammar enforces in part.

use jsonschema::{Draft, Validator};
use serde_json::{Value, json};

use super::{formats, tidy, unusable};
use crate::Error;

/// How many of a reply's violations are reported.
const MAX_VIOLATIONS: usize = 5;
/// A validator takes long to build from a chain of references.
const MAX_REFERENCES: usize = 10_000;

pub struct Checker(Validator);

/// Grammars take the keywords of every draft, whichever is declared. So this validator has the newest that reads `schema`.
fn validator(schema: &Value) -> Result<Validator, String> {
    if schema.to_string().matches("\"$ref\"").count() > MAX_REFERENCES {
        return Err(format!("it has over the limit of {MAX_REFERENCES} references"));
    }
    let mut schema = schema.clone();
    schema.as_object_mut().and_then(|keywords| keywords.shift_remove("$schema"));
    let build = |draft| {
        let mut options = jsonschema::options().offline().with_draft(draft).should_validate_formats(true);
        let known = options.known_formats(draft).into_iter();
        let annotations: Vec<_> = known.filter(|name| !formats::STRINGS.contains(name)).map(String::from).collect();
        for name in annotations {
            options = options.with_format(name, |_| true);
        }
        options.build(&schema)
    };
    let older = |error| [Draft::Draft7, Draft::Draft4].into_iter().find_map(|draft| build(draft).ok()).ok_or(error);
    build(Draft::Draft202012).or_else(older).map_err(|error| error.to_string())
}

/// Whether nothing in a tool's `schema` is seen to forbid `value` for its argument `name`.
pub fn allows_argument(schema: &Value, name: &str, value: &Value) -> bool {
    let mut schema = schema.clone();
    tidy::mend(&mut schema);
    tidy::fold_nullable(&mut schema);
    let Ok(validator) = validator(&schema) else { return true };
    // What is wrong at the root, such as the lack of the other arguments, does not count.
    validator.iter_errors(&json!({name: value})).all(|error| error.instance_path().as_str().is_empty())
}

impl Checker {
    /// `gap` is the first keyword that the grammar leaves out.
    pub fn new(schema: &Value, gap: &Error) -> Result<Self, Error> {
        let refusal =
            |cause| unusable(format!("no reply could be checked against it ({cause:.200}), and that is needed. {gap}"));
        validator(schema).map(Self).map_err(refusal)
    }

    /// Says what `reply` breaks.
    pub fn check(&self, reply: &str) -> Result<(), Error> {
        let invalid = |violations| Error::Invalid { violations, reply: reply.into() };
        let value = serde_json::from_str(reply).map_err(|error| invalid(format!("it is not JSON ({error})")))?;
        let describe = |error: jsonschema::ValidationError| {
            format!("at #{}, {:.300} (#{})", error.instance_path(), error.to_string(), error.schema_path())
        };
        let violations: Vec<_> = self.0.iter_errors(&value).take(MAX_VIOLATIONS).map(describe).collect();
        if violations.is_empty() { Ok(()) } else { Err(invalid(violations.join("; "))) }
    }
}
