//! Runs language models on your own machine.
//!
//! ```
//! # let _files = ingle_testkit::example_files(&["chat.gguf"]);
//! let model = ingle::Model::load("chat.gguf")?;
//! # let mut all = String::new();
//! for event in model.chat().send("What is the capital of France?", &model.reply_options())? {
//!     if let ingle::Event::Text(text) = event? {
//!         print!("{text}");
//! #       all += &text;
//!     }
//! }
//! # assert_eq!(all, "Paris.");
//! # Ok::<(), ingle::Error>(())
//! ```
//!
//! Where the examples name a file, a safetensors folder or a Hugging Face repo works too, such as
//! `HuggingFaceTB/SmolLM2-360M-Instruct`. They run as tests, on tiny generated models.
//!
//! | to | start at |
//! | --- | --- |
//! | load a model | [`Model::load`], [`LoadOptions`], [`locate`], [`devices()`] |
//! | chat | [`Model::chat`], or [`Model::respond`] for a history of your own |
//! | continue a text | [`Model::complete`], [`ReplyOptions`], [`Reply`] |
//! | keep to a grammar or a schema | [`Constraint`] |
//! | embed or rerank | [`Model::embed`], [`Model::rerank`], [`Model::vectors`] |
//! | transcribe | [`Transcriber`] |
//! | tokenize | [`Tokenizer`] |
//! | convert or quantize | [`quantize`] |
//! | read a GGUF file | [`gguf`] |
//! | run a computation of your own | [`graph`] |
//! | see what a model computes | [`trace`] |
//!
//! A [`Model`] may be shared between threads. Their requests are batched together, and each gets the text that it
//! would get alone. Warnings go to [`tracing`](https://docs.rs/tracing).
//!
//! A program written against what is documented here keeps working. Options and events may gain fields and variants, so
//! start from a default and set what you need, and end a `match` with `_`.

/// Gives types whose insides are nobody's business a `Debug` that shows only their names.
macro_rules! opaque_debug {
    ($($name:ty),*) => {$(
        impl std::fmt::Debug for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                formatter.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}

/// Returns an error that blames the caller's input, unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err($crate::Error::of_kind($crate::ErrorKind::Input, format!($($message)*)));
        }
    };
}

#[doc(hidden)]
pub mod catalog;
mod chat;
mod constraint;
mod conversation;
mod devices;
mod embed;
mod error;
mod event;
mod format;
pub mod gguf;
pub mod graph;
mod history;
mod identity;
mod loader;
mod locate;
mod model;
mod modelfile;
mod options;
mod overrides;
mod prefixes;
mod progress;
mod quantize;
mod reply;
mod reply_overrides;
mod tokenizer;
mod trace;
mod transcribe;
mod vision;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use chat::Chat;
pub use constraint::Constraint;
pub use devices::{Device, devices};
pub use embed::{EmbedInput, EmbedOptions, Normalization, Vectors};
pub use error::{Error, ErrorKind};
pub use event::Event;
pub use format::Format;
pub use ingle_devices::GpuLayers;
pub use ingle_engine::{Beams, Ending, Pooling, PromptCache, Sampling, Scored, Speculation, Stage, Usage};
pub use ingle_models::{RopeOverrides, RopeScaling};
pub use ingle_text::{Conversation, Image, Message, Part, Tool, ToolCall, ToolChoice};
pub use locate::{locate, locate_with, pull};
pub use model::Model;
pub use options::{CacheType, LoadOptions, ReplyOptions};
pub use progress::Progress;
pub use quantize::{QuantizeOptions, quantize};
pub use reply::{Canceller, Reply};
pub use tokenizer::Tokenizer;
pub use trace::{Node, trace};
pub use transcribe::{
    Language, Recording, Segment, SpokenToken, TranscribeOptions, Transcriber, Transcription, TranscriptionHandle, Word,
};
// Hidden items are for the command line, the server and the bindings, and may change in any release.
#[doc(hidden)]
pub use ingle_memory as memory;
#[doc(hidden)]
pub use locate::{is_missing_library_name, locate_whole, pull_if_it_fits};
#[doc(hidden)]
pub use reply_overrides::{Bias, BiasedToken, OverrideError, ReplyOverrides, SpecType, Texts, one_or_many};
#[doc(hidden)]
pub use {ingle_engine::Activity, loader::open_subject, quantize::plan_quantizing, transcribe::is_speech_model};

opaque_debug!(Canceller, Chat, Constraint, Model, Recording, Reply<'_>, Tokenizer, Transcriber, Transcription, Vectors);

/// The guide's programs name real models, so they are only compiled.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Guide;

/// Locks `mutex`, even if it is poisoned. What this crate guards stays sound if a holder panics.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
