//! Reusing, updating, listing and removing what is cached, by ingle or by `huggingface_hub`.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, thread};

use ingle_hub::{Error, Fetched};

use crate::{INDEX, SAFETENSORS, SHARDS, World, contents};
use ingle_testkit::hub::Fault;

const GGUFS: &[&str] = &["m-Q4_K_M.gguf", "m-Q8_0.gguf"];

fn listed(world: &World) -> Vec<String> {
    world.hub().list().unwrap().iter().map(|model| format!("{} {}", model.name, model.bytes)).collect()
}

fn remove(world: &World, name: &str) -> Result<u64, Error> {
    world.hub().remove(&name.parse()?)
}

/// A snapshot without a listing, as `hf_hub_download` leaves it.
fn plant_snapshot(world: &World, files: &[&str]) {
    world.plant(world.repo().join("refs/main"), "a".repeat(40));
    files.iter().for_each(|file| world.plant(world.snapshot('a').join(file), contents(file)));
}

#[cfg(unix)]
#[test]
fn the_layout_is_that_of_huggingface_hub() {
    // From `git hash-object` and `sha256sum` of "hello\n".
    let hashes = [
        ("config.json", "ce013625030ba8dba906f756967f9e9ca394464a"),
        ("model.safetensors", "5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03"),
    ];
    let world = World::new(&[]);
    world.server.state().files = hashes.map(|(file, _)| (file.to_owned(), b"hello\n".to_vec())).into();
    let folder = world.fetch("o/m").unwrap();
    assert_eq!(fs::read_to_string(world.repo().join("refs/main")).unwrap(), "a".repeat(40));
    for (file, hash) in hashes {
        assert_eq!(fs::read_link(folder.join(file)).unwrap(), Path::new("../../blobs").join(hash));
        assert!(world.settings.cache.join(format!(".locks/models--o--m/{hash}.lock")).exists());
    }
}

#[test]
fn a_cached_model_needs_no_request() {
    for files in [GGUFS, &GGUFS[1..], SAFETENSORS] {
        let world = World::new(files);
        let path = world.fetch("o/m").unwrap();
        world.requests();
        assert_eq!(world.fetch("o/m").unwrap(), path);
        assert!(world.requests().is_empty());
    }
}

#[test]
fn a_snapshot_without_a_listing_is_used_only_when_whole() {
    let files = ["config.json", "tokenizer.json", "tokenizer_config.json", INDEX, SHARDS[0], SHARDS[1]];
    let shards = ["m-Q4_K_M-00001-of-00002.gguf", "m-Q4_K_M-00002-of-00002.gguf"];
    for files in [&files[..], &shards] {
        for missing in files {
            let world = World::new(files);
            plant_snapshot(&world, files);
            world.fetch("o/m").unwrap();
            assert!(world.requests().is_empty());

            fs::remove_file(world.snapshot('a').join(missing)).unwrap();
            world.fetch("o/m").unwrap();
            assert_eq!(world.downloads().0, [*missing]);
        }
    }
}

#[test]
fn the_listing_of_huggingface_hub_shows_what_is_missing() {
    let mut world = World::new(&[]);
    world.settings.offline = true;
    plant_snapshot(&world, SAFETENSORS);
    let entry = serde_json::json!({ "size": 1000, "blob_id": "0".repeat(40) });
    let files: serde_json::Value =
        SAFETENSORS.iter().chain(&["chat_template.jinja"]).map(|file| (*file, entry.clone())).collect();
    let record = serde_json::json!({ "format_version": 1, "files": files });
    world.plant(world.repo().join("trees").join("a".repeat(40) + ".json"), record.to_string());
    world.assert_refused("o/m", "not wholly in the cache");
    plant_snapshot(&world, &["chat_template.jinja"]);
    assert_eq!(world.fetch("o/m").unwrap(), world.snapshot('a'));
}

#[test]
fn another_cached_type_stands_in_for_the_default_only_without_the_hub() {
    let mut world = World::new(GGUFS);
    plant_snapshot(&world, &GGUFS[1..]);
    world.settings.offline = true;
    assert!(world.fetch("o/m").unwrap().ends_with(GGUFS[1]));
    world.settings.offline = false;
    assert!(world.fetch("o/m").unwrap().ends_with(GGUFS[0]));
}

#[test]
fn a_truncated_file_is_downloaded_again() {
    let world = World::new(GGUFS);
    fs::write(world.fetch("o/m").unwrap(), "short").unwrap();
    assert_eq!(fs::read(world.fetch("o/m").unwrap()).unwrap(), contents(GGUFS[0]));
}

#[test]
fn a_refresh_moves_to_the_new_revision_only_once_it_is_whole() {
    let world = World::new(GGUFS);
    let old = world.fetch("o/m").unwrap();
    let other_type = world.fetch("o/m:Q8_0").unwrap();
    world.publish('b', &["new-Q4_K_M.gguf", GGUFS[1]]);
    let refresh = || world.hub().fetch(&"o/m".parse().unwrap(), true, crate::UNWATCHED);

    world.inject(&[Fault::WrongBytes]);
    assert!(refresh().is_err());
    assert_eq!(world.fetch("o/m").unwrap(), old);

    let new = world.snapshot('b').join("new-Q4_K_M.gguf");
    assert_eq!(refresh().unwrap(), Fetched::Gguf(new.clone()));
    assert_eq!(world.fetch("o/m").unwrap(), new);
    assert_eq!(world.fetch("o/m:Q8_0").unwrap(), other_type);
}

