//! The keywords of JSON Schema that hold no further schemas, and how each is enforced.

use regex_syntax::hir::{Hir, HirKind};
use serde_json::{Map, Value, json};

use crate::regex;
use crate::source::MAX_REPEAT;

/// llguidance reads numbers as `f64`, which holds every integer up to here.
const MAX_EXACT: i64 = (1 << 53) - 1;

const TYPES: &[&str] = &["null", "boolean", "integer", "number", "string", "array", "object"];

/// These say nothing about which values are valid. Nor does a keyword that begins with `x-`.
const ANNOTATIONS: &str = "$anchor $comment $defs $id $schema components contentEncoding contentMediaType \
    contentSchema default definitions deprecated description discriminator example examples externalDocs id \
    markdownDescription readOnly title writeOnly";

/// These are standard, but no grammar expresses them in general.
const UNENFORCED: &str = "$dynamicAnchor $dynamicRef $recursiveAnchor $recursiveRef contains dependencies \
    dependentRequired dependentSchemas else if maxContains minContains not propertyNames then unevaluatedItems \
    unevaluatedProperties uniqueItems";

// llguidance's own dates have 29 February in every year, and its times a leap second in every minute.
const DATE: &str = concat!(
    r"(?:(?:\d{3}[1-9]|\d\d[1-9]0|\d[1-9]00|[1-9]000)-",
    r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)",
    r"|(?:\d\d(?:0[48]|[2468][048]|[13579][26])|(?:0[48]|[2468][048]|[13579][26])00)-02-29)",
);
const TIME: &str = r"(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,9})?(?:Z|[+-](?:[01]\d|2[0-3]):[0-5]\d)";

pub enum Treatment {
    /// It forbids nothing.
    Drop,
    /// llguidance enforces it, given this value.
    Keep(Value),
    /// This schema says the same, and llguidance enforces that.
    Also(Value),
}

/// How to enforce `keyword` of `schema`, or why that cannot be done.
pub fn treatment(keyword: &str, value: &Value, schema: &Map<String, Value>) -> Result<Treatment, String> {
    let keep_if = |valid, expected: &str| match valid {
        true => Ok(Treatment::Keep(value.clone())),
        false => Err(format!("must be {expected}")),
    };
    let listed = |list: &str| list.split(' ').any(|word| word == keyword);
    let required = schema.get("required").and_then(Value::as_array).map_or(0, Vec::len);
    match keyword {
        "type" => {
            let names = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            let known = names.iter().all(|name| name.as_str().is_some_and(|name| TYPES.contains(&name)));
            keep_if(known, &format!("one or a list of {}", TYPES.join(", ")))
        }
        "const" => constant(value).map(|()| Treatment::Keep(value.clone())),
        "enum" => constant(value).and(keep_if(value.is_array(), "a list")),
        "required" => {
            keep_if(value.as_array().is_some_and(|names| names.iter().all(Value::is_string)), "a list of names")
        }
        "minProperties" if value.as_f64() > Some(required as f64 + 1.0) => {
            Err("cannot be enforced beyond one more than the required properties, since names could repeat".to_owned())
        }
        "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties" => {
            let count =
                value.as_f64().filter(|count| count.fract() == 0.0 && (0.0..=MAX_REPEAT.into()).contains(count));
            let expected = || format!("must be a whole number from 0 to the limit of {MAX_REPEAT}");
            Ok(Treatment::Keep((count.ok_or_else(expected)? as u32).into()))
        }
        "exclusiveMinimum" | "exclusiveMaximum" if value.is_boolean() => Ok(Treatment::Keep(value.clone())),
        "minimum" | "exclusiveMinimum" => bound(value, -1),
        "maximum" | "exclusiveMaximum" => bound(value, 1),
        "multipleOf" => keep_if(value.as_f64().is_some_and(|step| step > 0.0), "a number above 0"),
        "pattern" => {
            pattern(value.as_str().ok_or("must be a string")?)?;
            Ok(Treatment::Keep(value.clone()))
        }
        "format" => format(value.as_str().ok_or("must be a string")?),
        "uniqueItems" | "nullable" if *value == false => Ok(Treatment::Drop),
        "propertyNames" if *value == json!({"type": "string"}) => Ok(Treatment::Drop),
        "nullable" => Err("is not JSON Schema. Add \"null\" to the list of types".to_owned()),
        _ if listed(ANNOTATIONS) || keyword.starts_with("x-") => Ok(Treatment::Drop),
        _ if listed(UNENFORCED) => {
            Err("cannot be enforced. Remove it, and check the output for it afterwards".to_owned())
        }
        _ => Err("is unknown. Correct it, or begin it with \"x-\" if it is only a note".to_owned()),
    }
}

pub fn pattern(pattern: &str) -> Result<(), String> {
    fn literals(node: &Hir) -> Result<(), String> {
        match node.kind() {
            HirKind::Literal(literal) => spellable(&literal.0),
            kind => kind.subs().iter().try_for_each(literals),
        }
    }
    literals(&regex::check(pattern).map_err(|(offset, cause)| {
        format!("has an error at character {} of {pattern:?}: {cause}", pattern[..offset].chars().count() + 1)
    })?)
}

/// Checks that llguidance would write exactly this value.
fn constant(value: &Value) -> Result<(), String> {
    match value {
        Value::Array(values) => values.iter().try_for_each(constant),
        Value::Object(values) => values.values().try_for_each(constant),
        Value::String(text) => spellable(text.as_bytes()),
        _ if value.as_f64().is_none_or(is_exact) => Ok(()),
        _ => Err(format!("has a number past the limit of ±{MAX_EXACT}")),
    }
}

/// Checks that `text` needs no `\u` escape. Denied those, llguidance would cut the text short.
fn spellable(text: &[u8]) -> Result<(), String> {
    match text.iter().find(|byte| byte.is_ascii_control() && !b"\x08\t\n\x0C\r".contains(byte)) {
        Some(byte) => Err(format!("has the control character U+{byte:04X}, which is never generated")),
        None => Ok(()),
    }
}

fn is_exact(number: f64) -> bool {
    number.abs() <= MAX_EXACT as f64
}

/// A lower bound has the `sign` -1. One that is too wide to be exact, such as that of a 64-bit integer, is narrowed.
fn bound(value: &Value, sign: i64) -> Result<Treatment, String> {
    match value.as_f64().ok_or("must be a number")? {
        number if is_exact(number) => Ok(Treatment::Keep(value.clone())),
        number if number.signum() == sign as f64 => Ok(Treatment::Keep((sign * MAX_EXACT).into())),
        _ => Err(format!("is past the limit of ±{MAX_EXACT}")),
    }
}

fn format(name: &str) -> Result<Treatment, String> {
    Ok(match name {
        "duration" | "email" | "ipv4" | "ipv6" | "uri" | "uuid" => Treatment::Keep(name.into()),
        "hostname" => Treatment::Also(json!({"format": name, "maxLength": 253})),
        "date" => Treatment::Also(json!({"pattern": format!("^{DATE}$")})),
        "time" => Treatment::Also(json!({"pattern": format!("^{TIME}$")})),
        "date-time" => Treatment::Also(json!({"pattern": format!("^{DATE}T{TIME}$")})),
        "int32" => Treatment::Also(json!({"minimum": i32::MIN, "maximum": i32::MAX})),
        "int64" => Treatment::Also(json!({"minimum": -MAX_EXACT, "maximum": MAX_EXACT})),
        "float" | "double" | "password" => Treatment::Drop,
        _ => return Err(format!("is {name:?}, which cannot be enforced. Remove it, or give a \"pattern\"")),
    })
}
