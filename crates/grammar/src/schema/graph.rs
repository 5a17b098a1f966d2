//! The values that a schema allows, as a graph from which every dead end has been cut.

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use serde_json::Value;

use super::document::Document;
use super::keywords::UNENFORCEABLE;
use super::shape::{self, Count, Gap, Kind, Matching, Names, Number, Shape, Term, Terms, Text};
use super::solver::{Solver, is_text_empty};
use super::{Rigor, unsatisfiable, unusable};
use crate::Error;
use crate::syntax::has_spelling;

const MAX_NODES: usize = 20_000;
/// Into how many classes an object's patterns may divide the names that it does not list.
const MAX_CLASSES: usize = 64;

/// An index into [`Graph::nodes`].
pub type NodeId = usize;

pub struct Graph<'a> {
    /// The first is the whole value. Each that can be reached from it holds at least one value.
    pub nodes: Vec<Node<'a>>,
    /// The first keyword that is not enforced.
    pub gap: Option<Error>,
}

/// A set of values: the union of its choices.
pub struct Node<'a> {
    pub choices: Vec<Choice<'a>>,
}

pub struct Choice<'a> {
    pub values: Values<'a>,
    gap: Option<Gap<'a>>,
}

pub enum Values<'a> {
    Null,
    Boolean(bool),
    Number(Number),
    String(Text<'a>),
    Array(Array),
    Object(Object<'a>),
}

pub struct Array {
    pub count: Count,
    /// No longer than the largest count.
    pub prefix: Vec<NodeId>,
    /// Every later item, if there can be any.
    pub rest: Option<NodeId>,
}

pub struct Object<'a> {
    pub count: Count,
    /// In the schema's order.
    pub members: Vec<Member<'a>>,
    /// The properties that the schema does not name.
    pub extras: Vec<Extra<'a>>,
}

pub struct Member<'a> {
    pub name: &'a str,
    pub node: NodeId,
    pub is_required: bool,
}

pub struct Extra<'a> {
    pub names: Text<'a>,
    pub node: NodeId,
}

impl<'a> Graph<'a> {
    /// The values that are valid under all of `schemas`.
    pub fn new(document: &Document<'a>, schemas: &[&'a Value], rigor: Rigor) -> Result<Self, Error> {
        let mut builder = Builder { solver: Solver::new(document, rigor), conditions: IndexSet::default() };
        builder.node(&Vec::from_iter(schemas.iter().copied().map(Term::schema)));
        let mut nodes = Vec::new();
        while let Some(terms) = builder.conditions.get_index(nodes.len()).cloned() {
            if nodes.len() == MAX_NODES {
                return Err(unusable(format!("it has over the limit of {MAX_NODES} parts")));
            }
            let mut choices = Vec::new();
            for shape in builder.solver.solve(&terms)?.iter() {
                choices.extend(builder.choice(shape.clone())?);
            }
            nodes.push(Node { choices });
        }

        let is_inhabited = inhabited(&nodes);
        if !is_inhabited[0] {
            return Err(unsatisfiable());
        }
        for node in &mut nodes {
            node.choices.retain(|choice| choice.values.is_inhabited(&is_inhabited));
            node.choices.iter_mut().for_each(|choice| choice.values.cut_dead_ends(&is_inhabited));
        }
        let gap = first_gap(&nodes).map(|Gap { schema, keyword, cause }| Error::Keyword {
            keyword: keyword.into(),
            path: document.path(schema),
            cause: cause.to_string(),
        });
        match gap {
            Some(gap) if rigor == Rigor::Strict => Err(gap),
            gap => Ok(Self { nodes, gap }),
        }
    }
}

struct Builder<'d, 'a> {
    solver: Solver<'d, 'a>,
    /// What each node's values meet.
    conditions: IndexSet<Terms<'a>, RandomState>,
}

