//! The cases of the ops that keep nothing: every weight format, and sizes that fit no vector or tile.

use ingle_graph::{Activation, ExpertGroups, Gating, Index, Norm, Rope, RopeLayout, Routing, Value};
use ingle_quant::Format;

use super::{
    Case,
    inputs::{Inputs, VOCABULARY},
    stateful,
};

/// The tolerance for rounding alone.
pub const EXACT: f32 = 1e-5;
/// The tolerance for two matmuls in a row on activations that int8 does not hold exactly.
const QUANTIZED: f32 = 5e-2;

pub fn case(name: impl Into<String>, tokens: usize, tolerance: f32, build: impl FnOnce(&mut Inputs) -> Value) -> Case {
    let mut inputs = Inputs::default();
    let output = build(&mut inputs);
    let output = inputs.graph.select(output);
    Case { name: name.into(), graph: inputs.graph.finish(output), tokens, tolerance }
}

pub fn all() -> Vec<Case> {
    let mut cases: Vec<_> = Format::ALL.iter().flat_map(|&format| weights(format)).collect();
    cases.extend([1, 16, 75].into_iter().flat_map(row_ops));
    cases.extend([Format::F16, Format::Q8_0, Format::Q4_K].into_iter().flat_map(blocks));
    cases.extend(routings());
    cases.extend(largest());
    cases.extend(stateful::all());
    cases
}

fn product(inputs: &mut Inputs, input: Value, format: Format, rows: usize) -> Value {
    let weight = inputs.weight(format, [1, rows, inputs.graph.width(input)]);
    inputs.graph.matmul(input, weight, None)
}

fn weights(format: Format) -> Vec<Case> {
    // An odd number of blocks, and more columns than a kernel is likely to take in one go.
    let short = format.block_len();
    let long = (1100_usize.div_ceil(format.block_len()) | 1) * format.block_len();
    let mut cases = vec![case(format!("embed {format}"), VOCABULARY, 0.0, |inputs| {
        let table = inputs.weight(format, [1, VOCABULARY, 3 * short]);
        inputs.graph.embed(table)
    })];
    cases.extend([(1, short, 300), (37, long, 31)].map(|(rows, columns, tokens)| {
        case(format!("matmul {format} {rows} × {columns}"), tokens, EXACT, |inputs| {
            let input = inputs.whole_numbers(columns);
            product(inputs, input, format, rows)
        })
    }));
    if !format.is_float() {
        cases.push(case(format!("matmul {format} at its extremes"), 14, EXACT, |inputs| {
            let input = inputs.whole_numbers(256);
            let weight = inputs.extreme_weight(format, 256);
            inputs.graph.matmul(input, weight, None)
        }));
    }
    cases
}

fn norm(inputs: &mut Inputs, input: Value) -> Value {
    let gain = inputs.vector(inputs.graph.width(input));
    inputs.graph.norm(input, Norm { gain, epsilon: 0.1, centered: false })
}

pub fn rope(head_size: usize, pairs: usize, layout: RopeLayout) -> Rope {
    Rope {
        head_size,
        layout,
        frequencies: (0..pairs).map(|pair| 1.0 / (1 + pair * pair) as f32).collect(),
        magnitude: 1.1,
        axes: None,
    }
}

