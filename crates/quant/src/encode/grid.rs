//! Rounding groups of weights to the nearest entry of an IQ grid, exactly, under any costs.
//!
//! An entry's error is that of its first half plus that of its second, and a half has at most 81 patterns. So the
//! errors of all first halves go in a table, and each entry then costs at most one comparison for all eight lanes.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::lanes::Lanes;
use super::levels::{Levels, Line};
use super::tile::Point;
use crate::codebooks;

pub static IQ1: LazyLock<Grid> = LazyLock::new(|| Grid::new(codebooks::IQ1.map(u64::to_le_bytes)));
pub static IQ2_XXS: LazyLock<Grid> = LazyLock::new(|| Grid::new(codebooks::IQ2_XXS.map(u64::to_le_bytes)));
pub static IQ2_XS: LazyLock<Grid> = LazyLock::new(|| Grid::new(codebooks::IQ2_XS.map(u64::to_le_bytes)));
pub static IQ2_S: LazyLock<Grid> = LazyLock::new(|| Grid::new(codebooks::IQ2_S.map(u64::to_le_bytes)));
pub static IQ3_XXS: LazyLock<Grid> = LazyLock::new(|| Grid::new(codebooks::IQ3_XXS.map(u32::to_le_bytes)));
pub static IQ3_S: LazyLock<Grid> = LazyLock::new(|| Grid::new(codebooks::IQ3_S.map(u32::to_le_bytes)));

/// The most patterns of a half. A pattern's number also fits in this many values of an error's lowest bits.
const HALVES: usize = 128;

/// The size of the table: a slot for each first half, and then one for the better of each shared pair of slots.
const SLOTS: usize = 256;

/// A grid arranged for searching. A half is two quarters, and a quarter is one weight of eight levels or two of three.
pub struct Grid {
    width: usize,
    levels: Vec<f32>,
    /// The patterns of the two quarters of each distinct first half.
    firsts: Vec<[u8; 2]>,
    pairs: Vec<[u8; 2]>,
    rows: Vec<Row>,
    /// The index of the entry with a given row and first half.
    indices: Vec<[u16; HALVES]>,
    /// Each entry's levels, repeated to fill eight.
    entries: Vec<[f32; 8]>,
}

/// The entries that share a second half.
struct Row {
    quarters: [u8; 2],
    /// The slots that cover their first halves, with an odd one out repeated.
    slots: Vec<[u8; 2]>,
}

impl Grid {
    fn new<const WIDTH: usize, const N: usize>(entries: [[u8; WIDTH]; N]) -> Self {
        let mut levels: Vec<i8> = entries.as_flattened().iter().map(|&byte| byte as i8).collect();
        levels.sort_unstable();
        levels.dedup();
        let place = |&byte: &u8| levels.partition_point(|&level| level < byte as i8) as u8;
        let mut firsts = Vec::new();
        let mut by_second = BTreeMap::<_, Vec<_>>::new();
        for (index, entry) in entries.iter().enumerate() {
            let quarter = |i| entry[i * WIDTH / 4..][..WIDTH / 4].iter().fold(0, |high, byte| 3 * high + place(byte));
            let first = [quarter(0), quarter(1)];
            let number = firsts.iter().position(|&known| known == first).unwrap_or_else(|| {
                firsts.push(first);
                firsts.len() - 1
            });
            by_second.entry([quarter(2), quarter(3)]).or_default().push((number, index));
        }
        let mut indices = vec![[0; HALVES]; by_second.len()];
        let mut users = vec![0; firsts.len()];
        for (row, members) in by_second.values().enumerate() {
            for &(first, index) in members {
                indices[row][first] = index as u16;
                users[first] |= 1 << row;
            }
        }
        let pairs = share_pairs(&mut users);
        let rows = by_second.into_keys().enumerate().map(|(row, quarters)| {
            let slots: Vec<u8> =
                (0..users.len()).filter(|&slot| users[slot] >> row & 1 == 1).map(|s| s as u8).collect();
            Row { quarters, slots: slots.chunks(2).map(|two| [two[0], two[two.len() - 1]]).collect() }
        });
        let entries = entries.iter().map(|entry| std::array::from_fn(|i| f32::from(entry[i % WIDTH] as i8))).collect();
        Self {
            width: WIDTH,
            levels: levels.into_iter().map(f32::from).collect(),
            firsts,
            pairs,
            rows: rows.collect(),
            indices,
            entries,
        }
    }
}

/// Given the set of rows that use each slot, adds slots for the pairs that many rows have in common, and lists them.
fn share_pairs(users: &mut Vec<u128>) -> Vec<[u8; 2]> {
    let mut pairs = Vec::new();
    while users.len() < SLOTS {
        let all = (0..users.len()).flat_map(|a| (0..a).map(move |b| (a, b)));
        let shared = all.map(|(a, b)| ((users[a] & users[b]).count_ones(), a, b));
        let Some((4.., a, b)) = shared.max() else { break };
        let both = users[a] & users[b];
        users[a] ^= both;
        users[b] ^= both;
        users.push(both);
        pairs.push([a as u8, b as u8]);
    }
    pairs
}

