//! Float weights times float activations, one output row to a lane: one chain of fused multiply-adds in column order.

use std::array::from_fn;

use ingle_quant::Format;

use super::{Product, activations::ActivationLayout};
use crate::{
    simd::{LANES, Simd, eight_times, vectorized},
    tile::{FLOAT_BLOCK, Tile, TileShape},
};

/// A float format.
pub trait Float {
    const FORMAT: Format;

    /// One column of a tile.
    fn column<S: Simd>(s: S, tile: Tile, column: usize) -> S::F;
}

pub struct F32;
pub struct F16;
pub struct Bf16;

impl Float for F32 {
    const FORMAT: Format = Format::F32;

    #[inline(always)]
    fn column<S: Simd>(s: S, tile: Tile, column: usize) -> S::F {
        s.load(tile.line(column))
    }
}

impl Float for F16 {
    const FORMAT: Format = Format::F16;

    #[inline(always)]
    fn column<S: Simd>(s: S, tile: Tile, column: usize) -> S::F {
        s.load_f16(&tile.line::<[[u16; LANES]; 2]>(column / 2)[column % 2])
    }
}

impl Float for Bf16 {
    const FORMAT: Format = Format::BF16;

    #[inline(always)]
    fn column<S: Simd>(s: S, tile: Tile, column: usize) -> S::F {
        s.with_bits(s.shl(s.load_u16(&tile.line::<[[u16; LANES]; 2]>(column / 2)[column % 2]), 16))
    }
}

pub fn multiply<S: Simd, W: Float>(s: S, product: &mut Product) {
    assert!(product.activation_layout == ActivationLayout::FLOAT);
    for panel in 0..product.totals.len() / 2 {
        let mut done = 0;
        while done < product.tokens {
            done += match product.tokens - done {
                12.. if const { S::MANY_REGISTERS } => pass::<S, W, 2, 12>(s, product, panel, done),
                6.. => pass::<S, W, 1, 6>(s, product, panel, done),
                4.. => pass::<S, W, 1, 4>(s, product, panel, done),
                2.. => pass::<S, W, 2, 2>(s, product, panel, done),
                _ => pass::<S, W, 2, 1>(s, product, panel, done),
            };
        }
    }
}

/// Does a panel for the `T` tokens from `first` on, `R` bands at a time, and returns `T`.
fn pass<S: Simd, W: Float, const R: usize, const T: usize>(
    s: S,
    product: &mut Product,
    panel: usize,
    first: usize,
) -> usize {
    vectorized!(s, {
        let tile_shape = const { TileShape::of(W::FORMAT) };
        let inputs = product.inputs::<T>(first);
        for band in (2 * panel..2 * panel + 2).step_by(R) {
            let mut totals = [[s.splat(0.0); R]; T];
            for block in 0..product.blocks {
                // SAFETY: each band has `blocks` tiles.
                let tiles: [_; R] =
                    from_fn(|r| unsafe { product.weights.skip(tile_shape, (band + r) * product.blocks + block) });
                eight_times!(COLUMN, {
                    let mut weights = [s.splat(0.0); R];
                    for r in 0..R {
                        weights[r] = W::column(s, tiles[r], COLUMN);
                    }
                    for t in 0..T {
                        // SAFETY: each input has `blocks` blocks.
                        let input =
                            s.splat(unsafe { inputs[t].add(block * FLOAT_BLOCK + COLUMN).cast::<f32>().read() });
                        for r in 0..R {
                            totals[t][r] = s.fma_in_order(weights[r], input, totals[t][r]);
                        }
                    }
                });
            }
            product.store(s, first, band, totals);
        }
    });
    T
}
