//! A file that changes while it is mapped. Windows lets no one write to it.
#![cfg(unix)]

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ingle_gguf::Bytes;
use tempfile::TempDir;

use crate::assert_refused;

const LEN: usize = 1 << 20;

/// A file of sevens that was last modified long ago.
fn mapped() -> (Bytes, PathBuf, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("weights");
    fs::write(&path, vec![7; LEN]).unwrap();
    writable(&path).set_modified(SystemTime::UNIX_EPOCH).unwrap();
    (Bytes::map(&path).unwrap(), path, folder)
}

fn writable(path: &Path) -> File {
    File::options().write(true).open(path).unwrap()
}

#[test]
fn a_truncated_file_is_read_without_a_signal_and_is_then_refused() {
    let files = Vec::from_iter((0..8).map(|_| mapped()));
    let (intact, truncated) = files.split_first().unwrap();
    std::thread::scope(|scope| {
        for (bytes, path, _) in truncated {
            writable(path).set_len(100).unwrap();
            for _ in 0..2 {
                scope.spawn(move || {
                    assert_eq!(bytes[LEN - 1], 0);
                    assert_refused(bytes.check_unchanged(), "weights: the file was changed while it was in use");
                });
            }
        }
    });
    assert!(intact.0.iter().all(|&byte| byte == 7) && intact.0.check_unchanged().is_ok());
}

#[test]
fn one_byte_written_in_place_is_noticed_for_good() {
    let (bytes, path, _folder) = mapped();
    writable(&path).write_all_at(&[8], 1000).unwrap();
    assert_refused(bytes.check_unchanged(), "was changed");
    writable(&path).set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert_refused(bytes.slice(0..1).check_unchanged(), "was changed");
}

#[test]
fn a_copy_with_the_same_length_and_time_is_noticed() {
    let (bytes, path, _folder) = mapped();
    let status_time = || {
        let status = fs::metadata(&path).unwrap();
        (status.ctime(), status.ctime_nsec())
    };
    // A file system's clock ticks only every few milliseconds.
    let before = status_time();
    while status_time() == before {
        fs::write(&path, vec![8; LEN]).unwrap();
        writable(&path).set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    assert_refused(bytes.check_unchanged(), "was changed");
}

#[test]
fn renaming_replacing_and_deleting_change_nothing() {
    let (bytes, path, _folder) = mapped();
    let [moved, new] = ["moved", "new"].map(|name| path.with_file_name(name));
    fs::set_permissions(&path, fs::Permissions::from_mode(0o400)).unwrap();
    fs::hard_link(&path, &moved).unwrap();
    bytes.check_unchanged().unwrap();
    fs::write(&new, "other").unwrap();
    fs::rename(&new, &path).unwrap();
    fs::remove_file(&moved).unwrap();
    assert!(bytes.iter().all(|&byte| byte == 7));
    bytes.check_unchanged().unwrap();
}
