//! The check passes honest rounding, and finds the faults that only a kernel's later turns show.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use ingle_graph::{Builder, CacheTypes, Epilogue, Graph, Mask, Op, Step, Weight};
use ingle_models::{Model, Source, Speech};
use ingle_quant::Format;
use ingle_testkit::{Fixture, Tiny};

use super::{Behaviour, Design, HEALTHY, Machine, SMALL, cpu, each_op};
use crate::{
    DeviceInfo, Variant,
    probe::{Case, Probe},
    sample::{bytes_per_token, sample},
    timing::{Clock, measure},
    trial::{BackendHandle, Setup, Trial},
    verdicts::Verdicts,
};

fn probes(models: &[Graph]) -> Vec<Probe> {
    models.iter().flat_map(Case::all).map(Probe::new).collect()
}

/// A model of MLA and the delta rule.
fn hybrid() -> Graph {
    let mut graph = Builder::default();
    let [query, key, heads, gate] = [4 * 96, 96, 3 * 32, 1].map(|width| graph.input("rows", width));
    graph.latent_attention(query, key, 64, 0.1);
    let recalled = graph.delta([heads, gate, gate], [-0.1].into(), 1, 32);
    graph.finish(recalled)
}

fn quantized_cache(graph: Graph, format: Format) -> Graph {
    graph.with_cache(CacheTypes { keys: format, values: format }).unwrap()
}

/// Zeroes the bytes of each weight for which `is_lost` holds, given the row and the first column of their block.
fn zero_weights(graph: &mut Graph, is_lost: fn(usize, usize) -> bool) {
    for Weight { format, columns, matrices, .. } in &mut graph.weights {
        let blocks = *columns / format.block_len();
        for matrix in matrices {
            let mut bytes = matrix.to_vec();
            for (index, block) in bytes.chunks_mut(format.block_bytes()).enumerate() {
                if is_lost(index / blocks, index % blocks * format.block_len()) {
                    block.fill(0);
                }
            }
            *matrix = bytes.into();
        }
    }
}

#[test]
fn the_cpu_passes_in_every_format_and_with_every_cache() {
    let mut models = Vec::from_iter(CacheTypes::FORMATS.map(|format| quantized_cache(hybrid(), format)));
    for (&format, cache) in Format::ALL.iter().zip(CacheTypes::FORMATS.into_iter().cycle()) {
        let design = Design { format, layers: 1, width: 256, hidden: 512, head_size: 32, experts: 4 };
        models.push(quantized_cache(design.graph(), cache));
    }
    for probe in probes(&models) {
        assert!(probe.passes(&cpu()).unwrap(), "{}", probe.case);
    }
}

#[test]
fn the_cpu_passes_and_is_timed_for_every_family_and_for_the_narrowest_graph() {
    let folder = tempfile::tempdir().unwrap();
    let source = |name: &str, model: &Tiny| Source::open(&model.write_folder(folder.path().join(name))).unwrap();
    let families =
        Fixture::families().into_iter().map(|own| Model::build(&source(&own.name, &own.model)).unwrap().graph);
    let speech = Speech::build(&source("speech", &Tiny::whisper(80, 100))).unwrap().graph;
    let narrowest = Design { format: Format::F32, width: 1, hidden: 1, head_size: 1, ..SMALL }.graph();
    // Each reading is so much later than the last that a phase has one round.
    let readings = AtomicU64::new(0);
    let clock = Clock { now: Box::new(move || Duration::from_secs(readings.fetch_add(1, Relaxed))), is_busy: || false };
    let mut verdicts = Verdicts::default();
    let mut setup = Setup::new(DeviceInfo::of_cpu(&cpu(), BackendHandle(Arc::new(cpu()))), Variant::default());
    for model in families.chain([speech, narrowest]).map(Graph::fused) {
        assert_eq!(Trial::new(&model, &mut verdicts, &clock, false).check(&mut setup), Ok(()));
        let sample = sample(&model);
        assert_eq!(bytes_per_token(&sample), bytes_per_token(&model));
        measure(&cpu(), &model, &sample, &clock).unwrap();
    }
}

