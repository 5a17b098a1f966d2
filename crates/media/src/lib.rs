//! Audio and images: recordings to samples and spectrograms, timed text to subtitles, and image files to resized
//! pixels.

mod aac;
mod audio;
mod codec;
mod contain;
mod container;
mod error;
mod heic;
mod image_file;
mod image_resample;
mod jpeg;
mod matroska;
mod mel;
mod mp4;
mod opus;
mod raster;
mod resample;
mod source;
mod subtitles;
mod track;
mod wav;

pub use self::{
    audio::Audio,
    error::Error,
    image_file::ImageError,
    image_resample::Filter,
    mel::Mel,
    raster::{RgbImage, Size},
    subtitles::{Clock, Layout},
};

/// Samples in a second of [`Audio`].
pub const SAMPLE_RATE: u32 = 16_000;
