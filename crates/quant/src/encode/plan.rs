//! What each format can express, and how hard the search tries. The trade between speed and error is set here.

use super::grid::{self, Extra, Grid};
use super::levels::Uneven;
use crate::{Format, codebooks};

/// A format's levels.
#[derive(Clone, Copy)]
pub enum Kind {
    /// −1 and 1.
    Binary,
    /// The integers in a range around zero.
    Centred {
        low: f32,
        high: f32,
    },
    /// The integers from zero, with an offset.
    Offset {
        high: f32,
    },
    Uneven(Uneven),
    Grid(&'static Grid, Extra),
}

/// How a format stores a sub-block's scale, and its offset if it has one.
#[derive(Clone, Copy)]
pub enum Scales {
    /// Each scale is an `f16`.
    Half,
    /// Each scale is a byte up to `last`, whose `value` rises with it.
    Byte { value: fn(u8) -> f32, last: u8 },
    /// Each scale is a multiple, from `low` to `high` in steps of one, of an `f16` unit that the block shares.
    Multiples { low: f32, high: f32 },
}

/// Evenly spaced candidates for a sub-block's size in levels. Its size is its largest weight or, with an offset, its
/// range.
#[derive(Clone, Copy)]
pub struct Sweep {
    pub first: f32,
    pub step: f32,
    pub count: usize,
    /// With an offset, the level at which the lowest weight lands.
    pub floor: f32,
}

const fn sweep(first: f32, last: f32, count: usize, floor: f32) -> Sweep {
    Sweep { first, step: if count > 1 { (last - first) / (count - 1) as f32 } else { 0.0 }, count, floor }
}

/// How one format is searched.
#[derive(Clone, Copy)]
pub struct Plan {
    pub kind: Kind,
    /// The number of weights that share a scale: 16 or 32, or with [`Scales::Half`] up to 128.
    pub sub_len: usize,
    pub scales: Scales,
    pub sweeps: &'static [Sweep],
    /// How many times the best line is probed again after the sweeps.
    pub refits: usize,
    /// How many units are tried.
    pub trials: i32,
    /// The spacing of the tried units, as a fraction of the unit that just reaches the largest scale.
    pub stretch: f32,
    /// How many multipliers next to the chosen ones are probed, up to five.
    pub neighbours: usize,
    /// How many times, at least one, the weights are rounded and the unit refitted at the end.
    pub passes: usize,
    /// Multiplies the final unit. A least-squares fit shrinks weights by the fraction of them that it loses, which at
    /// very few bits can cost a model more than a little squared error. It is set only where it was measured to help.
    pub gain: f32,
}

/// A plan from its levels, sub-block length, scales, sweeps, and any fields that differ from those of [`Plan::new`].
macro_rules! plan {
    ($kind:expr, $sub_len:expr, $scales:expr, [$($sweep:tt),*] $(, $field:ident: $value:expr)*) => {
        Plan { $($field: $value,)* ..Plan::new($kind, $sub_len, $scales, const { &[$(sweep $sweep),*] }) }
    };
}

impl Plan {
    fn new(kind: Kind, sub_len: usize, scales: Scales, sweeps: &'static [Sweep]) -> Self {
        Self { kind, sub_len, scales, sweeps, refits: 0, trials: 1, stretch: 0.01, neighbours: 0, passes: 1, gain: 1.0 }
    }

    /// How many of a sub-block's weights one lane holds.
    pub fn part_len(&self) -> usize {
        self.sub_len.min(32)
    }

    /// How many neighbouring lanes a sub-block spans.
    pub fn sub_lanes(&self) -> usize {
        self.sub_len.div_ceil(32)
    }

    /// How many neighbouring lanes are fitted together. They have no effect on the others.
    pub fn unit_lanes(&self) -> usize {
        if matches!(self.scales, Scales::Multiples { .. }) { 8 } else { self.sub_lanes() }
    }