#[test]
fn each_fault_is_found_by_the_cases_that_have_it() {
    let dense = Design { format: Format::Q4_K, width: 256, hidden: 14_336, head_size: 32, ..SMALL }.graph();
    let experts = Design { experts: 4, hidden: 2048, head_size: 32, ..SMALL }.graph();
    let mut probes = probes(&[dense, quantized_cache(experts, Format::Q8_0), hybrid()]);
    // The second model's top k tells nothing that the first's does not.
    probes.remove(6);
    let names = Vec::from_iter(probes.iter().map(|probe| probe.case.to_string()));
    let expected = [
        "Q4_K products of 14336 columns",
        "attention after Q4_K products, in 1 × 8 heads with F16 keys of 32 and F16 values of 32",
        "the top k of 256 logits",
        "Q8_0 products of 32 columns",
        "attention after Q8_0 products, in 1 × 1 heads with Q8_0 keys of 32 and Q8_0 values of 32",
        "Q8_0 experts of 2048 columns",
        "MLA after F16 products, in 1 × 4 heads with F16 keys of 96 and F16 values of 64",
        "the delta rule with keys of 32 and values of 32",
    ];
    assert_eq!(names, expected);
    // A cross stands for each case that fails.
    let failures = |behaviour: Behaviour| -> String {
        let device = Machine::default().backend("faulty", behaviour);
        probes.iter().map(|probe| if probe.passes(&device).unwrap() { '.' } else { 'x' }).collect()
    };
    let miscompiled = |miscompiles: fn(&mut Graph)| failures(Behaviour { miscompiles, ..HEALTHY });
    let miscomputed = |miscomputes: fn(&Step, &mut [f32])| failures(Behaviour { miscomputes, ..HEALTHY });
    fn negate_last(rows: &mut [f32], step: &Step) {
        let width = rows.len() / step.tokens().len();
        rows.iter_mut().rev().take(width).for_each(|element| *element = -*element);
    }

    assert_eq!(failures(HEALTHY), "........");
    assert_eq!(miscompiled(|graph| zero_weights(graph, |_, column| column == 14_080)), "x.......");
    assert_eq!(miscompiled(|graph| zero_weights(graph, |_, column| column >= 1024)), "x....x..");
    assert_eq!(miscompiled(|graph| zero_weights(graph, |row, _| row == 139)), "xx.x..x.");
    let past_a_tile = |step: &Step, rows: &mut [f32]| {
        if step.tokens().len() > 128 {
            negate_last(rows, step);
        }
    };
    assert_eq!(miscomputed(past_a_tile), "x..x.x..");
    let in_a_batch_of_decode_rows = |step: &Step, rows: &mut [f32]| {
        if step.generated().len() > 8 && step.generated()[0] {
            negate_last(rows, step);
        }
    };
    assert_eq!(miscomputed(in_a_batch_of_decode_rows), "xxxxxxxx");
    let only_four_chunks = |graph: &mut Graph| {
        each_op(graph, |op| {
            if let Op::Attention(attention) = op {
                attention.mask = Mask::Sliding(4 * 128);
            }
        })
    };
    assert_eq!(miscompiled(only_four_chunks), ".x..x.x.");
    let without_rope = |graph: &mut Graph| {
        each_op(graph, |op| {
            if let Op::Attention(attention) = op {
                attention.rope = None;
            }
        })
    };
    assert_eq!(miscompiled(without_rope), ".x..x...");
    let swapped_gates_and_sigmoid_routes = |graph: &mut Graph| {
        each_op(graph, |op| match op {
            Op::Route { routing, .. } => routing.sigmoid = true,
            Op::MatMul(matmul) if matmul.matrices.routes().is_some() => {}
            Op::MatMul(matmul) if matches!(matmul.epilogue, Epilogue::Gated(_)) => matmul.projections.reverse(),
            _ => {}
        })
    };
    assert_eq!(miscompiled(swapped_gates_and_sigmoid_routes), "x..x.x..");
    let without_norms_or_decay = |graph: &mut Graph| {
        each_op(graph, |op| match op {
            Op::MatMul(matmul) => matmul.norm = None,
            Op::LinearRecurrence(delta) => delta.rates = [0.0; 2].into(),
            _ => {}
        })
    };
    assert_eq!(miscompiled(without_norms_or_decay), "xx.xxxxx");
}
