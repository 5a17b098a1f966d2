//! Speech to text with Whisper: a recording is transcribed window by window, and each window is searched for its
//! tokens.
//!
//! A [`Session`] holds all that belongs to one recording, and sees the model only as a [`SpeechModel`]. Times inside a
//! window are counted in the encoder's *positions*, which are also the steps of the timestamp tokens.

mod alignment;
mod languages;
mod logits_processor;
mod loudness;
mod network;
mod options;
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
const SAMPLE_RATE: usize = 16_000;
/// Samples in a position.
const POSITION: usize = 320;
/// Positions in a second.
const SECOND: usize = SAMPLE_RATE / POSITION;

/// Why a window was not transcribed.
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

    /// Fills the cross-attention cache from a window's states. [`SpeechModel::align`] may follow only if `aligning`.
    fn attend(&mut self, states: &[f32], aligning: bool) -> Result<(), Error>;

    /// Calls `process_logits` with the index of each branch, and the logits that follow the prompt and that branch.
    fn predict(
        &mut self,
        prompt: &[Token],
        branches: &[&[Token]],
        process_logits: &mut dyn FnMut(usize, &[f32]),
    ) -> Result<(), Error>;

    /// Where the sound that follows each of the last `count` tokens begins, among the window's first `positions`.
    fn align(&mut self, tokens: &[Token], count: usize, positions: usize) -> Result<Vec<usize>, Error>;
}

/// Follows or stops a transcription from any thread.
#[derive(Clone, Debug, Default)]
pub struct TranscriptionHandle(Arc<Progress>);

#[derive(Debug, Default)]
struct Progress {
    is_cancelled: AtomicBool,
    /// How many samples of the recording are done.
    samples: AtomicU64,
}

impl TranscriptionHandle {
    /// The transcription ends within moments, and gives no more segments.
    pub fn cancel(&self) {
        self.0.is_cancelled.store(true, Relaxed);
    }

    /// Whether [`TranscriptionHandle::cancel`] was called.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_cancelled.load(Relaxed)
    }

    /// How far into the recording it has got, in seconds.
    pub fn position(&self) -> f64 {
        self.0.samples.load(Relaxed) as f64 / SAMPLE_RATE as f64
    }

    fn reach(&self, sample: u64) {
        self.0.samples.store(sample, Relaxed);
    }

    fn check(&self) -> Result<(), Error> {
        if self.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }
}