impl<'a> Builder<'_, 'a> {
    fn node(&mut self, terms: &[Term<'a>]) -> NodeId {
        self.conditions.insert_full(self.solver.simplified(terms)).0
    }

    /// The values of `shape`, unless it is a scalar's and has none.
    fn choice(&mut self, Shape { kind, mut gap }: Shape<'a>) -> Result<Option<Choice<'a>>, Error> {
        let values = match kind {
            Kind::Null => Some(Values::Null),
            Kind::Boolean(value) => Some(Values::Boolean(value)),
            Kind::Number(number) => has_spelling(&number).then_some(Values::Number(number)),
            Kind::String(text) => settled(text, &mut gap).map(Values::String),
            Kind::Array(shape::Array { count, prefix, rest }) => {
                let prefix = prefix.iter().map(|terms| self.node(terms)).collect();
                Some(Values::Array(Array { count, prefix, rest: Some(self.node(&rest)) }))
            }
            Kind::Object(object) => self.object(&object, &mut gap)?.map(Values::Object),
        };
        Ok(values.map(|values| Choice { values, gap }))
    }

    fn object(&mut self, object: &shape::Object<'a>, gap: &mut Option<Gap<'a>>) -> Result<Option<Object<'a>>, Error> {
        let mut allowed_names = Vec::new();
        for shape in self.solver.solve(&object.names)?.iter() {
            if let Kind::String(text) = &shape.kind {
                allowed_names.push(text.clone());
                *gap = gap.take().or_else(|| shape.gap.clone());
            }
        }

        let mut properties: Vec<_> = object.properties.iter().collect();
        properties.sort_by_key(|(_, property)| !property.is_listed);
        let mut members = Vec::new();
        for (&name, property) in properties {
            if allowed_names.iter().any(|names| names.contains(name)) {
                members.push(Member { name, node: self.node(&property.terms), is_required: property.is_required });
            } else if property.is_required {
                return Ok(None);
            }
        }

        let mut extras = Vec::new();
        for mut names in allowed_names {
            names.except.extend(object.properties.keys());
            for (names, terms) in classes(names, object, gap) {
                if !self.solver.is_unsatisfiable(&terms)?
                    && let Some(names) = settled(names, gap)
                {
                    extras.push(Extra { names, node: self.node(&terms) });
                }
            }
        }
        let required = members.iter().filter(|member| member.is_required).count() as u32;
        if let Some(origin) = object.min_origin
            && !extras.is_empty()
            && object.count.min > required + 1
        {
            let cause = "cannot be enforced beyond one more than the required properties, since names could repeat";
            gap.get_or_insert(Gap { schema: origin.value, keyword: "minProperties", cause: cause.into() });
        }
        Ok(Some(Object { count: object.count, members, extras }))
    }
}

/// Divides the `names` that an object does not list by the patterns that they match, and gives the conditions on each class.
fn classes<'a>(names: Text<'a>, object: &shape::Object<'a>, gap: &mut Option<Gap<'a>>) -> Vec<(Text<'a>, Terms<'a>)> {
    let mut classes = vec![names.clone()];
    for set in object.rules.iter().flat_map(|rule| &rule.names) {
        let Names::Matching(matching) = set else { continue };
        let mut divided = Vec::new();
        for class in classes {
            if class.patterns.iter().any(|own| own.pattern == matching.pattern) {
                divided.push(class);
                continue;
            }
            for is_negated in [false, true] {
                let mut class = class.clone();
                class.patterns.push(Matching { is_negated, ..matching.clone() });
                divided.extend((is_text_empty(&class) != Some(true)).then_some(class));
            }
        }
        if divided.len() > MAX_CLASSES {
            gap.get_or_insert(Gap {
                schema: matching.origin.value,
                keyword: "patternProperties",
                cause: UNENFORCEABLE.into(),
            });
            return vec![(names, Vec::new())];
        }
        classes = divided;
    }
    let conditions = |class: &Text<'a>| {
        let is_in = |set: &Names<'a>| match set {
            Names::All => true,
            Names::Listed(_) => false,
            Names::Matching(matching) => {
                class.patterns.iter().any(|own| own.pattern == matching.pattern && !own.is_negated)
            }
        };
        let rules = object.rules.iter().filter(|rule| rule.names.iter().any(is_in) != rule.is_for_others);
        rules.map(|rule| rule.term).collect()
    };
    classes.into_iter().map(|class| (conditions(&class), class)).map(|(terms, class)| (class, terms)).collect()
}

