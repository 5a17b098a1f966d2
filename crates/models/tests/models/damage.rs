//! Whatever a file of any family says, building it gives a model or an error.

use std::panic::{AssertUnwindSafe, catch_unwind};

use ingle_gguf::Value;
use ingle_models::Model;
use ingle_testkit::{Fixture, Tensor, Tiny};

use crate::logits::{converted, folder};

#[test]
fn an_unknown_architecture_is_refused_by_name_even_around_a_known_one() {
    let mut source = converted(&Tiny::dense(64));
    source.metadata.set("general.architecture", "rwkv7");
    let mut wrapped = Tiny::dense(64);
    wrapped.config = serde_json::json!({"model_type": "rwkv7", "text_config": wrapped.config});
    for error in [Model::build(&source).err(), folder(&wrapped).err()] {
        let message = error.unwrap().to_string();
        assert!(message.contains("\"rwkv7\" is not supported"), "{message}");
    }
}

#[test]
fn an_unknown_architectures_error_is_one_sentence_that_names_the_nearest() {
    let mut source = converted(&Tiny::dense(64));
    for (name, nearest) in [("gemma3n", "gemma3"), ("eurobert", "bert"), ("Llama4", "llama"), ("phi3v", "phi3")] {
        source.metadata.set("general.architecture", name);
        let message = Model::build(&source).err().unwrap().to_string();
        let expected = format!(
            ": the architecture \"{name}\" is not supported, and the nearest name that ingle runs is \"{nearest}\"."
        );
        assert!(message.ends_with(&expected), "{message}");
    }
    let message = folder(&Tiny::dense(64).with("model_type", "granitemoeshared")).unwrap_err().to_string();
    assert!(message.ends_with("ingle runs is \"granitemoe\"."), "{message}");
}

#[test]
fn a_key_that_would_change_the_result_is_refused_by_name() {
    let whole = converted(&Fixture::named("Qwen 3 MoE").model);
    for (key, value) in [
        ("attn_logit_softcapping", Value::from(50.0_f32)),
        ("attention.max_alibi_bias", 8.0_f32.into()),
        ("swiglu_clamp_exp", vec![0.0_f32, 7.0].into()),
        ("attention.causal", false.into()),
        ("expert_gating_func", 4_u32.into()),
    ] {
        let mut source = whole.clone();
        source.metadata.set(format!("qwen3moe.{key}"), value);
        let message = Model::build(&source).err().expect(key).to_string();
        assert!(message.contains(key) && message.contains("not supported"), "{message}");
    }
}

#[test]
fn no_value_of_any_key_panics() {
    let values: [Value; 7] = [
        0_u32.into(),
        1_u32.into(),
        3_u32.into(),
        4096_u32.into(),
        u64::MAX.into(),
        f32::NAN.into(),
        vec![1, -1].into(),
    ];
    for fixture in Fixture::families() {
        let whole = converted(&fixture.model);
        let mut source = whole.clone();
        for (key, right) in whole.metadata.iter().filter(|(key, _)| !key.starts_with("tokenizer.")) {
            for value in &values {
                source.metadata.set(key, value.clone());
                let outcome = catch_unwind(AssertUnwindSafe(|| Model::build(&source).is_ok()));
                assert!(outcome.is_ok(), "{} with {key} = {value:?}", fixture.name);
            }
            source.metadata.set(key, right.clone());
        }
    }
}

#[test]
fn a_tensor_of_another_shape_is_refused_whatever_its_view() {
    for name in ["Qwen 3.5", "Qwen3-Next, resaved", "DeepSeek V2 Lite", "LFM2", "Nemotron-H"] {
        let whole = Fixture::named(name).model;
        for (index, Tensor { name, shape, .. }) in
            whole.tensors.iter().enumerate().filter(|(_, t)| t.name.contains("s.0.") && !t.name.contains("s.1."))
        {
            let longer = [&[shape[0] + 6], &shape[1..]].concat();
            for other in [vec![], vec![0, 1 << 40], vec![3], vec![3, 1, 3], longer] {
                let mut model = whole.clone();
                let values = vec![0.0; other.iter().product()];
                model.tensors[index] = Tensor { name: name.clone(), shape: other.clone(), values };
                assert!(folder(&model).and_then(|source| Model::build(&source)).is_err(), "{name} as {other:?}");
            }
        }
    }
}
