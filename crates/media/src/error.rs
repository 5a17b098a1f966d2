//! Why a recording cannot be read.

use std::io;

use symphonia::core::errors::Error as Symphonia;

use crate::resample::RATES;

const FORMATS: &str = "WAV, MP3, FLAC, M4A, MP4, AAC, Ogg, Opus, WebM, MKV, AIFF or CAF";

/// Why a recording cannot be read. Its text is a clause, to follow the recording's name.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system could not read the recording.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The recording has no bytes.
    #[error("it is empty")]
    Empty,
    /// The recording has a header and no sound.
    #[error("it has a header, but no samples")]
    NoSamples,
    /// The recording is of this kind, which is no supported audio format.
    #[error("it is {0}, not audio in a supported format. Use {FORMATS}")]
    NotAudio(String),
    /// The recording is a container of this kind, with only video or subtitles.
    #[error("it is {0} with no audio track")]
    NoTrack(&'static str),
    /// The recording's codec cannot be decoded.
    #[error("its audio is {0}, which is not supported. Convert it to WAV, FLAC, MP3 or Opus")]
    Codec(String),
    /// The recording's sample rate is out of range.
    #[error("its sample rate is {0} Hz, but must be from {low} to {high}", low = RATES.start(), high = RATES.end())]
    Rate(u32),
    /// Nothing of the recording can be decoded.
    #[error("it is damaged: {0}")]
    Damaged(String),
}

impl From<Symphonia> for Error {
    fn from(error: Symphonia) -> Self {
        match error {
            Symphonia::IoError(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Self::Damaged("it ends before its first sample".into())
            }
            Symphonia::IoError(error) => Self::Io(error),
            Symphonia::Unsupported(feature) => Self::Codec(format!("of an unusual kind ({feature})")),
            Symphonia::DecodeError(cause) => Self::Damaged(cause.into()),
            other => Self::Damaged(other.to_string()),
        }
    }
}
