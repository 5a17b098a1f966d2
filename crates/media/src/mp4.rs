//! What the MP4 demuxer leaves undone: files that are cut short, the encoder's delay, and sound that starts late.

use std::io::{Seek, SeekFrom};

use symphonia::{
    core::{codecs::audio::CODEC_ID_NULL_AUDIO, io::MediaSource},
    default::formats::IsoMp4Reader,
};

use crate::{
    Error,
    container::{self, Container, MAX_LEAD, Packets, Timing},
    source::{self, Stream},
};

const KIND: &str = "an MP4 file";

/// The content of the `moov` box.
struct Index(Vec<u8>);

/// The big-endian number of `size` bytes at `offset`.
fn number(bytes: &[u8], offset: usize, size: usize) -> Option<u64> {
    Some(bytes.get(offset..offset + size)?.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
}

/// The sizes in bytes of a box's header, and of the whole box.
struct Extent {
    header: u64,
    size: u64,
}

/// The extent of the box that `bytes` start with. A stated size of 0 means the `rest`.
fn extent(bytes: &[u8], rest: u64) -> Option<Extent> {
    let (header, size) = match number(bytes, 0, 4)? {
        0 => (8, rest),
        1 => (16, number(bytes, 8, 8)?),
        size => (8, size),
    };
    (size >= header).then_some(Extent { header, size })
}

/// The content of each box of this name.
fn children<'a>(mut bytes: &'a [u8], name: &'static [u8; 4]) -> impl Iterator<Item = &'a [u8]> {
    let boxes = std::iter::from_fn(move || {
        let Extent { header, size } = extent(bytes, bytes.len() as u64)?;
        let (whole, rest) = bytes.split_at_checked(size.try_into().ok()?)?;
        bytes = rest;
        Some((&whole[4..8], &whole[header as usize..]))
    });
    boxes.filter(move |(found, _)| found == name).map(|(_, content)| content)
}

fn find<'a>(bytes: &'a [u8], path: &[&'static [u8; 4]]) -> Option<&'a [u8]> {
    path.iter().try_fold(bytes, |bytes, name| children(bytes, name).next())
}

/// The size of a time in a box, which its version decides.
fn time_size(content: &[u8]) -> usize {
    if content.first() == Some(&1) { 8 } else { 4 }
}

/// The field after a header box's two dates: a track's id in `tkhd`, and ticks in a second in `mvhd` and `mdhd`.
fn after_dates(bytes: &[u8], path: &[&'static [u8; 4]]) -> Option<u64> {
    find(bytes, path).and_then(|header| number(header, 4 + 2 * time_size(header), 4)).filter(|&field| field > 0)
}

pub fn open(mut stream: Stream) -> Result<Container, Error> {
    let (index, length) = survey(&mut stream)?;
    stream.rewind()?;
    // The demuxer would drop the whole of a box that is cut short.
    let mut stream = source::stretched(stream, length);
    // It starts after the first box's size.
    source::take(&mut stream, 4)?;
    let mut container = match container::demux(KIND, || IsoMp4Reader::try_new(stream, Default::default())) {
        Ok(container) if container.codec.codec != CODEC_ID_NULL_AUDIO => container,
        Ok(_) | Err(Error::NoTrack(_)) => return Err(index.audio_codec().map_or(Error::NoTrack(KIND), Error::Codec)),
        Err(error) => return Err(error),
    };
    if let Packets::Demuxed { track_id, .. } = container.packets {
        index.apply(track_id, &mut container.timing);
    }
    Ok(container)
}

/// The index, and the length that the file's boxes say it has.
fn survey(stream: &mut Stream) -> Result<(Index, u64), Error> {
    let mut position = 0;
    let length = stream.byte_len().unwrap_or(0);
    let mut index = None;
    while position < length {
        stream.seek(SeekFrom::Start(position))?;
        let start = source::take(stream, 16)?;
        let Some(Extent { header, size }) = extent(&start, length - position).filter(|extent| extent.size < 1 << 40)
        else {
            break;
        };
        if start.get(4..8) == Some(b"moov") && position + size <= length {
            stream.seek(SeekFrom::Start(position + header))?;
            index = Some(Index(source::take(stream, size - header)?));
        }
        position += size;
    }
    let cause = "it is an MP4 file with no index (moov), so it was cut short or its recorder did not finish";
    Ok((index.ok_or(Error::Damaged(cause.into()))?, position.max(length)))
}

impl Index {
    /// Corrects what the demuxer said of a track.
    fn apply(&self, id: u32, timing: &mut Timing) {
        let is_wanted = |track: &&[u8]| after_dates(track, &[b"tkhd"]) == Some(id.into());
        let Some(track) = children(&self.0, b"trak").find(is_wanted) else { return };
        let Some(rate) = after_dates(track, &[b"mdia", b"mdhd"]) else { return };
        let Edit { pause, start } = first_edit(track).unwrap_or_default();
        timing.lead = after_dates(&self.0, &[b"mvhd"]).map_or(0.0, |rate| pause / rate as f64);
        let delay = if start > 0 { Some(start) } else { self.apple_delay() };
        timing.delay = delay.unwrap_or(0) as f64 / rate as f64;
        timing.duration = timing.duration.map(|duration| duration - timing.delay).filter(|&duration| duration > 0.0);
        timing.duration = timing.duration.map(|duration| duration + timing.lead.min(MAX_LEAD));
        // The index of a fragmented file covers only its start.
        timing.is_exact = find(&self.0, &[b"mvex"]).is_none();
    }

    /// The name of the first audio track's codec.
    fn audio_codec(&self) -> Option<String> {
        let is_sound =
            |track: &&[u8]| find(track, &[b"mdia", b"hdlr"]).and_then(|kind| kind.get(8..12)) == Some(b"soun");
        let entries = find(children(&self.0, b"trak").find(is_sound)?, &[b"mdia", b"minf", b"stbl", b"stsd"])?;
        Some(match entries.get(12..16)? {
            b"samr" | b"sawb" => "AMR".into(),
            b"enca" | b"drms" => "encrypted".into(),
            code => format!("of the type \"{}\"", code.escape_ascii()),
        })
    }

    /// The second of the hexadecimal numbers in the `iTunSMPB` tag, whose text follows a header of 16 bytes.
    fn apple_delay(&self) -> Option<u64> {
        let tags = find(&self.0, &[b"udta", b"meta"])?;
        let name = tags.windows(8).position(|window| window == b"iTunSMPB")?;
        let text = std::str::from_utf8(tags.get(name + 24..name + 42)?).ok()?;
        u64::from_str_radix(text.split_whitespace().nth(1)?, 16).ok()
    }
}

/// An entry of an edit list.
#[derive(Default)]
struct Edit {
    /// The pause before the edit, in the movie's ticks.
    pause: f64,
    /// Where the edit starts, in the track's ticks.
    start: u64,
}

/// The first edit of a track that shows anything.
fn first_edit(track: &[u8]) -> Option<Edit> {
    let list = find(track, &[b"edts", b"elst"])?;
    let size = time_size(list);
    // An edit is a duration, a start and a speed. A negative start is a pause.
    let mut pause = 0.0;
    for edit in list.get(8..)?.chunks_exact(2 * size + 4) {
        if edit[size] < 0x80 {
            return Some(Edit { pause, start: number(edit, size, size)? });
        }
        pause += number(edit, 0, size)? as f64;
    }
    None
}