/// What a format stores beside an entry's index. Either kind takes the low bit of a weight's code, below the index.
#[derive(Clone, Copy, PartialEq)]
pub enum Extra {
    /// A sign for each weight.
    Signs,
    /// A sign for each weight, with an even number of minus signs among each eight.
    EvenSigns,
    /// One bit for this many weights, which moves their levels an eighth down rather than up.
    Shift(usize),
}

/// A grid and the working space to search it for two groups at once, which share the reads of its lists.
pub struct Search<V> {
    grid: &'static Grid,
    extra: Extra,
    slots: [[V; 2]; SLOTS],
    quarters: [[[V; 2]; 9]; 4],
    row_bests: [[V; 2]; HALVES],
}

/// The nearest entries for eight weights.
#[derive(Clone, Copy)]
struct Found<V> {
    levels: [V; 8],
    /// The entries of the first and the last four weights.
    indices: [V; 2],
    error: V,
}

/// Replaces the lowest bits of an error with a number, so that `min` also tells which error was least.
#[inline(always)]
fn tag<V: Lanes>(error: V, number: usize) -> V {
    error & V::bits(!(HALVES as u32 - 1)) | V::bits(number as u32)
}

#[inline(always)]
fn lesser<V: Lanes>(a: [V; 2], b: [V; 2]) -> [V; 2] {
    [a[0].min(b[0]), a[1].min(b[1])]
}

#[inline(always)]
fn error<V: Lanes>(point: Point<V>, level: f32) -> V {
    let miss = point.value - V::splat(level);
    // The added term keeps tagged errors clear of the subnormal numbers, which are slow.
    (point.cost * miss).mul_add(miss, V::splat(1e-20))
}

impl<V: Lanes> Search<V> {
    #[inline(always)]
    pub fn new(grid: &'static Grid, extra: Extra) -> Self {
        let zeros = [V::splat(0.0); 2];
        Self { grid, extra, slots: [zeros; SLOTS], quarters: [[zeros; 9]; 4], row_bests: [zeros; HALVES] }
    }

    /// The errors of every pattern of each quarter of a group.
    #[inline(always)]
    fn quarter_errors(&mut self, group: &[Point<V>], side: usize) {
        for (quarter, out) in self.quarters.iter_mut().enumerate() {
            if let Ok(levels) = <[f32; 3]>::try_from(&self.grid.levels[..]) {
                for (pattern, out) in out.iter_mut().enumerate() {
                    let first = group[2 * quarter];
                    let second = group[2 * quarter + 1];
                    out[side] = error(first, levels[pattern / 3]) + error(second, levels[pattern % 3]);
                }
            } else {
                for (out, &level) in out.iter_mut().zip(&self.grid.levels) {
                    out[side] = error(group[quarter], level);
                }
            }
        }
    }

    /// The least error and its entry in each lane, for two groups whose values are in units of the levels.
    #[inline(always)]
    fn nearest_two(&mut self, groups: [&[Point<V>]; 2]) -> [(V, [u16; 8]); 2] {
        for (side, group) in groups.into_iter().enumerate() {
            self.quarter_errors(group, side);
        }
        let quarters = &self.quarters;
        for (number, (&[a, b], out)) in self.grid.firsts.iter().zip(&mut self.slots).enumerate() {
            let a = quarters[0][usize::from(a)];
            let b = quarters[1][usize::from(b)];
            *out = [tag(a[0] + b[0], number), tag(a[1] + b[1], number)];
        }
        for (slot, &[a, b]) in (self.grid.firsts.len()..SLOTS).zip(&self.grid.pairs) {
            self.slots[slot] = lesser(self.slots[usize::from(a)], self.slots[usize::from(b)]);
        }
        let mut best = [V::splat(f32::MAX); 2];
        for (number, (row, row_best)) in self.grid.rows.iter().zip(&mut self.row_bests).enumerate() {
            let mut least = [V::splat(f32::MAX); 2];
            for &[a, b] in &row.slots {
                least = lesser(least, lesser(self.slots[usize::from(a)], self.slots[usize::from(b)]));
            }
            *row_best = least;
            let c = quarters[2][usize::from(row.quarters[0])];
            let d = quarters[3][usize::from(row.quarters[1])];
            for side in 0..2 {
                best[side] = best[side].min(tag(least[side] + (c[side] + d[side]), number));
            }
        }
        let mut found = [(best[0], [0; 8]), (best[1], [0; 8])];
        for (side, (error, indices)) in found.iter_mut().enumerate() {
            for (lane, (index, error)) in indices.iter_mut().zip(error.array()).enumerate() {
                let row = error.to_bits() as usize % HALVES;
                let first = self.row_bests[row][side].array()[lane].to_bits() as usize % HALVES;
                *index = self.grid.indices[row][first];
            }
        }
        found
    }

