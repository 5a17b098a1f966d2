//! The cases of encoders: attention in scratch pages, cross-attention, and a program of two entry points.

use ingle_graph::{CacheTypes, Limits, Mask, Qkv, RopeLayout};
use ingle_quant::Format;

use crate::{
    case::{CACHED, Case, EXACT},
    inputs::{Heads, Inputs, rope},
    steps::Context,
    workloads::Workload,
};

pub fn all() -> Vec<Case> {
    let mut cases = Vec::from([Mask::Bidirectional, Mask::Local(3), Mask::Local(130)].map(several_inputs));
    cases.extend([layers_in_scratch(), two_entry_points()]);
    for format in [Format::F16, Format::Q8_0] {
        cases.push(cross("an encoder's output", format, Workload::Sequence { tokens: 23 }));
    }
    cases.push(cross("each span's own context", Format::F16, Workload::Batch { lengths: &[3, 7, 1, 4, 2] }));
    cases
}

fn several_inputs(mask: Mask) -> Case {
    let workload = Workload::Batch { lengths: &[5, 300, 1, 20] };
    Case::new(format!("an encoder's {mask:?} attention in several spans"), workload, 10.0 * EXACT, |inputs| {
        let qkv = inputs.qkv(Heads::new(2, 1, 32));
        inputs.graph.encoder_attention(qkv, 32, 0.2, mask)
    })
}

fn layers_in_scratch() -> Case {
    Case::new("layers that share scratch pages", Workload::Batch { lengths: &[21, 3, 40] }, CACHED, |inputs| {
        let usual = Heads::new(2, 2, 16);
        let other = Heads { value_size: 24, ..Heads::new(1, 1, 8) };
        let layers = [(usual, Mask::Bidirectional), (other, Mask::Causal), (usual, Mask::Local(4))];
        let outputs = layers.map(|(heads, mask)| {
            let qkv = inputs.qkv(heads);
            let qkv = inputs.rotated(qkv, &rope(heads.key_size, 4, RopeLayout::Halves));
            inputs.graph.encoder_attention(qkv, heads.key_size, heads.scale(), mask)
        });
        inputs.concat(outputs)
    })
}

/// Ends the encoder's entry point, with limits of its own.
fn end_encoder(inputs: &mut Inputs) {
    let tokens = Context::total_len();
    inputs.graph.end_entry_point("encoder", Some(Limits { tokens, outputs: tokens }));
}

fn cross(name: &str, format: Format, workload: Workload) -> Case {
    let case = Case::new(format!("cross-attention to {name} in {format}"), workload, 10.0 * EXACT, |inputs| {
        let layers = [Heads::new(3, 1, 32), Heads { value_size: 32, ..Heads::new(1, 2, 64) }].map(|heads| {
            let Qkv { key, value, .. } = inputs.qkv(heads);
            (heads, inputs.graph.append_context(key, value, heads.key_size))
        });
        end_encoder(inputs);
        let outputs = layers.map(|(heads, cache)| {
            let query = inputs.qkv(heads).query;
            inputs.graph.cross_attention(query, cache, 0.3)
        });
        inputs.concat(outputs)
    });
    case.with_cache(CacheTypes { keys: format, values: format })
}

/// A case whose entry points have the same layer, with one weight, RoPE and scratch cache, and share a context.
fn two_entry_points() -> Case {
    Case::new("entry points that share a weight and caches", Workload::Interleaved, CACHED, |inputs| {
        let heads = Heads::new(2, 1, 16);
        let weight = inputs.weight(Format::F16, [1, 32, 32]);
        let layer = |inputs: &mut Inputs| {
            let residual = inputs.graph.input("residual", 32);
            let qkv = inputs.qkv(heads);
            let rotated = inputs.rotated(qkv, &rope(16, 8, RopeLayout::Adjacent));
            let attended = inputs.graph.encoder_attention(rotated, 16, 0.25, Mask::Local(5));
            let projected = inputs.graph.matmul(attended, weight, None);
            let hidden = inputs.graph.add(residual, projected, 0.05);
            inputs.graph.output("hidden", hidden);
        };
        layer(inputs);
        let Qkv { key, value, .. } = inputs.qkv(heads);
        let cache = inputs.graph.append_context(key, value, 16);
        end_encoder(inputs);

        layer(inputs);
        let query = inputs.floats(32, 6.0);
        inputs.graph.cross_attention(query, cache, 0.3)
    })
}
