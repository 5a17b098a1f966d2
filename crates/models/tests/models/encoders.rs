//! Encoders' heads and older names, and the settings that sentence-transformers keeps beside them.

use std::fs;

use ingle_graph::Store;
use ingle_models::{Error, Model, Source, ports};
use ingle_testkit::{Fixture, Tiny};
use serde_json::{Value, json};

/// An encoder with these files beside it, and with `modules` after its transformer.
fn beside(modules: &[&str], files: &[(&str, Value)]) -> Result<Model, Error> {
    let scratch = tempfile::tempdir().unwrap();
    let folder = Tiny::encoder(0).write_folder(scratch.path());
    let module = |name: &&str| json!({"type": format!("sentence_transformers.models.{name}"), "path": name});
    let list = Value::from_iter(["Transformer"].iter().chain(modules).map(module));
    modules.iter().for_each(|name| fs::create_dir(folder.join(name)).unwrap());
    for (name, contents) in files.iter().chain(&[("modules.json", list)]) {
        fs::write(folder.join(name), format!("\u{feff}{contents:#}").replace('\n', "\r\n")).unwrap();
    }
    Model::build(&Source::open(&folder)?)
}

#[test]
fn pooling_is_read_in_its_old_and_new_spelling() {
    for (settings, code) in [
        (json!({"pooling_mode_cls_token": false, "pooling_mode_mean_tokens": true}), 1),
        (json!({"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false}), 2),
        (json!({"pooling_mode": "lasttoken"}), 3),
        (json!({"pooling_mode": ["cls"]}), 2),
    ] {
        let model = beside(&["Pooling", "Normalize"], &[("Pooling/config.json", settings)]).unwrap();
        assert_eq!(model.pooling_type, Some(code));
    }
}

#[test]
fn only_an_encoder_with_a_classifier_ranks_by_default() {
    const RANK: u32 = 4;
    for fixture in Fixture::all().into_iter().filter(|fixture| fixture.is_encoder) {
        let model = Model::build(&crate::logits::folder(&fixture.model).unwrap()).unwrap();
        assert_eq!(model.pooling_type == Some(RANK), model.has_classifier, "{}", fixture.name);
    }
}

#[test]
fn the_tuned_length_is_the_context_as_far_as_the_positions_go() {
    for (file, settings, context) in [
        ("sentence_bert_config.json", json!({"max_seq_length": 40}), 40),
        ("sentence_bert_config.json", json!({"max_seq_length": 512}), 96),
        ("tokenizer_config.json", json!({"model_max_length": 50}), 50),
        ("tokenizer_config.json", json!({"model_max_length": 1e30}), 96),
    ] {
        assert_eq!(beside(&[], &[(file, settings)]).unwrap().context, context);
    }
}

#[test]
fn what_would_give_other_vectors_is_refused_by_name() {
    for (last, settings, expected) in [
        ("LayerNorm", json!({}), "the module \"sentence_transformers.models.LayerNorm\" is not supported"),
        ("Normalize", json!({"pooling_mode_max_tokens": true}), "pooling by pooling_mode_max_tokens is not supported"),
        ("Normalize", json!({"pooling_mode": ["cls", "mean"]}), "pooling by cls with mean is not supported"),
    ] {
        let message = beside(&["Pooling", last], &[("Pooling/config.json", settings)]).err().unwrap().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_dense_module_that_is_not_implemented_is_refused_by_name() {
    for (modules, settings, expected) in [
        (&["Dense", "Pooling"][..], json!({}), "Dense\" anywhere but after an encoder's pooling"),
        (&["Pooling", "Normalize", "Dense"], json!({}), "Dense\" anywhere but after an encoder's pooling"),
        (&["Pooling", "Dense"], json!({"use_residual": true}), "use_residual"),
        (&["Pooling", "Dense"], json!({"module_input_name": "token_embeddings"}), "module_input_name"),
        (&["Pooling", "Dense"], json!({"activation_function": "torch.nn.modules.activation.ReLU"}), "ReLU"),
        (&["Pooling", "Dense"], json!({"in_features": 64, "out_features": 8}), "model.safetensors"),
    ] {
        let files = [("Pooling/config.json", json!({})), ("Dense/config.json", settings)];
        let message = beside(modules, &files).err().unwrap().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn an_encoders_layers_share_one_cache_of_scratch_pages() {
    let graph = beside(&[], &[]).unwrap().graph;
    assert_eq!(Vec::from_iter(graph.caches.iter().map(|cache| cache.store)), [Store::Scratch]);
}

#[test]
fn a_models_outputs_are_named_for_what_they_are() {
    for (tiny, expected) in [
        (Tiny::encoder(0), &[ports::HIDDEN][..]),
        (Tiny::encoder(3), &[ports::SCORES, ports::HIDDEN]),
        (Tiny::dense(64), &[ports::LOGITS, ports::HIDDEN]),
    ] {
        let graph = Model::build(&crate::logits::folder(&tiny).unwrap()).unwrap().graph;
        let outputs = &graph.entry_point(ports::TEXT).unwrap().outputs;
        assert_eq!(Vec::from_iter(outputs.iter().map(|port| &port.name)), expected);
    }
}

#[test]
fn a_classifier_without_its_pooler_is_refused() {
    let scratch = tempfile::tempdir().unwrap();
    let mut source = Source::open(&Tiny::encoder(1).write_folder(scratch.path())).unwrap();
    source.tensors.retain(|tensor| !["cls.weight", "cls.bias"].contains(&tensor.weight.name.as_str()));
    let message = Model::build(&source).err().unwrap().to_string();
    assert!(message.contains("lacks the pooler"), "{message}");
}

#[test]
fn norms_may_have_their_older_names() {
    let mut tiny = Tiny::encoder(0);
    let scratch = tempfile::tempdir().unwrap();
    tiny.tensor("embeddings.LayerNorm.weight").name = "bert.embeddings.LayerNorm.gamma".into();
    tiny.tensor("embeddings.LayerNorm.bias").name = "bert.embeddings.LayerNorm.beta".into();
    let source = Source::open(&tiny.write_folder(scratch.path())).unwrap();
    let gain = source.tensors.iter().find(|tensor| tensor.weight.name == "token_embd_norm.weight").unwrap();
    assert_eq!(gain.weight.decode_row(0, 0), tiny.tensor("bert.embeddings.LayerNorm.gamma").values);
}
