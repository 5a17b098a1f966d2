//! The cases of the ops that keep something between steps: attention, and the recurrent ones.

use ingle_graph::{CacheTypes, Rope, RopeLayout, Scoring, Temperature};
use ingle_quant::Format;

use crate::{
    Case,
    cases::{EXACT, case, rope},
    inputs::Inputs,
};

/// The tolerance for attention: a value near a tie may be cached as either neighbouring F16.
const CACHED: f32 = 1e-3;

pub fn all() -> Vec<Case> {
    let mut cases = vec![layers(), image(), cross(Format::F16), cross(Format::Q8_0)];
    cases.push(attention(Heads { kv_heads: 1, group: 16, head_size: 576 }, 19, None));
    for head_size in [64, 80, 96, 112, 128, 256, 6, 100] {
        cases.push(attention(Heads { kv_heads: 2, group: 2, head_size }, 37, None));
    }
    for group in [1, 3, 4, 5, 7, 32] {
        cases.push(attention(Heads { kv_heads: 1, group, head_size: 64 }, 21, None));
    }
    for window in [None, Some(1), Some(20), Some(270)] {
        cases.push(attention(Heads { kv_heads: 2, group: 3, head_size: 16 }, 530, window));
    }
    cases.extend([5, 300].map(|tokens| {
        case(format!("bidirectional attention to {tokens} tokens"), tokens, CACHED, |inputs| {
            let heads = [(); 3].map(|()| inputs.floats(64, 2.5));
            inputs.graph.bidirectional_attention(heads, 32, 0.2)
        })
    }));
    let pairs = CacheTypes::FORMATS.into_iter().zip([Format::Q4_0, Format::F16, Format::Q8_0]);
    cases.extend(pairs.flat_map(|(keys, values)| [32, 96, 128].map(|size| cached(CacheTypes { keys, values }, size))));
    cases.extend([
        scored("a soft cap", 40, |_, plain| Scoring { soft_cap: Some(1.5), ..plain }),
        scored("temperature", 40, |_, plain| Scoring {
            temperature: Some(Temperature { period: 9, beta: 0.4 }),
            ..plain
        }),
        scored("sinks", 270, |inputs, plain| Scoring {
            sinks: Some(inputs.vector(6).iter().map(|x| 8.0 * x).collect()),
            ..plain
        }),
        scored("ALiBi", 270, |inputs, plain| Scoring {
            slopes: Some(inputs.vector(6).iter().map(|x| x * x).collect()),
            ..plain
        }),
    ]);
    cases.extend([(1, 2), (75, 3), (600, 4), (32, 8)].map(|(width, length)| {
        case(format!("convolution of {length} rows of {width}"), 37, EXACT, |inputs| {
            let input = inputs.floats(width, 1.0);
            let taps = inputs.vector(width * length);
            inputs.graph.convolution(input, &taps)
        })
    }));
    cases.extend([
        delta(DeltaHeads { key_heads: 1, value_heads: 1, key_size: 5, value_size: 3 }),
        delta(DeltaHeads { key_heads: 2, value_heads: 6, key_size: 24, value_size: 40 }),
        delta(DeltaHeads { key_heads: 2, value_heads: 2, key_size: 128, value_size: 128 }),
        delta(DeltaHeads { key_heads: 1, value_heads: 2, key_size: 256, value_size: 16 }),
    ]);
    cases
}

fn scored(name: &str, tokens: usize, scoring: impl FnOnce(&mut Inputs, Scoring) -> Scoring) -> Case {
    case(format!("attention with {name}"), tokens, 10.0 * EXACT, |inputs| {
        let heads = [6, 2, 2].map(|count| inputs.floats(count * 16, 2.5));
        let scoring = scoring(inputs, 0.25.into());
        inputs.graph.attention(heads, 16, scoring, None)
    })
}

