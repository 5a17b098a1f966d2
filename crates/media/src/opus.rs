//! Opus, by a decoder in fixed point, which gives the same bits everywhere.

use ropus::OpusMSDecoder;
use symphonia::core::{codecs::audio::AudioCodecParameters, errors::Error as Symphonia, packet::Packet};

use crate::{Error, codec::SampleLayout};

/// The rate at which containers count Opus's samples, whatever was recorded.
const RATE: u32 = 48_000;
/// The most frames in a packet, which lasts at most 120 ms.
const MAX_FRAMES: usize = 5760;

pub struct Opus {
    decoder: Box<OpusMSDecoder>,
    channels: usize,
    samples: Vec<i16>,
}

impl Opus {
    /// Makes a decoder from the header of RFC 7845, section 5.1, and returns it with its delay in seconds.
    pub fn new(codec: &AudioCodecParameters) -> Result<(Self, f64), Error> {
        let damaged = || Error::Damaged("its Opus header is not valid".into());
        let header = codec.extra_data.as_deref().and_then(|header| header.strip_prefix(b"OpusHead"));
        let Some(&[version, channels, skip_0, skip_1, _, _, _, _, gain_0, gain_1, family, ref table @ ..]) = header
        else {
            return Err(damaged());
        };
        // MP4's header is version 0, and big-endian.
        let number = if version == 0 { u16::from_be_bytes } else { u16::from_le_bytes };
        let (streams, pairs, mapping) = match (family, table) {
            (0, _) => (1, channels.saturating_sub(1), &[0, 1][..]),
            (_, [streams, pairs, mapping @ ..]) => (*streams, *pairs, mapping),
            _ => return Err(damaged()),
        };
        let mapping = mapping.get(..channels.into()).ok_or_else(damaged)?;
        let decoder = OpusMSDecoder::new(RATE as i32, channels.into(), streams.into(), pairs.into(), mapping);
        let mut decoder = Box::new(decoder.map_err(|_| damaged())?);
        decoder.set_gain(number([gain_0, gain_1]).cast_signed().into());
        let opus = Self { decoder, channels: channels.into(), samples: vec![0; MAX_FRAMES * mapping.len()] };
        Ok((opus, f64::from(number([skip_0, skip_1])) / f64::from(RATE)))
    }

    /// Fills `frames` with interleaved samples, and gives their rate and channels.
    pub fn decode(&mut self, packet: &Packet, frames: &mut Vec<f32>) -> Result<SampleLayout, Symphonia> {
        let invalid = || Symphonia::DecodeError("an Opus packet is not valid");
        let length = i32::try_from(packet.data.len()).ok().filter(|&length| length > 0).ok_or_else(invalid)?;
        let count = self.decoder.decode(Some(&packet.data), length, &mut self.samples, MAX_FRAMES as i32, false);
        let count = (count.map_err(|_| invalid())? as u64).saturating_sub(packet.trim_end.get()) as usize;
        frames.extend(self.samples[..count * self.channels].iter().map(|&sample| f32::from(sample) / 32768.0));
        Ok(SampleLayout { rate: RATE, channels: self.channels })
    }
}
