//! Turns conditions on a value into shapes, of which the value must have one.
//!
//! It starts from every value, and narrows the shapes keyword by keyword. A choice multiplies them.

use std::mem::take;
use std::rc::Rc;

use foldhash::HashMap;
use serde_json::Value;

use super::decimal::Decimal;
use super::document::Document;
use super::keywords::{Assertion, Keyword, Parser};
use super::shape::{Gap, Kind, Names, Rule, Shape, Term, Terms, Text};
use super::{Rigor, unusable};
use crate::Error;
use crate::syntax::{Alphabet, Speller};

/// How deep combinations may nest.
const MAX_DEPTH: usize = 64;
/// How many levels of required parts are searched for one that no value meets.
const MAX_LOOKAHEAD: usize = 6;
/// The work that one schema may take, counted in shapes and properties.
const MAX_STEPS: usize = 4_000_000;
/// How many shapes a condition or a negation may lead to. Each is followed at every token.
pub const MAX_CASES: usize = 64;

pub type Shapes<'a> = Vec<Shape<'a>>;

pub struct Solver<'d, 'a> {
    pub parser: Parser<'d, 'a>,
    is_draft_4: bool,
    solved: HashMap<Terms<'a>, Rc<[Shape<'a>]>>,
    /// The answers of [`Solver::is_unsatisfiable`], by the depth at which they were asked.
    unsatisfiable: HashMap<(Terms<'a>, usize), bool>,
    /// The conditions on values that are being solved, from the outside in.
    solving: Vec<Terms<'a>>,
    /// The schemas that are being applied to the innermost of those values.
    applying: Terms<'a>,
    steps: usize,
}

impl<'d, 'a> Solver<'d, 'a> {
    pub fn new(document: &'d Document<'a>, rigor: Rigor) -> Self {
        Self {
            parser: Parser::new(document, rigor),
            is_draft_4: document.is_draft_4(),
            solved: HashMap::default(),
            unsatisfiable: HashMap::default(),
            solving: Vec::new(),
            applying: Vec::new(),
            steps: 0,
        }
    }

