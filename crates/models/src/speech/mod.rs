//! A speech model's source, built into its three graphs.

pub(crate) mod ggml;
pub(crate) mod heads;

use std::path::Path;

use ingle_graph::Graph;

use crate::{Error, Model, ModelError, Source, architectures::whisper, folder, net::Net};

/// GGUF's `general.architecture`, and a config's `model_type`.
const NAME: &str = "whisper";
/// The most positions in a window or in its text.
const MAX_POSITIONS: usize = 8192;

/// A speech model's sizes.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the encoder has audio, and the decoder text")]
pub struct SpeechSizes {
    pub vocabulary: usize,
    /// How many mel bins the spectrogram has.
    pub bands: usize,
    pub width: usize,
    pub audio_positions: usize,
    pub audio_heads: usize,
    pub audio_layers: usize,
    pub text_positions: usize,
    pub text_heads: usize,
    pub text_layers: usize,
}

/// A speech model, ready for a back end. Its graphs are not yet fused.
pub struct Speech {
    /// The model's sizes.
    pub sizes: SpeechSizes,
    /// The encoder, which takes a whole window in one step. Position `p` has two inputs: the spectrogram's frames from
    /// `2p − 2` to `2p + 2`, with zeros outside the window, and then an element that is 1 unless `p` is 0.
    pub encoder: Graph,
    /// The cross-attention projections. They take any rows of the encoder's states, and have an `Output` for the keys
    /// and then the values of each decoder layer.
    pub cross_kv: Graph,
    /// The decoder, which gives logits and cross-attends to the keys and values of `cross_kv`.
    pub decoder: Graph,
    /// The `[layer, head]` of each cross-attention head that follows the audio in time, in order.
    pub alignment_heads: Vec<[usize; 2]>,
}

impl Speech {
    /// Builds the three graphs. Every setting and tensor is checked, and an unused one is an error.
    pub fn build(source: &Source) -> Result<Self, Error> {
        Self::try_build(source).map_err(|error| error.at(&source.path))
    }

    fn try_build(source: &Source) -> Result<Self, ModelError> {
        if !source.is_speech() {
            return Err(ModelError::NotSpeech(source.metadata.require::<&str>("general.architecture")?.into()));
        }
        let net = &mut Net::new(source)?;
        let within = |key: &str, least: usize, most: usize| match net.size(key)? {
            size if (least..=most).contains(&size) => Ok(size),
            size => Err(net.bad_value(key, size, format!("from {least} to {most}"))),
        };
        let sizes = SpeechSizes {
            vocabulary: net.rows("token_embd.weight").unwrap_or(1),
            bands: within("encoder.mel_band_count", 1, 256)?,
            width: net.size("embedding_length")?,
            audio_positions: within("encoder.context_length", 100, MAX_POSITIONS)?,
            audio_heads: net.size("encoder.attention.head_count")?,
            audio_layers: net.size("encoder.block_count")?,
            text_positions: within("context_length", 16, MAX_POSITIONS)?,
            text_heads: net.size("attention.head_count")?,
            text_layers: net.size("block_count")?,
        };
        let encoder = whisper::encoder(net, &sizes)?;
        let cross_kv = whisper::cross_kv(net, &sizes)?;
        let decoder = whisper::decoder(net, &sizes)?;
        net.check_all_used()?;
        Ok(Self { sizes, encoder, cross_kv, decoder, alignment_heads: heads::load(net, &sizes)? })
    }
}

impl Source {
    /// Whether the source is for [`Speech`], and not for [`Model`].
    pub fn is_speech(&self) -> bool {
        self.metadata.require::<&str>("general.architecture").is_ok_and(|name| name == NAME)
    }

    /// The size of the vocabulary, if the source builds as a model of either kind.
    pub fn vocabulary(&self) -> Result<usize, Error> {
        Ok(if self.is_speech() { Speech::build(self)?.sizes.vocabulary } else { Model::build(self)?.vocabulary() })
    }
}

/// Whether a file or a folder holds a speech model, valid or not. A folder's weights need not be there yet.
pub fn is_speech(path: &Path) -> bool {
    if path.is_dir() {
        return folder::read_json(&path.join("config.json")).is_ok_and(|config| config["model_type"] == NAME);
    }
    ggml::map(path).is_some() || Source::open(path).is_ok_and(|source| source.is_speech())
}
