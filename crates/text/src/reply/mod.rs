//! Reads a reply as it arrives: thinking, text and calls of tools.

mod form;
mod parser;
mod reader;

pub use form::{CallForm, Thinking};
pub use parser::{Piece, ReplyParser};
pub use reader::ReplyReader;
