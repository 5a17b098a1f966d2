//! Finds the models in a folder that a person or another program keeps, by their files' names.

use std::path::{Path, PathBuf};

use crate::folder::CONFIG;
use crate::{cache, variant};

/// How far below the folder a model may lie. It also ends a cycle of links.
const MAX_DEPTH: usize = 4;

/// What looks like a model. Its files have not been opened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scanned {
    /// The path of its subfolder, with `/`, or the stem of a file that lies in the folder itself.
    pub name: String,
    /// In a subfolder, what tells it from that subfolder's other models: its type, or else its file's stem.
    pub label: Option<String>,
    /// The file, first shard or safetensors folder.
    pub path: PathBuf,
    /// The size of its weights' files.
    pub bytes: u64,
}

/// The GGUF models, whisper.cpp models and safetensors folders in `folder` and below it. Hidden ones are left out.
pub fn scan(folder: &Path) -> Vec<Scanned> {
    let mut found = Vec::new();
    scan_below(folder, &[], &mut found);
    found
}

fn scan_below(folder: &Path, parents: &[&str], found: &mut Vec<Scanned>) {
    let mut names = cache::names_in(folder);
    names.retain(|name| !name.starts_with('.'));
    let size = |file: &String| cache::size_of_file(&folder.join(file)).unwrap_or(0);
    let mut add = |stem: &str, label: &str, path: PathBuf, bytes: u64| match parents {
        [] => found.push(Scanned { name: stem.to_owned(), label: None, path, bytes }),
        _ => found.push(Scanned { name: parents.join("/"), label: Some(label.to_owned()), path, bytes }),
    };

    let variants = variant::find_all(&names, |variant| variant.files.iter().all(|file| size(file) > 0));
    for variant in variants.iter().filter(|variant| !variant.is_draft) {
        let bytes = variant.files.iter().map(size).sum();
        add(&variant.stem, variant.label(&variants), folder.join(&variant.files[0]), bytes);
    }
    for file in names.iter().filter(|file| file.starts_with("ggml-")) {
        if let Some(stem) = file.strip_suffix(".bin") {
            add(stem, stem, folder.join(file), size(file));
        }
    }
    let weights: u64 = names.iter().filter(|file| file.ends_with(".safetensors")).map(size).sum();
    if weights > 0 && folder.join(CONFIG).is_file() && !parents.is_empty() {
        found.push(Scanned { name: parents.join("/"), label: None, path: folder.to_owned(), bytes: weights });
    } else if parents.len() < MAX_DEPTH {
        for name in names.iter().filter(|name| *name != "MTP" && folder.join(name).is_dir()) {
            scan_below(&folder.join(name), &[parents, &[name]].concat(), found);
        }
    }
}
