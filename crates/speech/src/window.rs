//! The stretch of a recording that is recognized at once.

use crate::{
    loudness::Loudness,
    units::{MARGIN, POSITION, SECOND},
};

/// A shorter window is not halved, since no speech is that fast.
const DIVISIBLE: usize = 4 * SECOND;

/// The start of the samples that are yet to be transcribed.
pub struct Window {
    /// How many samples the window has.
    pub samples: usize,
    /// Whether the window may end within a word. Otherwise it ends in a pause, or with the recording.
    pub is_cut: bool,
    /// Whether the recording ends with the window.
    pub is_last: bool,
    pub(crate) loudness: Loudness,
}

impl Window {
    /// The window's length in positions.
    pub fn positions(&self) -> usize {
        self.loudness.positions()
    }

    /// The window's start, up to the quietest place near its middle, unless it is too short for that.
    pub fn halved(&self) -> Option<Self> {
        let length = self.positions();
        if length < DIVISIBLE {
            return None;
        }
        let end = self.loudness.quietest(length * 3 / 8..length * 5 / 8, MARGIN / 2)?;
        let mut loudness = self.loudness.clone();
        loudness.truncate(end);
        Some(Self { samples: end * POSITION, is_cut: false, is_last: false, loudness })
    }
}
