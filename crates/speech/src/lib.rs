//! Speech to text. A [`Session`] cuts a recording into windows at its pauses, and a [`Recognizer`] gives each window's
//! text. [`Whisper`]'s recognizer does so with ordinary requests to an engine.
//!
//! Times inside a window are counted in *positions* of 20 ms, which are also the steps of Whisper's timestamps.

mod error;
mod handle;
mod languages;
mod loudness;
mod options;
mod phrase;
mod recognizer;
mod segments;
mod session;
#[cfg(test)]
mod tests;
mod units;
mod whisper;
mod window;
mod wrap;

pub use error::Error;
pub use handle::TranscriptionHandle;
pub use languages::Language;
pub use options::TranscribeOptions;
pub use phrase::Phrase;
pub use recognizer::{Recognition, Recognizer, WindowLimits, WindowText};
pub use segments::{Segment, SpokenToken, Word};
pub use session::Session;
pub use whisper::{Spectrogram, Whisper};
pub use window::Window;
