//! Settings and tensors that would give wrong text are refused by name, and never replaced by a default.

use ingle_models::{Error, Model, Source};
use ingle_testkit::{Tensor, Tiny};
use serde_json::{Value, json};

fn open(model: &Tiny) -> Result<Source, Error> {
    let source = Source::open(&model.write_folder(tempfile::tempdir().unwrap().path()))?;
    Model::build(&source).map(|_| source)
}

fn configured(mut model: Tiny, changes: Value) -> Tiny {
    model.config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    model
}

#[test]
fn an_invalid_or_unsupported_setting_is_named() {
    for (changes, expected) in [
        (json!({"rope_scaling": "yarn"}), "rope_scaling is \"yarn\", but must be an object"),
        (json!({"rope_scaling": {"rope_type": 3}}), "rope_type is 3, but must be a string"),
        (json!({"rope_scaling": {"type": "linear", "factor": 0}}), "factor is 0, but must be a positive number"),
        (json!({"rope_scaling": {"type": "dynamic", "factor": 2}}), "\"dynamic\" is not supported"),
        (json!({"rope_theta": 0}), "rope_theta is 0"),
        (json!({"rms_norm_eps": -1}), "rms_norm_eps is -1"),
        (json!({"model_type": "granite", "logits_scaling": 0}), "logits_scaling is 0"),
        (json!({"tie_word_embeddings": "true"}), "tie_word_embeddings is \"true\", but must be true or false"),
        (json!({"hidden_act": "gelu"}), "hidden_act = \"gelu\" is not supported"),
        (json!({"quantization_config": {"quant_method": "awq"}}), "awq quantization is not supported"),
        (json!({"num_key_value_heads": 3}), "a divisor of the 4 heads"),
        (json!({"num_hidden_layers": 1}), "the tensor blk.1."),
    ] {
        let message = open(&configured(Tiny::dense(64), changes)).expect_err(expected).to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_negative_epsilon_is_refused_in_gguf_metadata_too() {
    let mut source = open(&Tiny::dense(64)).unwrap();
    source.metadata.set("llama.attention.layer_norm_rms_epsilon", -1.0_f32);
    let message = Model::build(&source).err().unwrap().to_string();
    assert!(message.contains("layer_norm_rms_epsilon is -1"), "{message}");
}

#[test]
fn only_a_null_turns_mistrals_window_off() {
    let cases = [json!({"model_type": "mistral"}), json!({"model_type": "mistral", "sliding_window": null})];
    let windows = cases.map(|changes| {
        let source = open(&configured(Tiny::dense(64), changes)).unwrap();
        source.metadata.optional::<u32>("llama.attention.sliding_window").unwrap()
    });
    assert_eq!(windows, [Some(4096), None]);
}

#[test]
fn stored_rope_frequencies_are_ignored_but_other_extra_tensors_are_not() {
    let mut model = Tiny::dense(64);
    model.tensors.push(Tensor::seeded("model.layers.0.self_attn.rotary_emb.inv_freq", &[8]));
    assert_eq!(open(&model).unwrap().tensors.len(), model.tensors.len() - 1);

    model.tensors.push(Tensor::seeded("model.layers.0.self_attn.q_norm.weight", &[16]));
    let message = open(&model).unwrap_err().to_string();
    assert!(message.contains("q_norm.weight is not supported"), "{message}");
}

#[test]
fn any_tensor_is_refused_when_it_is_lost_or_has_another_shape() {
    let whole = Tiny::experts(8);
    for (index, Tensor { name, shape, .. }) in
        whole.tensors.iter().enumerate().filter(|(_, t)| !t.name.contains("s.1."))
    {
        let mut model = whole.clone();
        model.tensors.remove(index);
        assert!(open(&model).is_err(), "{name} is missing");
        for other in [
            vec![],
            vec![0],
            vec![0, 1 << 40],
            vec![3, 3],
            [&[2], &shape[..]].concat(),
            [&[2, 1, 1, 1], &shape[..]].concat(),
        ] {
            let values = vec![0.0; other.iter().product()];
            model.tensors.insert(index, Tensor { name: name.clone(), shape: other.clone(), values });
            assert!(open(&model).is_err(), "{name} has the shape {other:?}");
            model.tensors.remove(index);
        }
    }
}

#[test]
fn a_folders_recommended_sampling_becomes_gguf_keys() {
    let directory = tempfile::tempdir().unwrap();
    let folder = Tiny::dense(64).write_folder(directory.path());
    let recommending = |json: &str| {
        std::fs::write(folder.join("generation_config.json"), json).unwrap();
        let keys = ["temp", "top_k", "top_p", "penalty_repeat"].map(|key| format!("general.sampling.{key}"));
        Source::open(&folder).map(|source| keys.map(|key| source.metadata.optional::<f32>(&key).unwrap()))
    };
    let windows = "\u{feff}{\r\n\"temperature\": 0.6, \"top_k\": 20, \"top_p\": null, \"repetition_penalty\": 1.1}\r\n";
    assert_eq!(recommending(windows).unwrap(), [Some(0.6), Some(20.0), None, Some(1.1)]);
    assert_eq!(recommending(r#"{"do_sample": false, "temperature": 0.6}"#).unwrap(), [Some(0.0), None, None, None]);
    let message = recommending(r#"{"top_p": "high"}"#).unwrap_err().to_string();
    assert!(message.contains("generation_config.json") && message.contains("top_p is \"high\""), "{message}");
}
