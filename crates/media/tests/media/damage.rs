//! Files that are cut, corrupt or no audio at all.

use std::fs;

use crate::{LENGTH, fixture, from_file, from_pipe, sweeps};

/// A seeded xorshift generator.
fn random(mut state: u64) -> impl FnMut() -> usize {
    move || {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        (state >> 32) as usize
    }
}

#[test]
fn a_refusal_says_what_was_found() {
    let read = |name: &str| fs::read(fixture(name)).unwrap();
    let mut next = random(1);
    let cases = [
        (Vec::new(), "it is empty"),
        ("1\n00:00:00,000 --> 00:00:01,000\nПривет\n".into(), "it is text, not audio"),
        (b"%PDF-1.7\n\xFF\0".into(), "it is PDF (application/pdf), not audio"),
        (b"#!AMR\n\x3C\0\0\0\0\0\0\0".into(), "it is AMR (audio/amr), not audio"),
        ((0..200_000).map(|_| next() as u8).collect(), "data of an unknown kind"),
        // Quiet raw samples are full of what starts a frame of MP3.
        ((0..200_000).flat_map(|_| ((next() % 600) as i16 - 300).to_le_bytes()).collect(), "data of an unknown kind"),
        (read("refused/ac3.mkv"), "its audio is AC-3, which is not supported"),
        (read("refused/g726.wav"), "its audio is G.726 in WAV format 0x0045"),
        (read("refused/speex.ogg"), "its audio is Speex"),
        (read("refused/mute.mp4"), "it is an MP4 file with no audio track"),
        (read("sweep/index-last.m4a")[..3000].into(), "it is an MP4 file with no index"),
    ];
    for (bytes, expected) in cases {
        for read in [from_file, from_pipe] {
            let refusal = read(&bytes).map(|decoded| decoded.samples.len()).expect_err(expected).to_string();
            assert!(refusal.contains(expected), "{refusal}");
        }
    }
}

#[test]
fn a_recording_cut_short_gives_what_it_holds_with_a_warning() {
    let index_is_last = ["index-last.m4a", "video.mov", "alac.caf"];
    for (name, bytes) in sweeps().into_iter().filter(|(name, _)| !index_is_last.contains(&&**name)) {
        let whole = from_file(&bytes).unwrap().samples;
        for read in [from_file, from_pipe] {
            let decoded = read(&bytes[..bytes.len() * 9 / 10]).unwrap_or_else(|error| panic!("{name}: {error}"));
            let held = decoded.samples.len();
            assert!((LENGTH / 3..whole.len()).contains(&held), "{name}: {held}");
            assert!(decoded.samples[..held - 200] == whole[..held - 200], "{name}");
            assert!(decoded.warnings.concat().contains("cut short"), "{name}: {:?}", decoded.warnings);
        }
    }
}

#[test]
fn what_follows_a_bad_packet_keeps_its_time() {
    let mut bytes = fs::read(fixture("sweep/index-first.m4a")).unwrap();
    let whole = from_file(&bytes).unwrap().samples;
    let middle = bytes.len() / 2;
    bytes[middle..middle + 300].fill(0x55);
    let decoded = from_file(&bytes).unwrap();
    assert!(decoded.warnings.concat().contains("could not be decoded"), "{:?}", decoded.warnings);
    assert_eq!(decoded.samples.len(), LENGTH);
    assert!(
        decoded.samples.iter().zip(whole).skip(LENGTH * 3 / 4).all(|(decoded, whole)| (decoded - whole).abs() < 0.02)
    );
}

/// `INGLE_ROUNDS` asks for a longer search.
#[test]
fn corrupt_files_give_an_error_or_finite_sound() {
    let rounds = std::env::var("INGLE_ROUNDS").map_or(12, |rounds| rounds.parse().unwrap());
    for (name, whole) in sweeps() {
        let mut next = random(whole.len() as u64);
        for round in 0..rounds {
            let mut bytes = whole.clone();
            // Headers are at either end.
            let reach = [100, 1000, bytes.len()][round % 3].min(bytes.len());
            for _ in 0..1 + round % 4 {
                let place = if round % 5 == 0 { bytes.len() - 1 - next() % reach } else { next() % reach };
                bytes[place] = [0, 0xFF, next() as u8][next() % 3];
            }
            if let Ok(decoded) = [from_file, from_pipe][round % 2](&bytes) {
                assert!(decoded.samples.iter().all(|sample| sample.is_finite()), "{name}, round {round}");
            }
        }
    }
}
