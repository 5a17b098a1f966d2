//! Why a speech model was not loaded, or a window not transcribed.

/// Why a speech model was not loaded, or a window not transcribed.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("The transcription was cancelled.")]
    Cancelled,
    #[error("{0}")]
    Setting(String),
    #[error("its tokens are too few for a Whisper. Download or convert it again.")]
    TooFewTokens,
    #[error("The model's thread cannot be started: {0}.")]
    Thread(std::io::Error),
    #[error(transparent)]
    Engine(#[from] ingle_engine::Error),
}
