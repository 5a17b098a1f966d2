//! The other forms that a model is published in give the same results as the form that we write.

use ingle_gguf::Bytes;
use ingle_graph::{Reference, Weight};
use ingle_models::{Model, Source, Stored};
use ingle_testkit::{Fixture, Format, Tiny};
use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use serde_json::json;

use crate::logits::{TOLERANCE, converted, folder, largest_difference};

fn assert_matches(fixture: &Fixture, source: &Source) {
    let difference = largest_difference(fixture, source, &Reference).unwrap();
    assert!(difference < TOLERANCE, "{} is off by {difference}", fixture.name);
}

fn take(source: &mut Source, name: &str) -> Weight {
    source.tensors.remove(source.tensors.iter().position(|tensor| tensor.weight.name == name).unwrap()).weight
}

/// Puts the rows of `parts` one after another, in each of their matrices.
fn fuse(source: &mut Source, layer: usize, parts: &[&str], whole: &str) {
    let parts: Vec<_> = parts.iter().map(|part| take(source, &format!("blk.{layer}.{part}.weight"))).collect();
    let joined = |matrix: usize| parts.iter().flat_map(|part| part.matrices[matrix].to_vec()).collect::<Vec<_>>();
    let matrices = (0..parts[0].matrices.len()).map(|matrix| Bytes::from(joined(matrix))).collect();
    let name = format!("blk.{layer}.{whole}.weight");
    let rows = parts.iter().map(|part| part.rows).sum();
    source.tensors.push(Weight { name, rows, matrices, ..parts[0].clone() }.into());
}

#[test]
fn attention_and_experts_may_have_their_matrices_fused() {
    for name in ["Qwen 3 MoE", "Qwen 3.5 MoE, resaved"] {
        let fixture = Fixture::named(name);
        let mut source = converted(&fixture.model);
        fuse(&mut source, 1, &["attn_q", "attn_k", "attn_v"], "attn_qkv");
        fuse(&mut source, 1, &["ffn_gate_exps", "ffn_up_exps"], "ffn_gate_up_exps");
        assert_matches(&fixture, &source);
    }
}

#[test]
fn mla_may_have_its_heads_in_one_matrix() {
    let mut fixture = Fixture::named("DeepSeek V2 Lite");
    let mut source = converted(&fixture.model);
    for layer in 0..2 {
        let joint = fixture.model.tensor(&format!("model.layers.{layer}.self_attn.kv_b_proj.weight"));
        let bytes: Vec<u8> = joint.values.iter().flat_map(|value| value.to_le_bytes()).collect();
        let shape = [1, joint.shape[0], joint.shape[1]];
        let name = format!("blk.{layer}.attn_kv_b.weight");
        source.tensors.push(Weight::new(name, Format::F32, shape, &bytes.into()).into());
    }
    let stack = take(&mut source, "blk.0.attn_k_b.weight");
    let matrices = vec![stack.matrices.iter().flat_map(|matrix| matrix.to_vec()).collect::<Vec<_>>().into()];
    source.tensors.push(Weight { rows: 4 * stack.rows, matrices, ..stack }.into());
    assert_matches(&fixture, &source);

    source.tensors.retain(|tensor| !["attn_k_b", "attn_v_b"].iter().any(|part| tensor.weight.name.contains(part)));
    for key in ["key_length", "value_length"].map(|key| format!("deepseek2.attention.{key}")) {
        let length = source.metadata.remove(&format!("{key}_mla")).unwrap();
        source.metadata.set(key, length);
    }
    for key in ["expert_gating_func", "expert_weights_norm", "rope.scaling.attn_factor", "attention.q_lora_rank"] {
        source.metadata.remove(&format!("deepseek2.{key}")).unwrap();
    }
    source.metadata.set("deepseek2.attention.head_count_kv", 4_u32);
    assert_matches(&fixture, &source);
}

#[test]
fn mtp_layers_are_skipped() {
    for (name, architecture) in [("GLM-4 MoE", "glm4moe"), ("Qwen 3.5 MoE, resaved", "qwen35moe")] {
        let fixture = Fixture::named(name);
        let mut source = converted(&fixture.model);
        let spare = Weight { name: "blk.2.nextn.eh_proj.weight".into(), ..source.tensors[0].weight.clone() };
        source.tensors.push(spare.into());
        source.metadata.set(format!("{architecture}.block_count"), 3_u32);
        source.metadata.set(format!("{architecture}.nextn_predict_layers"), 1_u32);
        assert_matches(&fixture, &source);
    }
}

#[test]
fn counts_may_be_listed_for_each_layer() {
    let mut fixtures = Fixture::all();
    fixtures.retain(|fixture| !fixture.model.tensors.iter().any(ingle_testkit::Tensor::is_bytes));
    for fixture in fixtures {
        let mut source = converted(&fixture.model);
        let architecture = source.metadata.require::<&str>("general.architecture").unwrap().to_owned();
        let layers: usize = source.metadata.require(&format!("{architecture}.block_count")).unwrap();
        for key in ["attention.head_count", "attention.head_count_kv", "feed_forward_length", "expert_used_count"] {
            let key = format!("{architecture}.{key}");
            if let Ok(count) = source.metadata.require::<u32>(&key) {
                source.metadata.set(key, vec![count as i32; layers]);
            }
        }
        assert_matches(&fixture, &source);
    }
}

