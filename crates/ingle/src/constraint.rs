//! What a reply's text must match.

use ingle_text::Thinking;

use crate::Error;

/// The texts that a model may write. It is checked when it is made, suits any model, and is cheap to clone.
///
/// ```
/// # let _files = ingle_testkit::example_files(&["chat.gguf"]);
/// # let model = ingle::Model::load("chat.gguf")?;
/// let mut options = model.reply_options();
/// options.constraint = Some(ingle::Constraint::regex("yes|no")?);
/// let answer = model.chat().send("Is Paris in France?", &options)?.text()?;
/// assert!(answer == "yes" || answer == "no");
/// # Ok::<(), ingle::Error>(())
/// ```
#[derive(Clone)]
pub struct Constraint(pub(crate) ingle_grammar::Constraint);

impl Constraint {
    /// The texts that match the rule `root` of a GBNF grammar.
    pub fn gbnf(grammar: &str) -> Result<Self, Error> {
        ingle_grammar::Constraint::gbnf(grammar).map(Self).map_err(Error::new)
    }

    /// JSON that is valid under a JSON Schema. A keyword that cannot be enforced is an error.
    pub fn json_schema(schema: &str) -> Result<Self, Error> {
        ingle_grammar::Constraint::json_schema(schema).map(Self).map_err(Error::new)
    }

    /// JSON that meets all of a JSON Schema that can be enforced. The finished reply is checked against the rest, and
    /// ends with an error of [`ErrorKind::Constraint`](crate::ErrorKind::Constraint) that says what it breaks.
    pub fn relaxed_json_schema(schema: &str) -> Result<Self, Error> {
        ingle_grammar::Constraint::relaxed_json_schema(schema).map(Self).map_err(Error::new)
    }

    /// The texts that a regular expression matches from start to end.
    pub fn regex(pattern: &str) -> Result<Self, Error> {
        ingle_grammar::Constraint::regex(pattern).map(Self).map_err(Error::new)
    }

    /// Leaves the text free until one of `triggers` appears in it. The constraint applies from the trigger's start.
    pub fn lazy(self, triggers: Vec<String>) -> Self {
        Self(self.0.lazy(triggers))
    }
}

/// `answer` as it applies after `thinking`, which is closed when its budget is spent.
pub(crate) fn after_thinking(
    answer: Option<ingle_grammar::Constraint>,
    thinking: Option<Thinking>,
    budget: Option<usize>,
) -> Option<Constraint> {
    let answer = match answer {
        None if thinking.is_some() && budget.is_some() => ingle_grammar::Constraint::any_text(),
        answer => answer?,
    };
    Some(Constraint(answer.after(thinking).with_reasoning_budget(budget)))
}

/// Collects an answer, to check it against what its constraint did not enforce.
pub(crate) struct PendingCheck {
    constraint: ingle_grammar::Constraint,
    pub text: String,
}

impl PendingCheck {
    pub fn new(Constraint(constraint): &Constraint) -> Option<Self> {
        if !constraint.needs_check() {
            return None;
        }
        Some(Self { constraint: constraint.clone(), text: String::new() })
    }

    pub fn check(self) -> Result<(), Error> {
        self.constraint.check(&self.text).map_err(Error::new)
    }
}
