//! Sound that is to be transcribed.

use std::{fs::File, io::Read, path::Path};

use ingle_media::Audio;

use crate::{Error, ErrorKind};

/// Sound in any supported format, which is decoded only as far as it has been transcribed.
pub struct Recording {
    pub(super) audio: Audio,
    name: String,
    /// How many samples there were, once all are read.
    samples: usize,
    has_ended: bool,
}

fn unreadable(name: &str, error: ingle_media::Error) -> Error {
    Error::of_kind(ErrorKind::Input, format!("Cannot read {name}: {}.", error.to_string().trim_end_matches('.')))
}

impl Recording {
    fn new(audio: Result<Audio, ingle_media::Error>, name: &str) -> Result<Self, Error> {
        Ok(Self {
            audio: audio.map_err(|error| unreadable(name, error))?,
            name: name.into(),
            samples: 0,
            has_ended: false,
        })
    }

    /// Opens a file. One that is not audio, is empty or has an unsupported codec is refused here.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::new(Audio::open(&path), &path.as_ref().display().to_string())
            .map_err(|error| error.opening(path.as_ref()))
    }

    /// Reads a recording from a file that is already open. Errors call it by `name`.
    pub fn from_file(file: File, name: &str) -> Result<Self, Error> {
        Self::new(Audio::from_file(file), name)
    }

    /// Reads a recording from a stream such as stdin. Errors call it by `name`.
    pub fn from_reader(reader: impl Read + Send + 'static, name: &str) -> Result<Self, Error> {
        Self::new(Audio::from_reader(reader), name)
    }

    /// Takes one channel of samples from −1 to 1, with `rate` of them in a second.
    pub fn from_samples(samples: Vec<f32>, rate: u32) -> Result<Self, Error> {
        Self::new(Audio::from_samples(samples, rate), "the samples")
    }

    /// The recording's length in seconds: what its header says, if anything, until all of it has been read.
    pub fn duration(&self) -> Option<f64> {
        let counted = self.samples as f64 / f64::from(ingle_media::SAMPLE_RATE);
        if self.has_ended { Some(counted) } else { self.audio.duration() }
    }

    /// The rest of the recording, as 16 kHz samples.
    pub(super) fn chunks(&mut self) -> impl Iterator<Item = Result<Vec<f32>, Error>> {
        std::iter::from_fn(|| {
            let chunk = if self.has_ended { None } else { self.audio.next() };
            self.has_ended = chunk.is_none();
            match chunk? {
                Ok(chunk) => {
                    self.samples += chunk.len();
                    Some(Ok(chunk))
                }
                Err(error) => Some(Err(unreadable(&self.name, error))),
            }
        })
    }
}
