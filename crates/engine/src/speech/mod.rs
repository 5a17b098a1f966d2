//! Speech to text with Whisper: a recording is heard window by window, and each window is searched for its tokens.
//!
//! A [`Session`] holds all that belongs to one recording, and sees the model only as a [`SpeechModel`]. Times inside a
//! window are counted in the encoder's *positions*, which are also the steps of the timestamp tokens.

mod alignment;
mod languages;
mod loudness;
mod network;
mod options;
mod rules;
mod search;
mod segments;
mod session;
#[cfg(test)]
mod tests;
mod vocabulary;
mod wrap;

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use ingle_text::Token;
pub use languages::Language;
pub use network::{Graphs, Network};
pub use options::TranscribeOptions;
pub use segments::{Segment, SpokenToken, Word};
pub use session::Session;
pub use vocabulary::Vocabulary;

/// Samples in a second.
const RATE: usize = 16_000;
/// Samples in a position.
const POSITION: usize = 320;
/// Positions in a second.
const SECOND: usize = RATE / POSITION;

/// Why a window was not heard.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("The transcription was cancelled.")]
    Cancelled,
    #[error("{0}")]
    Setting(String),
    #[error(transparent)]
    Model(#[from] crate::Error),
    #[error(transparent)]
    Device(#[from] ingle_graph::Error),
}

/// What decoding needs of a model.
pub trait SpeechModel {
    /// The encoder's states for a window, or for less than one.
    fn encode(&mut self, samples: &[f32], handle: &TranscriptionHandle) -> Result<Vec<f32>, Error>;

    /// Turns the decoder to a window's states. [`SpeechModel::align`] may follow only if it is `aligning`.
    fn attend(&mut self, states: &[f32], aligning: bool) -> Result<(), Error>;

    /// Shows `hear` the index of each branch, and the logits that follow the prompt and that branch.
    fn predict(
        &mut self,
        prompt: &[Token],
        branches: &[&[Token]],
        hear: &mut dyn FnMut(usize, &[f32]),
    ) -> Result<(), Error>;

    /// Where the sound that follows each of the last `count` tokens begins, among the window's first `positions`.
    fn align(&mut self, tokens: &[Token], count: usize, positions: usize) -> Result<Vec<usize>, Error>;
}

/// Follows or stops a transcription from any thread.
#[derive(Clone, Debug, Default)]
pub struct TranscriptionHandle(Arc<(AtomicBool, AtomicU64)>);

impl TranscriptionHandle {
    /// The transcription ends within moments, and gives no more segments.
    pub fn cancel(&self) {
        self.0.0.store(true, Relaxed);
    }

    /// Whether [`TranscriptionHandle::cancel`] was called.
    pub fn is_cancelled(&self) -> bool {
        self.0.0.load(Relaxed)
    }

    /// How far into the recording it has got, in seconds.
    pub fn position(&self) -> f64 {
        self.0.1.load(Relaxed) as f64 / RATE as f64
    }

    fn reach(&self, sample: u64) {
        self.0.1.store(sample, Relaxed);
    }

    fn check(&self) -> Result<(), Error> {
        if self.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }
}
