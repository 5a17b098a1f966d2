//! WAV and RF64, as recorders really write them: a program that streams or crashes leaves the sizes wrong.

use std::io::{self, Seek, SeekFrom};

use symphonia::core::{
    audio::Channels,
    codecs::audio::{AudioCodecParameters, well_known::*},
    errors::Error as Symphonia,
    io::{MediaSource, ReadBytes},
    packet::Packet,
    units::Timestamp,
};

use crate::{
    Error,
    container::{self, Container, Packets, Timing},
    source::{self, Stream},
};

/// From here up, a size may be a placeholder for "unknown". Programs differ in which they write.
const PLACEHOLDER_SIZE: u64 = 0x7FFF_0000;
/// The largest chunk that is expected outside the size that the file gives itself.
const MAX_STRAY_CHUNK: u64 = 1 << 24;
const PACKET_BYTES: u64 = 1 << 14;

const PCM: u64 = 1;
const MS_ADPCM: u64 = 2;
const FLOAT: u64 = 3;
const A_LAW: u64 = 6;
const MU_LAW: u64 = 7;
const IMA_ADPCM: u64 = 0x11;
const MP2: u64 = 0x50;
const MP3: u64 = 0x55;
const EXTENSIBLE: u64 = 0xFFFE;

/// The `data` chunk, as packets of whole blocks.
pub struct Wav {
    stream: Stream,
    block: Block,
    /// The bytes that are left in the chunk, if the header tells.
    left: Option<u64>,
    riff_end: u64,
    /// Whether the samples went on past the size that the header gave them.
    pub has_overrun: bool,
}

#[derive(Clone, Copy)]
struct Block {
    bytes: u64,
    frames: u64,
}

impl Block {
    fn in_packet(self) -> u64 {
        PACKET_BYTES.div_ceil(self.bytes)
    }
}

