//! The resampler and the spectrogram.

use std::f64::consts::TAU;

use ingle_media::{Audio, Mel};

use crate::{LENGTH, decode_all, fidelity, sweep};

fn resampled(rate: u32, signal: impl Fn(f64) -> f64) -> Vec<f32> {
    let samples = (0..rate * 6 / 5).map(|index| signal(f64::from(index) / f64::from(rate)) as f32);
    decode_all(Audio::from_samples(samples.collect(), rate).unwrap()).unwrap().samples
}

#[test]
fn any_rate_keeps_the_sound_and_its_length() {
    for rate in [4000, 11_025, 15_995, 16_000, 22_050, 44_055, 48_000, 192_000] {
        let samples = resampled(rate, sweep);
        assert_eq!(samples.len(), LENGTH, "{rate}");
        assert!(fidelity(&samples) > 70.0, "{rate}: {}", fidelity(&samples));
    }
}

#[test]
fn speech_frequencies_pass_and_higher_ones_do_not_fold_down() {
    let peak = |hertz: f64| {
        let samples = resampled(44_100, |seconds| (TAU * hertz * seconds).sin());
        samples[400..LENGTH - 400].iter().fold(0f32, |peak, sample| peak.max(sample.abs()))
    };
    assert!((peak(7100.0) - 1.0).abs() < 0.01);
    assert!([8200.0, 9000.0, 20_000.0].into_iter().all(|hertz| peak(hertz) < 1e-3));
}

#[test]
fn samples_that_are_not_numbers_are_silence() {
    let decoded = decode_all(Audio::from_samples(vec![0.5, f32::NAN, f32::INFINITY, -0.5], 16_000).unwrap()).unwrap();
    assert_eq!(decoded.samples, [0.5, 0.0, 0.0, -0.5]);
}

#[test]
fn a_tone_lights_its_mel_bin_and_padding_is_the_same_as_silence() {
    let mut tone = resampled(16_000, |seconds| (TAU * 1000.0 * seconds).sin());
    // 1 kHz is 15 of the 45.25 mels up to 8 kHz, and bin `n` peaks at `n + 1` of `mel_bins + 1` steps.
    for (mel_bins, expected) in [(80, 26), (128, 42)] {
        let rows = Mel::new(mel_bins).spectrogram(&tone, 201);
        let row = &rows[60 * mel_bins..][..mel_bins];
        assert_eq!((0..mel_bins).max_by(|&a, &b| row[a].total_cmp(&row[b])), Some(expected));
    }
    let mel = Mel::new(80);
    let short = tone.clone();
    tone.resize(201 * 160, 0.0);
    assert!(mel.spectrogram(&short, 201) == mel.spectrogram(&tone, 201));
    assert_eq!(mel.spectrogram(&[], 1), [-1.5; 80]);
}