fn row_ops(width: usize) -> Vec<Case> {
    let op = |name: &str, build: &dyn Fn(&mut Inputs, [Value; 2]) -> Value| {
        case(format!("{name} of width {width}"), 9, EXACT, |inputs| {
            let pair = [inputs.floats(width, 12.0), inputs.floats(width, 1.0)];
            build(inputs, pair)
        })
    };
    let rotated = |layout: RopeLayout| {
        op(&format!("rope {layout:?}"), &|inputs, _| {
            let input = inputs.floats(3 * (2 * width + 4), 1.0);
            inputs.graph.rope(input, &rope(2 * width + 4, width, layout))
        })
    };
    let activations = [
        Activation::Gelu,
        Activation::GeluTanh,
        Activation::Silu,
        Activation::Sigmoid,
        Activation::Tanh,
        Activation::Clamp(3.0),
    ];
    let activated = activations.map(|by| op(&format!("{by:?}"), &|inputs, [left, _]| inputs.graph.activate(left, by)));
    let gated =
        [Gating::By(Activation::GeluTanh), Gating::By(Activation::Sigmoid), Gating::ClampedSwiGlu(7.0)].map(|gating| {
            op(&format!("products gated {gating:?}"), &|inputs, [_, right]| {
                let [gate, up] = [(); 2].map(|()| product(inputs, right, Format::F32, 19));
                inputs.graph.gated_by(gate, up, gating)
            })
        });
    let others = [
        op("scale", &|inputs, [left, _]| inputs.graph.scale(left, -0.3)),
        op("add", &|inputs, [left, right]| inputs.graph.add(left, right, 0.7)),
        op("gated", &|inputs, [left, right]| inputs.graph.gated(left, right)),
        op("norm", &|inputs, [_, right]| norm(inputs, right)),
        op("layer norm", &|inputs, [left, _]| {
            let gain = inputs.vector(width);
            let bias = inputs.vector(width);
            let normed = inputs.graph.norm(left, Norm { gain, epsilon: 0.1, centered: true });
            inputs.graph.bias(normed, bias)
        }),
        op("norm of three parts", &|inputs, _| {
            let input = inputs.floats(3 * width, 1.0);
            let gain = inputs.vector(width);
            let normed = inputs.graph.norm(input, Norm { gain, epsilon: 0.1, centered: false });
            product(inputs, normed, Format::F32, 3)
        }),
        op("multiply", &|inputs, [left, right]| inputs.graph.multiply(left, right)),
        op("multiply runs", &|inputs, _| {
            let left = inputs.floats(3 * width, 1.0);
            let right = inputs.floats(3, 1.0);
            inputs.graph.multiply(left, right)
        }),
        op("concat and slice", &|inputs, [left, right]| {
            let joined = inputs.graph.concat(left, right);
            inputs.graph.slice(joined, [width / 2..2 * width, 0..1, 0..width])
        }),
        case(format!("inputs and outputs of width {width}"), 9, EXACT, |inputs| {
            let [left, right] = [(); 2].map(|()| inputs.graph.input(width));
            let sum = inputs.graph.add(left, right, 0.5);
            inputs.graph.output(left);
            sum
        }),
        op("embed by position and segment", &|inputs, _| {
            let [left, right] = [Index::Position, Index::Segment].map(|by| {
                let table = inputs.weight(Format::F32, [1, 9, width]);
                inputs.graph.embed_by(table, by)
            });
            inputs.graph.add(left, right, 1.0)
        }),
        op("route", &|inputs, [_, right]| inputs.graph.route(right, width.div_ceil(4))),
        op("route among ties", &|inputs, [left, _]| {
            let scores = inputs.whole_numbers(inputs.graph.width(left));
            inputs.graph.route(scores, width.div_ceil(4))
        }),
        op("bias", &|inputs, [left, _]| {
            let bias = inputs.vector(width);
            inputs.graph.bias(left, bias)
        }),
        rotated(RopeLayout::Adjacent),
        rotated(RopeLayout::Halves),
    ];
    others.into_iter().chain(activated).chain(gated).collect()
}

/// The shapes that fusion looks for.
fn blocks(format: Format) -> [Case; 3] {
    let biased = |inputs: &mut Inputs, input: Value, format: Format| {
        let product = product(inputs, input, format, 45);
        let bias = inputs.vector(45);
        inputs.graph.bias(product, bias)
    };
    let experts = |used: usize| {
        case(
            format!("{used} of 5 experts in {format}"),
            33,
            if format.is_float() { EXACT } else { QUANTIZED },
            |inputs| {
                let input = inputs.floats(256, 0.01);
                let scores = inputs.floats(5, 2.0);
                let normed = norm(inputs, input);
                let routes = inputs.graph.route(scores, used);
                let [gate, up, down] = [256, 256, 19].map(|rows| inputs.weight(format, [5, rows, 256]));
                let [gate, up] = [gate, up].map(|weight| inputs.graph.matmul(normed, weight, Some(routes)));
                let gated = inputs.graph.gated(gate, up);
                let outputs = inputs.graph.matmul(gated, down, Some(routes));
                inputs.graph.combine(outputs, routes)
            },
        )
    };
    let dense =
        case(format!("a norm, mixed types, biases, a gate and a residual in {format}"), 17, QUANTIZED, |inputs| {
            let input = inputs.floats(512, 0.001);
            let normed = norm(inputs, input);
            let gate = biased(inputs, normed, format);
            let up = biased(inputs, normed, Format::Q6_K);
            let gated = inputs.graph.gated(gate, up);
            let update = biased(inputs, normed, Format::Q5_0);
            inputs.graph.add(gated, update, 0.22)
        });
    [dense, experts(1), experts(3)]
}

