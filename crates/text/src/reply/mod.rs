//! Reads a reply as it arrives: thinking, text and calls of tools.

mod code;
mod form;
mod judge;
mod literal;
mod notation;
mod parser;
mod reader;
mod tagged;
mod trigger;

pub use form::{CallForm, Thinking};
pub use judge::CallJudge;
pub use notation::{Notation, StringFlag, Tags, python_arguments};
pub use parser::{Piece, ReplyParser};
pub use reader::ReplyReader;
pub use trigger::{Fit, TriggerScan, Triggers};