#[test]
fn layers_may_differ_in_their_kv_heads() {
    let fixture = Fixture::named("Granite");
    let mut source = converted(&fixture.model);
    // Each of the second layer's two KV heads is stored twice, once for each of its query heads.
    for name in ["blk.1.attn_k.weight", "blk.1.attn_v.weight"] {
        let weight = take(&mut source, name);
        let heads = weight.matrices[0].chunks(weight.matrices[0].len() / 2);
        let matrices = vec![Vec::from_iter(heads.flat_map(|head| head.repeat(2))).into()];
        source.tensors.push(Weight { rows: 2 * weight.rows, matrices, ..weight }.into());
    }
    source.metadata.set("granite.attention.head_count_kv", vec![2, 4]);
    assert_matches(&fixture, &source);
    source.metadata.set("granite.attention.head_count_kv", vec![2]);
    assert!(Model::build(&source).err().unwrap().to_string().contains("of no use for layer 1"));
}

/// What a folder makes of a query matrix of 64 × 64 that repeats `codes`, in FP8 with these scales.
fn unpacked(codes: &[u8], scales: &[f32], shape: &[usize]) -> Result<Stored, String> {
    const NAME: &str = "model.layers.0.self_attn.q_proj.weight";
    let quantization = json!({"quant_method": "fp8", "weight_block_size": [48, 32]});
    let model = Tiny::dense(64).with("quantization_config", quantization);
    let directory = tempfile::tempdir().unwrap();
    let file = model.write_folder(directory.path()).join("model.safetensors");
    let plain = std::fs::read(&file).unwrap();
    let codes = codes.repeat(64 * 64 / codes.len());
    let scales: Vec<u8> = scales.iter().flat_map(|scale| scale.to_le_bytes()).collect();
    let mut tensors = SafeTensors::deserialize(&plain).unwrap().tensors();
    tensors.retain(|(name, _)| name != NAME);
    tensors.push((NAME.into(), TensorView::new(Dtype::F8_E4M3, vec![64, 64], &codes).unwrap()));
    tensors.push((format!("{NAME}_scale_inv"), TensorView::new(Dtype::F32, shape.into(), &scales).unwrap()));
    std::fs::write(&file, safetensors::serialize(tensors, None).unwrap()).unwrap();
    let source = Source::open(directory.path()).map_err(|error| error.to_string())?;
    Ok(source.tensors.into_iter().find(|tensor| tensor.weight.name == "blk.0.attn_q.weight").unwrap())
}

#[test]
fn fp8_is_scaled_by_block_by_row_or_as_a_whole() {
    // The ends of E4M3's normal and subnormal numbers, as PyTorch reads them.
    let whole = unpacked(&[0x7e, 0x88, 0x07, 0x01], &[2.0], &[]).unwrap().weight;
    assert_eq!(whole.decode_row(0, 63)[..4], [448.0, -1.0 / 64.0, 0.875 / 64.0, 1.0 / 512.0].map(|level| 2.0 * level));

    let blocks = unpacked(&[0x38], &[1.0, 2.0, 3.0, 4.0], &[2, 2]).unwrap().weight;
    let corners = [(47, 31), (47, 32), (48, 31), (48, 32)].map(|(row, column)| blocks.decode_row(0, row)[column]);
    assert_eq!(corners, [1.0, 2.0, 3.0, 4.0]);

    let by_row: Vec<f32> = (0..64_u8).map(f32::from).collect();
    assert_eq!(unpacked(&[0x38], &by_row, &[64, 1]).unwrap().weight.decode_row(0, 63), [63.0; 64]);

    let message = unpacked(&[0x38], &[1.0; 3], &[3]).unwrap_err();
    assert!(message.contains("the scales of model.layers.0.self_attn.q_proj.weight"), "{message}");
}

#[test]
fn a_decoder_saved_without_its_output_layer_embeds_and_does_not_generate() {
    let mut model = Fixture::named("Qwen 3").model.with("tie_word_embeddings", false);
    model.tensors.iter_mut().for_each(|tensor| tensor.name = tensor.name.replace("model.", ""));
    let message = folder(&model.with("architectures", json!(["Qwen3ForCausalLM"]))).unwrap_err().to_string();
    assert!(message.contains("lm_head.weight is missing"), "{message}");

    let model = model.with("architectures", json!(["Qwen3Model"]));
    for source in [folder(&model).unwrap(), converted(&model)] {
        let built = Model::build(&source).unwrap();
        assert_eq!(built.graph.main().output(ingle_models::ports::HIDDEN), Some(built.graph.output()));
        assert_eq!(built.pooling_type, Some(3));
        assert!(built.check_generates(&source).unwrap_err().to_string().contains("ingle embed"));
    }
}
