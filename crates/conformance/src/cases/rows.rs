//! The cases of the ops that rearrange, normalize, rank or sum rows.

use ingle_graph::{ExpertGroups, Index, Norm, Ranked, RopeLayout, Routing, Rows};
use ingle_quant::Format;

use crate::{
    case::{Case, EXACT, WIDTHS, case, row_case},
    inputs::{Inputs, VOCABULARY, rope},
    workloads::Workload,
};

/// Spans that are shorter than a window, and that no stride divides.
const SPANS: Workload = Workload::Batch { lengths: &[5, 1, 38, 12] };

pub fn all() -> Vec<Case> {
    let mut cases: Vec<_> = WIDTHS.into_iter().flat_map(row_ops).collect();
    cases.extend(routings());
    cases.extend([
        windows("centred", Rows::Tokens, 3, 1, 1),
        windows("causal", Rows::Tokens, 4, 1, 3),
        windows("centred", Rows::ratio(2, 1), 3, 2, 1),
        windows("causal", Rows::Tokens, 5, 3, 4),
        windows("unpadded", Rows::Tokens, 4, 4, 0),
        convolutions_and_pooling(),
    ]);
    cases.extend([top_k(1, 1000), top_k(7, 5), top_k(40, 70_001), top_k(Ranked::MAX_K, 1000)]);
    cases
}

fn row_ops(width: usize) -> Vec<Case> {
    let rotated = |layout: RopeLayout| {
        row_case(&format!("rope {layout:?}"), width, |inputs, _, _| {
            let input = inputs.floats(3 * (2 * width + 4), 1.0);
            inputs.graph.rope(input, &rope(2 * width + 4, width, layout))
        })
    };
    vec![
        row_case("norm", width, |inputs, _, small| inputs.norm(small)),
        row_case("layer norm", width, |inputs, large, _| {
            let gain = inputs.vector(width);
            let bias = inputs.vector(width);
            let normed = inputs.graph.norm(large, Norm { gain, epsilon: 0.1, centered: true });
            inputs.graph.bias(normed, bias)
        }),
        row_case("norm of three parts", width, |inputs, _, _| {
            let input = inputs.floats(3 * width, 1.0);
            let gain = inputs.vector(width);
            let normed = inputs.graph.norm(input, Norm { gain, epsilon: 0.1, centered: false });
            inputs.product(normed, Format::F32, 3)
        }),
        row_case("concat and slice", width, |inputs, large, small| {
            let joined = inputs.graph.concat(large, small);
            inputs.graph.slice(joined, [width / 2..2 * width, 0..1, 0..width])
        }),
        row_case("sum of five parts", width, |inputs, _, _| {
            let input = inputs.floats(5 * width, 1.0);
            inputs.graph.sum(input, 5)
        }),
        case(format!("inputs and outputs of width {width}"), 9, EXACT, |inputs| {
            let left = inputs.graph.input("left", width);
            let right = inputs.graph.input("right", width);
            inputs.graph.output("left", left);
            inputs.graph.add(left, right, 0.5)
        }),
        row_case("embed by position and segment", width, |inputs, _, _| {
            let [left, right] = [Index::Position, Index::Segment].map(|by| {
                let table = inputs.weight(Format::F32, [1, 9, width]);
                inputs.graph.embed_by(table, by)
            });
            inputs.graph.add(left, right, 1.0)
        }),
        row_case("route", width, |inputs, _, small| inputs.graph.route(small, width.div_ceil(4))),
        row_case("route among ties", width, |inputs, _, _| {
            let scores = inputs.whole_numbers(width);
            inputs.graph.route(scores, width.div_ceil(4))
        }),
        rotated(RopeLayout::Adjacent),
        rotated(RopeLayout::Halves),
    ]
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
    vec![
        routed("a softmax over all", &|_| Routing { unnormalized: true, ..Routing::default() }),
        routed("groups", &|_| Routing { unnormalized: true, groups: groups(false), ..Routing::default() }),
        routed("a biased sigmoid in groups, with gains", &|inputs| {
            let [bias, gains] = [(); 2].map(|()| Some(inputs.vector(72)));
            Routing { sigmoid: true, unnormalized: false, bias, groups: groups(true), gains }
        }),
    ]
}

fn windows(kind: &str, over: Rows, size: usize, stride: usize, padding: usize) -> Case {
    Case::new(format!("{kind} windows of {size} rows with a stride of {stride}"), SPANS, 0.0, |inputs| {
        let input = inputs.graph.input_with_rows("frames", 19, over);
        inputs.graph.windows(input, size, stride, padding)
    })
}

/// A case whose ops work on more rows than there are tokens, and then on fewer.
fn convolutions_and_pooling() -> Case {
    Case::new("two convolutions and a pooling", SPANS, 10.0 * EXACT, |inputs| {
        let mut rows = inputs.graph.input_with_rows("frames", 8, Rows::ratio(2, 1));
        for stride in [1, 2] {
            let windows = inputs.graph.windows(rows, 3, stride, 1);
            let convolved = inputs.product(windows, Format::F32, 24);
            let bias = inputs.vector(24);
            let biased = inputs.graph.bias(convolved, bias);
            rows = inputs.norm(biased);
        }
        let patches = inputs.graph.windows(rows, 4, 4, 0);
        let sums = inputs.graph.sum(patches, 4);
        let means = inputs.graph.scale(sums, 0.25);
        inputs.product(means, Format::F16, 5)
    })
}

fn top_k(k: usize, width: usize) -> Case {
    Case::new(format!("the top {k} of {width}"), Workload::TopK { k }, 0.0, |inputs| {
        inputs.graph.input("logits", width)
    })
}
