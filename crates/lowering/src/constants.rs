//! Lays an op's small vectors out as its kernel reads them.

use ingle_graph::{Convolution, Graph, MatMul, Op, Update, Vector};

use crate::functions::chain_words;

/// An op's small vectors, as its kernel reads them.
pub fn constant_words(graph: &Graph, op: &Op) -> Vec<u32> {
    let side_by_side = |len: usize, vectors: [(&Option<Vector>, f32); 2]| {
        let pair = |index: usize| vectors.map(|(vector, absent)| vector.as_ref().map_or(absent, |own| own[index]));
        (0..len).flat_map(pair).map(f32::to_bits).collect()
    };
    match op {
        Op::Elementwise(chain) => chain_words(graph, chain),
        Op::Norm { norm, .. } | Op::MatMul(MatMul { norm: Some(norm), .. }) => {
            bytemuck::cast_slice(&norm.gain).to_vec()
        }
        Op::LinearRecurrence(op) => match &op.update {
            Update::Delta { .. } => bytemuck::cast_slice(&op.rates).to_vec(),
            Update::Mamba2 { skips } => op.rates.iter().chain(skips.iter()).map(|x| x.to_bits()).collect(),
        },
        Op::Slice { runs, .. } => runs.iter().cloned().flatten().map(|column| column as u32).collect(),
        Op::Route { scores, routing, .. } => {
            side_by_side(graph.width(*scores), [(&routing.bias, 0.0), (&routing.gains, 1.0)])
        }
        Op::Attention(op) => {
            let heads = graph.width(op.query) / graph.caches[op.cache].key_size;
            side_by_side(heads, [(&op.scoring.slopes, 0.0), (&op.scoring.sinks, 0.0)])
        }
        Op::Convolution(Convolution { input, taps, .. }) => {
            let width = graph.width(*input);
            let most = Convolution::MAX_LENGTH;
            let tap = |index: usize| {
                let row = (index % most + taps.len() / width).checked_sub(most);
                row.map_or(0, |row| taps[row * width + index / most].to_bits())
            };
            (0..most * width).map(tap).collect()
        }
        _ => Vec::new(),
    }
}
