//! A recording as a stream of 16 kHz mono samples.

use std::{fs::File, io::Read, path::Path};

use symphonia::core::io::MediaSourceStream;

use crate::{
    Error, container,
    resample::Resampler,
    source,
    track::{Sound, Track},
};

/// The largest magnitude of a sample. Floats are meant to lie within ±1, but some programs leave them at the scale of
/// 16-bit integers.
const LOUDEST: f32 = 32768.0;
/// How many of the caller's own samples go into a chunk.
const CHUNK: usize = 1 << 16;

/// An iterator of chunks of 16 kHz mono samples, which decodes no further ahead than it is read.
pub struct Audio {
    /// Where the samples come from, or `None` once the recording has ended.
    origin: Option<Origin>,
    resampler: Resampler,
    duration: Option<f64>,
    warnings: Vec<String>,
}

enum Origin {
    Encoded(Box<Track>),
    Samples { rest: std::vec::IntoIter<f32>, rate: u32 },
}

impl Audio {
    /// Opens a file. Its content decides the format, whatever its name.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::from_file(File::open(path)?)
    }

    /// Reads a file from its start. It may be a named pipe.
    pub fn from_file(file: File) -> Result<Self, Error> {
        Self::from_stream(source::of_file(file)?)
    }

    /// Reads a pipe. MP4 and CAF, whose index may come last, are first copied to a temporary file.
    pub fn from_reader(reader: impl Read + Send + 'static) -> Result<Self, Error> {
        Self::from_stream(source::forward(reader))
    }

    /// Takes mono samples at `rate` Hz.
    pub fn from_samples(samples: Vec<f32>, rate: u32) -> Result<Self, Error> {
        let duration = samples.len() as f64 / f64::from(rate);
        Self::new(Origin::Samples { rest: samples.into_iter(), rate }, rate, Some(duration))
    }

    fn from_stream(stream: MediaSourceStream<'static>) -> Result<Self, Error> {
        let container = container::open(stream)?;
        let duration = container.timing.duration;
        let (track, rate) = Track::open(container)?;
        Self::new(Origin::Encoded(Box::new(track)), rate, duration)
    }

    fn new(origin: Origin, rate: u32, duration: Option<f64>) -> Result<Self, Error> {
        Ok(Self { origin: Some(origin), resampler: Resampler::new(rate)?, duration, warnings: Vec::new() })
    }

    /// The recording's length in seconds, if its header tells. That may be an estimate.
    pub fn duration(&self) -> Option<f64> {
        self.duration
    }

    /// A sentence for each thing that was wrong with the recording, once it has ended.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The samples that one more step gives, which may be none.
    fn step(&mut self, mut origin: Origin) -> Result<Vec<f32>, Error> {
        let sound = match &mut origin {
            Origin::Encoded(track) => track.next()?,
            Origin::Samples { rest, .. } if rest.len() == 0 => None,
            Origin::Samples { rest, rate } => Some(Sound { samples: rest.take(CHUNK).collect(), rate: *rate }),
        };
        let Some(Sound { mut samples, rate }) = sound else {
            if let Origin::Encoded(track) = origin {
                self.warnings = track.warnings();
            }
            return Ok(self.resampler.finish());
        };
        for sample in &mut samples {
            *sample = if sample.is_finite() { sample.clamp(-LOUDEST, LOUDEST) } else { 0.0 };
        }
        let mut chunk = Vec::new();
        if rate != self.resampler.rate() {
            chunk = std::mem::replace(&mut self.resampler, Resampler::new(rate)?).finish();
        }
        self.resampler.push(&samples, &mut chunk);
        self.origin = Some(origin);
        Ok(chunk)
    }
}

impl Iterator for Audio {
    type Item = Result<Vec<f32>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let origin = self.origin.take()?;
            match self.step(origin) {
                Ok(chunk) if chunk.is_empty() => {}
                other => return Some(other),
            }
        }
    }
}
