//! Floats to blocks. `plan` says how each format is searched, `search` does it a tile at a time, and `pack` writes it.

mod direct;
mod fit;
mod grid;
mod lanes;
mod levels;
mod pack;
mod plan;
mod search;
mod tile;

use self::lanes::{Lanes, Task};
use self::levels::{Binary, Even, Levels, Line};
use self::plan::{Kind, Plan};
use self::search::{Encoding, Search};
use self::tile::{Point, TILE};
use crate::Format;

impl Format {
    /// Encodes whole blocks of finite values, on this thread. Values beyond the format's range saturate.
    ///
    /// `importance` gives each value's column its mean squared activation, and may hold zeros. Q8_0 and the float
    /// formats ignore it. A block's bytes depend on its own values and importance alone, and not on the CPU.
    ///
    /// # Panics
    /// If `row` and `out` do not hold the same whole number of blocks, or `importance` is not as long as `row`.
    pub fn encode(self, row: &[f32], importance: Option<&[f32]>, out: &mut [u8]) {
        self.check_lengths(row.len(), out.len());
        assert_eq!(importance.map_or(row.len(), <[f32]>::len), row.len(), "each weight needs one importance");
        lanes::dispatch(Job { format: self, row, importance, out });
    }
}

struct Job<'a> {
    format: Format,
    row: &'a [f32],
    importance: Option<&'a [f32]>,
    out: &'a mut [u8],
}

impl Task for Job<'_> {
    fn run<V: Lanes>(self) {
        let Some(plan) = &Plan::of(self.format) else {
            return V::enter(
                #[inline(always)]
                || match self.format {
                    Format::F32 => direct::to_f32(self.row, self.out),
                    Format::F16 => direct::to_f16(self.row, self.out),
                    Format::BF16 => direct::to_bf16(self.row, self.out),
                    _ => direct::to_q8_0::<V>(self.row, self.out),
                },
            );
        };
        match plan.kind {
            Kind::Binary => self.search::<V>(plan, Binary),
            Kind::Centred { low, high } => self.search::<V>(plan, Even::<false> { low, high }),
            Kind::Offset { high } => self.search::<V>(plan, Even::<true> { low: 0.0, high }),
            Kind::Uneven(levels) => self.search::<V>(plan, levels),
            Kind::Grid(grid, extra) => self.search(plan, grid::Search::<V>::new(grid, extra)),
        }
    }
}

impl Job<'_> {
    fn search<V: Lanes>(self, plan: &Plan, levels: impl Levels<V>) {
        let Self { format, row, importance, out } = self;
        V::enter(
            #[inline(always)]
            || {
                let mut search = Search::new(plan, levels);
                let mut tile = [Point { value: V::splat(0.0), cost: V::splat(0.0) }; 32];
                let line = Line { scale: 0.0, offset: 0.0 };
                let mut encoding = Encoding { unit: line, subs: [line; 16], codes: [0; TILE] };
                let mut padding = [None; 2];
                for (number, out) in out.chunks_mut(format.row_bytes(TILE)).enumerate() {
                    let [a, b] = &mut padding;
                    let weights = whole(&row[number * TILE..], a);
                    let importance = importance.map(|importance| whole(&importance[number * TILE..], b));
                    tile::load(&mut tile, weights, importance, plan.unit_lanes());
                    search.encode(&tile, &mut encoding);
                    for (number, out) in out.chunks_exact_mut(format.block_bytes()).enumerate() {
                        pack::block(format, &encoding, number, out);
                    }
                }
            },
        );
    }
}

/// The first tile of `values`, filled up with zeros in `padding` if they end too soon.
fn whole<'a>(values: &'a [f32], padding: &'a mut Option<[f32; TILE]>) -> &'a [f32; TILE] {
    values.first_chunk().unwrap_or_else(|| {
        let padded = padding.insert([0.0; TILE]);
        padded[..values.len()].copy_from_slice(values);
        padded
    })
}

#[cfg(test)]
mod tests {
    use super::lanes::Portable;
    use super::*;

    /// Rough noise of one size a tile, from far too small to far too large, with runs of zeros and of equal values.
    fn awkward(len: usize, mut state: u32) -> Vec<f32> {
        let value = |i: usize| {
            state = state.wrapping_mul(1664525).wrapping_add(1013904223);
            let noise = if i % 400 < 40 { (i / 400 % 3) as f32 - 1.0 } else { (state as i32 as f32 / 2e9).powi(3) };
            noise * [0.05, 1.0, 0.0, 1e-42, 1e-16, 1e-6, 300.0, 1e8, 1e38][i / TILE % 9]
        };
        (0..len).map(value).collect()
    }

    #[test]
    fn bytes_are_the_same_on_every_instruction_set() {
        let row = awkward(18 * TILE, 1);
        let importance: Vec<f32> = awkward(19 * TILE, 2)[TILE..].iter().map(|value| value.abs()).collect();
        for &format in Format::ALL {
            for importance in [None, Some(&importance[..])] {
                let [mut portable, mut native] = [0, 255].map(|byte| vec![byte; format.row_bytes(row.len())]);
                Job { format, row: &row, importance, out: &mut portable }.run::<Portable>();
                format.encode(&row, importance, &mut native);
                assert!(portable == native, "{format}");
            }
        }
    }
}
