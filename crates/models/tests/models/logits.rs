//! Every architecture's logits against those that `fixtures/generate.py` got from `transformers`.

use std::path::Path;

use ingle_cpu::Cpu;
use ingle_graph::{Backend, Reference};
use ingle_models::{Model, Source};
use ingle_testkit::{Format, Tiny, logits};
use serde_json::{Value, from_value};

/// The logits are of size 1 to 10. What is left is the rounding of cached keys and values to F16.
const TOLERANCE: f32 = 0.005;

struct Case {
    name: String,
    model: Tiny,
    tokens: Vec<u32>,
    /// Some of the logits, each with its place among all of them.
    expected: Vec<(usize, f32)>,
}

fn cases() -> Vec<Case> {
    let fixture: Value = serde_json::from_str(include_str!("../fixtures/logits.json")).unwrap();
    let sizes = |list: &Value| from_value::<Vec<usize>>(list.clone()).unwrap();
    let case = |case: &Value| {
        let [vocabulary, stride] =
            [&case["config"]["vocab_size"], &fixture["stride"]].map(|n| n.as_u64().unwrap() as usize);
        let row = |position: usize| (position * vocabulary..(position + 1) * vocabulary).step_by(stride);
        let places = sizes(&fixture["positions"]).into_iter().flat_map(row);
        let shapes = case["shapes"].as_object().unwrap().iter().map(|(name, shape)| (name.clone(), sizes(shape)));
        Case {
            name: case["name"].as_str().unwrap().into(),
            model: Tiny::new(case["config"].clone(), shapes),
            tokens: from_value(fixture["tokens"].clone()).unwrap(),
            expected: places.zip(from_value::<Vec<f32>>(case["logits"].clone()).unwrap()).collect(),
        }
    };
    fixture["cases"].as_array().unwrap().iter().map(case).collect()
}

impl Case {
    fn largest_difference(&self, path: &Path, backend: &dyn Backend) -> f32 {
        let model = Source::open(path).and_then(|source| Model::build(&source));
        let graph = model.unwrap_or_else(|error| panic!("{}: {error}", self.name)).graph.fused();
        let found = logits(backend, &graph, &self.tokens, 23);
        self.expected.iter().map(|&(place, logit)| (found[place] - logit).abs()).max_by(f32::total_cmp).unwrap()
    }
}

#[test]
fn folders_shards_and_gguf_files_match_transformers() {
    let cpu = Cpu::new(Some(1)).unwrap();
    for case in cases() {
        let scratch = tempfile::tempdir().unwrap();
        let paths = [
            case.model.write_folder(scratch.path().join("whole")),
            Tiny { shards: 3, ..case.model.clone() }.write_folder(scratch.path().join("sharded")),
            case.model.write_gguf(scratch.path().join("converted.gguf"), Format::F16),
        ];
        for path in paths {
            for (name, backend) in [("reference", &Reference as &dyn Backend), ("cpu", &cpu)] {
                let difference = case.largest_difference(&path, backend);
                let report = format!("{}, {} on {name}: off by {difference}", case.name, path.display());
                println!("{report}");
                assert!(difference < TOLERANCE, "{report}");
            }
        }
    }
}

/// Shows that the fixtures can tell a wrong detail from a right one.
#[test]
fn a_slightly_wrong_setting_is_far_outside_the_tolerance() {
    let mistakes = [
        ("grouped queries", "/rope_theta", 600.0),
        ("grouped queries", "/rms_norm_eps", 1e-5),
        ("linear RoPE", "/rope_scaling/factor", 3.5),
        ("YaRN", "/rope_scaling/original_max_position_embeddings", 256.0),
        ("YaRN with its own ramp", "/rope_scaling/beta_fast", 32.0),
        ("Llama 3 RoPE", "/rope_scaling/high_freq_factor", 5.0),
        ("Mistral with a short window", "/sliding_window", 12.0),
        ("Mixtral", "/num_experts_per_tok", 3.0),
        ("Granite MoE", "/attention_multiplier", 0.25),
    ];
    for (name, setting, value) in mistakes {
        let (mut case, scratch) =
            (cases().into_iter().find(|case| case.name == name).unwrap(), tempfile::tempdir().unwrap());
        *case.model.config.pointer_mut(setting).unwrap() = value.into();
        let difference = case.largest_difference(&case.model.write_folder(scratch.path()), &Reference);
        assert!(difference > 4.0 * TOLERANCE, "{name} with {setting} = {value} is off by only {difference}");
    }
}
