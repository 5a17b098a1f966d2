//! Sound and pictures: recordings to samples and spectrograms, timed text to subtitles, and image files to pixels.

mod aac;
mod audio;
mod codec;
mod contain;
mod container;
mod error;
mod heic;
mod jpeg;
mod matroska;
mod mel;
mod mp4;
mod opus;
mod picture;
mod resample;
mod source;
mod subtitles;
mod track;
mod wav;

pub use self::{
    audio::Audio,
    error::Error,
    mel::Mel,
    picture::{Picture, PictureError},
    subtitles::{Clock, Layout},
};

/// Samples in a second of [`Audio`].
pub const SAMPLE_RATE: u32 = 16_000;
