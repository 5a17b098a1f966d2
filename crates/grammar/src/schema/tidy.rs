//! Rewrites what people write in schemas, and the standard does not allow, into what they mean.

use serde_json::{Map, Value, json};

/// Calls `visit` on every object in `value` that is not within a constant, inner ones first.
fn walk(value: &mut Value, visit: &impl Fn(&mut Map<String, Value>)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| walk(item, visit)),
        Value::Object(schema) => {
            for (keyword, child) in schema.iter_mut() {
                if keyword != "const" && !(keyword == "enum" && child.is_array()) {
                    walk(child, visit);
                }
            }
            visit(schema);
        }
        _ => {}
    }
}

/// Drops the keywords that are `null`, as serializers write absent ones, and mends patterns.
pub fn mend(value: &mut Value) {
    walk(value, &|schema| {
        schema.retain(|keyword, value| !value.is_null() || keyword == "const");
        if let Some(Value::String(pattern)) = schema.get_mut("pattern") {
            *pattern = with_plain_hyphens(pattern);
        }
        if let Some(Value::Object(patterns)) = schema.get_mut("patternProperties") {
            let entries = std::mem::take(patterns).into_iter();
            *patterns = entries.map(|(pattern, value)| (with_plain_hyphens(&pattern), value)).collect();
        }
    });
}

/// Escapes the hyphen in `[\w-.]`, which only JavaScript without its `u` flag takes for itself.
fn with_plain_hyphens(pattern: &str) -> String {
    if jsonschema_regex::to_rust_regex(pattern).is_ok() {
        return pattern.into();
    }
    let escape = |pattern: String, class| pattern.replace(&format!(r"\{class}-"), &format!(r"\{class}\-"));
    "dswDSW".chars().fold(pattern.into(), escape)
}

/// Rewrites OpenAPI's `nullable: true` as JSON Schema.
pub fn fold_nullable(value: &mut Value) {
    walk(value, &allow_null);
}

fn allow_null(schema: &mut Map<String, Value>) {
    if schema.get("nullable") != Some(&Value::Bool(true)) {
        return;
    }
    if let Some(name @ Value::String(_)) = schema.get_mut("type") {
        *name = json!([name]);
    }
    for (keyword, null) in [("type", json!("null")), ("enum", Value::Null)] {
        if let Some(Value::Array(choices)) = schema.get_mut(keyword)
            && !choices.contains(&null)
        {
            choices.push(null);
        }
    }
    let combining = ["const", "$ref", "allOf", "anyOf", "oneOf"];
    let combined: Map<_, _> = combining.into_iter().filter_map(|keyword| schema.shift_remove_entry(keyword)).collect();
    if !combined.is_empty() {
        schema.insert("anyOf".into(), json!([combined, {"type": "null"}]));
    }
}
