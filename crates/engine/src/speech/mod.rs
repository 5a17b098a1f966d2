//! Speech to text with Whisper: a recording is transcribed window by window, and each window is searched for its
//! tokens.
//!
//! A [`Session`] holds all that belongs to one recording, and sees the model only as a [`SpeechModel`]. Times inside a
//! window are counted in the encoder's *positions*, which are also the steps of the timestamp tokens.

mod alignment;
mod error;
mod handle;
mod languages;
mod logits_processor;
mod loudness;
mod model;
mod network;
mod options;
mod search;
mod segments;
mod session;
#[cfg(test)]
mod tests;
mod units;
mod vocabulary;
mod wrap;

pub use error::Error;
pub use handle::TranscriptionHandle;
pub use languages::Language;
pub use model::SpeechModel;
pub use network::{Graphs, Network};
pub use options::TranscribeOptions;
pub use segments::{Segment, SpokenToken, Word};
pub use session::Session;
pub use vocabulary::Vocabulary;
