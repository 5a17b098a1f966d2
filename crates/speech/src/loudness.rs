//! Voice activity detection: finds silence, pauses and speech in a window by its loudness alone.

use std::ops::Range;

use crate::units::{POSITION, SECOND};

/// The power below which nothing is audible: −80 dB, or three steps of a 16-bit sample.
const SILENT: f32 = 1e-8;
/// The most power that steady noise may have and be taken for silence: −40 dB.
const FAINT: f32 = 1e-4;
/// A pause lasts at least this many positions, which is longer than the gap within a word.
const PAUSE: usize = SECOND / 5;

/// The power at each position, without any constant offset.
#[derive(Clone)]
pub struct Loudness(Vec<f32>);

fn mean(powers: &[f32]) -> f32 {
    powers.iter().sum::<f32>() / powers.len().max(1) as f32
}

/// The value that a `fraction` of the others lie below.
fn quantile(mut values: Vec<f32>, fraction: f32) -> f32 {
    values.sort_unstable_by(f32::total_cmp);
    values.get((values.len() as f32 * fraction) as usize).copied().unwrap_or(0.0)
}

impl Loudness {
    pub fn of(samples: &[f32]) -> Self {
        let power = |samples: &[f32]| {
            let offset = mean(samples);
            samples.iter().map(|sample| (sample - offset) * (sample - offset)).sum::<f32>() / samples.len() as f32
        };
        Self(samples.chunks(POSITION).map(power).collect())
    }

    pub fn positions(&self) -> usize {
        self.0.len()
    }

    pub fn truncate(&mut self, positions: usize) {
        self.0.truncate(positions);
    }

    /// The positions from the first sound to the last, unless there is only silence, or a faint steady noise.
    pub fn sound(&self) -> Option<Range<usize>> {
        if self.steady().is_some_and(|power| power < FAINT) {
            return None;
        }
        self.above(SILENT, 0..self.0.len())
    }

    /// The power of a sound that lasts a second or more and never swells, as any speech would.
    pub fn steady(&self) -> Option<f32> {
        let sound = self.above(SILENT, 0..self.0.len()).filter(|sound| sound.len() >= SECOND)?;
        let tenths: Vec<_> = self.0[sound].chunks(SECOND / 10).map(mean).collect();
        let highest = tenths.iter().copied().fold(0.0, f32::max);
        (highest < 2.0 * quantile(tenths, 0.5)).then_some(highest)
    }

    /// `range` without its quiet ends.
    pub fn trimmed(&self, range: Range<usize>) -> Range<usize> {
        self.above(mean(&self.0) / 100.0, range.clone()).unwrap_or(range)
    }

    fn above(&self, power: f32, range: Range<usize>) -> Option<Range<usize>> {
        let mut loud = range.filter(|&position| self.0.get(position).is_some_and(|&own| own > power));
        let first = loud.next()?;
        Some(first..loud.next_back().unwrap_or(first) + 1)
    }

    /// How many positions from `start` on are about as loud as what came before, and clear of the background.
    pub fn speech_from(&self, start: usize) -> usize {
        let (before, after) = self.0.split_at(start.min(self.0.len()));
        let least = (mean(before) / 10.0).max(4.0 * quantile(self.0.clone(), 0.1)).max(SILENT);
        after.iter().filter(|&&power| power > least).count()
    }

    /// The place in `range` with the least sound within `reach` of it, and the latest of equals.
    pub fn quietest(&self, range: Range<usize>, reach: usize) -> Option<usize> {
        let places = (range.start..range.end.min(self.0.len())).rev();
        places.min_by(|&left, &right| self.around(left, reach).total_cmp(&self.around(right, reach)))
    }

    /// A place in the last quarter that is surely within no word. A long pause goes before a short one, as it is the
    /// likelier to end a sentence.
    pub fn late_pause(&self) -> Option<usize> {
        let length = self.0.len();
        let most = mean(&self.0) / 30.0;
        [2 * PAUSE, PAUSE, PAUSE / 2].into_iter().find_map(|reach| {
            let place = self.quietest(length - length / 4..length.saturating_sub(reach), reach)?;
            // What counts is the speech nearby, which may be a quieter speaker's.
            let most = most.min(self.around(place, 3 * SECOND) / 30.0);
            (self.around(place, reach) <= most.max(SILENT)).then_some(place)
        })
    }

    fn around(&self, place: usize, reach: usize) -> f32 {
        mean(&self.0[place.saturating_sub(reach)..self.0.len().min(place + reach)])
    }
}
