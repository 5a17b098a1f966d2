//! A small model that has every kind of weight and store.

use ingle_graph::{Builder, Graph, Mask, Norm, Qkv, Rope, RopeLayout, Scoring, Weight};
use ingle_quant::Format;

pub const VOCABULARY: usize = 700;
const WIDTH: usize = 128;

pub fn elements(len: usize, seed: usize) -> Vec<f32> {
    (0..len).map(|index| ((index * index + seed * 7919) % 1009) as f32 / 504.0 - 1.0).collect()
}

pub fn weight(format: Format, shape: [usize; 3], size: f32) -> Weight {
    let values: Vec<_> = elements(shape.iter().product(), shape[1]).iter().map(|element| element * size).collect();
    let mut bytes = vec![0; format.row_bytes(values.len())];
    format.encode(&values, None, &mut bytes);
    Weight::new("weight", format, shape, &bytes.into())
}

pub fn rope() -> Rope {
    let frequencies = (0..16).map(|pair| 0.7_f32.powi(pair)).collect();
    Rope { head_size: 32, layout: RopeLayout::Halves, frequencies, magnitude: 1.0, axes: None }
}

pub fn model() -> Graph {
    let mut graph = Builder::default();
    let project = |graph: &mut Builder, input, [matrices, rows, columns]: [usize; 3], routes| {
        let weight = graph.weight(weight(Format::Q8_0, [matrices, rows, columns], 0.1));
        graph.matmul(input, weight, routes)
    };
    let table = graph.weight(weight(Format::Q8_0, [1, VOCABULARY, WIDTH], 1.0));
    let mut state = graph.embed(table);
    for mask in [Mask::Causal, Mask::Sliding(150)] {
        let normed = graph.norm(state, Norm { gain: elements(WIDTH, 1).into(), epsilon: 1e-5, centered: false });
        let [query, key, value] = [WIDTH, 64, 64].map(|rows| project(&mut graph, normed, [1, rows, WIDTH], None));
        let [query, key] = [query, key].map(|heads| graph.rope(heads, &rope()));
        let attended = graph.attention(Qkv { query, key, value }, 32, Scoring::from(1.0), mask);
        state = graph.add(state, attended, 1.0);
    }

    let mixed = graph.convolution(state, &elements(4 * WIDTH, 2));
    let [decay, beta] = [0, 2].map(|start| graph.slice_in_parts(state, WIDTH, start..start + 2));
    let recalled = graph.delta([mixed, decay, beta], [-0.1, -0.5].into(), 1, 32);
    let update = project(&mut graph, recalled, [1, WIDTH, 64], None);
    let state = graph.add(state, update, 1.0);

    let state = graph.select(state);
    let scores = project(&mut graph, state, [1, 5, WIDTH], None);
    let routes = graph.route(scores, 2);
    let [gate, up] = [(); 2].map(|()| project(&mut graph, state, [5, 160, WIDTH], Some(routes)));
    let gated = graph.gated(gate, up);
    let experts = project(&mut graph, gated, [5, WIDTH, 160], Some(routes));
    let combined = graph.combine(experts, routes);
    let logits = graph.matmul(combined, table, None);
    graph.finish(logits).fused()
}
