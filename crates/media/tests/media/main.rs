//! Decoding, resampling and the spectrogram, on a sound whose every sample is known.

mod damage;
mod formats;
mod signal;
mod wav;

use std::{
    f64::consts::TAU,
    fs,
    io::{Cursor, Write},
    path::{Path, PathBuf},
};

use ingle_media::{Audio, Error};

/// The samples of the fixtures at 16 kHz.
const LENGTH: usize = 19_200;

fn sweep(seconds: f64) -> f64 {
    0.4 * (TAU * (200.0 * seconds + 300.0 * seconds * seconds)).sin()
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// The name and bytes of each file of the sweep.
fn sweeps() -> Vec<(String, Vec<u8>)> {
    let files = fs::read_dir(fixture("sweep")).unwrap().map(Result::unwrap);
    let mut all =
        Vec::from_iter(files.map(|file| (file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap())));
    all.sort();
    assert!(all.len() > 20);
    all
}

#[derive(Debug, PartialEq)]
struct Decoded {
    samples: Vec<f32>,
    warnings: Vec<String>,
}

fn decode_all(mut audio: Audio) -> Result<Decoded, Error> {
    let samples = audio.by_ref().collect::<Result<Vec<_>, _>>()?.concat();
    Ok(Decoded { samples, warnings: audio.warnings().to_vec() })
}

/// From a file with no name, and so no extension.
fn from_file(bytes: &[u8]) -> Result<Decoded, Error> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    decode_all(Audio::from_file(file)?)
}

fn from_pipe(bytes: &[u8]) -> Result<Decoded, Error> {
    decode_all(Audio::from_reader(Cursor::new(bytes.to_vec()))?)
}

/// How many decibels the sweep is above the samples' error, away from its abrupt ends.
fn fidelity(samples: &[f32]) -> f64 {
    let mut signal = 0.0;
    let mut noise = 0.0;
    for (index, &sample) in samples.iter().enumerate().take(samples.len().min(LENGTH) - 400).skip(400) {
        let expected = sweep(index as f64 / 16_000.0);
        signal += expected.powi(2);
        noise += (expected - f64::from(sample)).powi(2);
    }
    10.0 * (signal / noise).log10()
}
