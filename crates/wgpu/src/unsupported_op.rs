//! The nodes that a device cannot run. Weights and stores are split to fit its bindings, but a value is not.

use ingle_graph::{Graph, Limits, Node, Op, PAGE_TOKENS, Value};
use ingle_lowering::{constant_words, too_many};

use crate::{
    device::Device, ops::ScratchSizes, pages, shaders::CHUNK, values::value_bytes, weights::least_shard_bytes,
};

pub fn unsupported_op(device: &Device, graph: &Graph, node: &Node, limits: Limits) -> Option<String> {
    let bytes = |&value: &Value| value_bytes(graph, value, limits);
    let mut bindings: Vec<_> = node.op.inputs().iter().map(bytes).collect();
    bindings.extend([node.outputs.iter().map(bytes).sum(), 4 * constant_words(graph, &node.op).len()]);
    bindings.extend(ScratchSizes::of(graph, node, limits, device).sizes());
    let widest = node.outputs.iter().map(|&value| graph.width(value)).max().unwrap_or(0);
    let mut grid = widest.div_ceil(64);
    match &node.op {
        Op::Embed { table, .. } => bindings.push(least_shard_bytes(&graph.weights[table.0])),
        Op::Norm { norm, .. } => grid = grid.max(widest / norm.gain.len()),
        Op::MatMul(matmul) => {
            for projection in &matmul.projections {
                let weight = &graph.weights[projection.weight.0];
                bindings.push(least_shard_bytes(weight));
                grid = grid.max(limits.tokens * graph.experts_used(matmul) / 64 + weight.matrices.len());
            }
        }
        Op::Attention(attention) => {
            let shape = graph.caches[attention.cache];
            bindings.push(CHUNK / PAGE_TOKENS * pages::page_bytes(shape));
            grid = grid.max(3 * widest / shape.head_size);
        }
        Op::Convolution(convolution) => bindings.push(4 * graph.states[convolution.state]),
        Op::Delta(delta) => bindings.push(4 * graph.states[delta.state]),
        _ => {}
    }
    let refused = ingle_lowering::unsupported_op(graph, &node.op)
        .or_else(|| too_many("tokens in a batch", limits.tokens, device.grid_limit))
        .or_else(|| too_many("workgroups", grid, device.grid_limit));
    if refused.is_some() {
        return refused;
    }
    let largest = bindings.into_iter().max().filter(|&largest| largest > device.binding_limit)?;
    let [needed, most] = [largest, device.binding_limit].map(|bytes| bytes.div_ceil(1000));
    Some(format!("it needs {needed} kB in one binding, and the device takes at most {most} kB"))
}
