//! The search for a tile's scales, which every format shares.
//!
//! A *probe* rounds a sub-block on some line and keeps the [`Sums`], which give the error of those levels on any other
//! line at almost no cost. A spread of probes finds each sub-block's best line. Then block scales are tried against all
//! the probes at once, so a sub-block may move to a runner-up that its integer multiplier can express better. Last, the
//! weights are rounded on the chosen lines and the block's scale is refitted to the result.

use super::fit::{Best, Sums};
use super::lanes::Lanes;
use super::levels::{Levels, Line};
use super::plan::{Plan, Scales};
use super::tile::{self, Point, TILE, Tile};

/// The most probes that a plan may make of one sub-block.
const MAX_PROBES: usize = 32;

/// A tile's encoding, before it is packed into bits.
#[derive(Clone, Copy)]
pub struct Encoding {
    /// The block's scale and offset, where sub-blocks hold multiples of them.
    pub unit: Line<f32>,
    /// Each sub-block's multipliers; or its scale and offset, or scale byte, in formats with no unit. A sub-block
    /// of several lanes has an entry for each.
    pub subs: [Line<f32>; 16],
    pub codes: [u16; TILE],
}

/// The search of one sub-block in each lane. A tile has one such part, or two if sub-blocks have 16 weights.
#[derive(Clone, Copy)]
struct Part<V> {
    /// The sums for levels that are all zero.
    empty: Sums<V>,
    /// Each probe's sums and the scale that fits them best.
    probes: [(Sums<V>, V); MAX_PROBES],
    count: usize,
    best: Best<V>,
}

/// A plan, its levels and working space.
pub struct Search<'a, V, L> {
    plan: &'a Plan,
    levels: L,
    parts: [Part<V>; 2],
}

impl<'a, V: Lanes, L: Levels<V>> Search<'a, V, L> {
    #[inline(always)]
    pub fn new(plan: &'a Plan, levels: L) -> Self {
        let empty = Sums::new(&[]);
        let part = Part { empty, probes: [(empty, V::splat(0.0)); MAX_PROBES], count: 0, best: Best::none() };
        Self { plan, levels, parts: [part; 2] }
    }

    #[inline(always)]
    pub fn encode(&mut self, tile: &Tile<V>, out: &mut Encoding) {
        let plan = self.plan;
        let one = V::splat(1.0);
        for (part, points) in tile.chunks_exact(plan.part_len()).enumerate() {
            self.explore(part, points);
        }
        // A sub-block's line is always `unit × subs[part]`, whichever of the two the format stores.
        let ones = Line { scale: one, offset: one };
        let mut unit = ones;
        let mut subs = [ones; 2];
        let mut bytes = [ones; 2];
        match plan.scales {
            Scales::Half => unit = self.parts[0].best.line.storable(),
            Scales::Multiples { low, high } => (unit, subs) = self.choose_multiples(tile, low, high),
            Scales::Byte { value, last } => {
                for (part, points) in tile.chunks_exact(plan.part_len()).enumerate() {
                    (bytes[part].scale, subs[part].scale) = self.choose_byte(part, points, value, last);
                }
            }
        }
        let mut codes = [one; 32];
        for _ in 0..plan.passes {
            unit = self.settle(tile, unit, &subs, &mut codes);
        }
        unit = unit.times(Line { scale: V::splat(plan.gain), offset: one }).storable();
        tile::store(&codes, &mut out.codes);
        out.unit = Line { scale: unit.scale.array()[0], offset: unit.offset.array()[0] };
        let stored = match plan.scales {
            Scales::Half => [unit; 2],
            Scales::Multiples { .. } => subs,
            Scales::Byte { .. } => bytes,
        };
        let parts = 32 / plan.part_len();
        for (part, line) in stored[..parts].iter().enumerate() {
            let scales = line.scale.array();
            let offsets = line.offset.array();
            for lane in 0..8 {
                out.subs[lane * parts + part] = Line { scale: scales[lane], offset: offsets[lane] };
            }
        }
    }

