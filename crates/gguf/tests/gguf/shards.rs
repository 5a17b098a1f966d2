//! Splitting a model over files and joining it again.

use std::fs;
use std::path::{Path, PathBuf};

use ingle_gguf::{Gguf, ShardLimit, Value, write_shards};
use tempfile::tempdir;

use crate::{TINY, assert_refused, contents, parse};

fn split(prefix: &Path, limit: ShardLimit) -> Vec<PathBuf> {
    write_shards(&parse(TINY).unwrap(), prefix, limit, &mut |_| {}).unwrap()
}

#[test]
fn shards_respect_their_limit_and_join_to_the_same_model() {
    let original = parse(TINY).unwrap();
    // Padded, the tensors take 64, 128 and 64 bytes.
    let cases: [(_, &[usize]); 4] = [
        (ShardLimit::Tensors(2), &[2, 1]),
        (ShardLimit::Tensors(3), &[3]),
        (ShardLimit::Bytes(192), &[2, 1]),
        (ShardLimit::Bytes(1), &[1, 1, 1]),
    ];
    for (limit, expected) in cases {
        let folder = tempdir().unwrap();
        let paths = split(&folder.path().join("x"), limit);
        let counts: Vec<_> = paths.iter().map(|path| Gguf::open_one(path).unwrap().tensors.len()).collect();
        assert_eq!(counts, expected);
        let joined = Gguf::open(&paths[0]).unwrap();
        assert_eq!(joined.metadata, original.metadata);
        assert_eq!(contents(&joined), contents(&original));
    }
}

#[test]
fn shards_have_the_names_and_key_types_of_llama_cpp() {
    let folder = tempdir().unwrap();
    split(&folder.path().join("x-1.7B"), ShardLimit::Tensors(2));
    let metadata = Gguf::open_one(folder.path().join("x-1.7B-00002-of-00002.gguf")).unwrap().metadata;
    assert_eq!(metadata.get("split.no"), Some(&Value::U16(1)));
    assert_eq!(metadata.get("split.count"), Some(&Value::U16(2)));
    assert_eq!(metadata.get("split.tensors.count"), Some(&Value::I32(3)));
}

#[test]
fn a_broken_set_is_explained() {
    let folder = tempdir().unwrap();
    let paths = split(&folder.path().join("x"), ShardLimit::Tensors(1));
    assert_refused(Gguf::open(&paths[1]), &format!("shard 2 of 3. Name the first one, {}", paths[0].display()));

    let renamed = folder.path().join("renamed.gguf");
    fs::copy(&paths[0], &renamed).unwrap();
    assert_refused(Gguf::open(&renamed), "is not named like one");

    fs::remove_file(&paths[1]).unwrap();
    assert_refused(Gguf::open(&paths[0]), "x-00002-of-00003.gguf: shard 2 of 3 is missing");

    let other_set = split(&folder.path().join("y"), ShardLimit::Tensors(2));
    for impostor in [&other_set[1], &paths[2]] {
        fs::copy(impostor, &paths[1]).unwrap();
        assert_refused(Gguf::open(&paths[0]), "x-00002-of-00003.gguf: this is not shard 2 of 3 of the same model");
    }
}
