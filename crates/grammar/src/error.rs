//! What can be wrong with a constraint, or go wrong under one.

/// Why a constraint was refused, or could not go on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A fault at one place in the text of a grammar, schema or regular expression.
    #[error("The {what} has an error at line {line}, column {column}: {cause}")]
    Syntax {
        /// The kind of text.
        what: &'static str,
        /// Counted from 1.
        line: usize,
        /// Counted from 1, in characters.
        column: usize,
        /// What is wrong there.
        cause: String,
    },
    /// A keyword of a schema that is malformed or cannot be enforced.
    #[error("The schema's keyword {keyword:?} at {path} {cause}")]
    Keyword {
        /// The keyword.
        keyword: String,
        /// A JSON pointer to the schema that holds it.
        path: String,
        /// What is wrong with it.
        cause: String,
    },
    /// A fault of the constraint as a whole, or a limit that it went past.
    #[error("The {what} cannot be used: {cause}")]
    Unusable {
        /// The kind of constraint.
        what: &'static str,
        /// What is wrong with it.
        cause: String,
    },
    /// A fault in the schema of a tool that is strict.
    #[error("The strict tool {name:?} is refused. {cause}")]
    Tool {
        /// The tool.
        name: String,
        /// The fault.
        cause: Box<Error>,
    },
    /// A finished reply breaks a part of its schema that the grammar left out.
    #[error("The reply is not valid under its schema: {violations}. It was: {reply}")]
    Invalid {
        /// What it breaks, and where.
        violations: String,
        /// Its text.
        reply: String,
    },
    /// A trigger at which the constraint could never start.
    #[error(
        "The trigger {0:?} cannot begin a text that fits the constraint, which must match from the trigger's start"
    )]
    Trigger(String),
    /// A token was offered that the constraint forbids.
    #[error("The constraint does not allow token {0} here")]
    Forbidden(u32),
    /// Every token is forbidden.
    #[error("The model has no token with which the constraint could go on")]
    Stuck,
    /// Work under [`Matcher::briefly`](crate::Matcher::briefly) took too many steps, and was undone.
    #[error("The constraint needs more time")]
    Interrupted,
}

impl Error {
    /// The fault at byte `offset` of `text`.
    pub(crate) fn at(what: &'static str, text: &str, offset: usize, cause: impl Into<String>) -> Self {
        let before = &text[..text.floor_char_boundary(offset)];
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        Self::Syntax { what, line, column, cause: cause.into() }
    }
}
