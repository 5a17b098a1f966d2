//! A LoRA adapter follows its matrix through every view and split, or is refused.

use ingle_cpu::Cpu;
use ingle_models::{Adapter, Model, Source};
use ingle_testkit::{Fixture, Tensor, Tiny, logits};

use crate::{
    logits::{TOLERANCE, converted, folder},
    scales::with_scales,
};

const RANK: usize = 8;

/// Clears some inputs' weights in the chosen matrices of `model`, and gives the adapter that puts them back.
fn move_to_adapter(model: &mut Tiny, is_chosen: impl Fn(&str) -> bool) -> Adapter {
    let is_transposed = model.config["model_type"] == "gpt2";
    let mut tensors = Vec::new();
    for Tensor { name, shape, values } in model.tensors.iter_mut().filter(|tensor| is_chosen(&tensor.name)) {
        let (&[first, second], Some(module)) = (&shape[..], name.strip_suffix(".weight")) else { continue };
        let (rows, columns) = if is_transposed { (second, first) } else { (first, second) };
        let mut down = vec![0.0; RANK * columns];
        let mut up = vec![0.0; rows * RANK];
        for (rank, column) in (0..RANK).map(|rank| (rank, rank * columns / RANK)) {
            down[rank * columns + column] = 1.0;
            for row in 0..rows {
                let place = if is_transposed { column * rows + row } else { row * columns + column };
                up[row * RANK + rank] = std::mem::take(&mut values[place]);
            }
        }
        for (side, shape, values) in [("A", vec![RANK, columns], down), ("B", vec![rows, RANK], up)] {
            tensors.push(Tensor { name: format!("base_model.model.{module}.lora_{side}.weight"), shape, values });
        }
    }
    assert!(!tensors.is_empty());
    let directory = tempfile::tempdir().unwrap();
    let path = Tiny { tensors, ..model.clone() }.write_folder(directory.path());
    std::fs::rename(path.join("model.safetensors"), path.join("adapter_model.safetensors")).unwrap();
    std::fs::write(path.join("adapter_config.json"), format!("{{\"lora_alpha\": {RANK}}}")).unwrap();
    Adapter::open(&path, 1.0).unwrap()
}

#[test]
fn an_adapter_gives_the_model_that_it_is_merged_into() {
    let cpu = Cpu::new(Some(1)).unwrap();
    let tokens = Fixture::tokens();
    for name in ["Qwen 3 MoE", "Qwen 3.5", "DeepSeek V2 Lite", "LFM2", "Phi-4", "GPT-2", "BLOOM", "Gemma 3"] {
        let Fixture { mut model, expected, .. } = Fixture::named(name);
        let is_in_layer = |name: &str| name.contains(".0.") || name.contains(".1.") || name.contains(".experts.");
        let adapter = [move_to_adapter(&mut model, |name| is_in_layer(name) && !name.contains("kv_b_proj"))];
        let difference = |source: &Source, adapters: &[Adapter]| {
            let model = Model::build_with(source, adapters, Some(tokens.len()));
            let graph = model.unwrap_or_else(|error| panic!("{name}: {error}")).graph.fused();
            let found = logits(&cpu, &graph, &tokens, 70);
            expected.iter().map(|&(place, number)| (found[place] - number).abs()).max_by(f32::total_cmp).unwrap()
        };
        let source = converted(&model);
        assert!(difference(&source, &adapter) < TOLERANCE, "{name}");
        assert!(difference(&with_scales(source.clone()), &adapter) < TOLERANCE, "{name}, with scales");
        assert!(difference(&source, &[]) > 20.0 * TOLERANCE, "{name}");
    }
}

#[test]
fn an_adapter_for_a_matrix_that_runs_rearranged_is_refused() {
    let mut model = Fixture::named("DeepSeek V2 Lite").model;
    let adapter = move_to_adapter(&mut model, |name| name.contains("kv_b_proj"));
    let message = Model::build_with(&folder(&model).unwrap(), &[adapter], None).err().unwrap().to_string();
    assert!(message.contains("kv_b_proj is not supported") && message.contains("Merge"), "{message}");
}
