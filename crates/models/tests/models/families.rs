//! What single families do that no fixture shows, and files that have lost a matrix.

use ingle_cpu::Cpu;
use ingle_graph::{Op, PAGE_TOKENS, Store};
use ingle_models::{Model, Source};
use ingle_testkit::{Fixture, Format, Tensor};

use crate::logits::{TOLERANCE, converted, folder, largest_difference};

fn assert_matches(fixture: &Fixture, source: &Source) {
    let difference = largest_difference(fixture, source, &Cpu::new(Some(1)).unwrap()).unwrap();
    assert!(difference < TOLERANCE, "{} is off by {difference}", fixture.name);
}

#[test]
fn a_gpt_oss_file_that_does_not_say_has_yarn_untruncated() {
    let fixture = Fixture::named("gpt-oss, resaved, with its own limit and YaRN untruncated");
    let mut source = converted(&fixture.model);
    source.metadata.remove("gpt-oss.rope.scaling.yarn_truncate").unwrap();
    assert_matches(&fixture, &source);
}

/// Moonshot's config is DeepSeek V3's under another name, which `transformers` does not know.
#[test]
fn kimi_k2_is_deepseek_v3() {
    let fixture = Fixture::named("DeepSeek V3");
    assert_matches(&fixture, &converted(&fixture.model.with("model_type", "kimi_k2")));
}

#[test]
fn a_config_may_have_pythons_infinity_as_nemotrons_do() {
    let fixture = Fixture::named("Nemotron-H");
    let scratch = tempfile::tempdir().unwrap();
    let folder = fixture.model.write_folder(scratch.path());
    let config = fixture.model.config.to_string().replacen('{', r#"{"time_step_limit": [0.0, Infinity], "#, 1);
    std::fs::write(folder.join("config.json"), config).unwrap();
    assert_matches(&fixture, &Source::open(&folder).unwrap());
    ingle_text::folder_metadata(&folder, ingle_testkit::VOCABULARY).unwrap();
}

#[test]
fn granite4_with_attention_alone_is_converted_to_granite_as_by_llama_cpp() {
    let source = converted(&Fixture::named("Granite 4 with attention alone").model);
    assert_eq!(source.metadata.require::<&str>("general.architecture").unwrap(), "granite");
}

/// No setting says how these are used, so the mistakes are made in the weights.
#[test]
fn each_heads_rate_time_step_and_skip_in_mamba2_shows() {
    for name in ["Nemotron-H", "Granite 4-H"] {
        for part in ["A_log", "dt_bias", ".D"] {
            let mut fixture = Fixture::named(name);
            fixture.model.tensors.iter_mut().find(|tensor| tensor.name.ends_with(part)).unwrap().values.swap(0, 1);
            let difference = largest_difference(&fixture, &converted(&fixture.model), &Cpu::new(Some(1)).unwrap());
            assert!(difference.unwrap() > 4.0 * TOLERANCE, "{part} of {name}");
        }
    }
}

#[test]
fn tied_embeddings_may_be_stored_under_either_name_or_both() {
    let mut fixture = Fixture::named("SmolLM3");
    let table = fixture.model.tensor("model.embed_tokens.weight").clone();
    fixture.model.tensors.push(Tensor { name: "lm_head.weight".into(), ..table.clone() });
    for _ in 0..2 {
        let source = folder(&fixture.model).unwrap();
        assert!(source.tensors.iter().all(|tensor| tensor.weight.name != "output.weight"));
        assert_matches(&fixture, &source);
        fixture.model.tensors.retain(|tensor| tensor.name != table.name);
    }
}

#[test]
fn phi3_keeps_to_its_original_length_unless_more_is_asked_for() {
    let source = folder(&Fixture::named("Phi-4-mini beyond its original length").model).unwrap();
    let frequencies = |context| {
        let nodes = Model::build_with(&source, &[], context).unwrap().graph.nodes;
        nodes.into_iter().find_map(|node| if let Op::Rope { rope, .. } = node.op { Some(rope) } else { None }).unwrap()
    };
    assert_eq!(Model::build(&source).unwrap().context, 32);
    assert_eq!(frequencies(None), frequencies(Some(32)));
    assert_ne!(frequencies(None), frequencies(Some(33)));
}

#[test]
fn gemma4_takes_keys_as_values_only_where_its_config_says_so() {
    let model = Fixture::named("Gemma 4 with keys as values, resaved").model;
    let message = Model::build(&folder(&model.with("attention_k_eq_v", false)).unwrap()).err().unwrap().to_string();
    assert!(message.contains("blk.1.attn_v.weight is missing"), "{message}");
}

/// DeepSeek-V2's paper gives the cache as `kv_lora_rank + qk_rope_head_dim` elements for each token and layer.
#[test]
fn mla_caches_one_latent_for_each_token_and_no_values() {
    let model = Fixture::named("DeepSeek V2 Lite").model;
    let size = |key: &str| model.config[key].as_u64().unwrap() as usize;
    let elements = size("num_hidden_layers") * (size("kv_lora_rank") + size("qk_rope_head_dim"));
    let graph = Model::build(&folder(&model).unwrap()).unwrap().graph;
    assert_eq!(graph.stored_bytes(Store::Pages), PAGE_TOKENS * elements * Format::F16.row_bytes(1));
}

#[test]
fn in_every_family_a_lost_matrix_is_an_error() {
    for Fixture { name, model, .. } in Fixture::families() {
        let whole = folder(&model).unwrap();
        let used = Model::build(&whole).unwrap().graph.weights;
        for (index, tensor) in whole.tensors.iter().enumerate() {
            let tensor = &tensor.weight.name;
            let mut source = whole.clone();
            let is_needed = used.iter().any(|weight| &weight.name == tensor);
            source.tensors.remove(index);
            let is_optional = ["output.weight", "token_types.weight"].contains(&tensor.as_str());
            assert!(Model::build(&source).is_err() || !is_needed || is_optional, "{name} lacks {tensor}");
        }
    }
}
