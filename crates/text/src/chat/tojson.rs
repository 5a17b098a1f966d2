//! The `tojson` filter, which writes what Python's `json.dumps` does.

use minijinja::value::Kwargs;
use serde_json::Value;

use super::jinja::failure;
use super::shield::STAND_INS;

const MAX_INDENT: usize = 256;

pub fn tojson(
    value: &minijinja::Value,
    ensure_ascii: Option<bool>,
    options: Kwargs,
) -> Result<String, minijinja::Error> {
    let indent = match options.get::<Option<minijinja::Value>>("indent")? {
        None => None,
        Some(indent) => Some(match (indent.as_str(), indent.as_usize()) {
            (Some(text), _) => text.to_owned(),
            (_, Some(width @ ..=MAX_INDENT)) => " ".repeat(width),
            _ => return Err(failure(format!("tojson's indent is {indent}, outside the limit of 0 to {MAX_INDENT}"))),
        }),
    };
    let [comma, colon] = match options.get::<Option<Vec<String>>>("separators")? {
        Some(pair) => pair.try_into().map_err(|_| failure("tojson takes two separators"))?,
        None => [if indent.is_some() { "," } else { ", " }, ": "].map(String::from),
    };
    let ensure_ascii = ensure_ascii.or(options.get("ensure_ascii")?).unwrap_or(false);
    let mut value = serde_json::to_value(value).map_err(failure)?;
    if options.get::<Option<bool>>("sort_keys")? == Some(true) {
        value.sort_all_objects();
    }
    options.assert_all_used()?;
    Ok(Style { indent, comma, colon, ensure_ascii }.write(&value, 0))
}

struct Style {
    indent: Option<String>,
    comma: String,
    colon: String,
    ensure_ascii: bool,
}

impl Style {
    fn write(&self, value: &Value, depth: usize) -> String {
        match value {
            Value::Array(items) => self.list(['[', ']'], items.iter().map(|item| self.write(item, depth + 1)), depth),
            Value::Object(entries) => {
                let entry = |(key, item): (&String, _)| self.string(key) + &self.colon + &self.write(item, depth + 1);
                self.list(['{', '}'], entries.iter().map(entry), depth)
            }
            Value::String(text) => self.string(text),
            _ => value.as_f64().filter(|_| value.is_f64()).map_or_else(|| value.to_string(), float),
        }
    }

    fn list(&self, [open, close]: [char; 2], items: impl Iterator<Item = String>, depth: usize) -> String {
        let line =
            |depth| self.indent.as_ref().map_or_else(String::new, |indent| format!("\n{}", indent.repeat(depth)));
        let items: Vec<String> = items.map(|item| line(depth + 1) + &item).collect();
        let end = if items.is_empty() { String::new() } else { line(depth) };
        format!("{open}{}{end}{close}", items.join(&self.comma))
    }

    fn string(&self, text: &str) -> String {
        let quoted = Value::from(text).to_string();
        if !self.ensure_ascii {
            return quoted;
        }
        let mut escaped = String::with_capacity(quoted.len());
        for c in quoted.chars() {
            // A stand-in has to stay recognizable.
            if c <= '~' || STAND_INS.contains(&c) {
                escaped.push(c);
            } else {
                escaped.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
            }
        }
        escaped
    }
}

/// Rust turns to an exponent where Python does, but Python gives it a sign and two digits.
fn float(number: f64) -> String {
    let text = format!("{number:?}");
    match text.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => text,
    }
}