#[cfg(unix)]
#[test]
fn revisions_share_a_blob_that_did_not_change() {
    let world = World::new(GGUFS);
    world.fetch("o/m").unwrap();
    world.publish('b', GGUFS);
    world.hub().fetch(&"o/m".parse().unwrap(), true, crate::UNWATCHED).unwrap();
    assert_eq!(world.downloads().0, GGUFS[..1]);
    assert_eq!(listed(&world), ["o/m:Q4_K_M 1000"]);
}

#[test]
fn a_cache_that_the_first_release_filled_is_still_used() {
    let world = World::new(&[]);
    let name = "o/m".parse().unwrap();
    let own = world.repo().join("ingle").join("a".repeat(40));
    let hash = "0123456789".repeat(4);
    let files = format!(
        r#""config.json":{{"size":1000,"blob_id":"{hash}"}},"model.safetensors":{{"size":1000,"lfs_sha256":"{}"}}"#,
        "f".repeat(64)
    );
    // Only the listing says that the repo has no tokenizer files left to fetch.
    world.plant(own.join("files.json"), format!(r#"{{"files":{{{files}}}}}"#));
    plant_snapshot(&world, &["config.json", "model.safetensors"]);
    ["Q8_0.gguf", "MMPROJ-Q8_0.gguf"].iter().for_each(|file| world.plant(own.join(file), "converted"));

    let folder = world.fetch("o/m").unwrap();
    for (label, file) in [("q8_0", "Q8_0.gguf"), ("mmproj-Q8_0", "MMPROJ-Q8_0.gguf")] {
        let found = world.hub().converted(&name, &folder, label, |_| Err(Error::NoHome));
        assert_eq!(found.unwrap(), own.join(file));
    }
    assert_eq!(listed(&world), ["o/m 2000", "o/m:Q8_0 9"]);
    assert!(world.requests().is_empty());
}

#[test]
fn a_conversion_is_made_once_for_each_revision_and_type() {
    let world = World::new(SAFETENSORS);
    let name = "o/m".parse().unwrap();
    let calls = AtomicUsize::new(0);
    let convert = |folder: &Path, quant: &str| -> Result<PathBuf, Error> {
        world.hub().converted(&name, folder, quant, |destination| {
            calls.fetch_add(1, Ordering::Relaxed);
            fs::write(destination, "converted").unwrap();
            Ok(())
        })
    };
    let folder = world.fetch("o/m").unwrap();
    let failed = world.hub().converted(&name, &folder, "Q8_0", |_| Err(Error::NoHome));
    assert!(matches!(failed, Err(Error::NoHome)));
    thread::scope(|scope| {
        for quant in ["Q8_0", "q8_0", "Q8_0", "F16"] {
            scope.spawn(|| convert(&folder, quant).unwrap());
        }
    });
    assert_eq!(calls.load(Ordering::Relaxed), 2);
    assert_eq!(remove(&world, "o/m:f16").unwrap(), 9);
    assert_eq!(listed(&world), ["o/m 4000", "o/m:Q8_0 9"]);
    assert!(matches!(convert(&folder, "../x"), Err(Error::BadName(_))));
    assert!(matches!(convert(&world.repo(), "F16"), Err(Error::NotSnapshot { .. })));

    world.publish('b', SAFETENSORS);
    world.hub().fetch(&name, true, crate::UNWATCHED).unwrap();
    convert(&world.snapshot('b'), "Q8_0").unwrap();
    assert_eq!(calls.load(Ordering::Relaxed), 3);
}

#[test]
fn removing_a_type_leaves_the_others() {
    let world = World::new(GGUFS);
    assert!(listed(&world).is_empty());
    world.fetch("o/m").unwrap();
    world.fetch("o/m:Q8_0").unwrap();
    assert_eq!(listed(&world), ["o/m:Q4_K_M 1000", "o/m:Q8_0 1000"]);
    assert_eq!(remove(&world, "o/m:q8_0").unwrap(), 1000);
    assert_eq!(listed(&world), ["o/m:Q4_K_M 1000"]);
    for absent in ["o/m:Q8_0", "o/m:Q4_K", "o/other"] {
        assert!(matches!(remove(&world, absent), Err(Error::NotCached(_))));
    }
    assert!(remove(&world, "o/m:Q4_K_M").unwrap() >= 1000);
    assert!(!world.repo().exists());
}

#[test]
fn removing_a_repo_or_a_type_takes_partial_downloads_too() {
    for name in ["o/m", "o/m:Q4_K_M"] {
        let world = World::new(GGUFS);
        world.inject(&[Fault::DropAfter(900), Fault::Status(404)]);
        world.assert_refused("o/m", "HTTP 404");
        assert!(remove(&world, name).unwrap() >= 900);
        assert!(!world.repo().exists());
    }
}
