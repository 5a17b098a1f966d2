//! Why a window was not transcribed.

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