/// The little-endian number of `size` bytes at `offset`, or 0 if the chunk is too short.
fn number(chunk: &[u8], offset: usize, size: usize) -> u64 {
    chunk.get(offset..offset + size).unwrap_or(&[]).iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

pub fn open(mut stream: Stream) -> Result<Container, Error> {
    let riff_end = stream.pos() + 8 + number(&source::take(&mut stream, 12)?, 4, 4);
    let mut format = None;
    let mut large_size = None;
    let mut fact = None;
    let size = loop {
        let name = stream.read_quad_bytes().map_err(Symphonia::from)?;
        let size = u64::from(stream.read_u32().map_err(Symphonia::from)?);
        if &name == b"data" {
            break size;
        }
        let start = source::take(&mut stream, size.min(64))?;
        stream.ignore_bytes(size - size.min(64)).map_err(Symphonia::from)?;
        // Not every program pads a chunk to an even size.
        if size % 2 == 1 && source::peek(&mut stream, 1)? == [0] {
            source::take(&mut stream, 1)?;
        }
        match &name {
            b"fmt " => format = Some(start),
            b"ds64" => large_size = Some(number(&start, 8, 8)),
            b"fact" => fact = Some(number(&start, 0, 4)),
            _ => {}
        }
    };
    let format = format.ok_or(Error::Damaged("its samples come before any \"fmt\" chunk".into()))?;
    let tag = if number(&format, 0, 2) == EXTENSIBLE { number(&format, 24, 2) } else { number(&format, 0, 2) };
    if [MP2, MP3].contains(&tag) {
        return container::bare_frames(stream);
    }
    let (codec, block) = describe(tag, &format)?;

    let present = stream.byte_len().map(|length| length.saturating_sub(stream.pos()));
    let mut left = match large_size {
        Some(size) => Some(size).filter(|size| (1..1 << 62).contains(size)),
        None if size == 0 => (stream.pos() < riff_end && riff_end < PLACEHOLDER_SIZE).then_some(0),
        None => Some(size)
            .filter(|&size| size < PLACEHOLDER_SIZE || present.is_some_and(|bytes| bytes.abs_diff(size) < 1 << 20)),
    };
    // A pipe shows this only when it gets there.
    if let Some(size) = left
        && stream.is_seekable()
        && Some(size) < present
    {
        let start = stream.pos();
        stream.seek(SeekFrom::Start(start + size))?;
        left = samples_end(&mut stream, riff_end)?.then_some(size);
        stream.seek(SeekFrom::Start(start))?;
    }
    let frames = left.or(present).map(|bytes| bytes / block.bytes * block.frames);
    // The last block of ADPCM is padded, and only the `fact` chunk says how much.
    let fits = |fact: &u64| frames.is_some_and(|frames| *fact <= frames && frames - fact < block.frames);
    let duration = fact.filter(fits).or(frames).map(|frames| frames as f64 / number(&format, 4, 4) as f64);
    let timing = Timing { duration, is_exact: true, ..Timing::default() };
    let packets = Packets::Wav(Wav { stream, block, left, riff_end, has_overrun: false });
    Ok(Container { packets, codec, timing, is_bare_frames: false, is_cut: None })
}

/// Whether a chunk, a tag or next to nothing follows. A recorder that crashes leaves more samples than it last counted.
fn samples_end(stream: &mut Stream, riff_end: u64) -> io::Result<bool> {
    // Loud samples can spell a name, but then hardly a small size as well.
    let max_chunk_size = riff_end.saturating_sub(stream.pos()).max(MAX_STRAY_CHUNK);
    let is_header = |bytes: &[u8]| match bytes {
        [b'I', b'D', b'3', 2..=4, ..] | [b'T', b'A', b'G', ..] | [b'A', b'P', b'E', b'T', b'A', b'G', ..] => true,
        [b'R', b'I', b'F', b'F', ..] => true,
        _ => bytes[..4].iter().all(|byte| (b' '..=b'~').contains(byte)) && number(bytes, 4, 4) < max_chunk_size,
    };
    let next = source::peek(stream, 9)?;
    // A byte may pad the samples to an even size.
    Ok(next.len() < 9 || is_header(&next) || (next[0] == 0 && is_header(&next[1..])))
}

/// What a `fmt` chunk says.
fn describe(tag: u64, format: &[u8]) -> Result<(AudioCodecParameters, Block), Error> {
    let [channels, alignment, bits] = [2, 12, 14].map(|offset| number(format, offset, 2));
    let rate = number(format, 4, 4) as u32;
    if channels == 0 {
        return Err(Error::Damaged("it has no channels".into()));
    } else if rate == 0 {
        return Err(Error::Rate(rate));
    }
    // A sample fills the top of its bytes, so one of 20 or 24 bits in a wider place is read as the wider one.
    let is_padded = tag == PCM && bits > 16 && alignment == 4 * channels;
    let width = if is_padded { 4 } else { bits.div_ceil(8) };
    let plain = |codec| (codec, Block { bytes: width * channels, frames: 1 });
    // Each channel has a header with its first samples, and then two samples to a byte.
    let adpcm = |codec, header: u64, first: u64| {
        (codec, Block { bytes: alignment, frames: (alignment / channels - header) * 2 + first })
    };
    let (id, block) = match (tag, width) {
        (PCM, 1) => plain(CODEC_ID_PCM_U8),
        (PCM, 2) => plain(CODEC_ID_PCM_S16LE),
        (PCM, 3) => plain(CODEC_ID_PCM_S24LE),
        (PCM, 4) => plain(CODEC_ID_PCM_S32LE),
        (FLOAT, 4) => plain(CODEC_ID_PCM_F32LE),
        (FLOAT, 8) => plain(CODEC_ID_PCM_F64LE),
        (A_LAW, 1) => plain(CODEC_ID_PCM_ALAW),
        (MU_LAW, 1) => plain(CODEC_ID_PCM_MULAW),
        (MS_ADPCM, _) if bits == 4 && alignment >= 7 * channels => adpcm(CODEC_ID_ADPCM_MS, 7, 2),
        (IMA_ADPCM, _) if bits == 4 && alignment >= 4 * channels && alignment % (4 * channels) == 0 => {
            adpcm(CODEC_ID_ADPCM_IMA_WAV, 4, 1)
        }
        _ => {
            let name = match tag {
                PCM | FLOAT | A_LAW | MU_LAW | MS_ADPCM | IMA_ADPCM => format!("{bits}-bit"),
                0x31 => "GSM 6.10".into(),
                0x45 | 0x64 => "G.726".into(),
                0x65 | 0x28F => "G.722".into(),
                0x160..=0x163 => "WMA".into(),
                0x2000 => "AC-3".into(),
                _ => "an unknown codec".into(),
            };
            return Err(Error::Codec(format!("{name} in WAV format {tag:#06x}")));
        }
    };
    let mut codec = AudioCodecParameters::new();
    codec.for_codec(id).with_sample_rate(rate).with_channels(Channels::Discrete(channels as u16));
    codec.with_frames_per_block(block.frames).with_max_frames_per_packet(block.in_packet() * block.frames);
    Ok((codec, block))
}

impl Wav {
    pub fn next_packet(&mut self) -> Result<Option<Packet>, Symphonia> {
        let full = self.block.in_packet() * self.block.bytes;
        let mut bytes = source::take(&mut self.stream, full.min(self.left.unwrap_or(u64::MAX)))?;
        self.left = self.left.map(|left| left - bytes.len() as u64);
        if self.left == Some(0) && !samples_end(&mut self.stream, self.riff_end)? {
            self.left = None;
            self.has_overrun = true;
            bytes.extend(source::take(&mut self.stream, full - bytes.len() as u64)?);
        }
        let blocks = bytes.len() as u64 / self.block.bytes;
        bytes.truncate((blocks * self.block.bytes) as usize);
        if blocks == 0 {
            return Ok(None);
        }
        Ok(Some(Packet::new(0, Timestamp::ZERO, (blocks * self.block.frames).into(), bytes)))
    }
}
