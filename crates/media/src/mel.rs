//! Whisper's log-mel spectrogram.

use std::{f64::consts::PI, sync::Arc};

use rustfft::{Fft, FftPlannerScalar, num_complex::Complex32};

use crate::SAMPLE_RATE;

/// Samples in a frame of the short-time Fourier transform.
const N_FFT: usize = 400;
/// Samples from one frame to the next.
const HOP_LENGTH: usize = 160;
/// Frequencies in a frame's spectrum.
const FREQUENCIES: usize = N_FFT / 2 + 1;
/// The least power in a mel bin.
const FLOOR: f32 = 1e-10;
/// How many powers of ten are kept below the greatest power.
const RANGE: f32 = 8.0;

/// Turns 16 kHz samples into the rows that Whisper's encoder reads.
pub struct Mel {
    /// The FFT. It is not one of the vectorized ones, whose rounding depends on the processor.
    fft: Arc<dyn Fft<f32>>,
    window: [f32; N_FFT],
    filters: Vec<MelFilter>,
}

/// One mel bin's filter: its first frequency bin, and its weights from there.
struct MelFilter {
    start: usize,
    weights: Vec<f32>,
}

impl Mel {
    /// Makes a filter bank of so many `mel_bins`. Whisper has 80, and 128 from large-v3 on.
    pub fn new(mel_bins: usize) -> Self {
        let hann = |index: usize| (0.5 - 0.5 * libm::cos(2.0 * PI * index as f64 / N_FFT as f64)) as f32;
        let top = to_mel(f64::from(SAMPLE_RATE) / 2.0);
        let edges = Vec::from_iter((0..mel_bins + 2).map(|edge| to_hertz(top * edge as f64 / (mel_bins + 1) as f64)));
        Self {
            fft: FftPlannerScalar::new().plan_fft_forward(N_FFT),
            window: std::array::from_fn(hann),
            filters: edges.windows(3).map(|edges| triangle(edges[0], edges[1], edges[2])).collect(),
        }
    }

    /// A row of mel bins for each of `frames`. The samples are cut, or padded with silence, to fill them.
    pub fn spectrogram(&self, samples: &[f32], frames: usize) -> Vec<f32> {
        let length = frames * HOP_LENGTH;
        let mel_bins = self.filters.len();
        let samples = &samples[..samples.len().min(length)];
        let mut rows = vec![libm::log10f(FLOOR); frames * mel_bins];
        let mut scratch = vec![Complex32::ZERO; self.fft.get_inplace_scratch_len()];
        let sounding = (samples.len() + N_FFT / 2).div_ceil(HOP_LENGTH).min(frames);
        for first in (0..sounding).step_by(2) {
            // One complex transform does two real ones, which its symmetry separates.
            let [real, imaginary] = [first, first + 1].map(|frame| self.frame(samples, length, frame));
            let mut spectrum: [_; N_FFT] = std::array::from_fn(|index| Complex32::new(real[index], imaginary[index]));
            self.fft.process_with_scratch(&mut spectrum, &mut scratch);
            for (frame, sign) in (first..sounding).zip([1.0, -1.0]) {
                let power =
                    |bin: usize| (spectrum[bin] + spectrum[(N_FFT - bin) % N_FFT].conj() * sign).norm_sqr() / 4.0;
                let powers: [f32; FREQUENCIES] = std::array::from_fn(power);
                for (value, MelFilter { start, weights }) in rows[frame * mel_bins..].iter_mut().zip(&self.filters) {
                    let power: f32 = weights.iter().zip(&powers[*start..]).map(|(weight, power)| weight * power).sum();
                    *value = libm::log10f(power.max(FLOOR));
                }
            }
        }
        let least = rows.iter().fold(f32::MIN, |greatest, &value| greatest.max(value)) - RANGE;
        for value in &mut rows {
            *value = (value.max(least) + 4.0) / 4.0;
        }
        rows
    }

    /// The windowed samples around a frame's time. The signal of `length` is mirrored at both its ends.
    fn frame(&self, samples: &[f32], length: usize, frame: usize) -> [f32; N_FFT] {
        let middle = frame * HOP_LENGTH;
        if let Some(inside) = middle.checked_sub(N_FFT / 2).and_then(|start| samples.get(start..start + N_FFT)) {
            return std::array::from_fn(|index| inside[index] * self.window[index]);
        }
        std::array::from_fn(|index| {
            let place = (middle + index).abs_diff(N_FFT / 2);
            let place = if place < length { place } else { (2 * (length - 1)).abs_diff(place) };
            samples.get(place).map_or(0.0, |sample| sample * self.window[index])
        })
    }
}

/// Converts to Slaney's mel scale, which is linear up to 1 kHz, or 15 mels. From there 27 mels multiply the frequency
/// by 6.4.
fn to_mel(hertz: f64) -> f64 {
    if hertz < 1000.0 { hertz * 0.015 } else { 15.0 + 27.0 * libm::log(hertz / 1000.0) / libm::log(6.4) }
}

fn to_hertz(mel: f64) -> f64 {
    if mel < 15.0 { mel / 0.015 } else { 1000.0 * libm::pow(6.4, (mel - 15.0) / 27.0) }
}

/// A triangular filter of area 1.
fn triangle(low: f64, peak: f64, high: f64) -> MelFilter {
    let step = f64::from(SAMPLE_RATE) / N_FFT as f64;
    let start = (low / step).ceil() as usize;
    let frequencies = (start..FREQUENCIES).map(|bin| bin as f64 * step).take_while(|&hertz| hertz < high);
    let height = |hertz: f64| ((hertz - low) / (peak - low)).min((high - hertz) / (high - peak));
    let weights = frequencies.map(|hertz| (height(hertz) * 2.0 / (high - low)) as f32).collect();
    MelFilter { start, weights }
}
