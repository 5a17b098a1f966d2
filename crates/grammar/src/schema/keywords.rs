//! Parses a subschema's keywords, whichever draft is declared. One that is unknown is an annotation.

use std::rc::Rc;

use foldhash::HashMap;
use serde_json::Value;

use super::Rigor;
use super::decimal::Decimal;
use super::document::Document;
use super::formats;
use super::pattern::Pattern;
use super::shape::{Gap, Matching, Names, Rule, Term};

const TYPES: &[&str] = &["null", "boolean", "integer", "number", "string", "array", "object"];
const MAX_PROPERTIES: usize = 1_000;
/// The limits of a `multipleOf`, whose remainders are an automaton's states.
const MAX_DIVISOR: u32 = 100_000;
const MAX_SCALE: u32 = 8;

/// Why a standard keyword is a gap.
pub const UNENFORCEABLE: &str = "cannot be enforced. Remove it, or do not ask for a strict schema";

/// Keywords that are applied after the others, in this order. Own properties then come before those of a combination,
/// and a negation sees all that is known.
const LATE: &str = "const enum $ref allOf anyOf oneOf if dependencies dependentRequired dependentSchemas \
    unevaluatedProperties uniqueItems not";

pub struct Keyword<'a> {
    /// The type of the values that it says something about, unless that is all of them.
    pub applies_to: Option<&'static str>,
    pub assertion: Assertion<'a>,
    /// What to report where it is not enforced.
    pub gap: Gap<'a>,
}

/// The last number within a bound, and the first beyond it.
pub struct Bound {
    pub inside: Decimal,
    pub outside: Decimal,
}

