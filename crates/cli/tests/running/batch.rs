//! `ingle batch`.

use std::{fs, thread, time::Duration};

use ingle_testkit::Tiny;
use serde_json::{Value, json};

use crate::{sandbox::Sandbox, server::Server};

const BATCH: &str = "batch tiny in.jsonl -t 1";
const RESULTS: &str = "in.results.jsonl";

fn body(index: usize) -> Value {
    json!({"messages": [{"role": "user", "content": index.to_string()}], "seed": index, "max_tokens": 12})
}

fn requests(count: usize) -> String {
    let line = |index: usize| json!({"custom_id": index, "method": "POST", "url": "/v1/chat/completions", "body": body(index)});
    (0..count).map(|index| format!("{}\n", line(index))).collect()
}

fn results(sandbox: &Sandbox) -> Vec<Value> {
    fs::read_to_string(sandbox.path(RESULTS)).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn each_line_gets_what_the_server_gives_and_a_bad_one_its_own_error() {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    let others = [
        &*body(1).to_string(),
        "",
        "{\"messages\": [",
        r#"{"custom_id": "hot", "body": {"prompt": "a", "temperature": "hot"}}"#,
        r#"{"url": "/api/pull", "body": {"model": "a/b"}}"#,
        r#"{"url": "/v1/embeddings", "body": {"input": "a"}}"#,
    ];
    sandbox.write("in.jsonl", format!("\u{feff}{}{}", requests(2), others.join("\r\n")));
    sandbox.refuses(BATCH, &["3 of the 7", RESULTS]);

    let results = results(&sandbox);
    let ids = Value::from_iter(results.iter().map(|result| result["custom_id"].clone()));
    assert_eq!(ids, json!([0, 1, "line-3", "line-5", "hot", "line-7", "line-8"]));
    let server = Server::start(&sandbox, "serve");
    for (result, index) in results.iter().zip([0, 1, 1]) {
        assert_eq!(result["response"]["body"]["choices"], server.post("/v1/chat/completions", &body(index))["choices"]);
    }
    for (result, words) in results[3..6].iter().zip(["Line 5 is not a request", "temperature", "url"]) {
        assert!(result["error"]["message"].as_str().unwrap().contains(words), "{result}");
    }
    assert_eq!(results[6]["response"]["body"]["data"][0]["embedding"].as_array().unwrap().len(), 64);
}

#[test]
fn a_killed_batch_goes_on_without_redoing_or_losing_a_line() {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    sandbox.write("in.jsonl", requests(300));
    let mut process = sandbox.command(&format!("{BATCH} -np 2")).spawn().unwrap();
    let written = || fs::read_to_string(sandbox.path(RESULTS)).unwrap_or_default();
    while written().lines().count() < 5 && process.try_wait().unwrap().is_none() {
        thread::sleep(Duration::from_millis(1));
    }
    process.kill().unwrap();
    process.wait().unwrap();
    // Whenever the signal came, four results and a half are left.
    let before = written();
    let kept = Vec::from_iter(before.lines().take(5));
    sandbox.write(RESULTS, format!("{}\n{}", kept[..4].join("\n"), &kept[4][..40]));

    assert!(sandbox.exits(0, BATCH)[1].contains("4 of the 300"));
    let after = written();
    // A reply's id is random, so a line that was made again would differ.
    assert!(kept[..4].iter().all(|line| after.contains(line)));
    let ids = results(&sandbox).into_iter().map(|result| result["custom_id"].clone());
    assert!(ids.eq((0..300).map(Value::from)));
    sandbox.exits(0, BATCH);
    assert_eq!(written(), after);
}

#[test]
fn a_file_that_holds_anything_else_is_left_as_it_is() {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    sandbox.write("in.jsonl", requests(2));
    sandbox.write("notes.txt", "Mine");
    sandbox.exits(0, BATCH);
    for (line, file) in [
        ("tiny in.jsonl -o in.jsonl", "in.jsonl"),
        ("tiny in.jsonl -o notes.txt", "notes.txt"),
        ("tiny.gguf in.jsonl", RESULTS),
    ] {
        let before = fs::read(sandbox.path(file)).unwrap();
        sandbox.refuses(&format!("batch {line}"), &[file, "another file"]);
        assert_eq!(fs::read(sandbox.path(file)).unwrap(), before);
    }
}
