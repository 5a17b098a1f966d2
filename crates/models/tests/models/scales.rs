//! Matrices that come with a `.scale` tensor, as NVFP4's do.

use ingle_cpu::Cpu;
use ingle_graph::Weight;
use ingle_models::{Model, Source};
use ingle_testkit::{Fixture, Format, logits};

use crate::logits::converted;

fn floats(name: String, shape: [usize; 3], values: impl Iterator<Item = f32>) -> Weight {
    Weight::new(name, Format::F32, shape, &Vec::from_iter(values.flat_map(f32::to_le_bytes)).into())
}

/// The same model, with a power of two taken out of each matrix and expert into a `.scale`. That rounds nothing.
pub fn with_scales(mut source: Source) -> Source {
    let mut added = Vec::new();
    for (index, stored) in source.tensors.iter_mut().enumerate() {
        let weight = &stored.weight;
        let is_product =
            ["attn_q", "attn_k.", "attn_v.", "attn_o", "attn_gate", "ffn_up", "ffn_down", "ffn_gate", "ssm_out"];
        let is_product = is_product.iter().any(|part| weight.name.contains(part)) || weight.name == "output.weight";
        let Some(name) = weight.name.strip_suffix(".weight") else { continue };
        if !is_product || weight.rows == 1 || name.ends_with("ffn_gate_inp") {
            continue;
        }
        let matrices = weight.matrices.len();
        let rows = weight.rows;
        let scale = |matrix: usize| 0.5_f32.powi(((index + matrix) % 5) as i32);
        added.push(floats(format!("{name}.scale"), [1, 1, matrices], (0..matrices).map(scale)));
        added.push(floats(format!("{name}.input_scale"), [1, 1, matrices], (0..matrices).map(|_| 0.3)));
        let divided = (0..matrices * rows).flat_map(|row| {
            weight.decode_row(row / rows, row % rows).into_iter().map(move |value| value / scale(row / rows))
        });
        stored.weight = floats(weight.name.clone(), [matrices, rows, weight.columns], divided);
    }
    source.tensors.extend(added.into_iter().map(Into::into));
    source
}

#[test]
fn a_matrix_or_an_expert_is_multiplied_by_its_scale_before_its_bias() {
    let cpu = Cpu::new(Some(1)).unwrap();
    let tokens = Fixture::tokens();
    let run = |source: &Source| logits(&cpu, &Model::build(source).unwrap().graph.fused(), &tokens, 23);
    for name in [
        "Qwen 2",
        "Qwen 2 MoE",
        "Phi-4",
        "gpt-oss",
        "Qwen 3.5 MoE, resaved",
        "Nemotron 3 with latent experts",
        "Gemma 4 with per-layer embeddings and shared caches",
    ] {
        let source = converted(&Fixture::named(name).model);
        let mut scaled = with_scales(source.clone());
        assert!(run(&scaled) == run(&source), "{name}");
        scaled.tensors.retain(|tensor| !tensor.weight.name.ends_with(".scale"));
        assert!(run(&scaled) != run(&source), "{name}");
    }
}

#[test]
fn a_scale_that_nothing_would_apply_is_refused() {
    let mut source = converted(&Fixture::named("Llama").model);
    source.tensors.push(floats("token_embd.scale".into(), [1, 1, 1], [2.0].into_iter()).into());
    assert!(Model::build(&source).err().unwrap().to_string().contains("the tensor token_embd.scale"));
}
