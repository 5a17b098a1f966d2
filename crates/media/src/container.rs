//! Tells a recording's format from its content, and finds its audio track.

use std::sync::{Arc, atomic::AtomicBool};

use symphonia::{
    core::{
        codecs::{CodecParameters, audio::AudioCodecParameters},
        errors::Error as Symphonia,
        formats::{
            FormatReader, Track, TrackType,
            probe::{Hint, Probe, ProbeOptions},
            well_known::FORMAT_ID_MKV,
        },
        io::ReadBytes,
        packet::Packet,
    },
    default::formats::{AdtsReader, AiffReader, CafReader, FlacReader, MkvReader, MpaReader, OggReader},
};

use crate::{
    Error,
    contain::contain,
    matroska::Watcher,
    mp4,
    source::{self, Stream},
    wav::{self, Wav},
};

/// How far into a stream of bare frames the first one may be.
const MAX_JUNK: u32 = 1 << 16;
/// The most seconds of silence that are put before a track, since a few bytes can ask for years of it.
pub const MAX_LEAD: f64 = 3600.0;

/// A recording's audio track, still encoded.
pub struct Container {
    pub packets: Packets,
    pub codec: AudioCodecParameters,
    pub timing: Timing,
    /// Whether the track is bare frames, which other data can resemble by chance.
    pub is_bare_frames: bool,
    /// A flag that tells, once the bytes have run out, whether that was too soon. It is there if the demuxer cannot
    /// tell.
    pub is_cut: Option<Arc<AtomicBool>>,
}

/// What a header says of time, in seconds.
#[derive(Clone, Copy, Default)]
pub struct Timing {
    /// The encoder delay: what the encoder put before the sound.
    pub delay: f64,
    /// How long the recording runs before the track starts.
    pub lead: f64,
    /// The recording's length, with the lead.
    pub duration: Option<f64>,
    /// Whether the duration is right to the sample, so that more is the encoder's padding, and less is a loss.
    pub is_exact: bool,
}

pub enum Packets {
    Wav(Wav),
    Demuxed { reader: Box<dyn FormatReader>, track_id: u32, starts: Starts },
}

/// The seconds at which the packets say that the track and the earliest of the others start.
#[derive(Default)]
pub struct Starts {
    own: Option<f64>,
    others: Option<f64>,
}

impl Starts {
    fn note(&mut self, reader: &dyn FormatReader, packet: &Packet, is_own: bool) {
        if self.own.is_some() {
            return;
        }
        let base = reader.tracks().iter().find(|track| track.id == packet.track_id).and_then(|track| track.time_base);
        let time = base.and_then(|base| base.calc_time(packet.pts)).map(|time| time.as_secs_f64());
        if is_own { self.own = time } else { self.others = self.others.into_iter().chain(time).reduce(f64::min) }
    }
}

impl Packets {
    /// How long a Matroska file ran before the track's first packet, once that is read. No header tells.
    pub fn lead(&self) -> f64 {
        match self {
            Self::Demuxed { reader, starts: Starts { own: Some(own), others: Some(others) }, .. }
                if reader.format_info().format == FORMAT_ID_MKV =>
            {
                (own - others).max(0.0)
            }
            _ => 0.0,
        }
    }

    /// The track's next packet. After [`Symphonia::ResetRequired`], call [`Self::reselect`].
    pub fn next(&mut self) -> Result<Option<Packet>, Symphonia> {
        match self {
            Self::Wav(wav) => wav.next_packet(),
            Self::Demuxed { reader, track_id, starts } => contain(Symphonia::DecodeError, || {
                // A damaged index can list billions of empty packets.
                for _ in 0..1 << 20 {
                    let Some(packet) = reader.next_packet()? else { break };
                    starts.note(&**reader, &packet, packet.track_id == *track_id);
                    if packet.track_id == *track_id {
                        return Ok(Some(packet));
                    }
                }
                Ok(None)
            }),
        }
    }

    /// Moves on to the audio track of the next recording, where several were joined end to end.
    pub fn reselect(&mut self) -> Option<AudioCodecParameters> {
        let Self::Demuxed { reader, track_id, .. } = self else { return None };
        let (track, codec) = audio_track(&**reader)?;
        *track_id = track.id;
        Some(codec)
    }
}

