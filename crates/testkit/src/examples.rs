//! The files that the examples in the `ingle` crate's documentation name.

use std::{env, fs};

use ingle_quant::Format;
use tempfile::TempDir;

use crate::{END_OF_TURN, Tiny, bitmap, test_image};

/// Makes a new folder with these files, and moves the process into it. Each documentation test is a process of its own.
pub fn example_files(names: &[&str]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    env::set_current_dir(&folder).unwrap();
    for &name in names {
        match name {
            "chat.gguf" => _ = answering().write_gguf(name, Format::Q8_0),
            "embedder.gguf" => _ = Tiny::encoder(0).write_gguf(name, Format::F16),
            "reranker.gguf" => _ = Tiny::encoder(1).write_gguf(name, Format::F16),
            "folder" => _ = Tiny::dense(64).write_folder(name),
            "vision" => _ = Tiny::vision("smolvlm").write_folder(name),
            "whisper" => _ = Tiny::speech(" Hi!").write_folder(name),
            "photo.bmp" => fs::write(name, bitmap(&test_image(40, 24), 40)).unwrap(),
            _ => panic!("there is no example file {name}"),
        }
    }
    folder
}

/// A model that says "Paris." in a chat, and after a space.
fn answering() -> Tiny {
    let script = "\nParis.".bytes().map(u32::from).chain([END_OF_TURN, b' '.into(), b'P'.into()]);
    Tiny::reciting(&Vec::from_iter(script))
}
