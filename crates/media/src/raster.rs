//! Images of 8-bit RGB, and the ways that image processors resize, pad and tile them.

use std::ops::Range;

use crate::image_resample::{Filter, Taps};

/// A width and a height.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    /// How many columns there are.
    pub width: usize,
    /// How many rows there are.
    pub height: usize,
}

impl Size {
    /// The size of a square.
    pub fn square(side: usize) -> Self {
        Self { width: side, height: side }
    }

    /// The width times the height.
    pub fn area(self) -> usize {
        self.width * self.height
    }

    /// The size after a quarter turn.
    pub(crate) fn transposed(self) -> Self {
        Self { width: self.height, height: self.width }
    }

    /// Applies `change` to the width and to the height.
    pub fn map(self, change: impl Fn(usize) -> usize) -> Self {
        Self { width: change(self.width), height: change(self.height) }
    }
}

/// A decoded image.
pub struct RgbImage {
    /// The image's size in pixels.
    pub size: Size,
    /// Three bytes for each pixel, from the top left.
    pub rgb: Vec<u8>,
}

impl RgbImage {
    /// Makes an image of at least one pixel, with three bytes for each.
    pub fn new(size: Size, rgb: Vec<u8>) -> Self {
        assert!(!rgb.is_empty() && rgb.len() == 3 * size.area());
        Self { size, rgb }
    }

    /// Some of one line's pixels.
    pub fn line(&self, y: usize, columns: Range<usize>) -> &[u8] {
        &self.rgb[3 * y * self.size.width..][3 * columns.start..3 * columns.end]
    }

    /// Resizes the image to `size`, with the same bytes as Pillow gives.
    pub fn resized(&self, size: Size, filter: Filter) -> Self {
        self.resize_and_crop(size, size, filter)
    }

    /// Resizes the image to `size` and crops it to its `kept` centre. The rest, which may be vast, is never made.
    pub fn resize_and_crop(&self, size: Size, kept: Size, filter: Filter) -> Self {
        let taps = |old: usize, new: usize, kept: usize| {
            let first = (new - kept) / 2;
            Taps::new(filter, old, new, first..first + kept)
        };
        let across = taps(self.size.width, size.width, kept.width);
        let down = taps(self.size.height, size.height, kept.height);
        let Size { width, height } = self.size;
        let lines = down.reach();
        let strip = &self.rgb[3 * width * lines.start..3 * width * lines.end];
        // Each pass rounds, so their order shows. As in Pillow 13, a height that shrinks much more goes first.
        let rgb = if height > size.height && height - size.height + 2 * size.width > 2 * width {
            across.along_lines(&down.between_lines(strip, width), width)
        } else {
            down.between_lines(&across.along_lines(strip, width), kept.width)
        };
        Self::new(kept, rgb)
    }

    /// The image in the middle of a larger, black one.
    pub fn padded(&self, size: Size) -> Self {
        let left = (size.width - self.size.width) / 2;
        let top = (size.height - self.size.height) / 2;
        let mut rgb = vec![0; 3 * size.area()];
        for (line, out) in self.rgb.chunks(3 * self.size.width).zip(rgb.chunks_mut(3 * size.width).skip(top)) {
            out[3 * left..][..line.len()].copy_from_slice(line);
        }
        Self::new(size, rgb)
    }

    /// Cuts the image into square tiles with this `side`, in reading order.
    pub fn square_tiles(&self, side: usize) -> impl Iterator<Item = Self> {
        let Size { width: columns, height: rows } = self.size.map(|length| length / side);
        (0..rows * columns).map(move |index| {
            let left = index % columns * side;
            let top = index / columns * side;
            let lines: Vec<_> = (top..top + side).map(|y| self.line(y, left..left + side)).collect();
            Self::new(Size::square(side), lines.concat())
        })
    }
}
