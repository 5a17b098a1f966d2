//! Random schemas and instances, judged by the `jsonschema` crate.

use ingle_grammar::{Calls, Constraint, Error, Matcher};
use ingle_text::{CallForm, Notation, ReplyParser, Tool};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use serde_json::{Map, Value, json};

use crate::family::{FORMS, Family, arguments};
use crate::fixture::seeded;

/// A seeded stream of choices.
struct Dice(u64);

impl Dice {
    fn roll(&mut self, sides: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % sides
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.roll(choices.len())].clone()
    }
}

/// Writes values in spellings that programs and models use.
struct Speller {
    dice: Dice,
    notation: Notation,
    shuffles: bool,
}

impl Speller {
    fn space(&mut self) -> &'static str {
        if self.notation == Notation::Gemma { "" } else { self.dice.pick(&["", "", " ", "\n  ", "\n\t"]) }
    }

    fn string(&mut self, text: &str) -> String {
        let is_python = self.notation != Notation::Json;
        let quote = if is_python { self.dice.pick(&['"', '\'']) } else { '"' };
        let spell = |c: char| match (c, self.dice.roll(3)) {
            _ if c.is_ascii_alphanumeric() || " -._".contains(c) => c.to_string(),
            (_, 0) if is_python && c <= '\u{FF}' => format!("\\x{:02x}", u32::from(c)),
            (_, 0) if is_python => format!("\\U{:08x}", u32::from(c)),
            (_, 0) => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
            ('/', 1) => r"\/".into(),
            (_, 1) => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04X}")).collect(),
            _ if c == quote => format!("\\{c}"),
            _ => json!(c).to_string().strip_prefix('"').unwrap().strip_suffix('"').unwrap().into(),
        };
        format!("{quote}{}{quote}", text.chars().map(spell).collect::<String>())
    }

    fn entries<'a>(&mut self, entries: &'a Map<String, Value>) -> Vec<(&'a String, &'a Value)> {
        let mut entries = Vec::from_iter(entries);
        if self.shuffles {
            entries.sort_by_cached_key(|_| self.dice.roll(100));
        }
        entries
    }

    fn joined(&mut self, open: char, parts: Vec<String>, close: char) -> String {
        let comma = [self.space(), ",", self.space()].concat();
        let before_close = if parts.is_empty() { "" } else { self.space() };
        format!("{open}{}{}{before_close}{close}", self.space(), parts.join(&comma))
    }

    fn value(&mut self, value: &Value) -> String {
        let is_python = self.notation != Notation::Json && self.dice.roll(2) == 0;
        match value {
            Value::Null if is_python => "None".into(),
            Value::Bool(flag) if is_python => if *flag { "True" } else { "False" }.into(),
            Value::Number(number) if number.is_f64() && self.dice.roll(2) == 0 => {
                format!("{:E}", number.as_f64().unwrap())
            }
            Value::String(text) if self.notation == Notation::Gemma => {
                [Notation::GEMMA_QUOTE, text, Notation::GEMMA_QUOTE].concat()
            }
            Value::String(text) => self.string(text),
            Value::Array(items) => {
                let parts = items.iter().map(|item| self.value(item)).collect();
                self.joined('[', parts, ']')
            }
            Value::Object(entries) => {
                let entries = self.entries(entries).into_iter();
                let parts = entries.map(|(key, item)| match self.notation {
                    Notation::Gemma => format!("{key}:{}", self.value(item)),
                    _ => [&self.string(key), self.space(), ":", self.space(), &self.value(item)].concat(),
                });
                let parts = parts.collect();
                self.joined('{', parts, '}')
            }
            _ => value.to_string(),
        }
    }

    fn arguments(&mut self, form: &CallForm, value: &Value) -> String {
        if matches!(self.notation, Notation::Json | Notation::Gemma) {
            return self.value(value);
        }
        let entries = self.entries(value.as_object().unwrap()).into_iter();
        let written = Vec::from_iter(entries.map(|(key, item)| match (self.notation, item) {
            (Notation::Tagged(tags), Value::String(text)) => {
                (key, [tags.string_flag.map_or("", |flag| flag.yes), text].concat())
            }
            _ => (key, self.value(item)),
        }));
        arguments(form, &Vec::from_iter(written.iter().map(|(key, text)| (key.as_str(), text.as_str()))))
    }
}

/// A schema, and an instance that is valid under it.
type Case = (Value, Value);

