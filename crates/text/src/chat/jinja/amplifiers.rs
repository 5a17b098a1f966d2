//! The filters and methods that can make far more than they are given in one call, which is foreseen and refused.

use minijinja::{
    Environment, Error, State, Value, filters,
    value::{Rest, ValueKind, ValueOrKwargs},
};

use super::meter::{Meter, VALUE_BYTES};

/// Replaces those filters with ones that ask the meter first, and adds Python's methods likewise.
pub fn add_to(environment: &mut Environment) {
    let amplifiers = [
        ("batch", Value::from_function(filters::batch)),
        ("format", Value::from_function(filters::format)),
        ("indent", Value::from_function(filters::indent)),
        ("join", Value::from_function(filters::join)),
        ("lines", Value::from_function(filters::lines)),
        ("list", Value::from_function(filters::list)),
        ("replace", Value::from_function(filters::replace)),
        ("slice", Value::from_function(filters::slice)),
        ("split", Value::from_function(filters::split)),
        ("trim", Value::from_function(filters::trim)),
    ];
    for (name, filter) in amplifiers {
        environment.add_filter(name, move |state: &mut State, arguments: Rest<ValueOrKwargs>| {
            let arguments = Vec::from_iter(arguments.0.into_iter().map(Value::from));
            if let Some((subject, rest)) = arguments.split_first() {
                foresee(Meter::of(state), name, subject, rest)?;
            }
            let result = filter.call(state, &arguments)?;
            // `map` calls a filter many times before any guard.
            Meter::of(state).track(&result)?;
            Ok::<_, Error>(result)
        });
    }
    environment.set_unknown_method_callback(|state, subject, name, arguments| {
        match (name, arguments) {
            ("join", [items]) => foresee(Meter::of(state), name, items, std::slice::from_ref(subject))?,
            _ => foresee(Meter::of(state), name, subject, arguments)?,
        }
        minijinja_contrib::pycompat::unknown_method_callback(state, subject, name, arguments)
    });
}

/// Checks about the most bytes that the filter or method `name` adds to `subject`, or the most work that it does.
fn foresee(meter: &mut Meter, name: &str, subject: &Value, arguments: &[Value]) -> Result<(), Error> {
    let printed;
    let text = match subject.as_str() {
        Some(text) => text,
        None if matches!(name, "replace" | "indent" | "trim") => {
            printed = subject.to_string();
            &printed
        }
        None => "",
    };
    let first = arguments.first().and_then(Value::as_str);
    let (times, bytes) = match name {
        "replace" => {
            let times = first.map_or(text.len() + 1, |old| text.matches(old).count());
            (times, largest(meter, arguments.get(1..).unwrap_or_default(), 0)?)
        }
        "join" => {
            let items = subject.len().unwrap_or_else(|| subject.try_iter().map_or(0, Iterator::count));
            (items, VALUE_BYTES + largest(meter, arguments, 0)?)
        }
        "indent" => (text.lines().count() + 1, largest(meter, arguments, 1)?),
        "batch" | "slice" => (VALUE_BYTES, text.len().saturating_add(largest(meter, arguments, 1)?)),
        "format" => {
            let fields = text.split(['{', '%']).skip(1);
            (fields.clone().count(), fields.map(widest).fold(largest(meter, arguments, 0)?, usize::max))
        }
        // Each character may be compared with all that are to be stripped.
        "trim" | "strip" | "lstrip" | "rstrip" => (text.len(), first.map_or(0, str::len) / 64),
        "split" => {
            let pieces = first.map_or_else(|| text.split_whitespace().count(), |sign| text.matches(sign).count());
            (pieces.min(arguments.get(1).and_then(Value::as_usize).unwrap_or(usize::MAX)), VALUE_BYTES)
        }
        "lines" | "splitlines" => (text.lines().count(), VALUE_BYTES),
        "list" => (text.len(), VALUE_BYTES),
        _ => return Ok(()),
    };
    meter.check(times.saturating_mul(bytes))
}

/// The size of the largest of `arguments`, in which a number counts as that many times `bytes_per_unit`.
fn largest(meter: &mut Meter, arguments: &[Value], bytes_per_unit: usize) -> Result<usize, Error> {
    let mut largest = 0;
    for argument in arguments {
        let size = match (argument.kind(), argument.as_object()) {
            (ValueKind::Number, _) => argument.as_usize().unwrap_or(0) * bytes_per_unit,
            (_, Some(named)) if argument.is_kwargs() => {
                let values = Vec::from_iter(named.try_iter_pairs().into_iter().flatten().map(|(_, value)| value));
                self::largest(meter, &values, bytes_per_unit)?
            }
            _ => meter.measure(argument)? - VALUE_BYTES,
        };
        largest = largest.max(size);
    }
    Ok(largest)
}

/// The largest number in the format specifier that `field` starts with, which may be a width.
fn widest(field: &str) -> usize {
    let specifier = field.split('}').next().unwrap_or_default();
    let numbers = specifier.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
    numbers.max().unwrap_or(0)
}
