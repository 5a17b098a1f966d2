//! The models that people have: in folders, in other programs' stores and under presets, and what names mean.

use std::{fs, thread, time::Duration};

use ingle_testkit::{Format, REPO, Tiny, hub::serve_repo};
use serde_json::{Value, json};

use crate::{sandbox::Sandbox, server::Server};

const GREEDY: &str = "--temp 0 -n 8";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    Tiny::encoder(0).write_gguf(sandbox.path("encoder.gguf"), Format::F16);
    sandbox
}

/// Copies a file of the sandbox to a place whose folders may not exist yet.
fn put(sandbox: &Sandbox, file: &str, place: &str) {
    fs::create_dir_all(sandbox.path(place).parent().unwrap()).unwrap();
    fs::copy(sandbox.path(file), sandbox.path(place)).unwrap();
}

fn listed(server: &Server, field: &str) -> Vec<String> {
    let (_, list) = server.ask("GET /v1/models", &Value::Null);
    list["data"]
        .as_array()
        .unwrap()
        .iter()
        .map(|model| model.pointer(field).unwrap().as_str().unwrap().into())
        .collect()
}

fn complete(server: &Server, model: &str) -> (u16, Value) {
    server.ask("POST /v1/completions", &json!({"model": model, "prompt": "a", "max_tokens": 8}))
}

fn embed(server: &Server, model: Option<&str>) -> (u16, Value) {
    server.ask("POST /v1/embeddings", &json!({"model": model, "input": "a"}))
}

#[test]
fn several_models_are_all_served_and_another_name_means_the_one_that_suits() {
    let sandbox = sandbox();
    let server = Server::of_any_models(&sandbox, &format!("serve -m tiny.gguf -m encoder.gguf {GREEDY}"));
    assert_eq!(listed(&server, "/id"), ["tiny.gguf", "encoder.gguf"]);
    assert_eq!(complete(&server, "gpt-4").1["model"], "tiny.gguf");
    assert_eq!(embed(&server, Some("text-embedding-3-small")).1["model"], "encoder.gguf");
    assert_eq!(embed(&server, Some("TINY")).1["model"], "tiny.gguf");
}

#[test]
fn a_chat_model_gives_no_vectors_under_another_models_name() {
    let server = Server::start(&sandbox(), "serve");
    let (status, refusal) = embed(&server, Some("all-MiniLM-L6-v2"));
    assert_eq!((status, &refusal["error"]["code"]), (404, &json!("model_not_found")));
    assert_eq!(server.ask("POST /api/embed", &json!({"model": "all-minilm", "input": "a"})).0, 404);
    assert_eq!([embed(&server, Some("tiny")).0, embed(&server, None).0], [200, 200]);
}

#[test]
fn a_folder_is_served_by_its_names_and_what_is_no_model_names_itself() {
    let sandbox = sandbox();
    for place in ["one.gguf", "alone/x-Q8_0.gguf", "o/two/m-Q8_0.gguf", "o/two/m-Q4_K_M.gguf", "o/two/mmproj-F16.gguf"]
    {
        put(&sandbox, "tiny.gguf", &format!("models/{place}"));
    }
    fs::rename(sandbox.path("tiny"), sandbox.path("models/folder")).unwrap();
    sandbox.write("models/page.gguf", "<html>");
    sandbox.write("models/README.md", "Mine.");
    let server = Server::of_any_models(&sandbox, &format!("serve --models-dir models --no-mmproj {GREEDY}"));
    assert!(server.warnings.lines().count() == 1 && server.warnings.contains("page.gguf"), "{}", server.warnings);
    assert_eq!(listed(&server, "/id"), ["one", "alone", "folder", "o/two:Q4_K_M", "o/two:Q8_0"]);
    assert_eq!(complete(&server, "two").1["model"], "o/two:Q4_K_M");
    assert!(complete(&server, "page").1["error"]["message"].as_str().unwrap().contains("page.gguf is not a model"));
    for outside in ["../tiny.gguf", "tiny.gguf", "models/one.gguf", sandbox.path("tiny.gguf").to_str().unwrap()] {
        assert_eq!(complete(&server, outside).0, 404, "{outside}");
    }
    sandbox.refuses("serve --port 0 --models-dir nowhere", &["nowhere"]);
}

