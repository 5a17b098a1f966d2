//! The vectors of a request as they come, truncated and normalized as it asks.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, RecvTimeoutError},
    },
    time::Duration,
};

use ingle_engine::{Passage, Pooling};

use super::config::{EmbedConfig, YesNo};
use crate::{Canceller, Error, ErrorKind, Model};

/// What is done to an input that is too long, and to a vector once it is pooled.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EmbedOptions {
    /// Keeps only this many of a vector's first elements, before it is normalized.
    pub dimensions: Option<usize>,
    /// How a vector is normalized. It does not apply to [`Pooling::None`] or [`Pooling::Rank`].
    pub normalization: Normalization,
    /// Truncates an input to this many tokens, or to the context if that is smaller. Without it, an input that does not
    /// fit is refused. Special tokens stay, and the longer text of a pair is truncated first.
    pub truncate_to: Option<usize>,
    /// Truncates the document of each pair to this many tokens.
    pub truncate_document_to: Option<usize>,
    /// Whether a text that is truncated loses its start, rather than its end.
    pub truncate_start: bool,
}

/// How a vector is scaled. One that is all zeros stays so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Normalization {
    /// The vector is not scaled.
    None,
    /// The vector is scaled so that its largest magnitude is 32760, which fits 16 bits.
    Int16,
    /// The vector is scaled so that its p-norm is 1, for this p of 1 or more. The default is 2, the Euclidean length.
    Norm(u32),
}

impl Default for Normalization {
    fn default() -> Self {
        Self::Norm(2)
    }
}

/// Reads a code of llama.cpp's `--embd-normalize`.
#[doc(hidden)]
impl TryFrom<i32> for Normalization {
    type Error = Error;

    fn try_from(code: i32) -> Result<Self, Error> {
        match code {
            ..-1 => Err(refusal(format!("The normalization is {code}, but must be -1 or more."))),
            -1 => Ok(Self::None),
            0 => Ok(Self::Int16),
            1.. => Ok(Self::Norm(code as u32)),
        }
    }
}

impl Normalization {
    fn apply(self, vector: &mut [f32]) {
        let magnitudes = || vector.iter().map(|&element| f64::from(element.abs()));
        let largest = magnitudes().fold(0.0, f64::max);
        let size = match self {
            Self::None => return,
            Self::Int16 => largest / 32760.0,
            Self::Norm(2) => magnitudes().map(|size| size * size).sum::<f64>().sqrt(),
            // Relative to the largest, so that no power overflows.
            Self::Norm(p) => {
                largest * magnitudes().map(|size| (size / largest).powf(p.into())).sum::<f64>().powf(1.0 / f64::from(p))
            }
        };
        if largest > 0.0 {
            vector.iter_mut().for_each(|element| *element = (f64::from(*element) / size) as f32);
        }
    }
}

fn refusal(message: String) -> Error {
    Error::of_kind(ErrorKind::Setting, message)
}

impl EmbedOptions {
    /// The options that apply to this model.
    pub(super) fn checked(mut self, embed_config: &EmbedConfig) -> Result<Self, Error> {
        let width = embed_config.size();
        let pooling = embed_config.pooling;
        if let Some(count) = self.dimensions.filter(|count| !(1..=width).contains(count)) {
            return Err(refusal(format!("The number of dimensions is {count}, but must be from 1 to {width}.")));
        } else if self.normalization == Normalization::Norm(0) {
            return Err(refusal("The norm's p is 0, but must be 1 or more.".into()));
        } else if matches!(pooling, Pooling::None | Pooling::Rank) {
            self.normalization = Normalization::None;
        }
        Ok(self)
    }
}

/// Gives each input's vector, in order. With [`Pooling::None`], that is those of all its tokens, end to end.
///
/// Dropping it cancels the rest.
pub struct Vectors {
    model: Model,
    options: EmbedOptions,
    tokens: usize,
    left: usize,
    receiver: mpsc::Receiver<Pooled>,
    /// What [`Vectors::wait`] has received.
    ready: Option<Pooled>,
    cancelled: Arc<AtomicBool>,
}

type Pooled = Result<Vec<f32>, ingle_engine::Error>;

impl Vectors {
    pub(super) fn new(
        model: Model,
        passages: &[Passage],
        options: EmbedOptions,
        receiver: mpsc::Receiver<Pooled>,
        cancelled: Arc<AtomicBool>,
    ) -> Self {
        let tokens = passages.iter().map(|passage| passage.tokens.len()).sum();
        Self { model, options, tokens, left: passages.len(), receiver, ready: None, cancelled }
    }

    /// How many tokens the inputs have in all.
    pub fn tokens(&self) -> usize {
        self.tokens
    }

    /// A handle that stops the work.
    pub fn canceller(&self) -> Canceller {
        Canceller { cancelled: self.cancelled.clone(), notifier: None }
    }

    /// Waits at most `timeout` for a vector, and says whether `next` would now return at once, as it does at the end.
    pub fn wait(&mut self, timeout: Duration) -> bool {
        if self.left > 0 && self.ready.is_none() {
            match self.receiver.recv_timeout(timeout) {
                Err(RecvTimeoutError::Timeout) => return false,
                received => self.ready = received.ok(),
            }
        }
        true
    }

    fn receive(&mut self) -> Result<Vec<f32>, Error> {
        let Some(pooled) = self.ready.take().or_else(|| self.receiver.recv().ok()) else {
            if self.cancelled.load(Ordering::Relaxed) {
                return Err(Error::of_kind(ErrorKind::Cancelled, "The work was cancelled."));
            }
            return Err(Error::new(ingle_engine::Error::Stopped));
        };
        let pooled = pooled.map_err(Error::new)?;
        if let Some(YesNo { yes, no }) = self.model.0.embed_config.yes_no {
            return Ok(vec![pooled[yes] - pooled[no]]);
        }
        let width = self.model.embedding_size();
        let kept = pooled.chunks(width).flat_map(|row| &row[..self.options.dimensions.unwrap_or(width)]);
        let mut vector: Vec<_> = kept.copied().collect();
        self.options.normalization.apply(&mut vector);
        Ok(vector)
    }
}

impl Iterator for Vectors {
    type Item = Result<Vec<f32>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        let vector = self.receive();
        if vector.is_err() {
            self.left = 0;
        }
        Some(vector)
    }
}

impl Drop for Vectors {
    fn drop(&mut self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }
}
