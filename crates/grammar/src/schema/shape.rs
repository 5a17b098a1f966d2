//! Sets of JSON values of one type, with no combinations left at their surface.

use std::hash::{Hash, Hasher};
use std::ptr;
use std::rc::Rc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde_json::Value;

use super::decimal::Decimal;
use super::pattern::Pattern;

/// One condition on a value. Terms are told apart by their place in the document.
#[derive(Clone, Copy)]
pub struct Term<'a> {
    pub value: &'a Value,
    /// Whether `value` is a constant to be equal to. Otherwise it is a schema to be valid under.
    pub is_constant: bool,
    pub is_negated: bool,
}

/// Conditions that must all hold.
pub type Terms<'a> = Vec<Term<'a>>;

static FALSE: Value = Value::Bool(false);

impl<'a> Term<'a> {
    /// No value meets it.
    pub const NEVER: Self = Self::schema(&FALSE);

    pub const fn schema(value: &'a Value) -> Self {
        Self { value, is_constant: false, is_negated: false }
    }

    pub fn constant(value: &'a Value) -> Self {
        Self { value, is_constant: true, is_negated: false }
    }

    pub fn negated(self) -> Self {
        Self { is_negated: !self.is_negated, ..self }
    }

    fn identity(&self) -> (*const Value, bool, bool) {
        (ptr::from_ref(self.value), self.is_constant, self.is_negated)
    }
}

impl PartialEq for Term<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Term<'_> {}

impl Hash for Term<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// A keyword that is not enforced.
#[derive(Clone)]
pub struct Gap<'a> {
    pub schema: &'a Value,
    pub keyword: &'a str,
    pub cause: Rc<str>,
}

#[derive(Clone)]
pub struct Shape<'a> {
    pub kind: Kind<'a>,
    /// If there is one, the shape may hold values that are not valid. It never lacks one that is.
    pub gap: Option<Gap<'a>>,
}

#[derive(Clone, PartialEq)]
pub enum Kind<'a> {
    Null,
    Boolean(bool),
    Number(Number),
    String(Text<'a>),
    Array(Array<'a>),
    Object(Object<'a>),
}

impl<'a> Shape<'a> {
    /// Shapes that together hold every value.
    pub fn all() -> Vec<Self> {
        let kinds = [
            Kind::Null,
            Kind::Boolean(true),
            Kind::Boolean(false),
            Kind::Number(Number::default()),
            Kind::String(Text::default()),
            Kind::Array(Array::default()),
            Kind::Object(Object::default()),
        ];
        kinds.into_iter().map(|kind| Self { kind, gap: None }).collect()
    }

    /// JSON Schema's name for its type. Integers are numbers here.
    pub fn type_name(&self) -> &'static str {
        match self.kind {
            Kind::Null => "null",
            Kind::Boolean(_) => "boolean",
            Kind::Number(_) => "number",
            Kind::String(_) => "string",
            Kind::Array(_) => "array",
            Kind::Object(_) => "object",
        }
    }

    /// The bounds on a string's characters, an array's items or an object's properties.
    pub fn count(&mut self) -> Option<&mut Count> {
        match &mut self.kind {
            Kind::String(Text { count, .. })
            | Kind::Array(Array { count, .. })
            | Kind::Object(Object { count, .. }) => Some(count),
            _ => None,
        }
    }

    pub fn with_gap(self, gap: &Gap<'a>) -> Self {
        Self { gap: self.gap.or_else(|| Some(gap.clone())), ..self }
    }
}

/// Inclusive bounds on how many parts a value has.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Count {
    pub min: u32,
    pub max: Option<u32>,
}

impl Count {
    pub fn at_least(&mut self, min: u32) {
        self.min = self.min.max(min);
    }

    pub fn at_most(&mut self, max: u32) {
        self.max = Some(self.max.map_or(max, |own| own.min(max)));
    }

    pub fn contains(&self, count: u32) -> bool {
        count >= self.min && self.max.is_none_or(|max| count <= max)
    }