    /// Offsets that are multiples of one unit cannot differ in sign, so they are kept at or below zero.
    #[inline(always)]
    fn offset_ceiling(&self) -> f32 {
        if matches!(self.plan.scales, Scales::Half) { f32::MAX } else { 0.0 }
    }

    /// Probes `line(0)` to `line(count - 1)`.
    #[inline(always)]
    fn probe(&mut self, part: usize, points: &[Point<V>], count: usize, line: impl Fn(usize) -> Line<V>) {
        let ceiling = self.offset_ceiling();
        let lanes = self.plan.sub_lanes();
        let part = &mut self.parts[part];
        let levels = &mut self.levels;
        let probes = &mut part.probes[part.count..][..count];
        part.count += count;
        // In separate loops, one probe's slow divisions overlap with the next one's.
        let mut lines = [part.best.line; MAX_PROBES];
        for (number, out) in lines[..count].iter_mut().enumerate() {
            *out = line(number);
        }
        V::enter(
            #[inline(always)]
            || {
                for (probe, &line) in probes.iter_mut().zip(&lines) {
                    *probe = (part.empty.rounded(levels, points, line, |_| ()), line.scale);
                }
                let mut best = part.best;
                for (sums, scale) in probes {
                    *sums = sums.total(lanes);
                    let fitted = sums.best_line::<L>(*scale, ceiling);
                    best.keep_if_better(fitted, sums.error::<L>(fitted));
                    *scale = fitted.scale;
                }
                part.best = best;
            },
        );
    }

    /// Probes the plan's sweeps, and then the best line so far a few times over.
    #[inline(always)]
    fn explore(&mut self, part: usize, points: &[Point<V>]) {
        let plan = self.plan;
        let mut low = points[0].value;
        let mut high = points[0].value;
        for point in points {
            low = low.min(point.value);
            high = high.max(point.value);
        }
        low = low.reduce(plan.sub_lanes(), V::min);
        high = high.reduce(plan.sub_lanes(), V::max);
        let state = &mut self.parts[part];
        state.empty = Sums::new(points);
        state.count = 0;
        state.best = Best::none();
        let size = match plan.scales {
            _ if L::OFFSET => {
                low = low.min(V::splat(self.offset_ceiling()));
                high - low
            }
            Scales::Half | Scales::Multiples { low: ..0.0, .. } => low.further(high),
            _ => low.further(high).abs(),
        };
        for sweep in plan.sweeps {
            self.probe(
                part,
                points,
                sweep.count,
                #[inline(always)]
                |number| {
                    let scale = size / V::splat(sweep.first + sweep.step * number as f32);
                    Line { scale, offset: scale.mul_add(V::splat(-sweep.floor), low) }
                },
            );
        }
        for _ in 0..plan.refits {
            let line = self.parts[part].best.line;
            self.probe(part, points, 1, |_| line);
        }
    }

    /// The best of the four scale bytes around the best free scale, and its value.
    #[inline(always)]
    fn choose_byte(&mut self, part: usize, points: &[Point<V>], value: fn(u8) -> f32, last: u8) -> (V, V) {
        let part = &self.parts[part];
        let below = part.best.line.scale.array().map(|scale| {
            let raise =
                |byte: u8, bit| if byte | bit <= last && value(byte | bit) <= scale { byte | bit } else { byte };
            [128, 64, 32, 16, 8, 4, 2, 1].into_iter().fold(0, raise)
        });
        let mut best = Best::none();
        for step in -1..=2 {
            let bytes = below.map(|byte| byte.saturating_add_signed(step).min(last));
            // The offset has no effect on these levels, so it can carry the byte.
            let line = Line { scale: V::load(bytes.map(value)), offset: V::load(bytes.map(f32::from)) };
            best.keep_if_better(line, part.empty.rounded(&mut self.levels, points, line, |_| ()).error::<L>(line));
        }
        (best.line.offset, best.line.scale)
    }

