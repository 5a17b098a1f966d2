//! Whisper (Radford et al., 2022) as a recognizer: each attempt at a window is a request with a logits processor.

mod alignment;
mod edges;
mod hypothesis;
mod logits_processor;
mod model;
mod recognizer;
mod requests;
#[cfg(test)]
mod tests;
mod vocabulary;

pub use model::{Spectrogram, Whisper};
