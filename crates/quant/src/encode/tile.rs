//! 256 weights laid out for the search, and how much an error in each one costs.

use super::lanes::{Lanes, ROUNDER};

/// The number of weights in a tile.
pub const TILE: usize = 256;

/// Weights are clamped to this, far beyond any `f16` scale, so that sums of their squares stay finite.
const LIMIT: f32 = 1e12;

/// The least importance, as a fraction of a block's greatest. It keeps columns that calibration never excited in
/// bounds.
const IMPORTANCE_FLOOR: f32 = 1e-6;

/// The cost of a unit of squared error, given a weight's importance and its square over the block's mean square.
/// Favouring large weights counters the tendency of least squares to shrink them.
#[inline(always)]
fn cost<V: Lanes>(importance: V, relative_square: V) -> V {
    importance * (relative_square + V::splat(2.0)).sqrt()
}

/// One weight in each lane, and the cost of its squared error.
#[derive(Clone, Copy)]
pub struct Point<V> {
    pub value: V,
    pub cost: V,
}

/// Lane `l` of point `i` is weight `32 × l + i`, so a sub-block is a run of points in one lane, or whole lanes.
pub type Tile<V> = [Point<V>; 32];

/// Fills `tile`. Costs are relative within each run of so many `lanes`, which has no effect on another.
#[inline(always)]
pub fn load<V: Lanes>(tile: &mut Tile<V>, weights: &[f32; TILE], importance: Option<&[f32; TILE]>, lanes: usize) {
    let mut squares = V::splat(1e-30);
    let mut greatest = V::splat(1e-30);
    for (eighth, points) in tile.as_chunks_mut::<8>().0.iter_mut().enumerate() {
        let values = columns::<V>(weights, eighth);
        let costs = if let Some(importance) = importance { columns(importance, eighth) } else { [V::splat(1.0); 8] };
        for i in 0..8 {
            let point = Point { value: values[i].clamp(-LIMIT, LIMIT), cost: costs[i].clamp(1e-30, 1e30) };
            squares = point.value.mul_add(point.value, squares);
            greatest = greatest.max(point.cost);
            points[i] = point;
        }
    }
    let per_square = V::splat(32.0 * lanes as f32) / squares.total(lanes);
    let per_importance = V::splat(1.0) / greatest.reduce(lanes, V::max);
    for point in tile {
        let importance = point.cost.mul_add(per_importance, V::splat(IMPORTANCE_FLOOR));
        point.cost = cost(importance, point.value * point.value * per_square);
    }
}

#[inline(always)]
fn columns<V: Lanes>(values: &[f32; TILE], eighth: usize) -> [V; 8] {
    let mut rows = [V::splat(0.0); 8];
    for (lane, row) in rows.iter_mut().enumerate() {
        *row = V::load(values.as_chunks().0[4 * lane + eighth]);
    }
    V::transpose(rows)
}

/// Puts whole numbers from 0 to 65535, laid out as a tile's points are, back in the order of the weights.
#[inline(always)]
pub fn store<V: Lanes>(codes: &[V; 32], out: &mut [u16; TILE]) {
    for (eighth, &codes) in codes.as_chunks().0.iter().enumerate() {
        for (lane, &row) in V::transpose(codes).iter().enumerate() {
            let row = (row + V::splat(ROUNDER)).array();
            for (code, value) in out.as_chunks_mut::<8>().0[4 * lane + eighth].iter_mut().zip(row) {
                *code = value.to_bits() as u16;
            }
        }
    }
}