    /// The nearest entries for two sets of eight weights.
    #[inline(always)]
    fn nearest(&mut self, eights: &[[Point<V>; 8]; 2]) -> [Found<V>; 2] {
        let zero = V::splat(0.0);
        let width = self.grid.width;
        let mut found = [Found { levels: [zero; 8], indices: [zero; 2], error: zero }; 2];
        for start in (0..8).step_by(width) {
            let two = self.nearest_two([&eights[0][start..], &eights[1][start..]]);
            for (found, (error, indices)) in found.iter_mut().zip(two) {
                let mut entries = [zero; 8];
                let mut numbers = [0.0; 8];
                for lane in 0..8 {
                    entries[lane] = V::load(self.grid.entries[usize::from(indices[lane])]);
                    numbers[lane] = f32::from(indices[lane]);
                }
                let levels = V::transpose(entries);
                let numbers = V::load(numbers);
                if start == 0 {
                    found.levels = levels;
                    found.indices = [numbers; 2];
                } else {
                    found.levels[4..].copy_from_slice(&levels[4..]);
                    found.indices[1] = numbers;
                }
                found.error = found.error + error;
            }
        }
        found
    }

    /// Masks of the weights to store as negative. Where that would be an odd number, the weight that loses least by
    /// having the wrong sign is given it.
    #[inline(always)]
    fn negatives(&self, eight: &[Point<V>; 8]) -> [V; 8] {
        let zero = V::splat(0.0);
        let mut masks = [zero; 8];
        let mut odd = zero;
        let mut least = V::splat(f32::MAX);
        let mut cheapest = zero;
        for (i, point) in eight.iter().enumerate() {
            masks[i] = point.value.less(zero);
            odd = odd ^ masks[i];
            let size = point.value.abs();
            let [first, second] = [self.grid.levels[0], self.grid.levels[1]];
            let wrong = size + V::splat(first);
            let right = (size - V::splat(first)).abs().min((V::splat(second) - size).max(zero));
            let loss = point.cost * (wrong - right) * (wrong + right);
            cheapest = loss.less(least).select(V::splat(i as f32), cheapest);
            least = least.min(loss);
        }
        if self.extra == Extra::EvenSigns {
            for (i, mask) in masks.iter_mut().enumerate() {
                *mask = *mask ^ (odd & (cheapest - V::splat(i as f32)).abs().less(V::splat(0.5)));
            }
        }
        masks
    }

    /// Each weight's level and code.
    #[inline(always)]
    fn round_all(&mut self, points: &[Point<V>], scale: V, out: &mut [[(V, V); 8]; 4]) {
        let zero = V::splat(0.0);
        let inverse = scale.inverse();
        let mut eights = [[points[0]; 8]; 4];
        for (scaled, point) in eights.as_flattened_mut().iter_mut().zip(points) {
            *scaled = Point { value: (point.value * inverse).clamp(-1e6, 1e6), cost: point.cost };
        }
        let count = points.len() / 8;
        let shifted = matches!(self.extra, Extra::Shift(_));
        // A search takes one eight with both shifts, or two eights without their signs.
        let mut masks = [[zero; 8]; 4];
        let mut found = [[Found { levels: [zero; 8], indices: [zero; 2], error: zero }; 2]; 4];
        for (search, found) in found[..if shifted { count } else { count / 2 }].iter_mut().enumerate() {
            let mut pair = if shifted { [eights[search]; 2] } else { eights.as_chunks().0[search] };
            for (side, eight) in pair.iter_mut().enumerate() {
                if shifted {
                    for point in eight {
                        point.value = point.value - V::splat([0.125, -0.125][side]);
                    }
                } else {
                    masks[2 * search + side] = self.negatives(eight);
                    for (point, mask) in eight.iter_mut().zip(masks[2 * search + side]) {
                        point.value = point.value ^ (mask & V::splat(-0.0));
                    }
                }
            }
            *found = self.nearest(&pair);
        }
        for (number, out) in out[..count].iter_mut().enumerate() {
            if let Extra::Shift(span) = self.extra {
                let mut gain = zero;
                for [up, down] in &found[number - number % (span / 8)..][..span / 8] {
                    gain = gain + (up.error - down.error);
                }
                let lower = zero.less(gain);
                let [up, down] = &found[number];
                let code = lower.select(down.indices[0], up.indices[0]).mul_add(V::splat(2.0), lower & V::splat(1.0));
                for (i, out) in out.iter_mut().enumerate() {
                    *out = (lower.select(down.levels[i] - V::splat(0.125), up.levels[i] + V::splat(0.125)), code);
                }
            } else {
                let found = &found[number / 2][number % 2];
                for (i, (out, mask)) in out.iter_mut().zip(masks[number]).enumerate() {
                    let code = found.indices[i / 4].mul_add(V::splat(2.0), mask & V::splat(1.0));
                    *out = (found.levels[i] ^ (mask & V::splat(-0.0)), code);
                }
            }
        }
    }
}

impl<V: Lanes> Levels<V> for Search<V> {
    #[inline(always)]
    fn round(&mut self, points: &[Point<V>], line: Line<V>, mut emit: impl FnMut(Point<V>, V, V)) {
        let mut rounded = [[(line.scale, line.scale); 8]; 4];
        V::enter(
            #[inline(always)]
            || self.round_all(points, line.scale, &mut rounded),
        );
        for (&point, &(level, code)) in points.iter().zip(rounded.as_flattened()) {
            emit(point, level, code);
        }
    }
}
