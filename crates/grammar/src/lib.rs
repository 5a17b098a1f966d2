//! Constraints on generated text: GBNF grammars, JSON Schemas, regular expressions and calls of tools.
//!
//! A [`Constraint`] is read without a model. A [`Vocabulary`] is built once for each model. A [`Matcher`] joins the two
//! for one sequence, and says which tokens may come next.

mod branch;
mod budget;
mod calls;
mod calls_in_thinking;
mod constraint;
mod cursor;
mod error;
mod fuel;
mod gbnf;
mod guidance;
mod judge;
mod matcher;
mod regex;
mod schema;
mod source;
mod syntax;
mod thought;
mod trigger;
mod vocabulary;

pub use calls::Calls;
pub use constraint::Constraint;
pub use error::Error;
pub use matcher::Matcher;
pub use vocabulary::Vocabulary;
