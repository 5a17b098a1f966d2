//! The instruction sets: which ones this processor has, and whether one can be trusted.

use std::sync::{Arc, Mutex};

use ingle_graph::{Builder, Error, Graph, Limits, Mask, Norm, Program, Qkv, Step, Weight};
use ingle_quant::Format;

use crate::{Ceilings, pool::Pool, program::Compiled, simd};

/// Compiles a graph for one instruction set. The last argument is the free memory, in bytes.
type Compile = fn(&Arc<Mutex<Pool>>, &Graph, Limits, usize) -> Result<Box<dyn Program>, Error>;

/// An instruction set that this processor has.
#[derive(Clone, Copy)]
pub struct Isa {
    name: &'static str,
    pub(crate) compile: Compile,
    pub(crate) ceilings: fn(&mut Pool) -> Result<Ceilings, Error>,
}

impl Isa {
    /// Every instruction set that this processor has, fastest first. The last is the portable one, which emulates 16
    /// lanes.
    pub fn available() -> Vec<Self> {
        macro_rules! set {
            ($name:literal, $detect:expr) => {
                $detect.map(|_| Self {
                    name: $name,
                    compile: |pool, graph, limits, free_bytes| {
                        Compiled::boxed($detect.expect("it was found"), pool, graph, limits, free_bytes)
                    },
                    ceilings: |pool| Ceilings::measure($detect.expect("it was found"), pool),
                })
            };
        }
        let sets = [
            #[cfg(target_arch = "x86_64")]
            set!("avx512", simd::Avx512::detect()),
            #[cfg(target_arch = "x86_64")]
            set!("avxvnni", simd::Avx2::<true>::detect()),
            #[cfg(target_arch = "x86_64")]
            set!("avx2", simd::Avx2::<false>::detect()),
            #[cfg(target_arch = "aarch64")]
            set!("i8mm", simd::Neon::detect(true)),
            #[cfg(target_arch = "aarch64")]
            set!("dotprod", simd::Neon::detect(false)),
            set!("scalar", simd::Portable::detect()),
        ];
        sets.into_iter().flatten().collect()
    }

    /// The name that `INGLE_ISA` takes.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// The first of `candidates` that gives the portable code's bits on a tiny model. Hypervisors and emulators have
    /// been known to offer instructions that they get wrong.
    pub(crate) fn first_correct(candidates: &[Self], pool: &Arc<Mutex<Pool>>) -> Result<Self, Error> {
        let graph = probe();
        let mut step = Step::default();
        step.push(&[3, 1, 4, 15, 9, 2, 6, 5, 8, 7, 13, 0, 11], 0, &[0], 1);
        let bits = |isa: Self| -> Result<Vec<u32>, Error> {
            let mut program =
                (isa.compile)(pool, &graph, Limits { tokens: step.tokens().len(), outputs: 1 }, usize::MAX)?;
            Ok(program.run(&step)?.iter().map(|value| value.to_bits()).collect())
        };
        first_agreeing(candidates, bits, |isa| {
            tracing::warn!("This processor's {} instructions gave a wrong result, so slower ones are used.", isa.name);
        })
    }
}

/// The first of `candidates` whose result is the last one's.
fn first_agreeing<T: Copy, R: PartialEq>(
    candidates: &[T],
    result: impl Fn(T) -> Result<R, Error>,
    mut pass_over: impl FnMut(T),
) -> Result<T, Error> {
    let (&last, others) = candidates.split_last().expect("the portable set is always there");
    let expected = result(last)?;
    for &candidate in others {
        if result(candidate)? == expected {
            return Ok(candidate);
        }
        pass_over(candidate);
    }
    Ok(last)
}

/// A graph that reaches both integer kernels with signed and unsigned codes, the float kernel and attention.
fn probe() -> Graph {
    let mut graph = Builder::default();
    let mut weight = |format: Format, columns: usize| {
        // With bit 6 of every byte clear, every float and scale is below 2.
        let byte = |index: usize| (index.wrapping_mul(2_654_435_761) >> 11) as u8 & 0xbf;
        let bytes: Vec<u8> = (0..32 * format.row_bytes(columns)).map(byte).collect();
        graph.weight(Weight::new("probe", format, [1, 32, columns], &bytes.into()))
    };
    let [table, query, key, value, last] =
        [(Format::F16, 256), (Format::Q4_K, 256), (Format::Q6_K, 256), (Format::IQ2_XS, 256), (Format::Q8_0, 32)]
            .map(|(format, columns)| weight(format, columns));
    let embedded = graph.embed(table);
    let normed = graph.norm(embedded, Norm { gain: [1e-3; 256].into(), epsilon: 1e-5, centered: false });
    let [query, key, value] = [query, key, value].map(|weight| graph.matmul(normed, weight, None));
    let attended = graph.attention(Qkv { query, key, value }, 32, 1e-3, Mask::Causal);
    let gate = graph.matmul(attended, last, None);
    let up = graph.matmul(normed, table, None);
    let gated = graph.gated(gate, up);
    let output = graph.select(gated);
    graph.finish(output).fused()
}

#[test]
fn candidates_with_wrong_results_are_reported_and_passed_over() {
    for (candidates, chosen, reported) in [(&[11, 22, 32][..], 22, &[11][..]), (&[11, 21, 32], 32, &[11, 21])] {
        let mut passed = Vec::new();
        assert_eq!(first_agreeing(candidates, |set| Ok(set % 10), |set| passed.push(set)).unwrap(), chosen);
        assert_eq!(passed, reported);
    }
}
