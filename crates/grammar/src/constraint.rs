//! A constraint that has been read and checked, and belongs to no model.

use std::fmt;
use std::sync::Arc;

use crate::{Error, gbnf, guidance, regex, schema};

/// The texts that a model may write. It is cheap to clone.
#[derive(Clone)]
pub struct Constraint {
    pub(crate) language: Language,
    pub(crate) triggers: Vec<String>,
}

#[derive(Clone)]
pub(crate) enum Language {
    Gbnf(Arc<gbnf::Program>),
    Guidance(Arc<guidance::Grammar>),
}

impl Constraint {
    /// The texts that match the rule `root` of a GBNF grammar.
    pub fn gbnf(grammar: &str) -> Result<Self, Error> {
        Ok(Self::of(Language::Gbnf(Arc::new(gbnf::Program::compile(grammar)?))))
    }

    /// JSON that is valid under a JSON Schema. A keyword that cannot be enforced is an error.
    pub fn json_schema(schema: &str) -> Result<Self, Error> {
        Ok(Self::of(Language::Guidance(Arc::new(schema::compile(schema)?))))
    }

    /// The texts that a regular expression matches from start to end.
    pub fn regex(pattern: &str) -> Result<Self, Error> {
        Ok(Self::of(Language::Guidance(Arc::new(regex::compile(pattern)?))))
    }

    /// Leaves the text free until one of `triggers` appears in it, or as a control token. The constraint then applies
    /// from the trigger's start. With no triggers it applies from the first token.
    #[must_use]
    pub fn lazy(self, triggers: Vec<String>) -> Self {
        Self { triggers, ..self }
    }

    fn of(language: Language) -> Self {
        Self { language, triggers: Vec::new() }
    }
}

impl fmt::Debug for Constraint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Constraint").field("triggers", &self.triggers).finish_non_exhaustive()
    }
}
