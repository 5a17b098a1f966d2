//! Encodes one context while the decoder attends to another, as an engine does between two requests.

use std::ops::Range;

use ingle_graph::{Backend, Error, Graph, Limits, Step};

use crate::steps::{Context, Text, decode, decoder, encode, encoder_step, write_inputs};

/// The decoder's spans. They are far shorter than the encoder's own limit, and the second one's rows have other
/// positions than the same rows of the encoder's step.
const TEXTS: [Text; 2] = [Text { len: 4, seed: 3 }, Text { len: 7, seed: 4 }];

/// All outputs of two steps whose entry points take turns of up to `nodes_per_turn`, and then the decoder's result on
/// the context that was encoded meanwhile.
pub fn run(backend: &dyn Backend, graph: &Graph, nodes_per_turn: usize) -> Result<Vec<f32>, Error> {
    let tokens = TEXTS.iter().map(|text| text.len).sum();
    let mut program = backend.compile(graph, Limits { tokens, outputs: tokens })?;
    let decoder_step = |context: Context| {
        let mut step = Step::default();
        for (text, page) in TEXTS.into_iter().zip(0..) {
            text.push(&mut step, 0..text.len, &[page]);
            context.attach(&mut step);
        }
        step
    };
    encode(&mut *program, &[Context::SHORT])?;

    let tasks = [(graph.main(), encoder_step(&[Context::LONG])), (decoder(graph), decoder_step(Context::SHORT))];
    for (entry_point, step) in &tasks {
        write_inputs(&mut *program, entry_point, step)?;
    }
    for done in (0..graph.nodes.len()).step_by(nodes_per_turn) {
        for (entry_point, step) in &tasks {
            let Range { start, end } = entry_point.nodes;
            let nodes = start + done..end.min((start + done).saturating_add(nodes_per_turn));
            if !nodes.is_empty() {
                program.submit(step, nodes)?;
            }
        }
    }
    let mut results = Vec::new();
    for (entry_point, step) in &tasks {
        for output in &entry_point.outputs {
            results.extend(program.read(step, output.value)?);
        }
    }
    results.extend(decode(&mut *program, &decoder_step(Context::LONG))?);
    Ok(results)
}
