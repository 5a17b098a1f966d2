//! What the bindings share: named options in, plain data out.
//!
//! Options are a JSON object, or null. An unknown key or a wrong type is an error that names the key, and a null value
//! counts as not given. Whatever is slow is a [`Stream`], which any thread may wait on or cancel.

mod arguments;
mod conversation;
mod error;
mod files;
mod loading;
mod model;
mod reply;
mod stream;
mod threads;
mod tokenizer;
mod transcriber;
mod unforked;

pub use arguments::no_options;
pub use error::{Error, ErrorKind};
pub use files::{locate, quantize};
pub use model::Model;
pub use serde_json::{Map, Value};
pub use stream::{Event, EventKind, Next, Stream};
pub use tokenizer::Tokenizer;
pub use transcriber::{Audio, Transcriber};

/// The version of ingle.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
