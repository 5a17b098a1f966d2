//! Measures this machine's roofline: the memory bandwidth and arithmetic rates that bound any engine on it.

use std::{hint::black_box, time::Instant};

use ingle_graph::Error;

use crate::{
    memory::{Buffer, Disjoint},
    pool::Pool,
    simd::{LANES, Simd, vectorized},
};

/// Far more than a processor's caches hold.
const MEMORY_BYTES: usize = 1 << 30;
/// One task reads this many places at once, each of this many lines.
const STREAMS: usize = 4;
const STREAM_LINES: usize = 1 << 14;
/// Sums that do not wait for each other.
const CHAINS: usize = 6;
const ROUNDS: usize = 5;

/// The best rates of all the pool's threads together. A multiply-add is two operations.
#[derive(Clone, Copy, Debug)]
pub struct Ceilings {
    /// The bandwidth of reads from memory.
    pub bytes_per_second: f64,
    /// Operations a second on 4-bit codes and 8-bit activations.
    pub integer_operations: f64,
    /// Operations a second on `f32`s.
    pub float_operations: f64,
}

impl Ceilings {
    pub(crate) fn measure<S: Simd>(s: S, pool: &mut Pool) -> Result<Self, Error> {
        let mut memory: Buffer<[u32; LANES]> = Buffer::new(MEMORY_BYTES / 64, "measuring the memory's speed")?;
        let each = STREAMS * STREAM_LINES;
        let out = Disjoint::new(&mut memory);
        let tasks = MEMORY_BYTES / 64 / each;
        // SAFETY: each task has lines of its own.
        pool.share(tasks, |tasks| unsafe { out.part(tasks.start * each, tasks.len() * each) }.fill([1; LANES]));
        let reads = rate(pool, tasks, |task| {
            vectorized!(s, {
                let lines = &memory[task * each..][..each];
                let mut sum = s.word(0);
                for line in 0..STREAM_LINES {
                    for line in (0..STREAMS).map(|stream| &lines[stream * STREAM_LINES + line]) {
                        s.prefetch(line.as_ptr().cast::<u8>().wrapping_add(1024));
                        sum = s.xor(sum, s.load_words(line));
                    }
                }
                black_box(s.to_words(sum));
            })
        });
        let tasks = 64 * pool.threads();
        let steps = 1 << 14;
        let words = black_box([[1_f32.to_bits(); LANES]; CHAINS + 1]);
        macro_rules! chains {
            (|$sum:ident, $a:ident| $step:expr) => {
                rate(pool, tasks, |_| {
                    vectorized!(s, {
                        let mut sums = [s.word(0); CHAINS];
                        let mut $a = s.load_words(&words[CHAINS]);
                        for (sum, words) in sums.iter_mut().zip(&words) {
                            *sum = s.load_words(words);
                        }
                        for _ in 0..steps {
                            for $sum in &mut sums {
                                $a = s.opaque($a);
                                *$sum = $step;
                            }
                        }
                        black_box(sums);
                    })
                }) * (2 * LANES * CHAINS * steps) as f64
            };
        }
        Ok(Self {
            bytes_per_second: reads * (64 * each) as f64,
            integer_operations: 4.0 * chains!(|sum, a| s.dot(*sum, a, a)),
            float_operations: chains!(|sum, a| s.to_bits(s.fma_in_order(
                s.with_bits(a),
                s.with_bits(a),
                s.with_bits(*sum)
            ))),
        })
    }
}

/// Tasks a second, in the best of a few rounds.
fn rate(pool: &mut Pool, tasks: usize, work: impl Fn(usize) + Sync) -> f64 {
    let round = |_| {
        let start = Instant::now();
        pool.share(tasks, |tasks| tasks.for_each(&work));
        tasks as f64 / start.elapsed().as_secs_f64()
    };
    (0..ROUNDS).map(round).fold(0.0, f64::max)
}