#[test]
fn lm_studios_models_are_listed_and_run_but_not_removed() {
    let sandbox = sandbox();
    assert!(sandbox.exits(0, "ls")[1].contains("ingle run "));
    put(&sandbox, "tiny.gguf", "user/.lmstudio/models/maker/Tiny-GGUF/tiny-Q4_K_M.gguf");
    let list = sandbox.output("ls");
    assert!(list.starts_with("maker/Tiny-GGUF:Q4_K_M ") && list.ends_with("LM Studio\n"), "{list}");
    let expected = sandbox.output(&format!("chat tiny.gguf -p Who␣are␣you? {GREEDY}"));
    for name in ["maker/Tiny-GGUF", "TINY-gguf", "https://huggingface.co/maker/Tiny-GGUF", "-m tiny.gguf"] {
        assert_eq!(sandbox.output(&format!("run {name} Who are you? {GREEDY}")), expected, "{name}");
    }
    assert!(sandbox.output("show tiny-gguf").contains("architecture         llama"));
    sandbox.refuses("rm tiny-gguf", &["Delete it there"]);
    sandbox.refuses("complete tini -p a", &["Did you mean maker/Tiny-GGUF:Q4_K_M?"]);
}

#[test]
fn a_missing_blob_names_itself_and_stops_nothing_else() {
    let sandbox = sandbox();
    let size = fs::metadata(sandbox.path("tiny.gguf")).unwrap().len();
    for (name, digit) in [("whole", "a"), ("hollow", "b"), ("escaping", "../")] {
        let digest = format!("sha256:{}", digit.repeat(64));
        let layer = json!({"mediaType": "application/vnd.ollama.image.model", "digest": digest, "size": size});
        sandbox.write("manifest", json!({"layers": [layer]}).to_string());
        put(&sandbox, "manifest", &format!("ollama/manifests/registry.ollama.ai/library/{name}/latest"));
    }
    put(&sandbox, "tiny.gguf", &format!("ollama/blobs/sha256-{}", "a".repeat(64)));
    let [list, warnings] = sandbox.exits(0, "list");
    assert!(list.starts_with("whole:latest") && list.lines().count() == 1, "{list}");
    assert!(warnings.contains("sha256-bbbb") && warnings.contains("not a SHA-256"), "{warnings}");
    sandbox.refuses("run hollow Hi", &["hollow", "missing"]);
    assert_eq!(
        sandbox.output(&format!("run whole Hi {GREEDY}")),
        sandbox.output(&format!("run tiny.gguf Hi {GREEDY}"))
    );
}

#[test]
fn a_repo_is_one_model_in_the_list_in_chat_and_in_the_server() {
    let mut sandbox = sandbox();
    sandbox.endpoint = Some(serve_repo(&sandbox.path("tiny")));
    let expected = sandbox.output(&format!("complete {REPO} -p a {GREEDY}"));
    assert_eq!(Vec::from_iter(sandbox.output("list").lines().map(|line| line.split(' ').next())), [Some(REPO)]);
    // As if only another program had fetched the repo.
    let converted = sandbox.output(&format!("pull {REPO}"));
    fs::remove_file(converted.trim()).unwrap();
    sandbox.endpoint = None;

    let server = Server::of_any_models(&sandbox, &format!("serve {GREEDY}"));
    for name in [REPO, "tiny/model:Q8_0", "Model"] {
        let (_, reply) = complete(&server, name);
        assert_eq!((&reply["model"], &reply["choices"][0]["text"]), (&json!(REPO), &json!(expected)));
    }
    assert_eq!(listed(&server, "/id"), [REPO]);
    assert_eq!(server.ask("GET /api/ps", &Value::Null).1["models"][0]["details"]["quantization_level"], "Q8_0");
}

#[test]
fn remove_asks_before_deleting_what_another_program_downloaded() {
    let mut sandbox = sandbox();
    sandbox.endpoint = Some(serve_repo(&sandbox.path("tiny")));
    sandbox.output(&format!("pull {REPO}"));
    let theirs = format!("home/hub/models--tiny--model/snapshots/{}/onnx/model.onnx", "c".repeat(40));
    put(&sandbox, "tiny.gguf", &theirs);
    sandbox.refuses("rm model", &["onnx/model.onnx", "--yes"]);
    sandbox.output(&format!("rm {REPO}:Q8_0"));
    assert!(sandbox.path(&theirs).exists());
    sandbox.output("rm model --yes");
    assert!(!sandbox.path(&theirs).exists());
}

