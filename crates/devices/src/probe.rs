//! A small case with the kernels that most models spend their time in, in prefill and in decode.

use ingle_graph::{
    Backend, Builder, Error, Graph, Limits, Mask, Norm, Qkv, Rope, RopeLayout, Step, Value, Weight, WeightId,
};
use ingle_quant::Format;

const WIDTH: usize = 256;
const HEAD_SIZE: usize = 64;
const EXPERTS: usize = 4;
/// More than two pages, and no whole number of tiles.
const PROMPT: usize = 37;
const TOKENS: usize = PROMPT + 2;
/// The largest error allowed in a row, as a fraction of the row's length. The CPU rounds activations to 8 bits.
const TOLERANCE: f32 = 0.05;

/// A value that is compared between the two back ends, and what a message calls it.
struct Watched {
    name: &'static str,
    value: Value,
}

/// Says in a sentence what `device` gets wrong, if anything.
pub fn compare(device: &dyn Backend, cpu: &dyn Backend) -> Result<(), String> {
    let (graph, watched) = case();
    let results = |backend| results(backend, &graph, &watched).map_err(|error| error.to_string());
    for ((found, expected), &Watched { name, value }) in results(device)?.iter().zip(results(cpu)?).zip(&watched) {
        let width = graph.width(value);
        let length = |row: &[f32]| row.iter().map(|x| x * x).sum::<f32>().sqrt();
        let errors: Vec<_> = found.iter().zip(&expected).map(|(found, expected)| found - expected).collect();
        let is_close = |(errors, expected)| length(errors) <= TOLERANCE * length(expected);
        if found.len() != expected.len() || !errors.chunks(width).zip(expected.chunks(width)).all(is_close) {
            return Err(format!("Its result for {name} is not the CPU's, so its driver may be faulty."));
        }
    }
    Ok(())
}

/// Each watched value's rows, from a prefill step and then a decode step for each generated token.
fn results(backend: &dyn Backend, graph: &Graph, watched: &[Watched]) -> Result<Vec<Vec<f32>>, Error> {
    let mut program = backend.compile(graph, Limits { tokens: PROMPT, outputs: PROMPT })?;
    let tokens = Vec::from_iter(0..TOKENS as u32);
    let mut step = Step::default();
    let mut results = vec![Vec::new(); watched.len()];
    for rows in std::iter::once(0..PROMPT).chain((PROMPT..TOKENS).map(|row| row..row + 1)) {
        step.clear();
        step.push(&tokens[rows.clone()], rows.start, &[2, 0, 1], rows.len());
        step.mark_generated(rows.end.saturating_sub(PROMPT).min(1));
        program.submit(&step, graph.main().nodes.clone())?;
        for (result, &Watched { value, .. }) in results.iter_mut().zip(watched) {
            result.extend(program.read(&step, value)?);
        }
    }
    Ok(results)
}

/// Builds the probe's graph, which has an output for each watched value.
fn case() -> (Graph, Vec<Watched>) {
    let mut graph = Builder::default();
    let mut state = 1_u32;
    let mut weight = |graph: &mut Builder, format: Format, shape: [usize; 3], size: f32| -> WeightId {
        let element = |_| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            size * (state as i32 as f32 / i32::MAX as f32)
        };
        let elements: Vec<_> = (0..shape.iter().product::<usize>()).map(element).collect();
        let mut bytes = vec![0; format.row_bytes(elements.len())];
        format.encode(&elements, None, &mut bytes);
        graph.weight(Weight::new("probe", format, shape, &bytes.into()))
    };
    // Experts are chosen by scores that every device has exactly, so that rounding cannot change the choice.
    let [input, scores] = [WIDTH, EXPERTS].map(|width| {
        let table = weight(&mut graph, Format::F16, [1, TOKENS, width], 3.0);
        graph.embed(table)
    });
    let gain = (0..WIDTH).map(|column| 0.5 + (column % 7) as f32 / 6.0).collect();
    let normed = graph.norm(input, Norm { gain, epsilon: 1e-5, centered: false });
    let routes = graph.route(scores, 2);
    let mut product = |graph: &mut Builder, input: Value, format: Format, rows: usize, routes: Option<Value>| {
        let columns = graph.width(input);
        let matrices = if routes.is_some() { EXPERTS } else { 1 };
        let weight = weight(graph, format, [matrices, rows, columns], (3.0 / columns as f32).sqrt());
        graph.matmul(input, weight, routes)
    };

    let sizes = [(Format::Q4_K, 2 * HEAD_SIZE), (Format::Q4_K, HEAD_SIZE), (Format::Q6_K, HEAD_SIZE)];
    let [query, key, value] = sizes.map(|(format, rows)| product(&mut graph, normed, format, rows, None));
    let frequencies = (0..HEAD_SIZE / 2).map(|pair| 0.8_f32.powi(pair as i32)).collect();
    let rope = Rope { head_size: HEAD_SIZE, layout: RopeLayout::Adjacent, frequencies, magnitude: 1.0, axes: None };
    let [query, key] = [query, key].map(|input| graph.rope(input, &rope));
    let attended = graph.attention(Qkv { query, key, value }, HEAD_SIZE, 0.125, Mask::Causal);
    let update = product(&mut graph, attended, Format::F16, HEAD_SIZE, None);
    let sum = graph.add(value, update, 2.0);

    let [gate, up] = [(); 2].map(|()| product(&mut graph, normed, Format::Q8_0, 48, Some(routes)));
    let gated = graph.gated(gate, up);
    let mixed = graph.combine(gated, routes);

    let watched = vec![
        Watched { name: "a product", value },
        Watched { name: "attention", value: attended },
        Watched { name: "a residual", value: sum },
        Watched { name: "experts", value: mixed },
    ];
    let output = graph.select(mixed);
    for &Watched { name, value } in &watched {
        graph.output(name, value);
    }
    (graph.finish(output).fused(), watched)
}