fn scalar_cases() -> impl Strategy<Value = Case> {
    let text =
        "([a-c \"'\\\\/<>{}\\[\\],:\n\t\u{1}\u{7F}é中😀]|</parameter>[a ]|</arg_value>[a ]|<tool_call>|```){0,6}";
    let floats = prop::num::f64::NORMAL | prop::num::f64::POSITIVE | prop::num::f64::NEGATIVE;
    prop_oneof![
        Just((json!({"type": ["null", "integer"]}), Value::Null)),
        any::<bool>().prop_map(|flag| (json!({"type": "boolean"}), flag.into())),
        any::<i64>().prop_map(|number| (json!({"type": "integer", "format": "int64"}), number.into())),
        any::<u64>()
            .prop_map(|number| (json!({"type": "integer", "minimum": number / 3, "maximum": number}), number.into())),
        (floats, floats).prop_map(|(one, other)| (json!({"type": "number", "minimum": one.min(other)}), one.into())),
        (text, 0..4).prop_map(|(text, variant)| {
            let mut schema = match variant {
                0 => json!({}),
                1 => json!({"minLength": text.chars().count(), "maxLength": text.chars().count() + 1}),
                2 => json!({"enum": ["other", text]}),
                _ => json!({"pattern": "^[^x]*$"}),
            };
            schema["type"] = "string".into();
            (schema, text.into())
        }),
    ]
}

fn object_cases(members: impl Strategy<Value = Case>) -> impl Strategy<Value = Case> {
    let names = subsequence(vec!["path", "path2", "limit", "größe", "a b", "x"], 0..=4).prop_shuffle();
    (names, vec((members, 0..3), 4)).prop_map(|(names, members)| {
        let mut schema = json!({"type": "object", "properties": {}, "required": []});
        let mut instance = json!({});
        for (name, ((member_schema, member), presence)) in names.into_iter().zip(members) {
            schema["properties"][name] = member_schema;
            if presence > 0 {
                instance[name] = member;
            }
            if presence > 1 {
                schema["required"].as_array_mut().unwrap().push(name.into());
            }
        }
        (schema, instance)
    })
}

fn cases() -> impl Strategy<Value = Case> {
    object_cases(scalar_cases().prop_recursive(2, 12, 3, |inner| {
        let arrays = vec(inner.clone(), 1..3).prop_map(|items| {
            let (schemas, items): (Vec<_>, Vec<_>) = items.into_iter().unzip();
            (json!({"type": "array", "items": {"anyOf": schemas}, "maxItems": items.len()}), items.into())
        });
        prop_oneof![arrays, object_cases(inner)]
    }))
}

/// Values from so small a set that random keywords often hold and often fail.
fn small_values() -> impl Strategy<Value = Value> {
    let scalars = select(json!([null, true, 0, 1, 2, 1.5, "", "a", "ab", "b"]).as_array().unwrap().clone());
    scalars.prop_recursive(2, 6, 3, |inner| {
        let entries = vec((select(vec!["a", "b", "ab"]), inner.clone()), 0..4);
        let objects = entries.prop_map(Value::from_iter);
        prop_oneof![1 => vec(inner, 0..3).prop_map(Value::from), 2 => objects]
    })
}

fn small_schemas() -> impl Strategy<Value = Value> {
    let leaves = json!([
        true, false, {"type": "object"}, {"type": "string"}, {"type": ["integer", "null"]}, {"type": "array"},
        {"minimum": 1}, {"exclusiveMaximum": 2}, {"multipleOf": 2}, {"minLength": 1}, {"maxLength": 1}, {"pattern": "^a"},
        {"enum": [1, "a", null]}, {"const": {"a": 1}}, {"const": [0]}, {"minItems": 1}, {"maxItems": 1}, {"required": ["a"]},
        {"required": ["b", "ab"]}, {"minProperties": 1}, {"minProperties": 2}, {"maxProperties": 1}, {"maxProperties": 2},
        {"dependentRequired": {"a": ["b"]}}, {"uniqueItems": true}, {"additionalProperties": false},
    ]);
    select(leaves.as_array().unwrap().clone()).prop_recursive(3, 12, 3, |inner| {
        let keyword = (0..13, [inner.clone(), inner.clone(), inner]).prop_map(|(which, [a, b, c])| match which {
            0 => json!({"allOf": [a, b]}),
            1 => json!({"anyOf": [a, b]}),
            2 => json!({"oneOf": [a, b, c]}),
            3 => json!({"not": a}),
            4 => json!({"if": a, "then": b, "else": c}),
            5 => json!({"properties": {"a": a, "b": b}}),
            6 => json!({"properties": {"a": true, "b": a, "ab": true}, "additionalProperties": false}),
            7 => json!({"patternProperties": {"^a": a, "b$": b}, "additionalProperties": c}),
            8 => json!({"prefixItems": [a], "items": b}),
            9 => json!({"items": a}),
            10 => json!({"propertyNames": a}),
            11 => json!({"dependentSchemas": {"a": a}}),
            _ => a,
        });
        vec(keyword, 1..3).prop_map(|all| {
            all.iter().filter_map(Value::as_object).flatten().map(|(name, value)| (name, value.clone())).collect()
        })
    })
}

