//! The shape of `ingle bench`'s results.

use ingle_testkit::Tiny;
use serde_json::{Value, from_value};

use crate::sandbox::Sandbox;

#[test]
fn json_has_a_row_for_each_test_with_its_samples_and_their_mean() {
    let output =
        Sandbox::with(&Tiny::experts(64)).output("bench tiny.gguf -p 20,0 -n 3 -d 0,17 -npl 2 -t 1 -r 3 -o json");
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
    let table = Sandbox::with(&Tiny::dense(64)).output("bench tiny -p 8 -n 2 -r 1");
    let labels: Vec<_> = table.lines().skip(2).map(|line| line.split('|').nth(3).unwrap().trim()).collect();
    assert_eq!(labels, ["pp8", "tg2"]);
}
