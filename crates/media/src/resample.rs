//! Changes a stream's rate to 16 kHz with a windowed sinc, adding in one order on every processor.

use std::{f64::consts::PI, ops::RangeInclusive};

use crate::{Error, SAMPLE_RATE};

pub const RATES: RangeInclusive<u32> = 1000..=768_000;

/// Samples of the lower rate on each side of an output.
const REACH: f64 = 48.0;
/// The middle of the filter's slope, as a fraction of the highest frequency that both rates can hold.
const CUTOFF: f64 = 0.96;
/// The most phases of the polyphase filter, which are enough for every usual rate to be exact. For any other, a time is
/// rounded to this fraction of a sample.
const MAX_PHASES: u64 = 1024;
const LANES: usize = 16;

pub struct Resampler {
    rate: u32,
    /// `taps` weights for each of the `phases` places between two inputs where an output may fall.
    filters: Vec<f32>,
    taps: usize,
    phases: u64,
    /// Inputs, from the first that the next output needs.
    pending: Vec<f32>,
    /// The next output's place after the middle of its inputs, in 16,000ths of a sample.
    offset: u64,
}

impl Resampler {
    pub fn new(rate: u32) -> Result<Self, Error> {
        if !RATES.contains(&rate) {
            return Err(Error::Rate(rate));
        }
        let from = u64::from(rate);
        let to = u64::from(SAMPLE_RATE);
        let phases = (1..MAX_PHASES).find(|phases| phases * from % to == 0).unwrap_or(MAX_PHASES);
        let scale = (to as f64 / from as f64).min(1.0);
        let taps = ((2.0 * REACH / scale).ceil() as usize).next_multiple_of(LANES);
        let filters = (0..phases).flat_map(|phase| filter(taps, scale * CUTOFF, phase as f64 / phases as f64));
        Ok(Self { rate, filters: filters.collect(), taps, phases, pending: vec![0.0; taps / 2 - 1], offset: 0 })
    }

    pub fn rate(&self) -> u32 {
        self.rate
    }

    /// Adds the outputs that `samples` complete.
    pub fn push(&mut self, samples: &[f32], output: &mut Vec<f32>) {
        if self.rate == SAMPLE_RATE {
            return output.extend_from_slice(samples);
        }
        self.pending.extend_from_slice(samples);
        let mut start = 0;
        let to = u64::from(SAMPLE_RATE);
        while let Some(inputs) = self.pending.get(start..start + self.taps) {
            let phase = (self.offset * self.phases / to) as usize;
            output.push(dot(inputs, &self.filters[phase * self.taps..][..self.taps]));
            self.offset += u64::from(self.rate);
            start += (self.offset / to) as usize;
            self.offset %= to;
        }
        self.pending.drain(..start);
    }

    /// The outputs up to the end of the input.
    pub fn finish(&mut self) -> Vec<f32> {
        let mut output = Vec::new();
        if self.rate != SAMPLE_RATE {
            self.push(&vec![0.0; self.taps / 2], &mut output);
        }
        output
    }
}

/// A low-pass under a Blackman window, for an output that comes `shift` of a sample after input `taps / 2 - 1`.
fn filter(taps: usize, cutoff: f64, shift: f64) -> impl Iterator<Item = f32> {
    let half = (taps / 2) as f64;
    (0..taps).map(move |tap| {
        let angle = PI * (tap as f64 - (half - 1.0) - shift);
        let sinc = if angle == 0.0 { cutoff } else { libm::sin(angle * cutoff) / angle };
        (sinc * (0.42 + 0.5 * libm::cos(angle / half) + 0.08 * libm::cos(2.0 * angle / half))) as f32
    })
}

fn dot(inputs: &[f32], weights: &[f32]) -> f32 {
    let mut sums = [0.0; LANES];
    for (inputs, weights) in inputs.as_chunks::<LANES>().0.iter().zip(weights.as_chunks::<LANES>().0) {
        for lane in 0..LANES {
            sums[lane] += inputs[lane] * weights[lane];
        }
    }
    sums.iter().sum()
}