fn routings() -> Vec<Case> {
    let routed = |name: &str, routing: &dyn Fn(&mut Inputs) -> Routing| {
        case(format!("route by {name}"), VOCABULARY, EXACT, |inputs| {
            let scores = inputs.floats(72, 3.0);
            let routing = routing(inputs);
            inputs.graph.route_by(scores, 6, routing)
        })
    };
    let groups = |by_top_two: bool| Some(ExpertGroups { count: 8, kept: 3, by_top_two });
    let by_parts = |format: Format| {
        case(format!("a matrix for each of 19 parts in {format}"), 11, EXACT, |inputs| {
            let input = inputs.whole_numbers(19 * 64);
            let weight = inputs.weight(format, [19, 21, 64]);
            let routes = inputs.graph.route_parts(19);
            inputs.graph.matmul(input, weight, Some(routes))
        })
    };
    vec![
        routed("a softmax over all", &|_| Routing { unnormalized: true, ..Routing::default() }),
        routed("groups", &|_| Routing { unnormalized: true, groups: groups(false), ..Routing::default() }),
        routed("a biased sigmoid in groups, with gains", &|inputs| {
            let [bias, gains] = [(); 2].map(|()| Some(inputs.vector(72)));
            Routing { sigmoid: true, unnormalized: false, bias, groups: groups(true), gains }
        }),
        case("experts' biases", 13, EXACT, |inputs| {
            let input = inputs.floats(3 * 21, 1.0);
            let scores = inputs.floats(5, 2.0);
            let bias = inputs.vector(5 * 21);
            let routes = inputs.graph.route(scores, 3);
            inputs.graph.expert_bias(input, bias, routes)
        }),
        by_parts(Format::F16),
        by_parts(Format::Q8_0),
    ]
}

/// Lengths and counts of the largest models, at which a GPU's threads go round their loops more than once.
fn largest() -> [Case; 4] {
    const COLUMNS: usize = 57 * 256;
    [
        case(format!("matmul Q4_K 35 × {COLUMNS}"), 7, 10.0 * EXACT, |inputs| {
            let input = inputs.whole_numbers(COLUMNS);
            product(inputs, input, Format::Q4_K, 35)
        }),
        case(format!("a norm and matmul F16 3 × {COLUMNS}"), 7, 10.0 * EXACT, |inputs| {
            let input = inputs.floats(COLUMNS, 1.0);
            let normed = norm(inputs, input);
            product(inputs, normed, Format::F16, 3)
        }),
        case("10 of 512 experts in groups", 5, EXACT, |inputs| {
            let input = inputs.floats(8, 1.0);
            let scores = inputs.floats(512, 3.0);
            let groups = Some(ExpertGroups { count: 8, kept: 4, by_top_two: true });
            let routes = inputs.graph.route_by(scores, 10, Routing { sigmoid: true, groups, ..Routing::default() });
            let experts = inputs.weight(Format::F32, [512, 3, 8]);
            inputs.graph.matmul(input, experts, Some(routes))
        }),
        case("2 of 3 experts for 300 tokens", 300, EXACT, |inputs| {
            let input = inputs.whole_numbers(32);
            let scores = inputs.floats(3, 3.0);
            let routes = inputs.graph.route(scores, 2);
            let experts = inputs.weight(Format::Q8_0, [3, 5, 32]);
            inputs.graph.matmul(input, experts, Some(routes))
        }),
    ]
}