    /// The plan for a format that needs a search.
    #[rustfmt::skip]
    pub fn of(format: Format) -> Option<Self> {
        use Extra::{EvenSigns, Shift, Signs};
        use Format::*;
        use Scales::Half;
        let centred = |low, high| Kind::Centred { low, high };
        let offset = |high| Kind::Offset { high };
        let multiples = |low, high| Scales::Multiples { low, high };
        let byte = |value, last| Scales::Byte { value, last };
        let iq4 = Kind::Uneven(Uneven::IQ4);
        let fp4 = Kind::Uneven(Uneven::FP4);
        Some(match format {
            F32 | F16 | BF16 | Q8_0 => return None,
            Q1_0 => plan!(Kind::Binary, 128, Half, [(1.0, 1.0, 1, 0.0)]),
            // The first probe keeps ternary weights exactly.
            Q2_0 => plan!(centred(-1.0, 2.0), 64, Half, [(1.0, 3.8, 8, 0.0), (-1.4, -3.8, 5, 0.0)], refits: 1),
            Q4_0 => plan!(centred(-8.0, 7.0), 32, Half, [(-7.0, -9.8, 9, 0.0), (6.0, 7.4, 3, 0.0)], refits: 1),
            Q5_0 => plan!(centred(-16.0, 15.0), 32, Half, [(-12.5, -17.0, 11, 0.0), (14.5, 15.3, 3, 0.0)], refits: 1),
            Q4_1 => plan!(offset(15.0), 32, Half,
                [(14.0, 15.2, 5, 0.2), (13.4, 16.0, 6, -0.05), (13.6, 16.1, 6, -0.3)], refits: 1),
            Q5_1 => plan!(offset(31.0), 32, Half,
                [(28.6, 31.0, 5, 0.2), (28.0, 32.0, 6, -0.05), (30.0, 32.0, 5, -0.3)], refits: 1),
            Q2_K => plan!(offset(3.0), 16, multiples(0.0, 15.0), [(2.6, 3.6, 5, 0.1), (2.6, 4.0, 5, -0.4)],
                refits: 1, trials: 9, stretch: 0.04, neighbours: 5),
            Q3_K => plan!(centred(-4.0, 3.0), 16, multiples(-32.0, 31.0), [(-2.4, -7.4, 14, 0.0), (2.8, 4.2, 4, 0.0)],
                refits: 1, trials: 5, stretch: 0.02),
            Q4_K => plan!(offset(15.0), 32, multiples(0.0, 63.0), [(14.0, 15.6, 5, 0.1), (13.6, 15.6, 5, -0.3)],
                refits: 1, trials: 3),
            Q5_K => plan!(offset(31.0), 32, multiples(0.0, 63.0), [(29.35, 31.0, 6, 0.25), (29.5, 32.0, 6, -0.3)],
                refits: 1, trials: 3),
            Q6_K => plan!(centred(-32.0, 31.0), 16, multiples(-128.0, 127.0), [(-27.5, -32.4, 8, 0.0)]),
            IQ1_S => plan!(Kind::Grid(&grid::IQ1, Shift(32)), 32, multiples(0.5, 7.5), [(1.42, 1.98, 2, 0.0)],
                trials: 15, stretch: 0.03),
            IQ1_M => plan!(Kind::Grid(&grid::IQ1, Shift(8)), 16, multiples(0.5, 7.5), [(1.42, 1.98, 2, 0.0)],
                trials: 15, stretch: 0.03, gain: 1.08),
            IQ2_XXS => plan!(Kind::Grid(&grid::IQ2_XXS, EvenSigns), 32, multiples(0.5, 15.5), [(39.0, 56.0, 3, 0.0)],
                trials: 9, stretch: 0.02),
            IQ2_XS => plan!(Kind::Grid(&grid::IQ2_XS, EvenSigns), 16, multiples(0.5, 15.5), [(39.0, 56.0, 3, 0.0)],
                trials: 9, stretch: 0.02, gain: 1.03),
            IQ2_S => plan!(Kind::Grid(&grid::IQ2_S, Signs), 16, multiples(0.5, 15.5), [(39.0, 56.0, 3, 0.0)],
                trials: 9, stretch: 0.02),
            IQ3_XXS => plan!(Kind::Grid(&grid::IQ3_XXS, EvenSigns), 32, multiples(0.5, 15.5), [(49.0, 71.0, 4, 0.0)],
                trials: 9, stretch: 0.02),
            IQ3_S => plan!(Kind::Grid(&grid::IQ3_S, Signs), 32, multiples(0.5, 15.5), [(11.5, 17.0, 4, 0.0)],
                trials: 9, stretch: 0.02),
            IQ4_NL => plan!(iq4, 32, Half, [(-104.0, -140.0, 5, 0.0), (94.0, 125.0, 4, 0.0)], refits: 1),
            IQ4_XS => plan!(iq4, 32, multiples(-32.0, 31.0), [(-104.0, -140.0, 5, 0.0), (94.0, 125.0, 4, 0.0)],
                refits: 1, trials: 5),
            TQ1_0 | TQ2_0 => plan!(centred(-1.0, 1.0), 32, multiples(1.0, 1.0), [(1.0, 2.5, 4, 0.0)],
                trials: 13, stretch: 0.09, passes: 2),
            MXFP4 => plan!(fp4, 32, byte(codebooks::mxfp4_scale, 200), [(12.0, 12.0, 1, 0.0)]),
            NVFP4 => plan!(fp4, 16, byte(codebooks::nvfp4_scale, 126), [(12.0, 12.0, 1, 0.0)]),
        })
    }
}
