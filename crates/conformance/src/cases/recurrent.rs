//! The cases of the ops that keep a recurrent state.

use ingle_graph::Update;

use crate::case::{Case, EXACT, case};

pub fn all() -> Vec<Case> {
    let mut cases = Vec::new();
    cases.extend([(1, 2), (75, 3), (600, 4), (32, 8)].map(|(width, length)| {
        case(format!("convolution of {length} rows of {width}"), 37, EXACT, |inputs| {
            let input = inputs.floats(width, 1.0);
            let taps = inputs.vector(width * length);
            inputs.graph.convolution(input, &taps)
        })
    }));
    cases.extend([
        delta(Heads { key_heads: 1, value_heads: 1, key_size: 5, value_size: 3 }),
        delta(Heads { key_heads: 2, value_heads: 6, key_size: 24, value_size: 40 }),
        delta(Heads { key_heads: 2, value_heads: 2, key_size: 128, value_size: 128 }),
        delta(Heads { key_heads: 1, value_heads: 2, key_size: 256, value_size: 16 }),
        mamba2(Heads { key_heads: 1, value_heads: 1, key_size: 7, value_size: 3 }),
        mamba2(Heads { key_heads: 2, value_heads: 6, key_size: 24, value_size: 40 }),
        mamba2(Heads { key_heads: 1, value_heads: 2, key_size: 256, value_size: 16 }),
    ]);
    cases
}

/// The heads of a layer of a linear recurrence.
struct Heads {
    key_heads: usize,
    value_heads: usize,
    key_size: usize,
    value_size: usize,
}

/// A case of the gated delta rule. It comes after a convolution, so that a state has two layers.
fn delta(Heads { key_heads, value_heads, key_size, value_size }: Heads) -> Case {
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

/// A case of Mamba-2, whose time steps range from a thousandth to several.
fn mamba2(Heads { key_heads, value_heads, key_size, value_size }: Heads) -> Case {
    let name = format!("Mamba-2 with {key_heads} keys of {key_size} and {value_heads} values of {value_size}");
    case(name, 37, 10.0 * EXACT, |inputs| {
        let heads = inputs.floats(2 * key_heads * key_size + value_heads * value_size, 1.0);
        let decay = inputs.floats(value_heads, 7.0);
        let rates = inputs.vector(value_heads).iter().map(|rate| -0.3 * rate.abs()).collect();
        let update = Update::Mamba2 { skips: inputs.vector(value_heads) };
        inputs.graph.linear_recurrence([heads, decay], update, rates, key_heads, key_size)
    })
}
