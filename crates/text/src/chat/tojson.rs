//! The `tojson` filter, which writes what Python's `json.dumps` does.

use minijinja::{State, value::Kwargs};
use serde_json::Value;

use super::escape::STAND_INS;
use super::jinja::meter::{MAX_OUTPUT_BYTES, Meter, failure, too_long};

const MAX_INDENT: usize = 256;

pub fn tojson(
    state: &mut State,
    value: minijinja::Value,
    ensure_ascii: Option<bool>,
    options: Kwargs,
) -> Result<minijinja::Value, minijinja::Error> {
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
    let mut value = serde_json::to_value(&value).map_err(failure)?;
    if options.get::<Option<bool>>("sort_keys")? == Some(true) {
        value.sort_all_objects();
    }
    options.assert_all_used()?;
    let mut text = String::new();
    Style { indent, comma, colon, ensure_ascii, limit: MAX_OUTPUT_BYTES }.write(&value, 0, &mut text);
    if text.len() > MAX_OUTPUT_BYTES {
        return Err(failure(too_long()));
    }
    let text = text.into();
    // `map` calls a filter many times before any guard.
    Meter::of(state).track(&text)?;
    Ok(text)
}

/// What the `tojson` filter writes without options.
pub fn dumps(value: &Value) -> String {
    let mut text = String::new();
    let style = Style { indent: None, comma: ", ".into(), colon: ": ".into(), ensure_ascii: false, limit: usize::MAX };
    style.write(value, 0, &mut text);
    text
}

struct Style {
    indent: Option<String>,
    comma: String,
    colon: String,
    ensure_ascii: bool,
    /// Writing stops soon after the text has this many bytes.
    limit: usize,
}

impl Style {
    fn write(&self, value: &Value, depth: usize, out: &mut String) {
        match value {
            Value::Array(items) => self.list(['[', ']'], items.iter().map(|item| (None, item)), depth, out),
            Value::Object(entries) => {
                self.list(['{', '}'], entries.iter().map(|(key, item)| (Some(key), item)), depth, out)
            }
            Value::String(text) => *out += &self.string(text),
            _ => match value.as_f64() {
                Some(number) if value.is_f64() => *out += &float(number),
                _ => *out += &value.to_string(),
            },
        }
    }

    fn list<'a>(
        &self,
        [open, close]: [char; 2],
        items: impl Iterator<Item = (Option<&'a String>, &'a Value)>,
        depth: usize,
        out: &mut String,
    ) {
        let line = |depth, out: &mut String| {
            if let Some(indent) = &self.indent {
                out.push('\n');
                out.extend(std::iter::repeat_n(indent.as_str(), depth));
            }
        };
        out.push(open);
        let mut is_empty = true;
        for (key, item) in items {
            if out.len() > self.limit {
                return;
            } else if !std::mem::take(&mut is_empty) {
                *out += &self.comma;
            }
            line(depth + 1, out);
            if let Some(key) = key {
                *out += &self.string(key);
                *out += &self.colon;
            }
            self.write(item, depth + 1, out);
        }
        if !is_empty && out.len() <= self.limit {
            line(depth, out);
        }
        out.push(close);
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

/// Writes a float as Python does. Rust turns to an exponent where Python does, but Python gives it a sign and two
/// digits.
fn float(number: f64) -> String {
    let text = format!("{number:?}");
    match text.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => text,
    }
}