#[test]
fn presets_give_each_model_its_flags_and_a_bad_one_spoils_only_itself() {
    let sandbox = sandbox();
    put(&sandbox, "tiny.gguf", "models/found.gguf");
    put(&sandbox, "tiny.gguf", "models/spoiled.gguf");
    let presets = "version = 1\n[*]\nn-predict = 2\nc = 64\ntemp = 1\njinja = true\n\
        [short]\nmodel = tiny.gguf\nalias = brief, gpt-4\nload-on-startup = true\nLLAMA_ARG_CTX_SIZE = 128\n\
        [found]\nn = 5 ; tokens\n[spoiled]\nctx-size = many\n[odd]\nmodel = tiny.gguf\nbogus = 1\n[lost]\nm = lost.gguf\n";
    sandbox.write("presets.ini", format!("\u{feff}{}", presets.replace('\n', "\r\n")));
    let server = Server::of_any_models(&sandbox, "serve --models-dir models --models-preset presets.ini --temp 0");
    let warnings = Vec::from_iter(server.warnings.lines());
    let expected = [["[spoiled]", "many"], ["[odd]", "bogus"], ["[lost]", "lost.gguf"]];
    assert!(
        warnings.len() == 3
            && warnings.iter().zip(expected).all(|(line, words)| words.iter().all(|word| line.contains(word))),
        "{warnings:?}"
    );
    assert_eq!(listed(&server, "/id"), ["short", "found"]);
    assert_eq!(listed(&server, "/status/value"), ["loaded", "unloaded"]);

    for (name, context, tokens) in [("gpt-4", 128, 2), ("found", 64, 5)] {
        let defaults = &server.ask(&format!("GET /props?model={name}"), &Value::Null).1["default_generation_settings"];
        let found = [&defaults["n_ctx"], &defaults["params"]["n_predict"], &defaults["params"]["temperature"]];
        assert_eq!(found, [&json!(context), &json!(tokens), &json!(0.0)], "{name}");
    }
    for (name, words) in [("spoiled", "many"), ("odd", "bogus")] {
        assert!(complete(&server, name).1["error"]["message"].as_str().unwrap().contains(words));
    }
    sandbox.write("presets.ini", "[a]\napi-key = secret\n");
    sandbox.is_misuse("serve --port 0 --models-preset presets.ini", "would not protect");
}

#[test]
fn a_model_is_loaded_and_unloaded_when_told() {
    let sandbox = sandbox();
    put(&sandbox, "tiny.gguf", "models/one.gguf");
    let server = Server::of_any_models(&sandbox, &format!("serve --models-dir models --no-models-autoload {GREEDY}"));
    let port = server.port();
    assert_eq!(complete(&server, "one").0, 400);
    assert_eq!(server.post("/models/load", &json!({"model": "one"})), json!({"success": true}));
    assert_eq!(complete(&server, "one").0, 200);
    let running = sandbox.output(&format!("ps --port {port}"));
    assert!(running.starts_with("one ") && running.contains("CPU") && running.contains("until stopped"), "{running}");
    sandbox.refuses(&format!("stop two --port {port}"), &["two", "not found"]);
    sandbox.output(&format!("stop one --port {port}"));
    assert_eq!(sandbox.output(&format!("ps --port {port}")), "");
}

#[test]
fn an_idle_model_is_unloaded_and_the_next_request_loads_it_again() {
    let sandbox = sandbox();
    let server = Server::start(&sandbox, &format!("serve --sleep-idle-seconds 1 {GREEDY}"));
    let text = |server: &Server| complete(server, "any").1["choices"][0]["text"].as_str().unwrap().to_owned();
    let before = text(&server);
    let is_unloaded = |_| {
        thread::sleep(Duration::from_millis(100));
        listed(&server, "/status/value") == ["unloaded"]
    };
    assert!((0..600).any(is_unloaded));
    assert_eq!(text(&server), before);
}
