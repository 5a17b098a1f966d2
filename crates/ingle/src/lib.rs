//! Runs language models on your own machine.
//!
//! ```no_run
#![doc = include_str!("../examples/chat.rs")]
//! ```
//!
//! A [`Model`] may be shared between threads. Their requests are batched together, and each gets the text that it
//! would get alone.

mod chat;
mod error;
mod locate;
mod model;
mod reply;
mod tokenizer;
mod trace;

pub use chat::Chat;
pub use error::Error;
pub use ingle_engine::{Ending, Sampling, Stage, Usage};
pub use locate::{Progress, locate, locate_original, pull};
pub use model::{LoadOptions, Model};
pub use reply::{Canceller, Event, Reply, ReplyOptions};
pub use tokenizer::Tokenizer;
pub use trace::{Node, trace};
