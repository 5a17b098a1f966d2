//! Which files a name brings, and the errors when it brings none.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use ingle_gguf::{Gguf, Metadata, TensorInfo, Writer};
use ingle_hub::Fetched;

use crate::{INDEX, SAFETENSORS, SHARDS, World, contents};
use ingle_testkit::Format;
use ingle_testkit::hub::Fault;

#[test]
fn a_gguf_repo_gives_every_shard_of_the_default_type() {
    let shards = ["Q4_K_M/m-Q4_K_M-00001-of-00002.gguf", "Q4_K_M/m-Q4_K_M-00002-of-00002.gguf"];
    let world = World::new(&[SAFETENSORS, &["m-Q4_K.gguf", "mmproj-Q4_K_M.gguf"], &shards].concat());
    let fetched = world.hub().fetch(&"o/m".parse().unwrap(), false, crate::UNWATCHED).unwrap();
    assert_eq!(fetched, Fetched::Gguf(world.snapshot('a').join(shards[0])));
    assert_eq!(world.downloads().0, shards);
    assert_eq!(fs::read(world.snapshot('a').join(shards[1])).unwrap(), contents(shards[1]));
}

#[test]
fn a_safetensors_repo_gives_only_what_the_model_needs() {
    let needed = ["config.json", "tokenizer.json", "chat_template.jinja", INDEX, SHARDS[0], SHARDS[1]];
    let extra = ["README.md", "consolidated.safetensors", "adapter_model.safetensors", "onnx/config.json"];
    let world = World::new(&[&needed[..], &extra].concat());
    let fetched = world.hub().fetch(&"o/m:Q4_0".parse().unwrap(), false, crate::UNWATCHED).unwrap();
    assert_eq!(fetched, Fetched::Folder(world.snapshot('a')));
    assert_eq!(world.downloads().0, needed);
}

#[test]
fn the_config_can_be_fetched_ahead_of_the_weights() {
    let world = World::new(SAFETENSORS);
    let config = |world: &World| world.hub().fetch_config(&"o/m".parse().unwrap(), false, crate::UNWATCHED).unwrap();
    assert_eq!(config(&world), Some(world.snapshot('a')));
    assert_eq!(world.downloads().0, ["config.json", "tokenizer_config.json", "tokenizer.json"]);
    assert_eq!(config(&world), Some(world.snapshot('a')));
    assert!(world.requests().is_empty() && world.hub().list().unwrap().is_empty());
    world.fetch("o/m").unwrap();
    assert_eq!(world.downloads().0, ["model.safetensors"]);
    assert_eq!(config(&World::new(&["config.json", "m.gguf"])), None);
}

#[test]
fn a_repo_without_the_model_is_refused_and_leaves_no_trace() {
    let cases: [(&[&str], _, _); 4] = [
        (&["m.gguf"], "o/other", "o/other was not found on the hub"),
        (&["m-Q6_K.gguf", "m-f16.gguf"], "o/m", "type Q4_K_M or Q8_0. Add one of these after a colon: Q6_K, F16."),
        (&["config.json", "pytorch_model.bin"], "o/m", "neither GGUF files nor"),
        (&["m-00001-of-00002.gguf"], "o/m", "lacks m-00002-of-00002.gguf"),
    ];
    for (files, name, expected) in cases {
        let world = World::new(files);
        world.assert_refused(name, expected);
        assert!(!world.settings.cache.exists());
    }
}

#[test]
fn a_gated_repo_says_how_to_get_access() {
    let world = World::new(&["m.gguf"]);
    world.inject(&[Fault::Gated]);
    world.assert_refused("o/m", "o/m is gated");
    world.server.state().listed_hash = Some("*".repeat(64));
    world.assert_refused("o/m", "o/m is gated");
}

#[test]
fn offline_and_unreachable_are_told_apart() {
    let mut world = World::new(&["m.gguf"]);
    world.settings.offline = true;
    world.assert_refused("o/m", "HF_HUB_OFFLINE is set");
    assert!(world.requests().is_empty());

    let hangs_up = TcpListener::bind("127.0.0.1:0").unwrap();
    world.settings.offline = false;
    world.settings.endpoint = format!("http://{}", hangs_up.local_addr().unwrap());
    std::thread::spawn(move || hangs_up.incoming().for_each(drop));
    world.assert_refused("o/m", "cannot reach http://127.0.0.1");
}

