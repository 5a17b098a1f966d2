//! The values that a schema rejects, for `not`, `if` and `oneOf`: those that break at least one of its keywords.

use serde_json::Value;

use super::decimal::Decimal;
use super::keywords::{Assertion, Keyword};
use super::shape::{Gap, Kind, Matching, Names, Object, Rule, Shape, Term};
use super::solver::{MAX_CASES, Shapes, Solver, among, requiring, without};
use crate::Error;

impl<'a> Solver<'_, 'a> {
    /// The values of `shape` that are not valid under `schema`.
    pub fn violate(&mut self, shape: Shape<'a>, schema: &'a Value) -> Result<Shapes<'a>, Error> {
        let valid = self.satisfy(shape.clone(), schema)?;
        if self.pruned(valid)?.is_empty() {
            return Ok(vec![shape]);
        }
        let mut cases = Vec::new();
        for keyword in self.parser.keywords(schema).iter() {
            if keyword.applies_to.is_some_and(|name| name != shape.type_name()) {
                continue;
            }
            let breaking = self.breaking(shape.clone(), keyword)?;
            cases.extend(self.pruned(breaking)?);
            if let Some(whole) = cases.iter().position(|case| case.kind == shape.kind) {
                return Ok(vec![cases.swap_remove(whole)]);
            } else if cases.len() > MAX_CASES {
                return Ok(vec![shape.with_gap(&keyword.gap)]);
            }
        }
        Ok(cases)
    }

    /// The values of `shape` that break `keyword`.
    fn breaking(&mut self, mut shape: Shape<'a>, keyword: &Keyword<'a>) -> Result<Shapes<'a>, Error> {
        let not = |schema| Term::schema(schema).negated();
        let type_name = shape.type_name();
        match (&keyword.assertion, &mut shape.kind) {
            (Assertion::Types(names), _) if names.contains(&type_name) => return Ok(Vec::new()),
            (Assertion::Types(names), Kind::Number(number)) if names.contains(&"integer") => {
                if number.is_integer {
                    return Ok(Vec::new());
                }
                number.excluded_steps.push(Decimal::integer(1));
            }
            (Assertion::MultipleOf(step), Kind::Number(number)) if number.has_room_for_step() => {
                number.excluded_steps.push(step.clone());
            }
            (Assertion::Types(_), _) => {}
            (Assertion::Among(values), _) => {
                let differing = |shapes: Shapes<'a>, value| {
                    shapes.into_iter().flat_map(|shape| other_than(shape, value, &keyword.gap)).collect()
                };
                return Ok(values.iter().fold(vec![shape], differing));
            }
            (Assertion::Lower(bound), Kind::Number(number)) => number.at_most(&bound.outside),
            (Assertion::Upper(bound), Kind::Number(number)) => number.at_least(&bound.outside),
            (Assertion::MinCount(0), _) => return Ok(Vec::new()),
            (Assertion::MinCount(min), _) => shape.count().into_iter().for_each(|count| count.at_most(min - 1)),
            (Assertion::MaxCount(max), Kind::Object(object)) => object.at_least(max + 1, keyword.gap.schema),
            (Assertion::MaxCount(max), _) => shape.count().into_iter().for_each(|count| count.at_least(max + 1)),
            (Assertion::Pattern(matching), Kind::String(text)) => {
                text.patterns.push(Matching { is_negated: true, ..matching.clone() });
            }
            (Assertion::PrefixItems(schemas), Kind::Array(array)) => {
                let failing = |(index, schema)| {
                    let mut array = array.clone();
                    array.item(index).push(not(schema));
                    array.count.at_least(index as u32 + 1);
                    Shape { kind: Kind::Array(array), gap: shape.gap.clone() }
                };
                return Ok(schemas.iter().enumerate().map(failing).collect());
            }
            (&Assertion::Items { start, schema }, Kind::Array(array)) if array.prefix.len() <= start => {
                // Some item must fail, which a shape can say only if none can or all do.
                if self.is_unsatisfiable(&[&array.rest[..], &[not(schema)]].concat())? {
                    return Ok(Vec::new());
                }
                array.count.at_least(start as u32 + 1);
                if !self.is_unsatisfiable(&[&array.rest[..], &[Term::schema(schema)]].concat())? {
                    shape = shape.with_gap(&keyword.gap);
                }
            }
            (Assertion::Required(names), _) => {
                return Ok(names.iter().map(|name| without(shape.clone(), name)).collect());
            }
            (Assertion::Properties(listed), _) => {
                let entries = listed.as_object().into_iter().flatten();
                return Ok(entries.map(|(name, schema)| failing_at(&shape, name, Term::schema(schema))).collect());
            }
            (Assertion::PropertyRule(rule), Kind::Object(object)) => {
                let names: Vec<_> = object.properties.keys().copied().filter(|name| rule.applies_to(name)).collect();
                if !self.holds_for_unnamed(object, rule)? {
                    return Ok(vec![shape.with_gap(&keyword.gap)]);
                }
                return Ok(names.into_iter().map(|name| failing_at(&shape, name, rule.term)).collect());
            }
            (&Assertion::Dependent { name, ref required, schema }, _) => {
                let present = requiring(shape, &[name]);
                return match schema {
                    Some(schema) => self.apply(vec![present], not(schema)),
                    None => Ok(required.iter().map(|name| without(present.clone(), name)).collect()),
                };
            }
            (Assertion::AllOf(schemas), _) => {
                let cases = schemas.iter().map(|schema| self.apply(vec![shape.clone()], not(schema)));
                return Ok(cases.collect::<Result<Vec<_>, _>>()?.concat());
            }
            (Assertion::AnyOf(schemas), _) => return self.failing_all(shape, schemas, &keyword.gap),
            (Assertion::OneOf(schemas), _) => {
                let mut cases = self.failing_all(shape.clone(), schemas, &keyword.gap)?;
                for (index, schema) in schemas.iter().enumerate() {
                    let valid = self.apply(vec![shape.clone()], Term::schema(schema))?;
                    for other in &schemas[index + 1..] {
                        cases.extend(self.apply(valid.clone(), Term::schema(other))?);
                    }
                }
                return Ok(cases);
            }
            (Assertion::Not(schema), _) => return self.apply(vec![shape], Term::schema(schema)),
            (&Assertion::If { condition, then, otherwise }, _) => {
                return self.branch(vec![shape], condition, not(then), not(otherwise));
            }
            _ => shape = shape.with_gap(&keyword.gap),
        }
        Ok(vec![shape])
    }

    fn failing_all(&mut self, shape: Shape<'a>, schemas: &'a [Value], gap: &Gap<'a>) -> Result<Shapes<'a>, Error> {
        let mut cases = vec![shape.clone()];
        for schema in schemas {
            cases = self.apply(cases, Term::schema(schema).negated())?;
            if cases.len() > MAX_CASES {
                return Ok(vec![shape.with_gap(gap)]);
            }
        }
        Ok(cases)
    }

    /// Whether every property that `object` allows and does not name is seen to keep `rule`.
    fn holds_for_unnamed(&mut self, object: &Object<'a>, rule: &Rule<'a>) -> Result<bool, Error> {
        let is_named = |names: &Names| matches!(names, Names::Listed(_));
        let for_all = object.rules.iter().filter(|own| own.is_for_others && own.names.iter().all(is_named));
        let terms: Vec<_> = for_all.map(|own| own.term).chain([rule.term.negated()]).collect();
        self.is_unsatisfiable(&terms)
    }
}

