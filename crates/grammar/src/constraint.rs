//! A constraint that has been read and checked, and belongs to no model.

use std::fmt;
use std::sync::Arc;

use ingle_text::{CallJudge, Thinking, TriggerScan, Triggers};

use crate::judge::Judge;
use crate::schema::check::Checker;
use crate::{Calls, Error, gbnf, guidance, regex, schema};

/// The texts that a model may write. It is cheap to clone.
#[derive(Clone)]
pub struct Constraint {
    /// A text must fit at least one.
    pub(crate) alternatives: Vec<Alternative>,
    pub(crate) thinking: Option<Thinking>,
    /// The most tokens of thinking.
    pub(crate) reasoning_budget: Option<usize>,
}

#[derive(Clone)]
pub(crate) struct Alternative {
    pub language: Language,
    /// If there are any, the text is free up to the first of them.
    pub triggers: Option<Arc<Triggers>>,
    /// Checks what the grammar leaves out of a schema.
    checker: Option<Arc<Checker>>,
    /// Whether it is of calls, which stand in place of the header that an answer may have.
    pub is_calls: bool,
}

#[derive(Clone)]
pub(crate) enum Language {
    Gbnf(Arc<gbnf::Program>),
    Guidance(Arc<guidance::Grammar>),
}

impl Alternative {
    fn new(language: Language) -> Self {
        Self { language, triggers: None, checker: None, is_calls: false }
    }

    fn guided(grammar: guidance::Grammar) -> Self {
        Self::new(Language::Guidance(Arc::new(grammar)))
    }
}

impl Constraint {
    /// The texts that match the rule `root` of a GBNF grammar.
    pub fn gbnf(grammar: &str) -> Result<Self, Error> {
        Ok(Self::of(Alternative::new(Language::Gbnf(Arc::new(gbnf::Program::compile(grammar)?)))))
    }

    /// JSON that is valid under a JSON Schema. A keyword that cannot be enforced is an error.
    pub fn json_schema(schema: &str) -> Result<Self, Error> {
        Ok(Self::of(Alternative::guided(schema::compile_strict(schema)?)))
    }

    /// JSON that meets all of a JSON Schema that can be enforced. [`Constraint::check`] looks at the rest.
    pub fn relaxed_json_schema(schema: &str) -> Result<Self, Error> {
        let (grammar, checker) = schema::compile_relaxed(schema)?;
        Ok(Self::of(Alternative { checker: checker.map(Arc::new), ..Alternative::guided(grammar) }))
    }

    /// The texts that a regular expression matches from start to end.
    pub fn regex(pattern: &str) -> Result<Self, Error> {
        Ok(Self::of(Alternative::guided(regex::compile(pattern)?)))
    }

    /// Every text, for a reply whose thinking alone is constrained.
    pub fn any_text() -> Self {
        let mut constraint = Self::gbnf(r#"root ::= """#).expect("the grammar is valid");
        constraint.alternatives[0].triggers = Some(Arc::new(Triggers::new(Vec::new())));
        constraint
    }

    /// Calls of tools, and nothing else.
    pub fn calls(calls: Calls) -> Result<Self, Error> {
        Ok(Self::of(Alternative { is_calls: true, ..Alternative::guided(calls.compile(false)?) }))
    }

    /// Any text, which may turn into calls of tools at one of their form's triggers.
    pub fn text_or_calls(calls: Calls) -> Result<Self, Error> {
        let names: Vec<_> = calls.tools.iter().map(|tool| tool.name.as_str()).collect();
        let triggers = Some(Arc::new(Triggers::of_calls(calls.form, &names, true)));
        Ok(Self::of(Alternative { triggers, is_calls: true, ..Alternative::guided(calls.compile(true)?) }))
    }

    /// Also allows the texts that `other` does.
    #[must_use]
    pub fn or(mut self, other: Self) -> Self {
        self.alternatives.extend(other.alternatives);
        self
    }

    /// Lets the model think freely first. The constraint then applies to what follows the closing tag, and the answer's
    /// header if there is one.
    #[must_use]
    pub fn after(self, thinking: Option<Thinking>) -> Self {
        Self { thinking, ..self }
    }

    /// Closes the thinking once it has taken this many tokens.
    #[must_use]
    pub fn with_reasoning_budget(self, reasoning_budget: Option<usize>) -> Self {
        Self { reasoning_budget, ..self }
    }

    /// Leaves the text free until one of `triggers` appears in it, or as a control token. The constraint then applies
    /// from the trigger's start. With no triggers it applies from the first token.
    #[must_use]
    pub fn lazy(mut self, triggers: Vec<String>) -> Self {
        let triggers = (!triggers.is_empty()).then(|| Arc::new(Triggers::new(triggers)));
        self.alternatives.iter_mut().for_each(|alternative| alternative.triggers.clone_from(&triggers));
        self
    }

    /// Whether a finished answer needs [`Constraint::check`].
    pub fn needs_check(&self) -> bool {
        self.alternatives.iter().any(|alternative| alternative.checker.is_some())
    }

    /// Says what a finished answer breaks of the part of a schema that was not enforced.
    pub fn check(&self, answer: &str) -> Result<(), Error> {
        for Alternative { checker, triggers, .. } in &self.alternatives {
            let start = triggers.as_ref().map_or(Some(0), |triggers| first_trigger(triggers, answer));
            if let (Some(checker), Some(start)) = (checker, start) {
                checker.check(&answer[start..])?;
            }
        }
        Ok(())
    }

    /// The judge that a parser of its calls needs, if it allows any calls.
    pub fn call_judge(&self) -> Option<Arc<dyn CallJudge>> {
        self.alternatives.iter().find_map(|alternative| match &alternative.language {
            Language::Guidance(grammar) if alternative.is_calls => Some(Arc::new(Judge(grammar.clone())) as _),
            _ => None,
        })
    }

    fn of(alternative: Alternative) -> Self {
        Self { alternatives: vec![alternative], thinking: None, reasoning_budget: None }
    }
}

/// The offset at which the first trigger in `text` begins.
fn first_trigger(triggers: &Triggers, text: &str) -> Option<usize> {
    let mut scan = TriggerScan::default();
    let last = text.bytes().position(|byte| triggers.push(&mut scan, byte))?;
    Some(last + 1 - scan.held.len())
}

impl fmt::Debug for Constraint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let triggers = self.alternatives.iter().filter_map(|alternative| alternative.triggers.as_ref());
        let triggers: Vec<_> = triggers.flat_map(|triggers| triggers.texts()).collect();
        formatter.debug_struct("Constraint").field("triggers", &triggers).finish_non_exhaustive()
    }
}
