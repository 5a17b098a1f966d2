//! The AAC that symphonia refuses: more than two channels, and profiles other than LC.

use rusty_aac::{AacDecoder, AudioSpecificConfig};
use symphonia::core::{codecs::audio::AudioCodecParameters, errors::Error as Symphonia, packet::Packet};

use crate::{Error, codec::SampleLayout};

const LOW_COMPLEXITY: u8 = 2;

pub struct Aac(Box<AacDecoder>);

impl Aac {
    pub fn new(codec: &AudioCodecParameters) -> Result<Self, Error> {
        let decoder = match &codec.extra_data {
            Some(config) => AacDecoder::with_config_bytes(config),
            // Bare frames name a layout, of which the seventh has eight channels.
            None => Ok(AacDecoder::with_config(AudioSpecificConfig {
                object_type: LOW_COMPLEXITY,
                sample_rate: codec.sample_rate.unwrap_or(0),
                channels: codec.channels.as_ref().map_or(0, |channels| channels.count().min(7) as u16),
            })),
        };
        let refusal = |error| Error::Codec(format!("AAC of an unusual kind ({error})"));
        decoder.map(|decoder| Self(Box::new(decoder))).map_err(refusal)
    }

    /// Fills `frames` with interleaved samples, and gives their rate and channels.
    pub fn decode(&mut self, packet: &Packet, frames: &mut Vec<f32>) -> Result<SampleLayout, Symphonia> {
        let sound =
            self.0.decode(&packet.data, None).map_err(|_| Symphonia::DecodeError("an AAC packet is not valid"))?;
        *frames = sound.samples;
        Ok(SampleLayout { rate: sound.sample_rate, channels: sound.channels.into() })
    }
}
