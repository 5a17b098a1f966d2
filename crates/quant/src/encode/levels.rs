//! The values that a sub-block's weights may take before scaling, and rounding to them one weight at a time.

use super::lanes::{Lanes, ROUNDER};
use super::tile::Point;

/// What turns levels into weights: `scale × level + offset`.
#[derive(Clone, Copy)]
pub struct Line<V> {
    pub scale: V,
    pub offset: V,
}

impl<V: Lanes> Line<V> {
    #[inline(always)]
    pub fn times(self, other: Self) -> Self {
        Self { scale: self.scale * other.scale, offset: self.offset * other.offset }
    }

    /// The nearest line that two `f16` can hold.
    #[inline(always)]
    pub fn storable(self) -> Self {
        Self { scale: self.scale.round_to_half(), offset: self.offset.round_to_half() }
    }
}

/// A way to round a sub-block.
pub trait Levels<V: Lanes> {
    /// Whether sub-blocks have an offset. If not, it is always zero.
    const OFFSET: bool = false;

    /// Finds the best levels for a sub-block on `line`, and gives `emit` each point with its level and its code.
    fn round(&mut self, points: &[Point<V>], line: Line<V>, emit: impl FnMut(Point<V>, V, V));
}

/// The integers from `low` to `high`, with codes that count from zero.
pub struct Even<const OFFSET: bool> {
    pub low: f32,
    pub high: f32,
}

impl<V: Lanes, const OFFSET: bool> Levels<V> for Even<OFFSET> {
    const OFFSET: bool = OFFSET;

    #[inline(always)]
    fn round(&mut self, points: &[Point<V>], line: Line<V>, mut emit: impl FnMut(Point<V>, V, V)) {
        let inverse = line.scale.inverse();
        let start = (line.offset * inverse).neg();
        for four in points.as_chunks::<4>().0 {
            for &point in four {
                let level = if OFFSET {
                    point.value.mul_add(inverse, start).clamp_positive(self.low, self.high).round()
                } else {
                    let raised = point.value.mul_add(inverse, V::splat(ROUNDER));
                    raised.clamp_positive(ROUNDER + self.low, ROUNDER + self.high) - V::splat(ROUNDER)
                };
                emit(point, level, level - V::splat(self.low));
            }
        }
    }
}

/// −1 and 1, with the codes 0 and 1. A weight's level is its sign on any line, so fitted scales are never negative.
pub struct Binary;

impl<V: Lanes> Levels<V> for Binary {
    #[inline(always)]
    fn round(&mut self, points: &[Point<V>], _: Line<V>, mut emit: impl FnMut(Point<V>, V, V)) {
        let zero = V::splat(0.0);
        let one = V::splat(1.0);
        for &point in points {
            let is_negative = point.value.less(zero);
            emit(point, is_negative.select(one.neg(), one), is_negative.select(zero, one));
        }
    }
}

/// Unevenly spaced levels. A level's code is its place in the list.
#[derive(Clone, Copy)]
pub struct Uneven {
    ascending: [i8; 16],
    /// `a + b × x + c × x × |x|` is within a half of `k` when `x` lies midway between levels `k` and `k + 1`.
    curve: [f32; 3],
}

impl Uneven {
    pub const IQ4: Self = Self { ascending: crate::codebooks::IQ4, curve: [7.37, 0.0897, -0.00023] };
    pub const FP4: Self =
        Self { ascending: [-12, -8, -6, -4, -3, -2, -1, 0, 1, 2, 3, 4, 6, 8, 12, 12], curve: [6.5, 1.1, -0.044] };
}

impl<V: Lanes> Levels<V> for Uneven {
    #[inline(always)]
    fn round(&mut self, points: &[Point<V>], line: Line<V>, mut emit: impl FnMut(Point<V>, V, V)) {
        let inverse = line.scale.inverse();
        let [a, b, c] = self.curve;
        let table = self.ascending;
        for two in points.as_chunks::<2>().0 {
            for &point in two {
                let exact = (point.value * inverse).clamp(table[0].into(), table[15].into());
                let place = exact.abs().mul_add(V::splat(c), V::splat(b)).mul_add(exact, V::splat(a));
                let first = place.clamp_positive(0.0, 14.0).round();
                let second = first + V::splat(1.0);
                let below = first.look_up(&table);
                let above = second.look_up(&table);
                let up = (below + above).less(exact + exact);
                emit(point, up.select(above, below), up.select(second, first));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::lanes::Portable;
    use super::*;

    #[test]
    fn uneven_levels_round_to_the_nearest() {
        for mut levels in [Uneven::IQ4, Uneven::FP4] {
            let table = levels.ascending.map(f32::from);
            for x in (-3000..3000).map(|i| i as f32 / 20.0) {
                let point = Portable::splat(x);
                let one = Portable::splat(1.0);
                let mut found = Vec::new();
                let line = Line { scale: one, offset: one - one };
                levels.round(&[Point { value: point, cost: one }; 2], line, |_, level, code| {
                    found = vec![level.array()[0], table[code.array()[0] as usize]];
                });
                assert_eq!(found[0], found[1]);
                assert!(table.iter().all(|other| (found[0] - x).abs() <= (other - x).abs()), "{x} gave {found:?}");
            }
        }
    }
}