pub enum Assertion<'a> {
    Types(Vec<&'a str>),
    Among(&'a [Value]),
    Lower(Bound),
    Upper(Bound),
    MultipleOf(Decimal),
    MinCount(u32),
    MaxCount(u32),
    Pattern(Matching<'a>),
    PrefixItems(&'a [Value]),
    Items {
        start: usize,
        schema: &'a Value,
    },
    UniqueItems,
    Required(Vec<&'a str>),
    Properties(&'a Value),
    /// One of `patternProperties`, or `additionalProperties`.
    PropertyRule(Rule<'a>),
    UnevaluatedProperties(&'a Value),
    PropertyNames(&'a Value),
    /// If the property `name` is present, then so are the `required` ones, and the object is valid under `schema`.
    Dependent {
        name: &'a str,
        required: Vec<&'a str>,
        schema: Option<&'a Value>,
    },
    AllOf(&'a [Value]),
    AnyOf(&'a [Value]),
    OneOf(&'a [Value]),
    Not(&'a Value),
    If {
        condition: &'a Value,
        then: &'a Value,
        otherwise: &'a Value,
    },
    Unenforced,
}

pub struct Parser<'d, 'a> {
    document: &'d Document<'a>,
    rigor: Rigor,
    patterns: HashMap<String, Result<Rc<Pattern>, String>>,
    parsed: HashMap<*const Value, Rc<[Keyword<'a>]>>,
}

/// The assertions of one keyword, or why it is malformed or cannot be enforced.
type Parsed<'a> = Result<Vec<Assertion<'a>>, String>;

impl<'d, 'a> Parser<'d, 'a> {
    pub fn new(document: &'d Document<'a>, rigor: Rigor) -> Self {
        Self { document, rigor, patterns: HashMap::default(), parsed: HashMap::default() }
    }

    /// The keywords of `schema` that say something about values, in the order to apply them in.
    pub fn keywords(&mut self, schema: &'a Value) -> Rc<[Keyword<'a>]> {
        if let Some(keywords) = self.parsed.get(&std::ptr::from_ref(schema)) {
            return keywords.clone();
        }
        let mut entries: Vec<_> = schema.as_object().into_iter().flatten().collect();
        entries.sort_by_cached_key(|(name, _)| LATE.split(' ').position(|late| late == *name));
        let mut keywords = Vec::new();
        for (name, value) in entries {
            let (assertions, cause) = match self.parse(name, value, schema) {
                Ok(assertions) => (assertions, UNENFORCEABLE.to_owned()),
                Err(cause) => (vec![Assertion::Unenforced], cause),
            };
            let gap = Gap { schema, keyword: name, cause: cause.into() };
            let applies_to = applies_to(name, value);
            keywords.extend(assertions.into_iter().map(|assertion| Keyword {
                applies_to,
                assertion,
                gap: gap.clone(),
            }));
        }
        self.parsed.entry(schema).or_insert(keywords.into()).clone()
    }

    fn parse(&mut self, name: &str, value: &'a Value, schema: &'a Value) -> Parsed<'a> {
        use Assertion as A;
        // Before 2020, a list in `items` was what `prefixItems` is now.
        let tuple = schema["items"].as_array();
        let assertion = match name {
            "not" | "if" | "dependencies" | "dependentRequired" | "dependentSchemas" if self.rigor == Rigor::Coarse => {
                A::Unenforced
            }
            "oneOf" if matches!(self.rigor, Rigor::Lenient | Rigor::Coarse) => {
                return Ok(vec![A::AnyOf(schemas(value)?), A::Unenforced]);
            }
            "type" => A::Types(types(value)?),
            "const" => A::Among(std::slice::from_ref(value)),
            "enum" => A::Among(value.as_array().ok_or("must be a list")?),
            "exclusiveMinimum" | "exclusiveMaximum" if value.is_boolean() => return Ok(Vec::new()),
            "minimum" => A::Lower(bound(value, true, schema["exclusiveMinimum"] == true)?),
            "maximum" => A::Upper(bound(value, false, schema["exclusiveMaximum"] == true)?),
            "exclusiveMinimum" => A::Lower(bound(value, true, true)?),
            "exclusiveMaximum" => A::Upper(bound(value, false, true)?),
            "multipleOf" => A::MultipleOf(step(value)?),
            "minLength" | "minItems" | "minProperties" => A::MinCount(count(value)?),
            "maxLength" | "maxItems" | "maxProperties" => A::MaxCount(count(value)?),
            "pattern" => A::Pattern(self.matching(value.as_str().ok_or("must be a string")?, schema)?),
            "format" => return self.format(value.as_str().ok_or("must be a string")?, schema),
            "items" if tuple.is_some() => A::PrefixItems(schemas(value)?),
            "prefixItems" => A::PrefixItems(schemas(value)?),
            "items" => {
                A::Items { start: schema["prefixItems"].as_array().map_or(0, Vec::len), schema: subschema(value)? }
            }
            "additionalItems" if tuple.is_some() => {
                A::Items { start: tuple.map_or(0, Vec::len), schema: subschema(value)? }
            }
            "uniqueItems" if *value == true => A::UniqueItems,
            "required" => A::Required(names(value)?),
            "properties" => A::Properties(properties(value)?),
            "patternProperties" => {
                let rules = self.pattern_properties(schema)?.into_iter();
                let rule = |(names, term)| A::PropertyRule(Rule { names: vec![names], is_for_others: false, term });
                return Ok(rules.map(rule).collect());
            }
            "additionalProperties" => {
                let patterns = self.pattern_properties(schema).map_err(|_| UNENFORCEABLE)?;
                let listed = schema.get("properties").map(|listed| Names::Listed(Term::constant(listed)));
                let names = listed.into_iter().chain(patterns.into_iter().map(|(names, _)| names)).collect();
                A::PropertyRule(Rule { names, is_for_others: true, term: Term::schema(subschema(value)?) })
            }
            "unevaluatedProperties" => A::UnevaluatedProperties(subschema(value)?),
            "propertyNames" => A::PropertyNames(subschema(value)?),
            "dependencies" | "dependentRequired" | "dependentSchemas" => {
                return value.as_object().ok_or("must be an object")?.iter().map(dependent).collect();
            }
            "$ref" => {
                let target = self.document.target(schema).filter(|target| is_schema(target));
                let missing = || format!("is {value}, which names no schema within this one, as \"#/$defs/a\" would");
                A::AllOf(std::slice::from_ref(target.ok_or_else(missing)?))
            }
            "allOf" => A::AllOf(schemas(value)?),
            "anyOf" => A::AnyOf(schemas(value)?),
            "oneOf" => A::OneOf(schemas(value)?),
            "not" => A::Not(subschema(value)?),
            "if" => {
                static TRUE: Value = Value::Bool(true);
                let branch = |name| subschema(schema.get(name).unwrap_or(&TRUE));
                A::If { condition: subschema(value)?, then: branch("then")?, otherwise: branch("else")? }
            }
            "contains" | "$dynamicRef" | "$recursiveRef" => A::Unenforced,
            "unevaluatedItems" if *value != true => A::Unenforced,
            _ => return Ok(Vec::new()),
        };
        Ok(vec![assertion])
    }

    fn matching(&mut self, source: &str, schema: &'a Value) -> Result<Matching<'a>, String> {
        if self.rigor == Rigor::Coarse {
            return Err(UNENFORCEABLE.into());
        }
        let pattern = self.patterns.entry(source.into()).or_insert_with(|| Pattern::new(source).map(Rc::new));
        let pattern =
            pattern.clone().map_err(|cause| format!("has \"{source:.200}\", which cannot be enforced: {cause}"))?;
        Ok(Matching { pattern, is_negated: false, origin: Term::schema(schema) })
    }

    fn pattern_properties(&mut self, schema: &'a Value) -> Result<Vec<(Names<'a>, Term<'a>)>, String> {
        let patterns = schema.get("patternProperties").map(properties).transpose()?;
        let entries = patterns.and_then(Value::as_object).into_iter().flatten();
        entries
            .map(|(source, value)| Ok((Names::Matching(self.matching(source, schema)?), Term::schema(value))))
            .collect()
    }

    fn format(&mut self, name: &str, schema: &'a Value) -> Parsed<'a> {
        if let Some(range) = formats::range(name, schema["minimum"].as_f64() >= Some(0.0)) {
            let bound =
                |inside, outside| Bound { inside: Decimal::integer(inside), outside: Decimal::integer(outside) };
            let lower = bound(*range.start(), range.start() - 1);
            let upper = bound(*range.end(), range.end() + 1);
            return Ok(vec![Assertion::Lower(lower), Assertion::Upper(upper)]);
        }
        let Some(source) = formats::pattern(name) else { return Ok(Vec::new()) };
        let mut assertions = vec![Assertion::Pattern(self.matching(&source, schema)?)];
        if name == "hostname" {
            assertions.push(Assertion::MaxCount(formats::MAX_HOSTNAME));
        }
        Ok(assertions)
    }
}

fn applies_to(keyword: &str, value: &Value) -> Option<&'static str> {
    Some(match keyword {
        "format" if !formats::STRINGS.iter().any(|name| value == name) => "number",
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf" => "number",
        "minLength" | "maxLength" | "pattern" | "format" => "string",
        "items" | "contains" => "array",
        _ if keyword.ends_with("Items") => "array",
        "properties" | "required" | "propertyNames" => "object",
        _ if keyword.ends_with("Properties") || keyword.starts_with("dependen") => "object",
        _ => return None,
    })
}

fn is_schema(value: &Value) -> bool {
    value.is_object() || value.is_boolean()
}

fn subschema(value: &Value) -> Result<&Value, &'static str> {
    if is_schema(value) { Ok(value) } else { Err("must be an object, true or false") }
}

fn schemas(value: &Value) -> Result<&[Value], &'static str> {
    match value {
        Value::Array(list) if list.iter().all(is_schema) => Ok(list),
        _ => Err("must be a list of schemas"),
    }
}

fn properties(value: &Value) -> Result<&Value, String> {
    match value.as_object() {
        Some(entries) if entries.len() > MAX_PROPERTIES => {
            Err(format!("has over the limit of {MAX_PROPERTIES} entries"))
        }
        Some(entries) if entries.values().all(is_schema) => Ok(value),
        _ => Err("must be an object of schemas".into()),
    }
}

fn names(value: &Value) -> Result<Vec<&str>, &'static str> {
    value.as_array().and_then(|list| list.iter().map(Value::as_str).collect()).ok_or("must be a list of names")
}

fn types(value: &Value) -> Result<Vec<&str>, String> {
    let list = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let known = list.iter().map(|name| name.as_str().filter(|name| TYPES.contains(name)));
    known.collect::<Option<_>>().ok_or_else(|| format!("must be one or a list of {}", TYPES.join(", ")))
}

fn dependent<'a>((name, value): (&'a String, &'a Value)) -> Result<Assertion<'a>, String> {
    Ok(match value {
        Value::Array(_) => Assertion::Dependent { name, required: names(value)?, schema: None },
        _ => Assertion::Dependent { name, required: Vec::new(), schema: Some(subschema(value)?) },
    })
}

fn bound(value: &Value, is_lower: bool, is_exclusive: bool) -> Result<Bound, &'static str> {
    let number = value.as_number().ok_or("must be a number")?;
    Ok(match is_exclusive {
        true => Bound { inside: Decimal::neighbour(number, is_lower), outside: Decimal::new(number) },
        false => Bound { inside: Decimal::new(number), outside: Decimal::neighbour(number, !is_lower) },
    })
}

fn step(value: &Value) -> Result<Decimal, String> {
    let step = value.as_number().map(Decimal::new).filter(|step| *step > Decimal::ZERO);
    let step = step.ok_or("must be a number above 0")?;
    if step.scale() > MAX_SCALE || step.unscaled().is_none_or(|divisor| divisor > MAX_DIVISOR) {
        return Err(format!("has more than {MAX_SCALE} decimals, or digits that make a number over {MAX_DIVISOR}"));
    }
    Ok(step)
}

/// No reply is long enough to tell a larger count from the largest.
fn count(value: &Value) -> Result<u32, &'static str> {
    let count = value.as_f64().filter(|count| count.fract() == 0.0 && *count >= 0.0);
    Ok(count.ok_or("must be a whole number, 0 or more")?.min(i32::MAX.into()) as u32)
}
