//! Lanes in plain Rust, which define what each operation means.

use std::array::from_fn;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Sub};

use super::Lanes;

#[derive(Clone, Copy)]
pub struct Portable([f32; 8]);

/// A vector whose lane `$i` is `$value`. It is spelt out so that the compiler sees eight like operations, not a loop.
macro_rules! each {
    ($i:ident => $value:expr) => { each!($i => $value; 0 1 2 3 4 5 6 7) };
    ($i:ident => $value:expr; $($lane:literal)*) => { Portable([$({ let $i = $lane; $value }),*]) };
}

macro_rules! operators {
    ($($name:ident $method:ident |$a:ident, $b:ident| $value:expr;)*) => {$(
        impl $name for Portable {
            type Output = Self;

            #[inline]
            fn $method(self, other: Self) -> Self {
                each!(i => { let ($a, $b) = (self.0[i], other.0[i]); $value })
            }
        }
    )*};
}

operators! {
    Add add |a, b| a + b;
    Sub sub |a, b| a - b;
    Mul mul |a, b| a * b;
    Div div |a, b| a / b;
    BitAnd bitand |a, b| f32::from_bits(a.to_bits() & b.to_bits());
    BitOr bitor |a, b| f32::from_bits(a.to_bits() | b.to_bits());
    BitXor bitxor |a, b| f32::from_bits(a.to_bits() ^ b.to_bits());
}

impl Lanes for Portable {
    #[inline(never)]
    fn enter<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline]
    fn load(values: [f32; 8]) -> Self {
        Self(values)
    }

    #[inline]
    fn array(self) -> [f32; 8] {
        self.0
    }

    // On x86-64 this and `round` are eight library calls each, which would only bloat their callers.
    #[cfg_attr(target_arch = "x86_64", inline(never))]
    #[cfg_attr(not(target_arch = "x86_64"), inline)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        each!(i => self.0[i].mul_add(factor.0[i], term.0[i]))
    }

    #[inline]
    fn min(self, other: Self) -> Self {
        each!(i => if self.0[i] < other.0[i] { self.0[i] } else { other.0[i] })
    }

    #[inline]
    fn max(self, other: Self) -> Self {
        each!(i => if self.0[i] > other.0[i] { self.0[i] } else { other.0[i] })
    }

    #[inline]
    fn clamp_positive(self, low: f32, high: f32) -> Self {
        self.clamp(low, high)
    }

    #[cfg_attr(target_arch = "x86_64", inline(never))]
    #[cfg_attr(not(target_arch = "x86_64"), inline)]
    fn round(self) -> Self {
        each!(i => self.0[i].round_ties_even())
    }

    #[inline]
    fn sqrt(self) -> Self {
        each!(i => self.0[i].sqrt())
    }

    #[inline]
    fn less(self, other: Self) -> Self {
        each!(i => f32::from_bits(if self.0[i] < other.0[i] { !0 } else { 0 }))
    }

    #[inline]
    fn select(self, yes: Self, no: Self) -> Self {
        no ^ (self & (yes ^ no))
    }

    #[inline]
    fn look_up(self, table: &[i8; 16]) -> Self {
        each!(i => f32::from(table[self.0[i] as usize % 16]))
    }

    #[inline]
    fn transpose(rows: [Self; 8]) -> [Self; 8] {
        from_fn(|column| each!(i => rows[i].0[column]))
    }
}
