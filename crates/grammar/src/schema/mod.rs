//! Reads a JSON Schema into a [`Graph`] of the values that it allows, which [`syntax`](crate::syntax) spells as a grammar.
//!
//! [`document`] resolves references, and [`keywords`] parses each subschema. The [`solver`] multiplies their
//! combinations out into [`shape`]s. A keyword that no grammar can express leaves a *gap* in a shape: an error if the
//! schema is strict, and otherwise left to the [`check`] of the finished reply.

pub mod check;
pub mod decimal;
mod document;
mod formats;
pub mod graph;
mod keywords;
mod negation;
pub mod pattern;
pub mod shape;
mod solver;
mod tidy;

use serde_json::{Value, json};

use crate::syntax::{KeyOrder, Rules, Writer};
use crate::{Error, guidance, source};
use check::Checker;
use document::Document;
use graph::Graph;
use ingle_text::Notation;
use llguidance::earley::SymIdx;

const WHAT: &str = "schema";

/// How much of a schema a grammar enforces.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rigor {
    /// The whole schema. A gap is an error.
    Strict,
    /// All that can be enforced.
    Relaxed,
    /// All that can be enforced, with `oneOf` taken for `anyOf`, which is what the authors of tools mostly mean by it.
    Lenient,
    /// All but patterns, negations and conditions, which can make a grammar too large.
    Coarse,
}

/// The grammar of the JSON that a schema allows, with an object's keys in the schema's order.
pub fn compile_strict(text: &str) -> Result<guidance::Grammar, Error> {
    let schema = read(text)?;
    guidance::on_a_large_stack(WHAT, || compile(&schema, Rigor::Strict)).map(|(grammar, _)| grammar)
}

/// The grammar of all of a schema that can be enforced, and a checker for the rest if there is any.
pub fn compile_relaxed(text: &str) -> Result<(guidance::Grammar, Option<Checker>), Error> {
    let mut schema = read(text)?;
    tidy::fold_nullable(&mut schema);
    guidance::on_a_large_stack(WHAT, || {
        let (grammar, gap) = match compile(&schema, Rigor::Relaxed) {
            Err(error) if error != unsatisfiable() => compile(&schema, Rigor::Coarse)?,
            compiled => compiled?,
        };
        let checker = gap.map(|gap| Checker::new(&schema, &gap)).transpose()?;
        Ok((grammar, checker))
    })
}

/// The grammar, and the first keyword that it leaves out.
fn compile(schema: &Value, rigor: Rigor) -> Result<(guidance::Grammar, Option<Error>), Error> {
    let document = Document::new(schema);
    let graph = Graph::new(&document, &[schema], rigor)?;
    let mut rules = Rules::new();
    let value = Writer::new(&graph, &mut rules, Notation::Json, KeyOrder::Listed).document()?;
    rules.add(rules.start(), &[value]);
    Ok((guidance::Grammar::new(WHAT, rules.finish())?, graph.gap))
}

/// Adds the rules for a tool's arguments, in any order, and gives their symbol.
pub fn arguments(text: &str, rigor: Rigor, notation: Notation, rules: &mut Rules) -> Result<SymIdx, Error> {
    let is_blank = text.trim_start_matches('\u{FEFF}').trim().is_empty();
    let mut schema = if is_blank { json!({"properties": {}}) } else { read(text)? };
    if lists_all_arguments(&schema) {
        schema["additionalProperties"] = false.into();
    }
    if rigor != Rigor::Strict {
        tidy::fold_nullable(&mut schema);
    }
    let document = Document::new(&schema);
    let object = json!({"type": "object"});
    let graph = Graph::new(&document, &[&object, &schema], rigor)?;
    Writer::new(&graph, rules, notation, KeyOrder::Any).arguments()
}

/// A function takes only the arguments that it lists, unless its schema may name or allow others.
fn lists_all_arguments(schema: &Value) -> bool {
    const WIDENING: &str = "additionalProperties patternProperties unevaluatedProperties const enum $ref allOf anyOf \
        oneOf if dependencies dependentRequired dependentSchemas";
    let Some(listed) = schema["properties"].as_object() else { return false };
    let mut required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    WIDENING.split(' ').all(|keyword| schema.get(keyword).is_none()) && required.all(|name| listed.contains_key(name))
}

fn read(text: &str) -> Result<Value, Error> {
    let text = &source::clean(WHAT, text)?;
    let mut schema: Value = serde_json::from_str(text).map_err(|error| {
        let before: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
        let message = error.to_string();
        let cause = match message.rsplit_once(" at line ").map_or(&*message, |parts| parts.0) {
            "recursion limit exceeded" => "it nests deeper than the limit of 127".to_owned(),
            cause => format!("it is not JSON ({cause})"),
        };
        Error::at(WHAT, text, before + error.column().saturating_sub(1), cause)
    })?;
    if !schema.is_object() && !schema.is_boolean() {
        return Err(unusable("it must be an object, true or false"));
    }
    tidy::mend(&mut schema);
    Ok(schema)
}

fn unsatisfiable() -> Error {
    unusable("no value is valid under it")
}

pub fn unusable(cause: impl Into<String>) -> Error {
    Error::Unusable { what: WHAT, cause: cause.into() }
}