    /// `terms` without repeats, bare references and schemas that allow everything, so that equal conditions are found again.
    pub fn simplified(&mut self, terms: &[Term<'a>]) -> Terms<'a> {
        let mut simple = Vec::new();
        for mut term in terms.iter().copied() {
            if !term.is_constant {
                for _ in 0..MAX_DEPTH {
                    let keywords = self.parser.keywords(term.value);
                    let [Keyword { assertion: Assertion::AllOf([target]), .. }] = *keywords else { break };
                    term.value = target;
                }
                if !term.is_negated && *term.value != false && self.parser.keywords(term.value).is_empty() {
                    continue;
                }
            }
            if !simple.contains(&term) {
                simple.push(term);
            }
        }
        simple
    }

    /// The shapes of the values that meet all of `terms`.
    pub fn solve(&mut self, terms: &[Term<'a>]) -> Result<Rc<[Shape<'a>]>, Error> {
        let terms = self.simplified(terms);
        if let Some(shapes) = self.solved.get(&terms) {
            return Ok(shapes.clone());
        }
        let outer = take(&mut self.applying);
        self.solving.push(terms.clone());
        let (negated, positive): (Terms, Terms) = terms.iter().partition(|term| term.is_negated);
        let shapes =
            positive.into_iter().chain(negated).try_fold(Shape::all(), |shapes, term| self.apply(shapes, term));
        self.solving.pop();
        self.applying = outer;
        Ok(self.solved.entry(terms).or_insert(shapes?.into()).clone())
    }

    fn spend(&mut self, steps: usize) -> Result<(), Error> {
        self.steps += steps;
        if self.steps > MAX_STEPS || self.applying.len() > MAX_DEPTH {
            return Err(unusable(format!("its combinations nest past the limit of {MAX_DEPTH}, or multiply too far")));
        }
        Ok(())
    }

    /// Narrows `shapes` to the values that meet `term`.
    pub fn apply(&mut self, shapes: Shapes<'a>, term: Term<'a>) -> Result<Shapes<'a>, Error> {
        let size = |shape: &Shape| if let Kind::Object(object) = &shape.kind { 1 + object.properties.len() } else { 1 };
        self.spend(shapes.iter().map(size).sum())?;
        if let (false, &Value::Bool(allows)) = (term.is_constant, term.value) {
            return Ok(if allows == term.is_negated { Vec::new() } else { shapes });
        }
        if self.applying.contains(&term) {
            let gap = Gap { schema: term.value, keyword: "$ref", cause: "leads back to where it stands".into() };
            return Ok(shapes.into_iter().map(|shape| shape.with_gap(&gap)).collect());
        }
        self.applying.push(term);
        let mut narrowed = Vec::new();
        for shape in shapes {
            narrowed.extend(match (term.is_constant, term.is_negated) {
                (true, false) => among(shape, std::slice::from_ref(term.value)),
                (true, true) => unreachable!("constants are negated where they are listed"),
                (false, false) => self.satisfy(shape, term.value)?,
                (false, true) => self.violate(shape, term.value)?,
            });
        }
        self.applying.pop();
        Ok(narrowed)
    }

    /// The values of `shape` that are valid under `schema`.
    pub fn satisfy(&mut self, shape: Shape<'a>, schema: &'a Value) -> Result<Shapes<'a>, Error> {
        let evaluated = if let Kind::Object(object) = &shape.kind { object.evaluated.len() } else { 0 };
        let type_name = shape.type_name();
        let mut shapes = vec![shape];
        for keyword in self.parser.keywords(schema).iter() {
            if shapes.is_empty() || keyword.applies_to.is_some_and(|name| name != type_name) {
                continue;
            }
            shapes = self.assert(shapes, keyword, evaluated)?;
        }
        Ok(shapes)
    }

    /// Narrows shapes of one type by a keyword of a schema, before which `evaluated` sets of names had been looked at.
    fn assert(&mut self, shapes: Shapes<'a>, keyword: &Keyword<'a>, evaluated: usize) -> Result<Shapes<'a>, Error> {
        let mut cases = Vec::new();
        match keyword.assertion {
            Assertion::Among(values) => return Ok(shapes.into_iter().flat_map(|shape| among(shape, values)).collect()),
            Assertion::AllOf(schemas) => {
                return schemas.iter().try_fold(shapes, |shapes, schema| self.apply(shapes, Term::schema(schema)));
            }
            Assertion::AnyOf(schemas) => {
                for schema in schemas {
                    cases.extend(self.apply(shapes.clone(), Term::schema(schema))?);
                }
                return self.pruned(cases);
            }
            Assertion::OneOf(schemas) => {
                for index in 0..schemas.len() {
                    cases.extend(self.only(shapes.clone(), schemas, index, &keyword.gap)?);
                }
                return self.pruned(cases);
            }
            Assertion::Not(schema) => cases = self.apply(shapes.clone(), Term::schema(schema).negated())?,
            Assertion::If { condition, then, otherwise } => {
                cases = self.branch(shapes.clone(), condition, Term::schema(then), Term::schema(otherwise))?;
            }
            Assertion::Dependent { name, ref required, schema } => {
                for shape in &shapes {
                    cases.push(without(shape.clone(), name));
                    let present = vec![requiring(requiring(shape.clone(), &[name]), required)];
                    cases.extend(match schema {
                        Some(schema) => self.apply(present, Term::schema(schema))?,
                        None => present,
                    });
                }
            }
            _ => return Ok(shapes.into_iter().filter_map(|shape| self.narrow(shape, keyword, evaluated)).collect()),
        }
        let cases = self.pruned(cases)?;
        if cases.len() > MAX_CASES.max(shapes.len()) {
            return Ok(shapes.into_iter().map(|shape| shape.with_gap(&keyword.gap)).collect());
        }
        Ok(cases)
    }

