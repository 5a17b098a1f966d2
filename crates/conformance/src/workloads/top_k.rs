//! Reads the top k of rows that are hard to rank, from a graph that passes its one input on.

use ingle_graph::{Backend, Error, Graph, Limits, Ranked, Step};

/// The element in each column of each row.
const ROWS: [fn(usize) -> f32; 6] = [
    // Scattered, with few ties.
    |column| (column * 7919 % 65_521) as f32 / 64.0 - 500.0,
    // Rising, so that every element displaces an earlier one.
    |column| column as f32,
    // All negative, with many ties.
    |column| -1.0 - (column * 5 % 13) as f32,
    // Zeros of both signs, which tie.
    |column| if column % 3 == 1 { 0.0 } else { -0.0 },
    // Mostly masked.
    |column| if column % 997 == 3 { 2.0 } else { f32::NEG_INFINITY },
    |column| match column % 30_011 {
        1 => f32::INFINITY,
        2 | 900 => -f32::NAN,
        4 => f32::NAN,
        _ => (column % 101) as f32,
    },
];

/// The index and the element of each row's top `k`, from steps of up to `rows_per_step`.
pub fn run(backend: &dyn Backend, graph: &Graph, k: usize, rows_per_step: usize) -> Result<Vec<f32>, Error> {
    let mut program = backend.compile(graph, Limits { tokens: ROWS.len(), outputs: ROWS.len() })?;
    let input = graph.main().inputs[0].value;
    let mut ranked = Vec::new();
    let mut results = Vec::new();
    for rows in ROWS.chunks(rows_per_step) {
        let mut step = Step::default();
        step.push_uncached(&vec![0; rows.len()], rows.len());
        program.write(input, &Vec::from_iter(rows.iter().flat_map(|row| (0..graph.width(input)).map(row))))?;
        program.submit(&step, graph.main().nodes.clone())?;
        program.read_top_k(&step, graph.output(), k, &mut ranked)?;
        results.extend(ranked.iter().flat_map(|&Ranked { index, value }| [index as f32, comparable(value)]));
    }
    Ok(results)
}

/// `value`, or for an infinity or a NaN, a finite number that no row has.
fn comparable(value: f32) -> f32 {
    if value.is_nan() { 2e9 } else { value.clamp(-1e9, 1e9) }
}
