//! `imatrix`, `perplexity` and `trace`, against sums worked out here from the reference interpreter's logits.

use ingle_graph::Reference;
use ingle_models::{Model, Source};
use ingle_testkit::{Format, Tiny, VOCABULARY, logits};

use crate::{Sandbox, TEXT, dat, workshop};

fn number_after(label: &str, output: &str) -> f64 {
    output.split_once(label).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

#[track_caller]
fn assert_close(found: f64, expected: f64, tolerance: f64) {
    assert!((found - expected).abs() <= tolerance * expected.abs(), "{found} is not {expected}");
}

fn reference_logits(sandbox: &Sandbox, file: &str, text: &[u8]) -> Vec<f32> {
    let graph = Model::build(&Source::open(&sandbox.path(file)).unwrap()).unwrap().graph;
    logits(&Reference, &graph, &text.iter().map(|&byte| byte.into()).collect::<Vec<_>>(), text.len())
}

/// The probabilities at each scored position of two chunks of 48, with the token that follows.
fn predictions(sandbox: &Sandbox, file: &str) -> Vec<(Vec<f64>, usize)> {
    let mut all = Vec::new();
    for chunk in TEXT.as_bytes().chunks_exact(48) {
        for (row, &next) in reference_logits(sandbox, file, chunk).chunks(VOCABULARY).zip(&chunk[1..]).skip(24) {
            let odds = row.iter().map(|&logit| f64::from(logit).exp());
            let total: f64 = odds.clone().sum();
            all.push((odds.map(|odds| odds / total).collect(), next.into()));
        }
    }
    all
}

#[test]
fn perplexity_scores_the_second_half_of_each_chunk_whatever_the_batch() {
    let sandbox = workshop(&Tiny::dense(64));
    let losses: Vec<_> = predictions(&sandbox, "tiny.gguf").iter().map(|(odds, next)| -odds[*next].ln()).collect();
    let mean = losses.iter().sum::<f64>() / 46.0;
    let variance = losses.iter().map(|loss| (loss - mean).powi(2)).sum::<f64>() / 45.0;
    let output = sandbox.output("perplexity -m tiny.gguf -f text -c 48");
    assert_close(number_after("Final estimate: PPL =", &output), mean.exp(), 1e-3);
    assert_close(number_after("+/-", &output), mean.exp() * (variance / 46.0).sqrt(), 1e-3);
    assert_eq!(sandbox.output("perplexity tiny.gguf -f text -c 48 -b 7 -t 3 --chunks 9"), output);
}

#[test]
fn divergence_is_the_same_from_a_base_model_and_from_its_saved_logits() {
    let mut model = Tiny::dense(64);
    let sandbox = workshop(&model);
    model.tensor("model.layers.0.mlp.down_proj.weight").values.iter_mut().for_each(|value| *value /= 2.0);
    model.write_gguf(sandbox.path("other.gguf"), Format::F16);
    let top = |odds: &[f64]| (0..odds.len()).max_by(|&a, &b| odds[a].total_cmp(&odds[b]));
    let mut divergence = 0.0;
    let mut same = 0.0;
    for ((base, _), (other, _)) in predictions(&sandbox, "tiny.gguf").iter().zip(&predictions(&sandbox, "other.gguf")) {
        divergence += base.iter().zip(other).map(|(base, other)| base * (base / other).ln()).sum::<f64>() / 46.0;
        same += f64::from(top(base) == top(other)) * 100.0 / 46.0;
    }
    let base = sandbox.output("perplexity tiny.gguf -f text -c 48 --kl-divergence-base saved");
    for flags in ["-f text -c 48 --base tiny.gguf", "--kl-divergence-base saved --kl-divergence -b 5"] {
        let output = sandbox.output(&format!("perplexity other.gguf {flags}"));
        assert_close(number_after("Mean    KLD:", &output), divergence, 0.01);
        assert_close(number_after("Same top p:", &output), same, 1e-4);
        assert_close(number_after("Mean PPL(base):", &output), number_after("PPL =", &base), 1e-4);
    }
    assert_eq!(
        number_after("Maximum KLD:", &sandbox.output("perplexity tiny.gguf -f text -c 48 --base tiny.gguf")),
        0.0
    );

    let compare = "perplexity other.gguf --kl-divergence --kl-divergence-base";
    let saved = sandbox.read("saved");
    sandbox.refuses(&format!("{compare} text"), &["text", "not a file of saved logits"]);
    sandbox.refuses(&format!("{compare} saved -c 64"), &["48", "64"]);
    for len in [8, 19, saved.len() - 1] {
        sandbox.write("cut", &saved[..len]);
        sandbox.refuses(&format!("{compare} cut"), &["cut", "truncated"]);
    }
}

#[test]
fn importance_is_the_sum_of_squared_inputs_and_covers_every_token_of_every_layer() {
    let mut model = Tiny::experts(64);
    let sandbox = workshop(&model);
    sandbox.output("imatrix tiny.gguf -f text -c 48 -b 20 -o seen.gguf --process-output");
    let gain = model.tensor("model.layers.0.input_layernorm.weight").values.clone();
    let mut expected = [0.0; 64];
    for &token in &TEXT.as_bytes()[..96] {
        let row = &model.tensor("model.embed_tokens.weight").values[usize::from(token) * 64..][..64];
        let mean_square = row.iter().map(|value| value * value).sum::<f32>() / 64.0 + 1e-5;
        (0..64).for_each(|column| expected[column] += (row[column] * gain[column]).powi(2) / mean_square);
    }
    let values = |name: &str| sandbox.values("seen.gguf", name);
    for (found, expected) in values("blk.0.attn_k.weight.in_sum2").into_iter().zip(expected) {
        assert_close(found.into(), expected.into(), 1e-4);
    }
    assert_eq!([values("blk.1.attn_output.weight.counts"), values("output.weight.counts")], [[96.0]; 2]);
    assert_eq!(values("blk.1.ffn_down_exps.weight.counts").iter().sum::<f32>(), 2.0 * 96.0);
    // Each token's input goes to the router once, and to two of the experts.
    let total = |name: &str| f64::from(values(name).iter().sum::<f32>());
    assert_close(total("blk.1.ffn_up_exps.weight.in_sum2"), 2.0 * total("blk.1.ffn_gate_inp.weight.in_sum2"), 1e-4);
}

#[test]
fn a_control_tokens_name_is_text_unless_it_is_parsed() {
    let sandbox = workshop(&Tiny::dense(64));
    sandbox.write("turns", "ab<|im_end|>");
    let command = "imatrix tiny.gguf -f turns -c 99";
    sandbox.refuses(command, &["12 tokens"]);
    sandbox.refuses(&format!("{command} --parse-special"), &[" 3 tokens"]);
}

#[test]
fn merging_equals_collecting_from_both_texts() {
    let sandbox = workshop(&Tiny::experts(64));
    let name = "blk.1.ffn_down_exps.weight";
    sandbox.write("rest", &TEXT[48..]);
    sandbox.output("imatrix tiny.gguf -c 48 -f text -o both.gguf");
    sandbox.output("imatrix tiny.gguf -c 48 -f text -o first.gguf --chunks 1");
    sandbox.output("imatrix tiny.gguf -c 48 -f rest -o second.gguf");
    sandbox.output("imatrix tiny.gguf -c 48 -f rest -o resumed.gguf --in-file first.gguf");
    sandbox.output("imatrix --in-file first.gguf --in-file second.gguf");
    for file in ["imatrix.gguf", "resumed.gguf"] {
        for name in [format!("{name}.in_sum2"), format!("{name}.counts")] {
            let pairs = sandbox.values(file, &name).into_iter().zip(sandbox.values("both.gguf", &name));
            pairs.for_each(|(found, expected)| assert_close(found.into(), expected.into(), 1e-6));
        }
    }
    sandbox.write("old.dat", dat(name, &[0.5; 4 * 128]));
    sandbox.output("imatrix --in-file old.dat -o new.gguf");
    let [sums, counts] = ["in_sum2", "counts"].map(|part| sandbox.values("new.gguf", &format!("{name}.{part}")));
    assert_eq!(sums, [0.5 * counts[0]; 4 * 128]);
    sandbox.write("other.dat", dat(name, &[0.5; 100]));
    sandbox.refuses("imatrix --in-file both.gguf --in-file other.dat", &["other.dat", "another model"]);
}

#[test]
fn the_importance_and_the_logits_that_the_first_release_saved_still_open() {
    let sandbox = workshop(&Tiny::dense(64));
    sandbox.write("old.gguf", include_bytes!("../fixtures/imatrix.gguf"));
    sandbox.output("imatrix tiny.gguf -c 48 -f text -o new.gguf");
    sandbox.output("imatrix tiny.gguf --in-file old.gguf -o read.gguf");
    for name in ["blk.1.ffn_down.weight.in_sum2", "blk.1.ffn_down.weight.counts"] {
        let pairs = sandbox.values("read.gguf", name).into_iter().zip(sandbox.values("new.gguf", name));
        pairs.for_each(|(found, expected)| assert_close(found.into(), expected.into(), 1e-3));
    }

    sandbox.write("old.logits", include_bytes!("../fixtures/saved.logits"));
    let report = sandbox.output("perplexity tiny.gguf --kl-divergence-base old.logits --kl-divergence");
    assert!(number_after("Mean    KLD:", &report).abs() < 1e-4, "{report}");
}

#[test]
fn a_short_text_and_a_damaged_model_are_refused() {
    let mut model = Tiny::experts(64);
    model.tensor("model.layers.0.self_attn.o_proj.weight").values[0] = f32::NAN;
    let sandbox = workshop(&model);
    for command in ["imatrix", "perplexity"] {
        sandbox.refuses(&format!("{command} tiny -f text"), &[&format!("{} tokens", TEXT.len() - 1), "512"]);
        sandbox.refuses(&format!("{command} tiny -f text -c 48"), &["tiny", "NaN"]);
        sandbox.exits(2, &format!("{command} tiny"));
    }
    sandbox.is_misuse("imatrix -f text", "no model");
}

#[test]
fn a_trace_shows_the_nodes_that_match() {
    let sandbox = workshop(&Tiny::dense(64));
    let output = sandbox.output("trace tiny.gguf -p Hello --filter attn_k|^embed");
    let heads: Vec<_> = output.lines().filter_map(|line| Some(line.split_once(" sum")?.0)).collect();
    assert_eq!(heads, ["embed [5, 64]", "blk.0.attn_k [5, 32]", "blk.1.attn_k [5, 32]"]);

    let output = sandbox.output("trace tiny.gguf -p Hello --all");
    let found: Vec<f32> = output.lines().last().unwrap().split_whitespace().map(|word| word.parse().unwrap()).collect();
    let expected = &reference_logits(&sandbox, "tiny.gguf", b"Hello")[4 * VOCABULARY..];
    assert!(found.len() == VOCABULARY && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 0.01));
}
