//! Speech to text: a loaded speech model.

mod fair_mutex;
mod recording;
mod transcription;

use std::{path::Path, sync::Arc};

use fair_mutex::FairMutex;
use ingle_engine::speech::{self, Graphs, Network, Session, Vocabulary};
pub use ingle_engine::speech::{Language, Segment, SpokenToken, TranscribeOptions, TranscriptionHandle, Word};
use ingle_media::Mel;
use ingle_models::{Source, Speech, SpeechSizes};
pub use recording::Recording;
pub use transcription::Transcription;

use crate::{Error, ErrorKind, LoadOptions, Tokenizer, devices, locate::locate_text};

/// Whether a path that [`locate`](crate::locate) gave is for a [`Transcriber`], and not for a [`Model`](crate::Model).
pub fn is_speech_model(path: impl AsRef<Path>) -> bool {
    ingle_models::is_speech(path.as_ref())
}

/// A speech model in memory. Clones share it, and their transcriptions take turns window by window.
///
/// ```
/// # let _files = ingle_testkit::example_files(&["whisper"]);
/// use ingle::{Recording, TranscribeOptions, Transcriber};
///
/// # let samples = Vec::from_iter((0..40_000).map(|index| (index as f32 / 8.0).sin() / 2.0));
/// let transcriber = Transcriber::load("whisper")?;
/// let mut transcription = transcriber.transcribe(Recording::from_samples(samples, 16_000)?, &TranscribeOptions::default())?;
/// let segment = transcription.next().unwrap()?;
/// assert_eq!((segment.start, segment.end, segment.text.trim()), (0.0, 2.0, "Hi!"));
/// assert_eq!(transcription.language().unwrap().code(), "en");
/// # Ok::<(), ingle::Error>(())
/// ```
#[derive(Clone)]
pub struct Transcriber(Arc<Loaded>);

struct Loaded {
    sizes: SpeechSizes,
    vocabulary: Arc<Vocabulary>,
    network: FairMutex<Network>,
}

impl Transcriber {
    /// Loads a Whisper: anything that [`locate`](crate::locate) takes, or one of whisper.cpp's `.bin` files.
    pub fn load(name: impl AsRef<Path>) -> Result<Self, Error> {
        Self::load_with(name, &LoadOptions::default())
    }

    /// Loads a Whisper as [`Transcriber::load`] does, with the options for threads, devices and cache types.
    pub fn load_with(name: impl AsRef<Path>, options: &LoadOptions) -> Result<Self, Error> {
        if !options.adapters.is_empty() || options.draft.is_some() {
            let message = "A speech model takes no adapter and no draft model. Leave them out.";
            return Err(Error::of_kind(ErrorKind::Setting, message));
        }
        if !options.metadata_overrides.is_empty() || options.rope != Default::default() {
            tracing::warn!("Overrides of keys and of RoPE have no effect on a speech model.");
        }
        let source = Source::open(&locate_text(name.as_ref(), &|_| {})?).map_err(Error::new)?;
        let Speech { sizes, encoder, cross_kv, decoder, alignment_heads } =
            Speech::build(&source).map_err(Error::new)?;
        let SpeechSizes { audio_positions, text_positions, .. } = sizes;
        let decoder = decoder.with_cache(options.cache_types()).map_err(Error::new)?;
        let graphs = Graphs { encoder, cross_kv, decoder, audio_positions, text_positions, alignment_heads };

        let mut devices = devices::open(options)?;
        devices.set_context(Network::cached(text_positions).max(audio_positions));
        tracing::info!("Running {} on {devices}.", source.path.display());
        let tokenizer = Tokenizer::of(&source)?.0;
        let mel = Mel::new(sizes.bands);
        let positions = [audio_positions, text_positions];
        let vocabulary =
            Vocabulary::new(tokenizer, sizes.vocabulary, positions, sizes.text_layers).ok_or_else(|| {
                let path = source.path.display();
                Error::new(format!("{path}: its tokens are too few for a Whisper. Download or convert it again."))
            })?;
        let network = Network::new(&devices, graphs, Box::new(move |samples, frames| mel.spectrogram(samples, frames)));
        Ok(Self(Arc::new(Loaded {
            sizes,
            vocabulary: Arc::new(vocabulary),
            network: FairMutex::new(network.map_err(failure)?),
        })))
    }

    /// Whether the model knows more than English.
    pub fn is_multilingual(&self) -> bool {
        self.0.vocabulary.is_multilingual()
    }

    /// The sizes of the model's encoder and decoder.
    #[doc(hidden)]
    pub fn sizes(&self) -> SpeechSizes {
        self.0.sizes
    }

    /// Refuses options that [`Transcriber::transcribe`] would refuse, such as an unknown language.
    pub fn check(&self, options: &TranscribeOptions) -> Result<(), Error> {
        self.0.vocabulary.check(options).map(drop).map_err(failure)
    }

    /// Starts to transcribe a recording. The work is done as its segments are asked for.
    pub fn transcribe(&self, recording: Recording, options: &TranscribeOptions) -> Result<Transcription, Error> {
        let session = Session::new(self.0.vocabulary.clone(), options).map_err(failure)?;
        Ok(Transcription::new(self.clone(), session, recording))
    }
}

fn failure(error: speech::Error) -> Error {
    let kind = if let speech::Error::Setting(_) = error { ErrorKind::Setting } else { ErrorKind::Other };
    Error::of_kind(kind, error)
}
