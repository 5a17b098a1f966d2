//! The cases: every op, every weight format, and sizes that fit no vector or tile.

use ingle_graph::{Activation, CacheTypes, Index, Norm, Rope, RopeLayout, Value};
use ingle_quant::Format;

use super::{
    Case,
    inputs::{Inputs, VOCABULARY},
};

/// Rounding alone.
const EXACT: f32 = 1e-5;
/// A value near a tie may be cached as either neighbouring F16.
const CACHED: f32 = 1e-3;
/// Activations that int8 does not hold exactly, two matmuls in a row.
const QUANTIZED: f32 = 5e-2;

fn case(name: impl Into<String>, tokens: usize, tolerance: f32, build: impl FnOnce(&mut Inputs) -> Value) -> Case {
    let mut inputs = Inputs::default();
    let output = build(&mut inputs);
    let output = inputs.graph.select(output);
    Case { name: name.into(), graph: inputs.graph.finish(output), tokens, tolerance }
}

pub fn all() -> Vec<Case> {
    let mut cases: Vec<_> = Format::ALL.iter().flat_map(|&format| weights(format)).collect();
    cases.extend([1, 16, 75].into_iter().flat_map(row_ops));
    cases.extend([Format::F16, Format::Q8_0, Format::Q4_K].into_iter().flat_map(blocks));
    cases.extend([64, 80, 96, 112, 128, 256, 6, 100].map(|head_size| attention([2, 2, head_size], 37, None)));
    cases.extend([1, 3, 4, 5, 7, 32].map(|group| attention([1, group, 64], 21, None)));
    cases.extend([None, Some(1), Some(20), Some(270)].map(|window| attention([2, 3, 16], 530, window)));
    cases.extend([5, 300].map(|tokens| {
        case(format!("open attention to {tokens} tokens"), tokens, CACHED, |inputs| {
            let heads = [(); 3].map(|()| inputs.floats(64, 2.5));
            inputs.graph.open_attention(heads, 32, 0.2)
        })
    }));
    let pairs = CacheTypes::FORMATS.into_iter().zip([Format::Q4_0, Format::F16, Format::Q8_0]);
    cases.extend(pairs.flat_map(|(keys, values)| [32, 96, 128].map(|size| cached(CacheTypes { keys, values }, size))));
    cases
}

fn product(inputs: &mut Inputs, input: Value, format: Format, rows: usize) -> Value {
    let weight = inputs.weight(format, [1, rows, inputs.graph.width(input)]);
    inputs.graph.matmul(input, weight, None)
}

fn weights(format: Format) -> Vec<Case> {
    // An odd number of blocks, and more columns than a kernel is likely to take in one go.
    let (short, long) = (format.block_len(), (1100_usize.div_ceil(format.block_len()) | 1) * format.block_len());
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
    cases.extend((!format.is_float()).then(|| {
        case(format!("matmul {format} at its extremes"), 14, EXACT, |inputs| {
            let (input, weight) = (inputs.whole_numbers(256), inputs.extreme_weight(format, 256));
            inputs.graph.matmul(input, weight, None)
        })
    }));
    cases
}

fn norm(inputs: &mut Inputs, input: Value) -> Value {
    let gain = inputs.vector(inputs.graph.width(input));
    inputs.graph.norm(input, Norm { gain, epsilon: 0.1, centered: false })
}

fn rope(head_size: usize, pairs: usize, layout: RopeLayout) -> Rope {
    Rope {
        head_size,
        layout,
        frequencies: (0..pairs).map(|pair| 1.0 / (1 + pair * pair) as f32).collect(),
        magnitude: 1.1,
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
    vec![
        op("scale", &|inputs, [left, _]| inputs.graph.scale(left, -0.3)),
        op("add", &|inputs, [left, right]| inputs.graph.add(left, right, 0.7)),
        op("gated", &|inputs, [left, right]| inputs.graph.gated(left, right)),
        op("norm", &|inputs, [_, right]| norm(inputs, right)),
        op("layer norm", &|inputs, [left, _]| {
            let (gain, bias) = (inputs.vector(width), inputs.vector(width));
            let normed = inputs.graph.norm(left, Norm { gain, epsilon: 0.1, centered: true });
            inputs.graph.bias(normed, bias)
        }),
        op("gelu", &|inputs, [left, _]| inputs.graph.activate(left, Activation::Gelu)),
        op("tanh", &|inputs, [left, _]| inputs.graph.activate(left, Activation::Tanh)),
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
    ]
}

/// The shapes that fusion looks for.
fn blocks(format: Format) -> [Case; 3] {
    let biased = |inputs: &mut Inputs, input: Value, format: Format| {
        let (product, bias) = (product(inputs, input, format, 45), inputs.vector(45));
        inputs.graph.bias(product, bias)
    };
    let experts = |used: usize| {
        case(
            format!("{used} of 5 experts in {format}"),
            33,
            if format.is_float() { EXACT } else { QUANTIZED },
            |inputs| {
                let (input, scores) = (inputs.floats(256, 0.01), inputs.floats(5, 2.0));
                let (normed, routes) = (norm(inputs, input), inputs.graph.route(scores, used));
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
            let (gate, up) = (biased(inputs, normed, format), biased(inputs, normed, Format::Q6_K));
            let (gated, update) = (inputs.graph.gated(gate, up), biased(inputs, normed, Format::Q5_0));
            inputs.graph.add(gated, update, 0.22)
        });
    [dense, experts(1), experts(3)]
}

fn attention([heads, group, head_size]: [usize; 3], tokens: usize, window: Option<usize>) -> Case {
    let seen = window.map_or(String::new(), |window| format!(" in a window of {window}"));
    case(
        format!("attention of {heads} × {group} heads of {head_size} to {tokens} tokens{seen}"),
        tokens,
        CACHED,
        |inputs| {
            let [query, key, value] = [group, 1, 1].map(|count| inputs.floats(count * heads * head_size, 2.5));
            let [query, key] = [query, key]
                .map(|input| inputs.graph.rope(input, &rope(head_size, head_size / 2, RopeLayout::Adjacent)));
            inputs.graph.attention([query, key, value], head_size, 1.0 / (head_size as f32).sqrt(), window)
        },
    )
}

/// Without RoPE, every back end encodes the very same numbers.
fn cached(types: CacheTypes, head_size: usize) -> Case {
    let name = format!("attention to {} keys and {} values of {head_size}", types.keys, types.values);
    let case = case(name, 83, 10.0 * EXACT, |inputs| {
        let heads = [2, 2, 2].map(|count| inputs.floats(count * head_size, 2.5));
        inputs.graph.attention(heads, head_size, 1.0 / (head_size as f32).sqrt(), None)
    });
    Case { graph: case.graph.with_cache(types).expect("the heads are whole blocks"), ..case }
}