fn is_written(start: &Matcher, family: &Family, text: &str) -> bool {
    let mut matcher = start.clone();
    family.encode(text).into_iter().chain([256]).all(|token| matcher.accept(token).is_ok())
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn any_valid_instance_in_any_ordinary_spelling_is_written_and_read_back((schema, instance) in cases(), seed in any::<u64>()) {
        prop_assert!(jsonschema::is_valid(&schema, &instance));
        let mut speller = Speller { dice: Dice(seed), notation: Notation::Json, shuffles: false };
        let reply = speller.value(&instance);
        prop_assert!(Family::new(&[]).fits(&Constraint::json_schema(&schema.to_string()).unwrap(), &reply), "{}", reply);
        prop_assert_eq!(&reply.parse::<Value>().unwrap(), &instance);

        let mut tools = [Tool::new("f", "", schema.to_string())];
        tools[0].strict = true;
        // One of the twelve forms that hold JSON, and half of the others.
        let others = FORMS[12 + seed as usize % 2..].iter().step_by(2);
        for (form, call) in [FORMS[seed as usize % 12]].iter().chain(others) {
            let mut speller = Speller { dice: Dice(seed), notation: form.notation, shuffles: true };
            let reply = call.replace('@', &speller.arguments(form, &instance));
            let parts = Family::new(form.markers).reply(form, &tools, &reply);
            prop_assert_eq!(parts.map(|parts| parts[3].parse::<Value>().unwrap()), Some(instance.clone()), "{}", reply);
        }
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_grammar_forbids_no_valid_instance_and_a_strict_one_every_invalid_one(
        schema in small_schemas(),
        instances in vec(small_values(), 12),
    ) {
        let family = Family::new(&[]);
        let validator = jsonschema::validator_for(&schema).unwrap();
        let mut tools = [Tool::new("f", "", json!({"properties": {"v": schema}}).to_string())];
        let compile = |tools: &[Tool]| {
            let constraint = Constraint::calls(Calls { form: &CallForm::LLAMA, tools, parallel: false });
            constraint.map(|constraint| Matcher::new(&constraint, &family.vocabulary).unwrap())
        };
        let relaxed = compile(&tools).unwrap();
        tools[0].strict = true;
        let strict = compile(&tools).ok();
        for instance in instances {
            let call = format!(r#"{{"name": "f", "parameters": {{"v": {instance}}}}}"#);
            let is_valid = validator.is_valid(&instance);
            prop_assert!(is_written(&relaxed, &family, &call) || !is_valid, "{} is valid under {}", instance, schema);
            if let Some(strict) = &strict {
                prop_assert_eq!(is_written(strict, &family, &call), is_valid, "{} under {}", instance, schema);
            }
        }
    }

    #[test]
    fn a_random_walk_never_gets_stuck_and_ends_in_a_valid_instance(schema in small_schemas(), seed in any::<u64>()) {
        let family = Family::new(&[]);
        let mut dice = Dice(seed);
        let (form, _) = dice.pick(&FORMS[11..]);
        let schema = json!({"properties": {"v": {"type": "array", "items": schema, "minItems": 1}}, "required": ["v"]});
        let mut tools = [Tool::new("f", "", schema.to_string())];
        tools[0].strict = true;
        let constraints = [Constraint::json_schema(&schema.to_string()), Constraint::calls(Calls { form, tools: &tools, parallel: false })];
        for (index, constraint) in constraints.into_iter().enumerate() {
            let constraint = match constraint {
                Err(Error::Keyword { .. } | Error::Tool { .. }) => continue,
                constraint => constraint.unwrap(),
            };
            let mut matcher = Matcher::new(&constraint, &family.vocabulary).unwrap();
            let mut tokens = Vec::new();
            while tokens.last() != Some(&256) && tokens.len() < 300 {
                let mut choices = family.allowed(&mut matcher);
                let likely = Vec::from_iter(choices.iter().copied().filter(|&token| token > 255 || b"\"'ab1,:]})<|>".contains(&(token as u8))));
                if !likely.is_empty() && dice.roll(8) > 0 {
                    choices = likely;
                }
                tokens.push(dice.pick(&choices));
                matcher.accept(tokens[tokens.len() - 1]).unwrap();
            }
            if tokens.pop() == Some(256) {
                let reply = family.tokenizer.decode(&tokens);
                let parser = ReplyParser::new(None).with_calls(form, &tools, false).with_judge(constraint.call_judge());
                let json = if index == 0 { reply.clone() } else { family.read(parser, &reply).remove(3) };
                // The validator reads a number as a double, which takes a long one with a fraction for an integer.
                let mut numbers = json.split(|c: char| !c.is_ascii_digit() && c != '.');
                let is_rounded = numbers.any(|number| number.len() > 16 && number.contains('.'));
                let is_valid = jsonschema::is_valid(&schema, &json.parse().unwrap());
                prop_assert!(is_valid || is_rounded, "{} under {}", reply, schema);
            }
        }
    }
}
