//! Whole files, as ffmpeg writes them.

use std::{
    fs,
    io::{self, Cursor, Read},
};

use ingle_media::{Audio, Error};

use crate::{LENGTH, fidelity, fixture, from_file, from_pipe, sweeps};

#[test]
fn every_format_gives_the_sound_on_time_from_a_file_and_a_pipe() {
    for (name, bytes) in sweeps() {
        let decoded = from_file(&bytes).unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(decoded.warnings, [""; 0], "{name}");
        // One sample late would make it 11 dB. The speech codec does not aim to keep a tone's shape.
        let least = if name.contains("silk") || name.contains("hybrid") { 6.0 } else { 15.0 };
        assert!(fidelity(&decoded.samples) > least, "{name}: {} dB", fidelity(&decoded.samples));
        let padding = if [".webm", "adpcm", "fragmented"].iter().any(|part| name.contains(part)) { 400 } else { 0 };
        assert!((LENGTH..=LENGTH + padding).contains(&decoded.samples.len()), "{name}: {}", decoded.samples.len());
        assert!(from_pipe(&bytes).unwrap() == decoded, "{name}");
    }
}

#[test]
fn a_header_tells_the_duration() {
    for name in ["a-law.wav", "lossless.flac", "lame.mp3", "index-last.m4a", "vorbis.ogg", "celt.opus", "video.webm"] {
        let duration = Audio::open(fixture("sweep").join(name)).unwrap().duration().unwrap();
        assert!((duration - 1.2).abs() < 0.02, "{name}: {duration}");
    }
}

#[test]
fn sound_that_starts_after_the_video_keeps_its_time() {
    for name in ["late.mp4", "late.mkv"] {
        let bytes = fs::read(fixture(name)).unwrap();
        let decoded = from_file(&bytes).unwrap();
        assert_eq!((decoded.samples.len(), decoded.warnings.len()), (32_000 + LENGTH, 0), "{name}");
        assert!(decoded.samples[..31_000].iter().all(|&sample| sample == 0.0), "{name}");
        assert!(fidelity(&decoded.samples[32_000..]) > 15.0 && from_pipe(&bytes).unwrap() == decoded, "{name}");
        assert!((Audio::open(fixture(name)).unwrap().duration().unwrap() - 3.2).abs() < 0.02, "{name}");
    }
}

#[test]
fn a_pause_of_weeks_is_cut_to_an_hour_and_comes_in_chunks() {
    let mut bytes = fs::read(fixture("late.mp4")).unwrap();
    let pause = bytes.windows(8).position(|edit| edit == b"\xFF\xFF\xFF\xFF\0\x01\0\0").unwrap();
    bytes[pause - 4] = 0x7F;
    let mut audio = Audio::from_reader(Cursor::new(bytes)).unwrap();
    assert!((audio.duration().unwrap() - 3601.2).abs() < 0.1);
    assert!(audio.next().unwrap().unwrap().len() <= 16_000);
}

#[test]
fn bare_frames_are_found_after_tags_and_junk() {
    for name in ["untagged.mp3", "untagged.aac", "surround.aac"] {
        let bytes = fs::read(fixture(name)).unwrap();
        let decoded = from_file(&bytes).unwrap();
        assert!((LENGTH..LENGTH + 2000).contains(&decoded.samples.len()) && decoded.warnings.is_empty(), "{name}");
        // A tag of 128 × 128 bytes that look like the starts of frames, as an image's may.
        let tagged = [&b"ID3\x04\0\0\0\x01\0\0"[..], &[0xFF, 0xFB].repeat(8192), &[0; 300], &bytes].concat();
        assert!(from_pipe(&tagged).unwrap() == decoded, "{name}");
    }
}

#[test]
fn recordings_joined_end_to_end_are_all_decoded() {
    let [vorbis, opus, mp3] =
        ["vorbis.ogg", "celt.opus", "lame.mp3"].map(|name| fs::read(fixture("sweep").join(name)).unwrap());
    for read in [from_file, from_pipe] {
        let decoded = read(&[&vorbis[..], &opus].concat()).unwrap();
        assert_eq!(decoded.samples.len(), 2 * LENGTH);
        assert!(fidelity(&decoded.samples[LENGTH..]) > 15.0);
        assert!(read(&mp3.repeat(2)).unwrap().samples.len() >= 2 * LENGTH);
    }
}

#[test]
fn apples_tag_gives_the_delay_where_there_is_no_edit_list() {
    let mut bytes = fs::read(fixture("sweep/index-last.m4a")).unwrap();
    let expected = from_file(&bytes).unwrap();
    let place = |bytes: &[u8], name: &[u8]| bytes.windows(4).rposition(|window| window == name).unwrap();
    let edits = place(&bytes, b"edts");
    bytes[edits..edits + 4].copy_from_slice(b"free");
    let boxed = |name: &[u8], content: &[u8]| [&(content.len() as u32 + 8).to_be_bytes(), name, content].concat();
    let parts = [
        boxed(b"mean", b"\0\0\0\0com.apple.iTunes"),
        boxed(b"name", b"\0\0\0\0iTunSMPB"),
        boxed(b"data", b"\0\0\0\x01\0\0\0\0 00000000 00000400 00000148 000000000000CEB8"),
    ];
    let tag = boxed(b"----", &parts.concat());
    for parent in [b"moov", b"udta", b"meta", b"ilst"] {
        let start = place(&bytes, parent) - 4;
        let size = u32::from_be_bytes(bytes[start..start + 4].try_into().unwrap()) + tag.len() as u32;
        bytes[start..start + 4].copy_from_slice(&size.to_be_bytes());
    }
    assert!(from_file(&[bytes, tag].concat()).unwrap() == expected);
}

/// A pipe that has nothing more to give yet.
struct Stalled;

impl Read for Stalled {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::ErrorKind::TimedOut.into())
    }
}

#[test]
fn a_pipe_is_decoded_before_it_ends_and_its_failure_is_an_error() {
    for name in ["celt.opus", "live.webm", "lame.mp3", "vorbis.ogg"] {
        let bytes = fs::read(fixture("sweep").join(name)).unwrap();
        let start = Cursor::new(bytes[..bytes.len() - 100].to_vec());
        let mut chunks = Vec::from_iter(Audio::from_reader(start.chain(Stalled)).unwrap());
        assert!(matches!(chunks.pop(), Some(Err(Error::Io(_)))), "{name}");
        assert!(chunks.into_iter().map(|chunk| chunk.unwrap().len()).sum::<usize>() > LENGTH / 2, "{name}");
    }
}