    pub fn is_empty(&self) -> bool {
        !self.contains(self.min)
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Number {
    /// Both bounds are inclusive.
    pub lower: Option<Decimal>,
    pub upper: Option<Decimal>,
    pub is_integer: bool,
    /// Whether it is written with no exponent.
    pub is_plain: bool,
    /// The number is a multiple of each of these.
    pub steps: Vec<Decimal>,
    /// The number is a multiple of none of these.
    pub excluded_steps: Vec<Decimal>,
}

impl Number {
    pub fn has_steps(&self) -> bool {
        !self.steps.is_empty() || !self.excluded_steps.is_empty()
    }

    /// Each step multiplies the states of the number's automaton, so only three are enforced.
    pub fn has_room_for_step(&self) -> bool {
        self.steps.len() + self.excluded_steps.len() < 3
    }

    pub fn at_least(&mut self, lower: &Decimal) {
        self.lower = self.lower.take().max(Some(lower.clone()));
    }

    pub fn at_most(&mut self, upper: &Decimal) {
        self.upper = Some(self.upper.take().map_or_else(|| upper.clone(), |own| own.min(upper.clone())));
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Text<'a> {
    pub count: Count,
    pub patterns: Vec<Matching<'a>>,
    /// If there is a list, the string is in it.
    pub among: Option<Vec<&'a str>>,
    pub except: Vec<&'a str>,
}

/// A pattern that a string matches, or does not.
#[derive(Clone, PartialEq)]
pub struct Matching<'a> {
    pub pattern: Rc<Pattern>,
    pub is_negated: bool,
    /// The schema that has the pattern.
    pub origin: Term<'a>,
}

impl Text<'_> {
    pub fn contains(&self, text: &str) -> bool {
        self.among.as_ref().is_none_or(|among| among.contains(&text)) && self.admits(text)
    }

    /// Whether `text` meets all but `among`.
    pub fn admits(&self, text: &str) -> bool {
        self.count.contains(text.chars().count() as u32)
            && !self.except.contains(&text)
            && self.patterns.iter().all(|matching| matching.pattern.is_match(text) != matching.is_negated)
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Array<'a> {
    pub count: Count,
    /// The conditions on each of the first items.
    pub prefix: Vec<Terms<'a>>,
    /// The conditions on every later item.
    pub rest: Terms<'a>,
}

impl<'a> Array<'a> {
    /// The conditions on the item at `index`.
    pub fn item(&mut self, index: usize) -> &mut Terms<'a> {
        if self.prefix.len() <= index {
            self.prefix.resize(index + 1, self.rest.clone());
        }
        &mut self.prefix[index]
    }

    /// Adds a condition on every item from `start` on.
    pub fn restrict_from(&mut self, start: usize, term: Term<'a>) {
        if let Some(last) = start.checked_sub(1) {
            self.item(last);
        }
        self.prefix[start..].iter_mut().chain([&mut self.rest]).for_each(|terms| terms.push(term));
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Object<'a> {
    pub count: Count,
    /// Each name that a keyword has mentioned, with every condition on it, those of `rules` included.
    pub properties: IndexMap<&'a str, Property<'a>, RandomState>,
    pub rules: Vec<Rule<'a>>,
    /// The schema that gave `count` its minimum.
    pub min_origin: Option<Term<'a>>,
    /// The conditions on each name.
    pub names: Terms<'a>,
    /// The names that each keyword so far has looked at, for `unevaluatedProperties`.
    pub evaluated: Vec<Names<'a>>,
}

#[derive(Clone, PartialEq)]
pub struct Property<'a> {
    pub terms: Terms<'a>,
    pub is_required: bool,
    /// Whether a `properties` keyword lists it, which gives it its place in the order.
    pub is_listed: bool,
}

/// A set of property names.
#[derive(Clone, PartialEq)]
pub enum Names<'a> {
    All,
    /// The keys of this term's value.
    Listed(Term<'a>),
    Matching(Matching<'a>),
}

impl Names<'_> {
    pub fn contains(&self, name: &str) -> bool {
        match self {
            Self::All => true,
            Self::Listed(listed) => listed.value.get(name).is_some(),
            Self::Matching(matching) => matching.pattern.is_match(name),
        }
    }
}

/// A condition on the properties whose names are in one of some sets, or in none of them.
#[derive(Clone, PartialEq)]
pub struct Rule<'a> {
    pub names: Vec<Names<'a>>,
    pub is_for_others: bool,
    pub term: Term<'a>,
}

impl Rule<'_> {
    pub fn applies_to(&self, name: &str) -> bool {
        self.names.iter().any(|names| names.contains(name)) != self.is_for_others
    }
}

impl<'a> Object<'a> {
    pub fn property(&mut self, name: &'a str) -> &mut Property<'a> {
        self.properties.entry(name).or_insert_with(|| {
            let terms = self.rules.iter().filter(|rule| rule.applies_to(name)).map(|rule| rule.term).collect();
            Property { terms, is_required: false, is_listed: false }
        })
    }

    /// Adds a condition on a property, which comes after those listed so far unless it is one of them.
    pub fn list(&mut self, name: &'a str, term: Term<'a>) {
        let property = self.property(name);
        property.terms.push(term);
        if !std::mem::replace(&mut property.is_listed, true) {
            let index = self.properties.get_index_of(name).expect("it was just added");
            self.properties.move_index(index, self.properties.len() - 1);
        }
    }

    pub fn at_least(&mut self, min: u32, origin: &'a Value) {
        if min > self.count.min {
            self.count.min = min;
            self.min_origin = Some(Term::schema(origin));
        }
    }

    pub fn add_rule(&mut self, rule: Rule<'a>) {
        for (name, property) in &mut self.properties {
            if rule.applies_to(name) {
                property.terms.push(rule.term);
            }
        }
        self.rules.push(rule);
    }
}