#[test]
fn names_from_the_server_cannot_leave_the_cache() {
    let world = World::new(&["../m.gguf", "a/../../m.gguf", "..\\m.gguf", "a//m.gguf"]);
    world.assert_refused("o/m", "neither GGUF files nor");

    world.publish('a', &["m.gguf"]);
    world.server.state().listed_hash = Some("../m".into());
    world.assert_refused("o/m", "a malformed list of files");

    world.server.state().commit = "../m".into();
    world.assert_refused("o/m", "no commit");
    assert!(!world.settings.cache.exists());

    let world = World::new(&["config.json"]);
    world.server.state().files.push((INDEX.into(), br#"{"weight_map": {"a": "../m.safetensors"}}"#.into()));
    world.assert_refused("o/m", "does not list the model's weight files");
}

#[test]
fn a_repos_quickest_projector_is_fetched_once_and_goes_with_its_last_model() {
    let world = World::new(&["m-Q4_K_M.gguf", "m-Q8_0.gguf", "mmproj-BF16.gguf", "mmproj-F16.gguf", "mmproj-F32.gguf"]);
    let names = ["o/m:Q4_K_M", "o/m:Q8_0"];
    for name in names {
        let model = world.fetch(name).unwrap();
        world.hub().fetch_projector(&name.parse().unwrap(), &model, &|_| Ok(()), crate::UNWATCHED).unwrap();
    }
    // Its header, and then all of it.
    assert_eq!(world.downloads().0, ["m-Q4_K_M.gguf", "mmproj-F16.gguf", "mmproj-F16.gguf", "m-Q8_0.gguf"]);
    for name in names {
        assert!(world.snapshot('a').join("mmproj-F16.gguf").exists());
        world.hub().remove(&name.parse().unwrap()).unwrap();
    }
    assert!(!world.repo().exists());
}

/// A GGUF file with a header of 300 kB, and 4 MB of weights.
fn projector(kind: &str) -> Vec<u8> {
    let mut metadata = Metadata::default();
    metadata.set("general.description", "x".repeat(300_000));
    metadata.set("clip.projector_type", kind);
    let weights = TensorInfo { name: "weights".into(), format: Format::F32, shape: vec![1 << 20] };
    let mut writer = Writer::new(Vec::new(), &metadata, &[weights]).unwrap();
    writer.write(&vec![1; 4 << 20]).unwrap();
    writer.finish().unwrap()
}

#[test]
fn a_projector_is_judged_by_its_header_alone_and_the_next_is_tried() {
    let world = World::new(&["m.gguf"]);
    let projectors = [("mmproj-Q8_0.gguf", "audio"), ("mmproj-F16.gguf", "vision")];
    world.server.state().files.extend(projectors.map(|(file, kind)| (file.to_owned(), projector(kind))));
    let model = world.fetch("o/m").unwrap();
    let fetch_kind = |wanted: &str| {
        let check = |path: &Path| match Gguf::open(path).unwrap().metadata.require::<&str>("clip.projector_type") {
            Ok(kind) if kind == wanted => Ok(()),
            _ => Err(format!("{} is of another type.", path.display())),
        };
        world.hub().fetch_projector(&"o/m".parse().unwrap(), &model, &check, crate::UNWATCHED)
    };

    // A client that read on into the weights would meet the drop, and ask again.
    world.inject(&[Fault::DropAfter(600_000); 2]);
    assert_eq!(
        fetch_kind("other").unwrap_err().to_string(),
        "mmproj-Q8_0.gguf is of another type. It was not downloaded."
    );
    assert_eq!(world.downloads().0, ["m.gguf", "mmproj-Q8_0.gguf", "mmproj-F16.gguf"]);

    fetch_kind("vision").unwrap();
    assert_eq!(world.downloads().0, ["mmproj-F16.gguf"]);
    assert!(fs::read(model.with_file_name("mmproj-F16.gguf")).unwrap() == projector("vision"));
}
