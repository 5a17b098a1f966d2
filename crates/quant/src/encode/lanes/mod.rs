//! Eight floats at a time, with the same results on every instruction set.
//!
//! Code that is generic over [`Lanes`] must be `#[inline(always)]`, closures included, all the way up to a
//! [`Lanes::enter`]. Anything else is compiled without the vector instructions, and is correct but slow.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod portable;

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Sub};

pub use portable::Portable;

/// Adding this rounds a small number to an integer, and leaves that integer in the low bits of the sum.
pub const ROUNDER: f32 = 12_582_912.0;

/// Work that can be done with any kind of [`Lanes`].
pub trait Task {
    fn run<V: Lanes>(self);
}

/// Runs `task` on the best instruction set that this CPU has.
pub fn dispatch(task: impl Task) {
    #[cfg(target_arch = "x86_64")]
    let Err(task) = avx2::try_run(task) else { return };
    task.run::<Portable>();
}

/// A vector of eight `f32`. The bit operators work on the floats' bits.
pub trait Lanes:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
{
    /// Calls `body` in a function of its own that may use this instruction set.
    fn enter<R>(body: impl FnOnce() -> R) -> R;
    fn load(values: [f32; 8]) -> Self;
    fn array(self) -> [f32; 8];
    /// `self × factor + term`, rounded once.
    fn mul_add(self, factor: Self, term: Self) -> Self;
    /// The lane-wise minimum. It gives `other` when the two are equal or either is NaN, as does [`max`](Self::max).
    fn min(self, other: Self) -> Self;
    fn max(self, other: Self) -> Self;
    /// [`clamp`](Self::clamp) for bounds that are not negative, which may be faster.
    fn clamp_positive(self, low: f32, high: f32) -> Self;
    fn sqrt(self) -> Self;
    /// Rounds to the nearest integer, with ties to even.
    fn round(self) -> Self;
    /// A mask: all ones where `self < other`, and zeros elsewhere.
    fn less(self, other: Self) -> Self;
    /// With `self` as a mask, `yes` where it is set and `no` elsewhere.
    fn select(self, yes: Self, no: Self) -> Self;
    /// `table[self]`, for whole numbers from 0 to 15.
    fn look_up(self, table: &[i8; 16]) -> Self;
    fn transpose(rows: [Self; 8]) -> [Self; 8];

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self::load([value; 8])
    }

    #[inline(always)]
    fn bits(bits: u32) -> Self {
        Self::splat(f32::from_bits(bits))
    }

    #[inline(always)]
    fn abs(self) -> Self {
        self & Self::bits(!(1 << 31))
    }

    #[inline(always)]
    fn neg(self) -> Self {
        self ^ Self::bits(1 << 31)
    }

    #[inline(always)]
    fn clamp(self, low: f32, high: f32) -> Self {
        self.max(Self::splat(low)).min(Self::splat(high))
    }

    /// `1 / self`, except that it falls to zero for values too small to matter.
    #[inline(always)]
    fn inverse(self) -> Self {
        self / self.mul_add(self, Self::splat(1e-30))
    }

    /// Reduces each run of 1, 2, 4 or 8 `lanes` with a commutative `combine`. All of a run's lanes get its result.
    #[inline(always)]
    fn reduce(mut self, lanes: usize, combine: impl Fn(Self, Self) -> Self) -> Self {
        if lanes > 4 {
            let [a, b, c, d, e, f, g, h] = self.array();
            self = combine(self, Self::load([e, f, g, h, a, b, c, d]));
        }
        if lanes > 2 {
            let [a, b, c, d, e, f, g, h] = self.array();
            self = combine(self, Self::load([c, d, a, b, g, h, e, f]));
        }
        if lanes > 1 {
            let [a, b, c, d, e, f, g, h] = self.array();
            self = combine(self, Self::load([b, a, d, c, f, e, h, g]));
        }
        self
    }

    /// The sum of each run of `lanes`, in all of them.
    #[inline(always)]
    fn total(self, lanes: usize) -> Self {
        self.reduce(lanes, Self::add)
    }

    /// Whichever of `self` and `other` is further from zero.
    #[inline(always)]
    fn further(self, other: Self) -> Self {
        self.abs().less(other.abs()).select(other, self)
    }

    /// The lane that is furthest from zero, in every lane.
    #[inline(always)]
    fn furthest(self) -> Self {
        let mut low = 0.0;
        let mut high = 0.0;
        for value in self.array() {
            low = if value < low { value } else { low };
            high = if value > high { value } else { high };
        }
        Self::splat(low).further(Self::splat(high))
    }

    /// The nearest finite `f16`.
    #[inline(always)]
    fn round_to_half(self) -> Self {
        let value = self.clamp(-65504.0, 65504.0);
        // Adding a number this much larger pushes out the bits that an `f16` has no room for.
        let large = (value & Self::bits(0x7f80_0000)).max(Self::splat(1.0 / 16384.0)) * Self::splat(1.5 * 8192.0);
        value + large - large
    }
}
