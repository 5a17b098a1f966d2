//! Checks a device against the reference on a case that reaches its kernels' main loops, in prefill and in decode.

mod cases;
mod watched;

use std::cell::LazyCell;

pub use cases::Case;
use ingle_graph::{Backend, CacheShape, Error, Graph, Limits, PAGE_TOKENS, Reference, Step, Store, encode_cached};
use watched::Watched;

use crate::random::Random;

/// The rows of the inputs, which then repeat. As a prime, it is no multiple or part of a tile.
const PERIOD: usize = 13;
/// The positions that are cached before a case attends: several chunks in either back end, and a part of one more.
const DEPTH: usize = 35 * PAGE_TOKENS;
/// The generated tokens in each step after the prompt. A GPU may replay the first step for the second.
const DECODE_STEPS: [usize; 3] = [1, 1, 9];

/// A case, which is built and run on the reference when a device is first checked on it.
pub struct Probe {
    pub case: Case,
    prepared: LazyCell<Prepared, Box<dyn FnOnce() -> Prepared>>,
}

struct Prepared {
    workload: Workload,
    /// The reference's rows of each watched value, which repeat if they are fewer than a device's.
    expected: Vec<Vec<f32>>,
}

struct Workload {
    graph: Graph,
    watched: Vec<Watched>,
    /// Each input's first [`PERIOD`] rows.
    inputs: Vec<Vec<f32>>,
    /// The saved pages that the KV cache starts with.
    pages: Vec<Vec<u8>>,
}

impl Probe {
    pub fn new(case: Case) -> Self {
        let prepare = move || {
            let workload = Workload::new(case);
            // Without a cache or a state, results repeat as the inputs do.
            let expected = match case {
                Case::Attention { .. } | Case::Recurrence { .. } => {
                    workload.run(&Reference, case.prompt(), &DECODE_STEPS)
                }
                Case::Products(_) | Case::Experts(_) | Case::TopK { .. } => workload.run(&Reference, PERIOD, &[]),
            };
            Prepared { expected: expected.expect("the reference cannot fail"), workload }
        };
        Self { case, prepared: LazyCell::new(Box::new(prepare)) }
    }

    /// Whether a device gets the case right.
    pub fn passes(&self, device: &dyn Backend) -> Result<bool, Error> {
        let Prepared { workload, expected } = &*self.prepared;
        let prompt = self.case.prompt();
        let rows = prompt + DECODE_STEPS.iter().sum::<usize>();
        let found = workload.run(device, prompt, &DECODE_STEPS)?;
        Ok(workload.watched.iter().zip(found).zip(expected).all(|((watched, found), expected)| {
            let width = watched.width(&workload.graph);
            let mut pairs = found.chunks(width).zip(expected.chunks(width).cycle());
            found.len() == rows * width && pairs.all(|(found, expected)| watched.agrees(found, expected))
        }))
    }
}

impl Workload {
    fn new(case: Case) -> Self {
        let mut random = Random::default();
        let (graph, watched) = case.build(&mut random);
        let inputs = graph.main().inputs.iter().map(|port| random.elements(PERIOD * graph.width(port.value), 1.0));
        let inputs = inputs.collect();
        let pages = match graph.caches.first() {
            Some(&shape) => (0..DEPTH / PAGE_TOKENS).map(|_| saved_page(shape, &mut random)).collect(),
            None => Vec::new(),
        };
        Self { graph, watched, inputs, pages }
    }

    /// Each watched value's rows, from a step of a `prompt` and then from steps of generated tokens.
    fn run(&self, backend: &dyn Backend, prompt: usize, decode_steps: &[usize]) -> Result<Vec<Vec<f32>>, Error> {
        let rows = prompt + decode_steps.iter().sum::<usize>();
        let mut program = backend.compile(&self.graph, Limits { tokens: rows, outputs: 1 })?;
        let table = Vec::from_iter((0..(DEPTH + rows).div_ceil(PAGE_TOKENS) as u32).rev());
        for (bytes, &page) in self.pages.iter().zip(&table) {
            program.load(Store::Pages, page, bytes)?;
        }
        let mut results = vec![Vec::new(); self.watched.len()];
        let mut first = 0;
        for &count in [prompt].iter().chain(decode_steps) {
            let tokens = Vec::from_iter((first..first + count).map(|row| (row % PERIOD) as u32));
            let mut step = Step::default();
            step.push(&tokens, self.pages.len() * PAGE_TOKENS + first, &table, 0);
            step.set_states(0, 0);
            step.mark_generated(if first == 0 { 0 } else { count });
            for (port, rows) in self.graph.main().inputs.iter().zip(&self.inputs) {
                let rows = rows.chunks(self.graph.width(port.value)).cycle().skip(first).take(count);
                program.write(port.value, &Vec::from_iter(rows).concat())?;
            }
            program.submit(&step, self.graph.main().nodes.clone())?;
            for (result, watched) in results.iter_mut().zip(&self.watched) {
                result.extend(watched.read(&mut *program, &step)?);
            }
            first += count;
        }
        Ok(results)
    }
}

/// A page of random keys and values, as [`Graph::stored_bytes`] describes it.
fn saved_page(shape: CacheShape, random: &mut Random) -> Vec<u8> {
    let value_heads = if shape.values_in_keys { 0 } else { shape.heads };
    let keys = vec![(shape.types.keys, shape.key_size); shape.heads];
    let position = [keys, vec![(shape.types.values, shape.value_size); value_heads]].concat();
    let mut page = Vec::new();
    for (format, size) in position.repeat(PAGE_TOKENS) {
        let start = page.len();
        page.resize(start + format.row_bytes(size), 0);
        encode_cached(format, &mut random.elements(size, 2.0), &mut page[start..]);
    }
    page
}
