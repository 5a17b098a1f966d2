//! Decodes a track's packets in order. It trims what the encoder added, and carries on past damage.

use std::{
    collections::VecDeque,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use symphonia::core::errors::Error as Symphonia;

use crate::{
    Error, SAMPLE_RATE,
    codec::Decoder,
    container::{self, Container, MAX_LEAD, Packets, Timing},
};

/// Packets that are decoded at once, to refuse what only looks like audio.
const TRIAL: usize = 16;
/// After this many packets in a row with no sound, the rest is given up.
const MAX_FAILURES: usize = 1000;
/// An encoder pads by less than this many samples. More past the stated end means that the header is wrong.
const MAX_PADDING: usize = 8192;
/// Seconds by which an exact duration may be off, where a container rounds it.
const ROUNDING: f64 = 0.03;

/// Mono samples.
pub struct Sound {
    pub samples: Vec<f32>,
    pub rate: u32,
}

/// The length in samples, and the rate, of a packet that decoded well.
#[derive(Clone, Copy)]
struct PacketSize {
    length: usize,
    rate: u32,
}

pub struct Track {
    packets: Packets,
    decoder: Decoder,
    timing: Timing,
    ready: VecDeque<Sound>,
    /// Seconds of the delay that are still to drop.
    delay: f64,
    /// Samples of the silence before the track that are still to give.
    lead: usize,
    /// Seconds so far, with all of that silence.
    position: f64,
    /// What came after the stated end.
    padding: Vec<f32>,
    latest: Option<PacketSize>,
    good: usize,
    bad: usize,
    failures: usize,
    has_ended: bool,
    /// Whether the demuxer gave up.
    is_broken: bool,
    is_cut: Option<Arc<AtomicBool>>,
    /// What was wrong with the latest bad packet.
    last_error: Option<Error>,
}

impl Track {
    /// Opens a container's track, and returns it with the sample rate that it starts at.
    pub fn open(Container { packets, codec, timing, is_bare_frames, is_cut }: Container) -> Result<(Self, u32), Error> {
        let (decoder, delay) =
            Decoder::new(codec).map_err(|error| if is_bare_frames { container::unknown() } else { error })?;
        let mut track = Self {
            packets,
            decoder,
            timing,
            ready: VecDeque::new(),
            delay: timing.delay.max(delay),
            lead: 0,
            position: timing.lead.min(MAX_LEAD),
            padding: Vec::new(),
            latest: None,
            good: 0,
            bad: 0,
            failures: 0,
            has_ended: false,
            is_broken: false,
            is_cut,
            last_error: None,
        };
        while !track.has_ended && (track.ready.is_empty() || (is_bare_frames && track.good + track.bad < TRIAL)) {
            track.advance()?;
        }
        track.timing.lead += track.packets.lead();
        track.position += track.packets.lead().min(MAX_LEAD);
        track.lead = (track.timing.lead.min(MAX_LEAD) * f64::from(SAMPLE_RATE)).round() as usize;
        match track.ready.front().map(|sound| sound.rate) {
            _ if is_bare_frames && track.good <= 2 * track.bad => Err(container::unknown()),
            Some(rate) => Ok((track, rate)),
            None => Err(track.last_error.unwrap_or(Error::NoSamples)),
        }
    }

    pub fn next(&mut self) -> Result<Option<Sound>, Error> {
        if self.lead > 0 {
            let count = self.lead.min(SAMPLE_RATE as usize);
            self.lead -= count;
            return Ok(Some(Sound { samples: vec![0.0; count], rate: SAMPLE_RATE }));
        }
        while self.ready.is_empty() && !self.has_ended {
            self.advance()?;
        }
        Ok(self.ready.pop_front())
    }

    /// What was wrong with a track that has ended.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        let held = self.position;
        let longer = self.timing.duration.filter(|&duration| duration > held + ROUNDING);
        let is_cut = self.is_cut.as_ref().is_some_and(|is_cut| is_cut.load(Ordering::Relaxed));
        if is_cut || self.is_broken || (self.timing.is_exact && longer.is_some()) {
            let of_all = longer.map_or(String::new(), |duration| format!(" of {duration:.1}"));
            warnings.push(format!("The recording is cut short or damaged: only {held:.1}{of_all} s could be read."));
        }
        if self.timing.lead > MAX_LEAD {
            let lead = self.timing.lead;
            warnings.push(format!("The sound starts after {lead:.1} s, but is timed as if after {MAX_LEAD} s."));
        }
        if self.bad > 0 {
            warnings.push(format!("The recording is damaged: {} of its packets could not be decoded.", self.bad));
        }
        warnings
    }

    /// Reads one packet.
    fn advance(&mut self) -> Result<(), Error> {
        self.failures += 1;
        match self.packets.next() {
            _ if self.failures > MAX_FAILURES => {
                self.has_ended = true;
                self.is_broken = true;
            }
            Ok(None) => self.has_ended = true,
            Ok(Some(packet)) => match self.decoder.decode(&packet) {
                Ok(sound) if sound.samples.is_empty() => {}
                Ok(sound) => {
                    self.latest = Some(PacketSize { length: sound.samples.len(), rate: sound.rate });
                    self.failures = 0;
                    self.good += 1;
                    self.keep(sound);
                }
                Err(error) => self.conceal(error),
            },
            Err(Symphonia::ResetRequired) => match self.packets.reselect() {
                Some(codec) => {
                    let (decoder, delay) = Decoder::new(codec)?;
                    self.decoder = decoder;
                    self.delay = delay;
                }
                None => self.has_ended = true,
            },
            Err(Symphonia::IoError(error)) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error.into()),
            Err(error) => {
                let is_end = self.is_cut.is_some() && matches!(error, Symphonia::IoError(_));
                self.has_ended = true;
                self.is_broken = !is_end;
                self.last_error.get_or_insert(error.into());
            }
        }
        Ok(())
    }

    /// Puts silence in a bad packet's place, so that what follows keeps its time.
    fn conceal(&mut self, error: Symphonia) {
        // A decoder that runs out of bits says so as an I/O error.
        self.last_error =
            Some(if let Symphonia::IoError(error) = error { Error::Damaged(error.to_string()) } else { error.into() });
        self.bad += 1;
        if let Some(PacketSize { length, rate }) = self.latest {
            self.keep(Sound { samples: vec![0.0; length], rate });
        }
    }

    fn keep(&mut self, Sound { mut samples, rate }: Sound) {
        let count = |seconds: f64| (seconds * f64::from(rate)).round() as usize;
        let seconds = |count: usize| count as f64 / f64::from(rate.max(1));
        let early = count(self.delay).min(samples.len());
        samples.drain(..early);
        self.delay -= seconds(early);
        self.timing.is_exact &= !matches!(&self.packets, Packets::Wav(wav) if wav.has_overrun);
        if let Some(duration) = self.timing.duration
            && self.timing.is_exact
        {
            self.padding.extend(samples.drain(count(duration - self.position).min(samples.len())..));
            if self.padding.len() > MAX_PADDING {
                samples.append(&mut self.padding);
                self.timing.is_exact = false;
            }
        }
        self.position += seconds(samples.len());
        if !samples.is_empty() {
            self.ready.push_back(Sound { samples, rate });
        }
    }
}
