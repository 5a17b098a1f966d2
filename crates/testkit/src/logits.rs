//! Runs one sequence through a graph.

use ingle_graph::{Backend, Graph, Limits, PAGE_TOKENS, Step};

/// The logits after each of `tokens`, row after row, computed in steps of `batch` tokens.
pub fn logits(backend: &dyn Backend, graph: &Graph, tokens: &[u32], batch: usize) -> Vec<f32> {
    let mut program = backend.compile(graph, Limits { tokens: batch, outputs: batch }).unwrap();
    let pages: Vec<_> = (0..tokens.len().div_ceil(PAGE_TOKENS) as u32).collect();
    let mut step = Step::default();
    let mut logits = Vec::new();
    for (index, chunk) in tokens.chunks(batch).enumerate() {
        step.clear();
        step.push(chunk, index * batch, &pages, chunk.len());
        logits.extend(program.run(&step).unwrap());
    }
    logits
}
