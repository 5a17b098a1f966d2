//! Spells a schema's [`Graph`](crate::schema::graph::Graph) as a grammar for llguidance, in JSON or a notation of calls.
//!
//! llguidance's lexer takes the longest match and never goes back. So white space belongs to the punctuation beside
//! it, and a string with no escapes includes the punctuation after it, which is what shows that it has ended.

mod digits;
mod number;
mod object;
mod rules;
mod speller;
mod value;

pub use number::has_spelling;
pub use object::KeyOrder;
pub use rules::Rules;
pub use speller::{Alphabet, Speller};
pub use value::Writer;