pub fn open(mut stream: Stream) -> Result<Container, Error> {
    let mut head = source::peek(&mut stream, 512)?;
    if head.is_empty() {
        return Err(Error::Empty);
    }
    while let Some(length) = id3_length(&head) {
        stream.ignore_bytes(length).map_err(Symphonia::from)?;
        head = source::peek(&mut stream, 512)?;
    }
    let options = Default::default;
    match &head[..] {
        [b'R', b'I', b'F', b'F', ..] | [b'R', b'F', b'6', b'4', ..] | [b'B', b'W', b'6', b'4', ..]
            if head.get(8..12) == Some(b"WAVE") =>
        {
            wav::open(stream)
        }
        [b'f', b'L', b'a', b'C', ..] => demux("FLAC", || FlacReader::try_new(stream, options())).map(exact),
        [b'O', b'g', b'g', b'S', ..] if head.get(28..33) == Some(b"Speex") => Err(Error::Codec("Speex".into())),
        [b'O', b'g', b'g', b'S', ..] => demux("an Ogg file", || OggReader::try_new(stream, options())),
        [b'F', b'O', b'R', b'M', _, _, _, _, b'A', b'I', b'F', ..] => {
            demux("AIFF", || AiffReader::try_new(source::forward(stream), options())).map(exact)
        }
        [b'c', b'a', b'f', b'f', ..] => {
            let stream = source::seekable(stream)?;
            demux("CAF", || CafReader::try_new(stream, options()))
        }
        [0x1A, 0x45, 0xDF, 0xA3, ..] => {
            // Given the chance to seek, the reader would look for an index at the end, which a cut file has lost.
            let (watcher, is_cut) = Watcher::new(stream);
            let container =
                demux("a WebM or Matroska file", || MkvReader::try_new(source::forward(watcher), options()))?;
            Ok(Container { is_cut: Some(is_cut), ..container })
        }
        [_, _, _, _, b'f', b't', b'y', b'p', ..] if !infer::is_image(&head) => mp4::open(source::seekable(stream)?),
        _ => match infer::get(&head).map(|kind| (kind.extension(), kind.mime_type())) {
            Some(("mp3" | "aac", _)) | None if !is_text(&head) => bare_frames(stream),
            Some(("mp3" | "aac", _)) | None => Err(Error::NotAudio("text".into())),
            Some((name, media_type)) => Err(Error::NotAudio(format!("{} ({media_type})", name.to_uppercase()))),
        },
    }
}

/// Opens MP3, MP2 or AAC that has no container.
pub fn bare_frames(stream: Stream) -> Result<Container, Error> {
    let mut probe = Probe::new_with_options(&ProbeOptions { max_probe_depth: MAX_JUNK, ..Default::default() });
    probe.register_format::<MpaReader>();
    probe.register_format::<AdtsReader>();
    let reader =
        contain(Symphonia::DecodeError, || probe.probe(&Hint::new(), stream, Default::default(), Default::default()));
    let container = select("MPEG", reader.map_err(|_| unknown())?)?;
    // Only LAME's tag gives a delay, and it counts the samples too.
    let timing = Timing { is_exact: container.timing.delay > 0.0, ..container.timing };
    Ok(Container { timing, is_bare_frames: true, ..container })
}

pub fn unknown() -> Error {
    Error::NotAudio("data of an unknown kind".into())
}

fn exact(container: Container) -> Container {
    Container { timing: Timing { is_exact: true, ..container.timing }, ..container }
}

pub fn demux<R: FormatReader + 'static>(
    kind: &'static str,
    open: impl FnOnce() -> Result<R, Symphonia>,
) -> Result<Container, Error> {
    select(kind, Box::new(contain(Symphonia::DecodeError, open)?))
}

fn select(kind: &'static str, reader: Box<dyn FormatReader>) -> Result<Container, Error> {
    let (track, codec) = audio_track(&*reader).ok_or(Error::NoTrack(kind))?;
    let seconds = |frames: u64| codec.sample_rate.filter(|&rate| rate > 0).map(|rate| frames as f64 / f64::from(rate));
    let whole = reader.media_info();
    let spans = [track.time_base.zip(track.duration), whole.time_base.zip(whole.duration)];
    let spans = spans.into_iter().flatten().filter_map(|(base, ticks)| Some(base.calc_duration(ticks)?.as_secs_f64()));
    let duration = track.num_frames.and_then(seconds).into_iter().chain(spans).find(|&duration| duration > 0.0);
    // Ogg's packets say for themselves what to trim.
    let is_ogg = reader.format_info().short_name == "ogg";
    let delay = if is_ogg { None } else { track.delay.and_then(|delay| seconds(delay.into())) };
    let timing = Timing { delay: delay.unwrap_or(0.0), duration, ..Timing::default() };
    let id = track.id;
    let packets = Packets::Demuxed { reader, track_id: id, starts: Starts::default() };
    Ok(Container { packets, codec, timing, is_bare_frames: false, is_cut: None })
}

/// The default audio track, or else the first.
fn audio_track(reader: &dyn FormatReader) -> Option<(&Track, AudioCodecParameters)> {
    let track = reader.default_track(TrackType::Audio).or_else(|| reader.first_track(TrackType::Audio))?;
    let Some(CodecParameters::Audio(codec)) = &track.codec_params else { return None };
    Some((track, codec.clone()))
}

/// The size of the ID3v2 tag that `head` starts with. Its length has seven bits to a byte.
fn id3_length(head: &[u8]) -> Option<u64> {
    let &[b'I', b'D', b'3', 2..=4, _, flags, ref length @ ..] = head.get(..10)? else { return None };
    let footer = if flags & 0x10 != 0 { 10 } else { 0 };
    Some(10 + footer + length.iter().fold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7F)))
}

fn is_text(head: &[u8]) -> bool {
    // The last character may be cut.
    let is_utf8 = std::str::from_utf8(head).map_or_else(|error| error.error_len().is_none(), |_| true);
    !head.is_empty() && is_utf8 && head.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
}