    /// The block's unit and each sub-block's multipliers, which go from `low` to `high` in steps of one.
    #[inline(always)]
    fn choose_multiples(&mut self, tile: &Tile<V>, low: f32, high: f32) -> (Line<V>, [Line<V>; 2]) {
        let plan = self.plan;
        let first = self.parts[0].best.line;
        let last = self.parts[32 / plan.part_len() - 1].best.line;
        let full = Line {
            scale: first.scale.further(last.scale).furthest() / V::splat(if low < 0.0 { low } else { high }),
            offset: first.offset.further(last.offset).furthest() / V::splat(high),
        };
        let mut unit = full;
        let mut subs = [full; 2];
        let mut least = f32::INFINITY;
        let mut stretch = [1.0; 2];
        for trial in 0..plan.trials {
            // Units spread out from the full one, by turns above and below it. So do the offsets', in between.
            let (axis, turn) = if L::OFFSET { ((trial + 1) % 2, (trial + 1) / 2) } else { (0, trial) };
            let mut tried = stretch;
            tried[axis as usize] = 1.0 + plan.stretch * (if turn % 2 == 1 { -(turn + 1) / 2 } else { turn / 2 }) as f32;
            let tried_unit = full.times(Line { scale: V::splat(tried[0]), offset: V::splat(tried[1]) }).storable();
            let (tried_subs, error) = self.assign(tried_unit, low, high);
            if error < least {
                unit = tried_unit;
                subs = tried_subs;
                least = error;
                stretch = tried;
            }
        }
        if plan.neighbours == 0 {
            return (unit, subs);
        }
        for ((part, points), sub) in tile.chunks_exact(plan.part_len()).enumerate().zip(subs) {
            self.probe(
                part,
                points,
                plan.neighbours,
                #[inline(always)]
                |number| {
                    let [scale, offset] = [[-1.0, 0.0], [1.0, 0.0], [0.0, 0.0], [0.0, -1.0], [0.0, 1.0]][number];
                    unit.times(Line { scale: sub.scale + V::splat(scale), offset: sub.offset + V::splat(offset) })
                },
            );
        }
        (unit, self.assign(unit, low, high).0)
    }

    /// Each sub-block's best multipliers of `unit` over all its probes, and the whole block's error with them.
    #[inline(always)]
    fn assign(&self, unit: Line<V>, low: f32, high: f32) -> ([Line<V>; 2], f32) {
        let per_scale = unit.scale.inverse();
        let per_offset = unit.offset.inverse();
        let fraction = V::splat(low - low.floor());
        let mut subs = [unit; 2];
        let mut total = V::splat(0.0);
        for (part, sub) in self.parts[..32 / self.plan.part_len()].iter().zip(&mut subs) {
            let mut best = Best::none();
            let per_residual = per_offset / part.empty.cost;
            for (sums, scale) in &part.probes[..part.count] {
                let scale = (scale.mul_add(per_scale, fraction.neg()).round() + fraction).clamp(low, high);
                let offset = (sums.residual(scale * unit.scale) * per_residual).round().clamp(low, high);
                let multipliers = Line { scale, offset: if L::OFFSET { offset } else { V::splat(0.0) } };
                best.keep_if_better(multipliers, sums.error::<L>(unit.times(multipliers)));
            }
            *sub = best.line;
            total = total + best.error;
        }
        (subs, total.total(8).array()[0])
    }

    /// Rounds every weight to its code, and gives the unit that fits those codes best.
    #[inline(always)]
    fn settle(&mut self, tile: &Tile<V>, unit: Line<V>, subs: &[Line<V>], codes: &mut [V; 32]) -> Line<V> {
        let mut block = Sums::new(&[]);
        let mut next = 0;
        for ((part, points), &sub) in self.parts.iter().zip(tile.chunks_exact(self.plan.part_len())).zip(subs) {
            let keep = |code| {
                codes[next % 32] = code;
                next += 1;
            };
            block.include(&part.empty.rounded(&mut self.levels, points, unit.times(sub), keep), sub);
        }
        block.total(self.plan.unit_lanes()).best_line::<L>(unit.scale, self.offset_ceiling()).storable()
    }
}
