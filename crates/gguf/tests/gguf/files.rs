//! Mapping files, and replacing them whole.

use std::fs;
use std::io::Write;
use std::path::Path;

use ingle_gguf::{Bytes, Gguf, OutputFile};
use tempfile::tempdir;

use crate::{TINY, assert_refused};

fn replace(path: &Path, contents: &[u8]) {
    let mut file = OutputFile::create(path).unwrap();
    file.write_all(contents).unwrap();
    file.commit().unwrap();
}

#[test]
fn a_path_that_holds_no_model_is_named_in_the_error() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("模型 one.gguf");
    assert_refused(Gguf::open(&path), "模型 one.gguf: no such file");
    assert_refused(Gguf::open(folder.path()), "this is a folder");
    fs::write(&path, "").unwrap();
    assert_refused(Gguf::open(&path), "模型 one.gguf: the file is empty");
}

#[test]
fn released_bytes_stay_readable() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("x");
    let contents = TINY.repeat(100);
    fs::write(&path, &contents).unwrap();
    for whole in [Bytes::map(&path).unwrap(), contents.clone().into()] {
        let part = whole.slice(5000..60_000).slice(3..40_000);
        part.release();
        assert_eq!(*part, contents[5003..45_000]);
        assert_eq!(*whole, contents);
    }
}

#[test]
fn only_a_commit_replaces_the_old_file() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("x");
    let state = || (fs::read(&path).unwrap(), fs::read_dir(folder.path()).unwrap().count());
    replace(&path, b"old");

    let mut abandoned = OutputFile::create(&path).unwrap();
    abandoned.write_all(b"half").unwrap();
    abandoned.flush().unwrap();
    drop(abandoned);
    assert_eq!(state(), (b"old".to_vec(), 1));

    replace(&path, b"new");
    assert_eq!(state(), (b"new".to_vec(), 1));
}

#[test]
fn an_impossible_destination_is_refused_at_once() {
    let folder = tempdir().unwrap();
    assert_refused(OutputFile::create(folder.path()), "this is a folder");
    assert_refused(OutputFile::create(&folder.path().join("absent").join("x")), "x: cannot write");
}

#[cfg(unix)]
#[test]
fn permissions_are_the_ordinary_ones_or_the_old_files() {
    use std::os::unix::fs::PermissionsExt;

    let folder = tempdir().unwrap();
    let path = folder.path().join("x");
    let ordinary = folder.path().join("ordinary");
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    fs::write(&ordinary, "").unwrap();
    replace(&path, b"one");
    assert_eq!(mode(&path), mode(&ordinary));

    fs::set_permissions(&path, fs::Permissions::from_mode(0o604)).unwrap();
    replace(&path, b"two");
    assert_eq!(mode(&path), 0o604);
}

#[cfg(unix)]
#[test]
fn a_symbolic_link_is_written_through() {
    let folder = tempdir().unwrap();
    let link = folder.path().join("link");
    std::os::unix::fs::symlink("target", &link).unwrap();
    for contents in [b"one", b"two"] {
        replace(&link, contents);
        assert!(link.is_symlink());
        assert_eq!(fs::read(folder.path().join("target")).unwrap(), contents);
    }
}
