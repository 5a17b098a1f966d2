//! Fetching a repo's projector from a local stand-in for the hub. It sets the environment, so it runs alone.

use std::fs;

use ingle_models::Projector;
use ingle_testkit::hub::Server;
use ingle_testkit::{Format, REPO, Tiny, encoded};

/// A family's projector as a GGUF file, with `kind` as its type if that is given.
fn projector(family: &str, kind: Option<&str>) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    Tiny::vision(family).write_folder(folder.path());
    let mut source = Projector::open(folder.path()).unwrap().source().clone();
    if let Some(kind) = kind {
        source.metadata.set("clip.projector_type", kind);
    }
    encoded(&source, Format::F32)
}

#[test]
fn only_a_projector_that_the_model_can_use_is_downloaded() {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::start(REPO);
    // SAFETY: this is the program's only test, and the server's thread does not read the environment.
    unsafe {
        std::env::set_var("HF_ENDPOINT", format!("http://127.0.0.1:{}", server.port));
        std::env::set_var("HF_HUB_CACHE", folder.path().join("hub"));
        std::env::set_var("HF_HUB_OFFLINE", "0");
        std::env::set_var("NO_PROXY", "127.0.0.1");
    }
    let cases = [
        ("gemma3", projector("gemma3", Some("gemma4v")), false),
        ("gemma3", projector("smolvlm", None), false),
        ("gemma3", projector("gemma3", None), true),
        ("smolvlm", projector("smolvlm", None), true),
        ("qwen3vl", projector("qwen3vl", None), true),
        ("llava", projector("llava", None), true),
    ];
    for (index, (family, projector, is_usable)) in cases.into_iter().enumerate() {
        let model = fs::read(Tiny::vision(family).write_gguf(folder.path().join("model.gguf"), Format::F32)).unwrap();
        server.state().commit = index.to_string().repeat(40);
        server.state().files = vec![("m-Q8_0.gguf".into(), model), ("mmproj-F16.gguf".into(), projector)];
        let path = ingle::pull(REPO, &|_| {}).unwrap();
        assert_eq!(path.with_file_name("mmproj-F16.gguf").exists(), is_usable, "case {index}");

        server.state().requests.clear();
        assert_eq!(ingle::locate(REPO, &|_| {}).unwrap(), path);
        assert!(server.state().requests.is_empty(), "case {index}");
    }
}
