//! Progress and cancellation of a transcription.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use crate::units::SAMPLE_RATE;

/// Follows or stops a transcription from any thread.
#[derive(Clone, Debug, Default)]
pub struct TranscriptionHandle(Arc<Progress>);

#[derive(Debug, Default)]
struct Progress {
    is_cancelled: Arc<AtomicBool>,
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

    pub(crate) fn reach(&self, sample: u64) {
        self.0.samples.store(sample, Relaxed);
    }

    /// The flag that ends the transcription's requests to an engine.
    pub(crate) fn cancelled(&self) -> Arc<AtomicBool> {
        self.0.is_cancelled.clone()
    }
}