fn layers() -> Case {
    case("layers with and without windows, some sharing a cache", 70, 10.0 * EXACT, |inputs| {
        let mut output = inputs.floats(1, 1.0);
        for (window, size) in [(Some(21), 16), (None, 32), (Some(5), 8), (None, 16)] {
            let [query, key, value, later] = [4, 2, 2, 2].map(|count| inputs.floats(count * size, 2.5));
            let own = inputs.graph.attention([query, key, value], size, 0.2, window);
            let shared = inputs.graph.shared_attention(later, own, 0.3);
            output = [own, shared].into_iter().fold(output, |left, right| inputs.graph.concat(left, right));
        }
        output
    })
}

fn image() -> Case {
    case("attention that is bidirectional among an image's rows, with M-RoPE", 40, CACHED, |inputs| {
        let rope = Rope { axes: Some([0, 1, 2, 2, 1, 0, 1].into()), ..rope(16, 7, RopeLayout::Halves) };
        let [query, key, value] = [4, 2, 2].map(|count| inputs.floats(count * 16, 2.5));
        let [query, key] = [query, key].map(|input| inputs.graph.rope(input, &rope));
        inputs.graph.attention([query, key, value], 16, 0.25, Some(9))
    })
}

fn cross(format: Format) -> Case {
    let case = case(format!("attention to an encoder's {format} output"), 23, 10.0 * EXACT, |inputs| {
        let [left, right] = [(3, 32), (1, 64)].map(|(heads, size)| {
            let query = inputs.floats(heads * size, 6.0);
            inputs.graph.cross_attention(query, size, 0.3)
        });
        inputs.graph.concat(left, right)
    });
    Case {
        graph: case.graph.with_cache(CacheTypes { keys: format, values: format }).expect("the heads are whole blocks"),
        ..case
    }
}

/// The heads of a layer of the gated delta rule.
struct DeltaHeads {
    key_heads: usize,
    value_heads: usize,
    key_size: usize,
    value_size: usize,
}

/// A case of the gated delta rule. It comes after a convolution, so that a state has two layers.
fn delta(DeltaHeads { key_heads, value_heads, key_size, value_size }: DeltaHeads) -> Case {
    let name = format!("the delta rule with {key_heads} keys of {key_size} and {value_heads} values of {value_size}");
    case(name, 37, 10.0 * EXACT, |inputs| {
        let width = 2 * key_heads * key_size + value_heads * value_size;
        let input = inputs.floats(width, 1.0);
        let taps = inputs.vector(2 * width);
        let heads = inputs.graph.convolution(input, &taps);
        let [decay, beta] = [4.0, 3.0].map(|size| inputs.floats(value_heads, size));
        let rates = inputs.vector(value_heads).iter().map(|rate| -0.3 * rate.abs()).collect();
        inputs.graph.delta([heads, decay, beta], rates, key_heads, key_size)
    })
}

/// The heads of a GQA layer, which has `group` query heads for each KV head.
struct Heads {
    kv_heads: usize,
    group: usize,
    head_size: usize,
}

fn attention(Heads { kv_heads, group, head_size }: Heads, tokens: usize, window: Option<usize>) -> Case {
    let in_window = window.map_or(String::new(), |window| format!(" in a window of {window}"));
    case(
        format!("attention of {kv_heads} × {group} heads of {head_size} to {tokens} tokens{in_window}"),
        tokens,
        CACHED,
        |inputs| {
            let [query, key, value] = [group, 1, 1].map(|count| inputs.floats(count * kv_heads * head_size, 2.5));
            let [query, key] = [query, key]
                .map(|input| inputs.graph.rope(input, &rope(head_size, head_size / 2, RopeLayout::Adjacent)));
            inputs.graph.attention([query, key, value], head_size, 1.0 / (head_size as f32).sqrt(), window)
        },
    )
}

/// A case of attention with a KV cache of these `types`. Without RoPE, every back end encodes the very same elements.
fn cached(types: CacheTypes, head_size: usize) -> Case {
    let name = format!("attention to {} keys and {} values of {head_size}", types.keys, types.values);
    let case = case(name, 83, 10.0 * EXACT, |inputs| {
        let heads = [2, 2, 2].map(|count| inputs.floats(count * head_size, 2.5));
        inputs.graph.attention(heads, head_size, 1.0 / (head_size as f32).sqrt(), None)
    });
    Case { graph: case.graph.with_cache(types).expect("the heads are whole blocks"), ..case }
}
