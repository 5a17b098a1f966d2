//! Hub names, `pull`, `list` and `remove`, against a local stand-in for the hub.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    path::Path,
    thread,
};

use ingle_testkit::{END_OF_TURN, Format, REPO, Tiny, serve_repo};

use crate::sandbox::Sandbox;

fn saying(word: u8) -> Tiny {
    Tiny::reciting(&[b'\n'.into(), word.into(), END_OF_TURN])
}

#[test]
fn a_safetensors_repo_is_converted_kept_for_offline_use_and_removed() {
    let mut sandbox = Sandbox::with(&Tiny { shards: 2, ..saying(b'A') });
    sandbox.endpoint = Some(serve_repo(&sandbox.path("tiny")));
    assert_eq!(sandbox.output("list"), "");
    let chat = format!("chat {REPO} -p Hi");
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert_eq!(sandbox.output(&chat), "A\n"));
        }
    });

    sandbox.endpoint = None;
    assert_eq!(sandbox.output(&chat), "A\n");
    let converted = sandbox.output(&format!("pull {REPO}"));
    let file = ingle_gguf::Gguf::open(converted.trim_end()).unwrap();
    assert!(file.tensors.iter().any(|tensor| tensor.info.format == Format::Q8_0));
    drop(file);
    assert!(sandbox.output("list").contains(REPO));

    sandbox.output(&format!("remove {REPO}"));
    assert!(!Path::new(converted.trim_end()).exists());
    assert_eq!(sandbox.output("list"), "");
    sandbox.refuses(&chat, &[REPO, "HF_HUB_OFFLINE"]);
    sandbox.refuses(&format!("remove {REPO}"), &[REPO, "not in the cache"]);
}

#[test]
fn a_gguf_repo_gives_the_type_that_is_named() {
    let mut sandbox = Sandbox::with(&saying(b'A'));
    fs::create_dir(sandbox.path("repo")).unwrap();
    saying(b'4').write_gguf(sandbox.path("repo/tiny-Q4_K_M.gguf"), Format::Q5_0);
    saying(b'8').write_gguf(sandbox.path("repo/tiny-Q8_0.gguf"), Format::Q8_0);
    sandbox.endpoint = Some(serve_repo(&sandbox.path("repo")));
    assert_eq!(sandbox.output(&format!("chat {REPO} -p Hi")), "4\n");
    assert_eq!(sandbox.output(&format!("chat -hf {REPO}:q8_0 -p Hi")), "8\n");
    sandbox.refuses(&format!("pull {REPO}:Q2_K"), &["Q2_K", "Q4_K_M", "Q8_0"]);

    sandbox.output(&format!("remove {REPO}:Q8_0"));
    let list = sandbox.output("list");
    assert!(list.contains("Q4_K_M") && !list.contains("Q8_0"), "{list}");
}

#[test]
fn an_unknown_repo_and_an_unreachable_hub_are_told_apart() {
    let mut sandbox = Sandbox::with(&saying(b'A'));
    // The near end of an open connection: no other test can take its port, and nothing listens there.
    let open = serve_repo(&sandbox.path("tiny"));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let connection = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let closed = format!("http://{}", connection.local_addr().unwrap());
    for (endpoint, words) in [(closed, ["cannot reach", "127.0.0.1"]), (open, ["no/such", "not found"])] {
        sandbox.endpoint = Some(endpoint);
        sandbox.refuses("chat no/such -p Hi", &words);
        sandbox.refuses("pull no/such", &words);
    }
    sandbox.refuses("pull a/b/c", &["a/b/c", "owner/name"]);
    assert_eq!(sandbox.output("list"), "");
}