/// The objects of `shape` that have a property `name` which fails `term`.
fn failing_at<'a>(shape: &Shape<'a>, name: &'a str, term: Term<'a>) -> Shape<'a> {
    let mut shape = requiring(shape.clone(), &[name]);
    if let Kind::Object(object) = &mut shape.kind {
        object.property(name).terms.push(term.negated());
    }
    shape
}

/// The values of `shape` that are not equal to `value`.
fn other_than<'a>(mut shape: Shape<'a>, value: &'a Value, gap: &Gap<'a>) -> Shapes<'a> {
    if let Kind::String(text) = &mut shape.kind {
        text.except.extend(value.as_str());
        return vec![shape];
    }
    match shape.kind {
        _ if among(shape.clone(), std::slice::from_ref(value)).is_empty() => vec![shape],
        Kind::Null | Kind::Boolean(_) => Vec::new(),
        _ => around(shape, value, gap),
    }
}

/// The numbers of `shape` below and above `value`. No shapes hold all but one array or object.
fn around<'a>(shape: Shape<'a>, value: &Value, gap: &Gap<'a>) -> Shapes<'a> {
    let (Kind::Number(number), Value::Number(value)) = (&shape.kind, value) else { return vec![shape.with_gap(gap)] };
    let mut below = number.clone();
    below.at_most(&Decimal::neighbour(value, false));
    let mut above = number.clone();
    above.at_least(&Decimal::neighbour(value, true));
    [below, above].map(|number| Shape { kind: Kind::Number(number), gap: shape.gap.clone() }).into()
}
