//! The shape of `ingle bench`'s results.

use ingle_testkit::Tiny;
use serde_json::{Value, from_value};

use crate::sandbox::Sandbox;

#[test]
fn json_has_a_row_for_each_test_with_its_samples_and_their_mean() {
    let output = Sandbox::with(&Tiny::experts(64))
        .output("bench tiny.gguf -p 20,0 -n 3 -d 0,17 -npl 2 -t 1 -r 3 -o json --no-ceilings");
    let rows: Vec<Value> = serde_json::from_str(&output).unwrap();
    let sizes = |row: &Value| ["n_prompt", "n_gen", "n_depth", "n_parallel"].map(|key| row[key].as_u64().unwrap());
    assert_eq!(
        rows.iter().map(sizes).collect::<Vec<_>>(),
        [[20, 0, 0, 2], [0, 3, 0, 2], [20, 0, 17, 2], [0, 3, 17, 2]]
    );
    for row in rows {
        let samples: [f64; 3] = from_value(row["samples_ts"].clone()).unwrap();
        assert!((samples.iter().sum::<f64>() / 3.0 / row["avg_ts"].as_f64().unwrap() - 1.0).abs() < 1e-9, "{row}");
    }
}

#[test]
fn the_table_labels_its_tests() {
    let table = Sandbox::with(&Tiny::dense(64)).output("bench tiny -p 8 -n 2 -pg 4,3 -fa 1 -r 1 --no-ceilings");
    let labels: Vec<_> = table.lines().skip(2).map(|line| line.split('|').nth(3).unwrap().trim()).collect();
    assert_eq!(labels, ["pp8", "tg2", "pp4+tg3"]);
}

#[test]
fn every_combination_of_lists_and_ranges_is_measured_and_what_varies_gets_a_column() {
    let table = Sandbox::with(&Tiny::dense(64)).output("bench tiny -p 2-4*2 -n 0 -t 1 -ub 1,2 -b 8 -r 1 --no-ceilings");
    let cells = |line: &str| Vec::from_iter(line.split('|').skip(3).take(2).map(str::trim)).join(" ");
    let lines = Vec::from_iter(table.lines().map(cells));
    assert_eq!([&lines[..1], &lines[2..]].concat(), ["n_ubatch test", "1 pp2", "1 pp4", "2 pp2", "2 pp4"]);
}

#[test]
fn csv_has_the_plain_fields_of_the_json_rows() {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    std::fs::rename(sandbox.path("tiny.gguf"), sandbox.path("a,b.gguf")).unwrap();
    let csv = sandbox.output("bench a,b.gguf -p 8 -n 2 -t 1 -r 1 -o csv --no-ceilings");
    let [names, prefill, decode] = Vec::from_iter(csv.lines())[..] else { panic!("{csv}") };
    assert!(names.starts_with("model_filename,backends,") && names.contains(",n_parallel,avg_ts,stddev_ts,"), "{csv}");
    assert!(prefill.starts_with("\"a,b.gguf\",\"CPU\",") && prefill.contains(",1,8,0,0,1,"), "{csv}");
    assert!(decode.contains(",1,0,2,0,1,"), "{csv}");
}

#[test]
fn the_ceiling_of_one_step_follows_from_the_work_in_its_profile() {
    let output = Sandbox::with(&Tiny::experts(64)).output("bench tiny.gguf -p 40 -n 1 -d 9 -r 1 --profile -o jsonl");
    let number = |row: &Value, key: &str| row[key].as_f64().unwrap();
    let rows: Vec<Value> = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(rows.len(), 2);
    for (row, tokens) in rows.iter().zip([40.0, 1.0]) {
        let ops = row["profile"].as_array().unwrap();
        let total = |key| ops.iter().map(|op| number(op, key)).sum::<f64>();
        // F16 weights take only float operations.
        let reading = total("bytes") / number(row, "ceiling_bytes_per_second");
        let least = reading.max(total("operations") / number(row, "ceiling_float_ops_per_second"));
        assert_eq!(row["ceiling_bound"], if least == reading { "memory" } else { "arithmetic" });
        let fraction = number(row, "avg_ts") * least / tokens;
        assert!((number(row, "ceiling_share") / fraction - 1.0).abs() < 1e-9 && (total("share") - 1.0).abs() < 1e-9);
        for name in ["attention", "ffn_down_exps (F16)", "output (F16)"] {
            assert_eq!(ops.iter().filter(|op| op["op"] == name).count(), 1, "{name}: {row}");
        }
    }
}

#[test]
fn a_saved_shape_has_the_formats_that_quantize_gives_and_runs() {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    let table = sandbox.output("bench --shape SmolLM2-135M --save a.gguf -p 0 -n 1 -r 1 --profile --no-ceilings");
    // Rows of 576 fall back to Q5_0 and Q8_0, and rows of 1,536 do not.
    for op in ["ffn_gate + ffn_up (Q5_0)", "ffn_down (Q4_K)", "ffn_down (Q6_K)", "output (Q8_0)"] {
        assert!(table.contains(op), "{op}\n{table}");
    }
    assert!(!sandbox.output("complete a.gguf -p Hi -n 4 --seed 1").trim().is_empty());
}

#[test]
fn misuse_is_explained() {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    for (arguments, expected) in [
        ("--shape llama-9", "\"llama-9\" is not a known shape. The shapes are smollm2-135m, "),
        ("--shape llama-3-8b --type Q9", "\"Q9\" is not a known type"),
        ("tiny --shape llama-3-8b", "cannot be used with"),
        ("tiny --save tiny.gguf", "go with --shape"),
        ("tiny -ub 1-99 -b 1-99", "more than 1024 tests"),
        ("tiny -p 1-99999", "more than 1024 tests"),
        ("tiny -pg 512", "as in 512,128"),
        ("tiny -p 0 -n 0", "nothing to measure"),
        ("tiny --profile -o csv", "does not fit in CSV"),
    ] {
        sandbox.is_misuse(&format!("bench {arguments}"), expected);
    }
}
