//! A tiny model of every architecture, with what `transformers` computes for it.
//!
//! They are read from the files that `crates/models/tests/fixtures/generate.py` writes.

use std::{collections::HashSet, fs};

use serde_json::{Map, Value, from_value};

use crate::{Tiny, VOCABULARY};

pub(crate) const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../models/tests/fixtures");

/// One case of `crates/models/tests/fixtures/families`, where `case.py` says more of its parts.
#[derive(Clone, Debug)]
pub struct Fixture {
    /// The case's name, such as "Gemma 3, resaved".
    pub name: String,
    /// The model's `model_type`, or another name if two architectures share that.
    pub family: String,
    /// The model, which has the tiny tokenizer's vocabulary.
    pub model: Tiny,
    /// Whether the model gives hidden states or scores, and no logits.
    pub is_encoder: bool,
    /// How many of the last tokens are the second text of a pair.
    pub second: usize,
    /// Some of the results for [`Fixture::tokens`], each with its place among all of them.
    pub expected: Vec<(usize, f32)>,
    /// Settings that are slightly wrong.
    pub mistakes: Map<String, Value>,
    /// Settings that are not implemented.
    pub refused: Map<String, Value>,
}

impl Fixture {
    /// Every case, or those whose name has `$INGLE_FIXTURE` in it.
    pub fn all() -> Vec<Self> {
        let wanted = std::env::var("INGLE_FIXTURE").unwrap_or_default();
        let cases = cases().into_iter().filter(|case| case["name"].as_str().unwrap().contains(&wanted));
        let fixtures: Vec<_> = cases.map(Self::new).collect();
        assert!(!fixtures.is_empty(), "no fixture has \"{wanted}\" in its name");
        fixtures
    }

    /// The first case of each family.
    pub fn families() -> Vec<Self> {
        let mut seen = HashSet::new();
        cases().into_iter().filter(|case| seen.insert(family(case))).map(Self::new).collect()
    }

    /// The case with this name.
    pub fn named(name: &str) -> Self {
        Self::new(case_named(name))
    }

    /// The text, which is longer than any window.
    pub fn tokens() -> Vec<u32> {
        (0..70).map(|index| (index * index * 7 + index * 31 + 5) % VOCABULARY as u32).collect()
    }

    fn new(case: Value) -> Self {
        let object = |key: &str| case[key].as_object().unwrap().clone();
        Self {
            name: case["name"].as_str().unwrap().into(),
            family: family(&case),
            model: seeded(&case["config"], object("shapes"), &case["gains"]),
            is_encoder: !case["second"].is_null(),
            second: case["second"].as_u64().unwrap_or(0) as usize,
            expected: expected(&case),
            mistakes: object("mistakes"),
            refused: object("refused"),
        }
    }
}

fn family(case: &Value) -> String {
    case.get("family").unwrap_or(&case["config"]["model_type"]).as_str().unwrap().into()
}

/// A model with the weights that `weights.py` writes.
pub(crate) fn seeded(config: &Value, shapes: Map<String, Value>, gains: &Value) -> Tiny {
    let shapes = shapes.into_iter().map(|(name, shape)| (name, from_value(shape).unwrap()));
    let mut model = Tiny::new(config.clone(), shapes);
    for (part, gain) in gains.as_object().unwrap() {
        let gain = gain.as_f64().unwrap() as f32;
        let tensors = model.tensors.iter_mut().filter(|tensor| tensor.name.contains(part) && !tensor.is_bytes());
        tensors.flat_map(|tensor| &mut tensor.values).for_each(|value| *value *= gain);
    }
    model
}

/// A case's numbers, each with its place.
pub(crate) fn expected(case: &Value) -> Vec<(usize, f32)> {
    let places = (0..).step_by(case["stride"].as_u64().unwrap() as usize);
    places.zip(from_value::<Vec<f32>>(case["numbers"].clone()).unwrap()).collect()
}

pub(crate) fn case_named(name: &str) -> Value {
    cases().into_iter().find(|case| case["name"] == name).unwrap_or_else(|| panic!("no fixture {name}"))
}

fn cases() -> Vec<Value> {
    let mut files: Vec<_> =
        fs::read_dir(format!("{FIXTURES}/expected")).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "jsonl"));
    files.sort();
    let lines: String = files.iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
