//! Decodes packets of any supported codec to mono.

use symphonia::core::{
    codecs::audio::{AudioCodecId, AudioCodecParameters, AudioDecoder, AudioDecoderOptions, well_known::*},
    errors::Error as Symphonia,
    packet::Packet,
};

use crate::{Error, aac::Aac, contain::contain, opus::Opus, track::Sound};

pub enum Decoder {
    Aac(Aac),
    Opus(Opus),
    Other(Box<dyn AudioDecoder>),
}

/// The rate and channel count of a packet's interleaved samples.
pub struct SampleLayout {
    pub rate: u32,
    pub channels: usize,
}

impl Decoder {
    /// Makes a decoder, and returns it with the seconds of delay that the codec's own header states.
    pub fn new(codec: AudioCodecParameters) -> Result<(Self, f64), Error> {
        if codec.codec == CODEC_ID_OPUS {
            return Opus::new(&codec).map(|(opus, delay)| (Self::Opus(opus), delay));
        }
        // The demuxer would also trim an MP3 to a length that it has only estimated.
        let options = AudioDecoderOptions::default().gapless(![CODEC_ID_MP2, CODEC_ID_MP3].contains(&codec.codec));
        match contain(Symphonia::DecodeError, || symphonia::default::get_codecs().make_audio_decoder(&codec, &options))
        {
            Ok(decoder) => Ok((Self::Other(decoder), 0.0)),
            Err(_) if codec.codec == CODEC_ID_AAC => Ok((Self::Aac(Aac::new(&codec)?), 0.0)),
            Err(Symphonia::Unsupported(feature)) => Err(Error::Codec(describe(codec.codec, feature))),
            Err(error) => Err(error.into()),
        }
    }

    pub fn decode(&mut self, packet: &Packet) -> Result<Sound, Symphonia> {
        let mut frames = Vec::new();
        let SampleLayout { rate, channels } = contain(Symphonia::DecodeError, || match self {
            Self::Aac(aac) => aac.decode(packet, &mut frames),
            Self::Opus(opus) => opus.decode(packet, &mut frames),
            Self::Other(decoder) => {
                let sound = decoder.decode(packet)?;
                sound.copy_to_vec_interleaved(&mut frames);
                Ok(SampleLayout { rate: sound.spec().rate(), channels: sound.spec().channels().count() })
            }
        })?;
        if channels > 1 {
            frames = frames.chunks_exact(channels).map(|frame| frame.iter().sum::<f32>() / channels as f32).collect();
        }
        Ok(Sound { samples: frames, rate })
    }
}

fn describe(codec: AudioCodecId, feature: &str) -> String {
    const NAMES: [(AudioCodecId, &str); 11] = [
        (CODEC_ID_AC3, "AC-3"),
        (CODEC_ID_EAC3, "E-AC-3"),
        (CODEC_ID_AC4, "AC-4"),
        (CODEC_ID_DCA, "DTS"),
        (CODEC_ID_TRUEHD, "TrueHD"),
        (CODEC_ID_MP1, "MPEG layer 1"),
        (CODEC_ID_SPEEX, "Speex"),
        (CODEC_ID_WMA, "WMA"),
        (CODEC_ID_WAVPACK, "WavPack"),
        (CODEC_ID_MUSEPACK, "Musepack"),
        (CODEC_ID_TTA, "TTA"),
    ];
    let named = NAMES.iter().find(|(id, _)| *id == codec);
    named.map_or_else(|| format!("of an unusual kind ({feature})"), |(_, name)| (*name).into())
}
