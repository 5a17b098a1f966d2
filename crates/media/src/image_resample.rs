//! Resamples an image along one axis, to the same bytes as Pillow's on every processor.

use std::{f64::consts::PI, ops::Range};

/// Weights are whole numbers with this many bits after the point.
const FRACTION: u32 = 22;

/// A resampling filter, with its number in Pillow.
#[derive(Clone, Copy, Debug)]
pub enum Filter {
    /// A windowed sinc of three lobes.
    Lanczos = 1,
    /// A triangle.
    Bilinear = 2,
    /// The Catmull-Rom spline.
    Bicubic = 3,
}

impl Filter {
    /// The filter that has this `number` in Pillow.
    pub fn numbered(number: usize) -> Option<Self> {
        [Self::Lanczos, Self::Bilinear, Self::Bicubic].into_iter().find(|&filter| filter as usize == number)
    }

    fn radius(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn weight(self, distance: f64) -> f64 {
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { libm::sin(x * PI) / (x * PI) };
        match (self, distance.abs()) {
            (_, x) if x >= self.radius() => 0.0,
            (Self::Bilinear, x) => 1.0 - x,
            (Self::Bicubic, x @ ..1.0) => (1.5 * x - 2.5) * x * x + 1.0,
            (Self::Bicubic, x) => -0.5 * (((x - 5.0) * x + 8.0) * x - 4.0),
            (Self::Lanczos, x) => sinc(x) * sinc(x / 3.0),
        }
    }
}

/// A filter's taps for each new pixel along one axis.
pub struct Taps {
    pixels: Vec<PixelTaps>,
}

/// The old pixels that make one new pixel: the first, and the weights from there on.
struct PixelTaps {
    first: usize,
    weights: Vec<i32>,
}

impl Taps {
    /// Computes the taps for the `wanted` pixels of a line whose length goes from `old` to `new`.
    pub fn new(filter: Filter, old: usize, new: usize, wanted: Range<usize>) -> Self {
        let step = old as f64 / new as f64;
        let radius = filter.radius() * step.max(1.0);
        let narrowing = step.max(1.0).recip();
        let taps = |pixel: usize| {
            if old == new {
                return PixelTaps { first: pixel, weights: vec![1 << FRACTION] };
            }
            let middle = (pixel as f64 + 0.5) * step;
            let near = (middle - radius + 0.5) as usize..old.min((middle + radius + 0.5) as usize);
            let weights: Vec<_> =
                near.clone().map(|at| filter.weight((at as f64 - middle + 0.5) * narrowing)).collect();
            let sum: f64 = weights.iter().sum();
            let weights = weights.iter().map(|weight| (weight / sum * f64::from(1 << FRACTION)).round() as i32);
            PixelTaps { first: near.start, weights: weights.collect() }
        };
        Self { pixels: wanted.map(taps).collect() }
    }

    /// The old pixels that count.
    pub fn reach(&self) -> Range<usize> {
        let last = &self.pixels[self.pixels.len() - 1];
        self.pixels[0].first..last.first + last.weights.len()
    }

    /// Resamples each line of `width` pixels.
    pub fn along_lines(&self, rgb: &[u8], width: usize) -> Vec<u8> {
        let mut out = Vec::with_capacity(rgb.len() / width * self.pixels.len());
        for line in rgb.as_chunks::<3>().0.chunks(width) {
            for PixelTaps { first, weights } in &self.pixels {
                let [mut red, mut green, mut blue] = [0; 3];
                for (pixel, &weight) in line[*first..].iter().zip(weights) {
                    red = add(red, pixel[0], weight);
                    green = add(green, pixel[1], weight);
                    blue = add(blue, pixel[2], weight);
                }
                out.extend_from_slice(&[rounded(red), rounded(green), rounded(blue)]);
            }
        }
        out
    }

    /// Resamples each column, given the lines of [`Taps::reach`].
    pub fn between_lines(&self, rgb: &[u8], width: usize) -> Vec<u8> {
        let mut out = Vec::with_capacity(3 * width * self.pixels.len());
        let mut sums = vec![0; 3 * width];
        for PixelTaps { first, weights } in &self.pixels {
            sums.fill(0);
            for (line, &weight) in rgb[3 * width * (first - self.pixels[0].first)..].chunks(3 * width).zip(weights) {
                sums.iter_mut().zip(line).for_each(|(sum, &byte)| *sum = add(*sum, byte, weight));
            }
            out.extend(sums.iter().map(|&sum| rounded(sum)));
        }
        out
    }
}

/// Adds a weighted byte to `sum`. The weights' magnitudes sum to less than 2, so this never wraps.
#[inline(always)]
fn add(sum: i32, byte: u8, weight: i32) -> i32 {
    sum.wrapping_add(i32::from(byte).wrapping_mul(weight))
}

#[inline(always)]
fn rounded(sum: i32) -> u8 {
    ((sum + (1 << (FRACTION - 1))) >> FRACTION).clamp(0, 255) as u8
}
