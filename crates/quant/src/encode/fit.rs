//! Weighted least squares on one sub-block in each lane.

use super::lanes::Lanes;
use super::levels::{Levels, Line};
use super::tile::Point;

/// The sums, weighted by cost, that give a sub-block's error on any line for one choice of levels.
#[derive(Clone, Copy)]
pub struct Sums<V> {
    pub cost: V,
    pub value: V,
    pub level: V,
    pub level_level: V,
    pub level_value: V,
}

impl<V: Lanes> Sums<V> {
    /// The sums for levels that are all zero.
    #[inline(always)]
    pub fn new(points: &[Point<V>]) -> Self {
        let zero = V::splat(0.0);
        let mut cost = zero;
        let mut value = zero;
        for point in points {
            cost = cost + point.cost;
            value = point.cost.mul_add(point.value, value);
        }
        Self { cost, value, level: zero, level_level: zero, level_value: zero }
    }

    /// The sums of the same points with the levels that suit `line`. Their codes go to `keep`.
    #[inline(always)]
    pub fn rounded<L: Levels<V>>(
        self,
        levels: &mut L,
        points: &[Point<V>],
        line: Line<V>,
        mut keep: impl FnMut(V),
    ) -> Self {
        // Two sets of sums take turns, so that an addition need not wait for the one before it.
        let mut next = [V::splat(0.0); 3];
        let mut last = [V::splat(0.0); 3];
        levels.round(
            points,
            line,
            #[inline(always)]
            |point, level, code| {
                keep(code);
                let weighted = point.cost * level;
                let sums =
                    [next[0] + weighted, weighted.mul_add(level, next[1]), weighted.mul_add(point.value, next[2])];
                next = last;
                last = sums;
            },
        );
        let level = if L::OFFSET { next[0] + last[0] } else { self.level };
        Self { level, level_level: next[1] + last[1], level_value: next[2] + last[2], ..self }
    }

    /// Adds a sub-block whose line is `multipliers` times the line that these sums are about.
    #[inline(always)]
    pub fn include(&mut self, sub: &Self, multipliers: Line<V>) {
        let Line { scale, offset } = multipliers;
        self.cost = (sub.cost * offset).mul_add(offset, self.cost);
        self.value = sub.value.mul_add(offset, self.value);
        self.level = (sub.level * scale).mul_add(offset, self.level);
        self.level_level = (sub.level_level * scale).mul_add(scale, self.level_level);
        self.level_value = sub.level_value.mul_add(scale, self.level_value);
    }

    /// The sums over each run of `lanes`, in all of them.
    #[inline(always)]
    pub fn total(&self, lanes: usize) -> Self {
        Self {
            cost: self.cost.total(lanes),
            value: self.value.total(lanes),
            level: self.level.total(lanes),
            level_level: self.level_level.total(lanes),
            level_value: self.level_value.total(lanes),
        }
    }

    /// The weighted squared error on `line`, less that of making every weight zero.
    #[inline(always)]
    pub fn error<L: Levels<V>>(&self, Line { scale, offset }: Line<V>) -> V {
        let minus_two = V::splat(-2.0);
        let error = scale * scale.mul_add(self.level_level, minus_two * self.level_value);
        if !L::OFFSET {
            return error;
        }
        offset.mul_add(offset.mul_add(self.cost, minus_two * self.residual(scale)), error)
    }

    /// The weighted sum of what `scale` leaves unexplained. Over the total cost, it is the best offset.
    #[inline(always)]
    pub fn residual(&self, scale: V) -> V {
        scale.neg().mul_add(self.level, self.value)
    }

    /// The line of least error whose offset is at most `ceiling`. Where levels leave the scale open, it stays `near`.
    #[inline(always)]
    pub fn best_line<L: Levels<V>>(&self, near: V, ceiling: f32) -> Line<V> {
        let tiny = V::splat(1e-20);
        let through_zero = tiny.mul_add(near, self.level_value) / (self.level_level + tiny);
        if !L::OFFSET {
            return Line { scale: through_zero, offset: V::splat(0.0) };
        }
        let per_cost = V::splat(1.0) / (self.cost + tiny);
        let mean = self.level * per_cost;
        let pull = self.level_level.mul_add(V::splat(1e-5), tiny);
        let covariance = mean.neg().mul_add(self.value, self.level_value);
        let scale = pull.mul_add(near, covariance) / (mean.neg().mul_add(self.level, self.level_level) + pull);
        let offset = self.residual(scale) * per_cost;
        let ceiling = V::splat(ceiling);
        Line { scale: ceiling.less(offset).select(through_zero, scale), offset: offset.min(ceiling) }
    }
}

/// The line with the least error so far, in each lane.
#[derive(Clone, Copy)]
pub struct Best<V> {
    pub line: Line<V>,
    pub error: V,
}

impl<V: Lanes> Best<V> {
    #[inline(always)]
    pub fn none() -> Self {
        Self { line: Line { scale: V::splat(0.0), offset: V::splat(0.0) }, error: V::splat(f32::MAX) }
    }

    /// Keeps `line` in the lanes where its `error` is the least so far.
    #[inline(always)]
    pub fn keep_if_better(&mut self, line: Line<V>, error: V) {
        let better = error.less(self.error);
        self.line.scale = better.select(line.scale, self.line.scale);
        self.line.offset = better.select(line.offset, self.line.offset);
        self.error = error.min(self.error);
    }
}