    /// The values that meet `condition` and `then`, and those that fail it and meet `otherwise`.
    pub fn branch(
        &mut self,
        shapes: Shapes<'a>,
        condition: &'a Value,
        then: Term<'a>,
        otherwise: Term<'a>,
    ) -> Result<Shapes<'a>, Error> {
        let meeting = self.apply(shapes.clone(), Term::schema(condition))?;
        let failing = self.apply(shapes, Term::schema(condition).negated())?;
        Ok([self.apply(meeting, then)?, self.apply(failing, otherwise)?].concat())
    }

    /// The values that are valid under the schema at `index` of a `oneOf`, and under no other.
    fn only(
        &mut self,
        shapes: Shapes<'a>,
        schemas: &'a [Value],
        index: usize,
        gap: &Gap<'a>,
    ) -> Result<Shapes<'a>, Error> {
        let chosen = self.apply(shapes, Term::schema(&schemas[index]))?;
        let chosen = self.pruned(chosen)?;
        let mut cases = chosen.clone();
        for other in schemas[..index].iter().chain(&schemas[index + 1..]) {
            cases = self.apply(cases, Term::schema(other).negated())?;
            if cases.len() > (MAX_CASES / 4).max(chosen.len()) {
                return Ok(chosen.into_iter().map(|shape| shape.with_gap(gap)).collect());
            }
        }
        if chosen.iter().all(|shape| shape.gap.is_none()) {
            // Whichever keyword could not be negated, it is the overlap that the schema's author can mend.
            let cause = "has choices that may overlap, which cannot be enforced. Use \"anyOf\"".into();
            let overlap = Gap { cause, ..gap.clone() };
            cases.iter_mut().filter_map(|shape| shape.gap.as_mut()).for_each(|gap| *gap = overlap.clone());
        }
        Ok(cases)
    }

    /// Narrows a shape by a keyword that leaves no choice.
    fn narrow(&self, mut shape: Shape<'a>, keyword: &Keyword<'a>, evaluated: usize) -> Option<Shape<'a>> {
        let type_name = shape.type_name();
        match (&keyword.assertion, &mut shape.kind) {
            (Assertion::Types(names), _) if names.contains(&type_name) => {}
            (Assertion::Types(names), Kind::Number(number)) if names.contains(&"integer") => {
                number.is_integer = true;
                number.is_plain |= self.is_draft_4;
            }
            (Assertion::Types(_), _) => return None,
            (Assertion::Lower(bound), Kind::Number(number)) => number.at_least(&bound.inside),
            (Assertion::Upper(bound), Kind::Number(number)) => number.at_most(&bound.inside),
            (Assertion::MultipleOf(step), Kind::Number(number)) if number.steps.contains(step) => {}
            (Assertion::MultipleOf(step), Kind::Number(number)) if number.has_room_for_step() => {
                number.steps.push(step.clone());
            }
            (&Assertion::MinCount(min), Kind::Object(object)) => object.at_least(min, keyword.gap.schema),
            (&Assertion::MinCount(min), _) => shape.count()?.at_least(min),
            (&Assertion::MaxCount(max), _) => shape.count()?.at_most(max),
            (Assertion::Pattern(matching), Kind::String(text)) => text.patterns.push(matching.clone()),
            (Assertion::PrefixItems(schemas), Kind::Array(array)) => {
                schemas.iter().enumerate().for_each(|(index, schema)| array.item(index).push(Term::schema(schema)));
            }
            (&Assertion::Items { start, schema }, Kind::Array(array)) => {
                array.restrict_from(start, Term::schema(schema))
            }
            (Assertion::UniqueItems, Kind::Array(array)) if array.count.max.is_some_and(|max| max < 2) => {}
            (Assertion::Required(names), _) => return Some(requiring(shape, names)),
            (Assertion::Properties(listed), Kind::Object(object)) => {
                listed.as_object()?.iter().for_each(|(name, schema)| object.list(name, Term::schema(schema)));
                object.evaluated.push(Names::Listed(Term::constant(listed)));
            }
            (Assertion::PropertyRule(rule), Kind::Object(object)) => {
                object.evaluated.extend(if rule.is_for_others { vec![Names::All] } else { rule.names.clone() });
                object.add_rule(rule.clone());
            }
            // A keyword that was left out may have evaluated more.
            (Assertion::UnevaluatedProperties(_), _) if shape.gap.is_some() => {}
            (Assertion::UnevaluatedProperties(schema), Kind::Object(object)) => {
                let names = object.evaluated[evaluated..].to_vec();
                object.add_rule(Rule { names, is_for_others: true, term: Term::schema(schema) });
                object.evaluated.push(Names::All);
            }
            (Assertion::PropertyNames(schema), Kind::Object(object)) => object.names.push(Term::schema(schema)),
            _ => return Some(shape.with_gap(&keyword.gap)),
        }
        Some(shape)
    }

    /// `shapes` without repeats, and without those that are seen to be empty.
    pub fn pruned(&mut self, shapes: Shapes<'a>) -> Result<Shapes<'a>, Error> {
        let mut kept: Shapes = Vec::new();
        for shape in shapes {
            self.spend(1 + kept.len() / 16)?;
            match kept.iter_mut().find(|other| other.kind == shape.kind) {
                Some(same) if shape.gap.is_none() => same.gap = None,
                Some(_) => {}
                None if self.is_empty(&shape)? => {}
                None => kept.push(shape),
            }
        }
        Ok(kept)
    }

    /// Whether a short search shows that `shape` holds no value.
    pub fn is_empty(&mut self, shape: &Shape<'a>) -> Result<bool, Error> {
        let (count, parts): (_, Vec<_>) = match &shape.kind {
            Kind::Null | Kind::Boolean(_) => return Ok(false),
            Kind::Number(number) => return Ok(number.upper.is_some() && number.lower > number.upper),
            Kind::String(text) => return Ok(is_text_empty(text) == Some(true)),
            Kind::Array(array) => {
                (array.count, array.prefix.iter().chain([&array.rest]).take(array.count.min as usize).collect())
            }
            Kind::Object(object) => {
                let required = object.properties.values().filter(|property| property.is_required);
                let parts: Vec<_> = required.map(|property| &property.terms).collect();
                let mut count = object.count;
                count.at_least(parts.len() as u32);
                (count, parts)
            }
        };
        for terms in parts {
            if self.is_unsatisfiable(terms)? {
                return Ok(true);
            }
        }
        Ok(count.is_empty())
    }

    /// Whether a short search shows that no value meets all of `terms`.
    pub fn is_unsatisfiable(&mut self, terms: &[Term<'a>]) -> Result<bool, Error> {
        let terms = self.simplified(terms);
        if terms.iter().any(|term| terms.contains(&term.negated())) {
            return Ok(true);
        } else if self.solving.len() > MAX_LOOKAHEAD || self.solving.contains(&terms) {
            return Ok(false);
        }
        let question = (terms.clone(), self.solving.len());
        if let Some(&answer) = self.unsatisfiable.get(&question) {
            return Ok(answer);
        }
        let shapes = self.solve(&terms)?;
        self.spend(shapes.len())?;
        self.solving.push(terms);
        let mut is_empty = true;
        for shape in shapes.iter() {
            is_empty = is_empty && self.is_empty(shape)?;
        }
        self.solving.pop();
        self.unsatisfiable.insert(question, is_empty);
        Ok(is_empty)
    }
}

/// Whether `text` holds no string, unless its patterns are too complex to tell.
pub fn is_text_empty(text: &Text) -> Option<bool> {
    match &text.among {
        Some(among) => Some(!among.iter().any(|choice| text.admits(choice))),
        None if text.count.is_empty() || text.patterns.is_empty() && text.except.is_empty() => {
            Some(text.count.is_empty())
        }
        None => Some(Speller::automaton(|speller| speller.text(Alphabet::Raw, text))?.always_empty()),
    }
}

/// The objects of `shape` that have each of `names`.
pub fn requiring<'a>(mut shape: Shape<'a>, names: &[&'a str]) -> Shape<'a> {
    if let Kind::Object(object) = &mut shape.kind {
        names.iter().for_each(|name| object.property(name).is_required = true);
    }
    shape
}

/// The objects of `shape` that lack `name`.
pub fn without<'a>(mut shape: Shape<'a>, name: &'a str) -> Shape<'a> {
    if let Kind::Object(object) = &mut shape.kind {
        object.property(name).terms.push(Term::NEVER);
    }
    shape
}

/// The values of `shape` that are equal to one of `values`.
pub fn among<'a>(mut shape: Shape<'a>, values: &'a [Value]) -> Shapes<'a> {
    if let Kind::String(text) = &mut shape.kind {
        let strings = values.iter().filter_map(Value::as_str);
        let among: Vec<_> =
            strings.filter(|string| text.among.as_ref().is_none_or(|own| own.contains(string))).collect();
        let is_empty = among.is_empty();
        text.among = Some(among);
        return if is_empty { Vec::new() } else { vec![shape] };
    }
    values.iter().filter_map(|value| equal_to(&shape, value)).collect()
}

fn equal_to<'a>(shape: &Shape<'a>, value: &'a Value) -> Option<Shape<'a>> {
    let kind = match (&shape.kind, value) {
        (Kind::Null, Value::Null) => Kind::Null,
        (Kind::Boolean(own), Value::Bool(value)) if own == value => Kind::Boolean(*own),
        (Kind::Number(number), Value::Number(value)) => {
            let mut number = number.clone();
            number.at_least(&Decimal::new(value));
            number.at_most(&Decimal::new(value));
            // A client that lists an integer expects to read one.
            number.is_integer |= !value.is_f64();
            number.is_plain |= !value.is_f64();
            if number.lower > number.upper {
                return None;
            }
            Kind::Number(number)
        }
        (Kind::Array(array), Value::Array(items)) => {
            let mut array = array.clone();
            items.iter().enumerate().for_each(|(index, item)| array.item(index).push(Term::constant(item)));
            array.count.at_least(items.len() as u32);
            array.count.at_most(items.len() as u32);
            Kind::Array(array)
        }
        (Kind::Object(object), Value::Object(entries)) => {
            let mut object = object.clone();
            for (name, entry) in entries {
                object.list(name, Term::constant(entry));
                object.property(name).is_required = true;
            }
            let names = vec![Names::Listed(Term::constant(value))];
            object.add_rule(Rule { names, is_for_others: true, term: Term::NEVER });
            Kind::Object(object)
        }
        _ => return None,
    };
    Some(Shape { kind, gap: shape.gap.clone() })
}