/// `text`, unless it holds no string. A list of strings takes the place of all other conditions.
fn settled<'a>(mut text: Text<'a>, gap: &mut Option<Gap<'a>>) -> Option<Text<'a>> {
    match is_text_empty(&text) {
        Some(true) => return None,
        Some(false) => {}
        None => {
            let cause = "is too complex to be enforced together with the other keywords for that string".into();
            gap.get_or_insert(Gap { schema: text.patterns.first()?.origin.value, keyword: "pattern", cause });
            text.patterns.clear();
        }
    }
    if let Some(mut among) = text.among.take() {
        among.retain(|choice| text.admits(choice));
        text = Text { among: Some(among), ..Text::default() };
    }
    Some(text)
}

/// Which nodes hold a value of finite size.
fn inhabited(nodes: &[Node]) -> Vec<bool> {
    let mut is_inhabited = vec![false; nodes.len()];
    loop {
        let mut has_grown = false;
        // Parts mostly come after their wholes.
        for (index, node) in nodes.iter().enumerate().rev() {
            if !is_inhabited[index] && node.choices.iter().any(|choice| choice.values.is_inhabited(&is_inhabited)) {
                is_inhabited[index] = true;
                has_grown = true;
            }
        }
        if !has_grown {
            return is_inhabited;
        }
    }
}

impl Values<'_> {
    fn is_inhabited(&self, is_inhabited: &[bool]) -> bool {
        match self {
            Self::Array(Array { count, prefix, rest }) => {
                !count.is_empty() && prefix.iter().chain(rest).take(count.min as usize).all(|&node| is_inhabited[node])
            }
            Self::Object(Object { count, members, extras }) => {
                let required = || members.iter().filter(|member| member.is_required);
                let available = members.iter().filter(|member| is_inhabited[member.node]).count();
                let fewest = count.min.max(required().count() as u32);
                required().all(|member| is_inhabited[member.node])
                    && count.contains(fewest)
                    && (fewest as usize <= available || extras.iter().any(|extra| is_inhabited[extra.node]))
            }
            _ => true,
        }
    }

    /// Takes out the parts that cannot be written.
    fn cut_dead_ends(&mut self, is_inhabited: &[bool]) {
        match self {
            Self::Array(Array { count, prefix, rest }) => {
                if let Some(dead) = prefix.iter().chain(&*rest).position(|&node| !is_inhabited[node]) {
                    count.at_most(dead as u32);
                }
                if let Some(max) = count.max.filter(|&max| max as usize <= prefix.len()) {
                    prefix.truncate(max as usize);
                    *rest = None;
                }
            }
            Self::Object(Object { count, members, extras }) => {
                let has_room = count.max != Some(members.iter().filter(|member| member.is_required).count() as u32);
                members.retain(|member| member.is_required || has_room && is_inhabited[member.node]);
                extras.retain(|extra| has_room && is_inhabited[extra.node]);
            }
            _ => {}
        }
    }

    fn parts(&self) -> Vec<NodeId> {
        match self {
            Self::Array(array) => array.prefix.iter().chain(&array.rest).copied().collect(),
            Self::Object(Object { members, extras, .. }) => {
                members.iter().map(|member| member.node).chain(extras.iter().map(|extra| extra.node)).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// The gap nearest to the root among the nodes that can be reached.
fn first_gap<'a>(nodes: &[Node<'a>]) -> Option<Gap<'a>> {
    let mut reached = IndexSet::<NodeId, RandomState>::from_iter([0]);
    let mut next = 0;
    while let Some(&node) = reached.get_index(next) {
        for choice in &nodes[node].choices {
            if choice.gap.is_some() {
                return choice.gap.clone();
            }
            reached.extend(choice.values.parts());
        }
        next += 1;
    }
    None
}
