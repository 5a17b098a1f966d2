//! Takes several sequences through a graph, each whole in one span.

use ingle_graph::{Backend, Error, Graph, Limits, Step};

use crate::steps::{Context, Text, decode, encode, scattered_pages};

/// The context of each sequence. Two neighbours share one, as beams do.
const CONTEXTS: [Context; 4] = [Context::SHORT, Context::OTHER_SHORT, Context::LONG, Context::LONG];

/// The results of sequences of these `lengths`, in steps of up to `spans_per_step`.
pub fn run(backend: &dyn Backend, graph: &Graph, lengths: &[usize], spans_per_step: usize) -> Result<Vec<f32>, Error> {
    let tokens = lengths.iter().sum();
    let mut program = backend.compile(graph, Limits { tokens, outputs: tokens })?;
    for contexts in Context::ALL.chunks(spans_per_step) {
        encode(&mut *program, contexts)?;
    }
    let mut results = Vec::new();
    for sequences in Vec::from_iter(0..lengths.len()).chunks(spans_per_step) {
        let mut step = Step::default();
        for &sequence in sequences {
            let len = lengths[sequence];
            Text { len, seed: sequence }.push(&mut step, 0..len, &scattered_pages(sequence, lengths.len(), len));
            CONTEXTS[sequence % CONTEXTS.len()].attach(&mut step);
        }
        results.extend(decode(&mut *program, &step)?);
    }
    Ok(results)
}
