//! Keeps an output from replacing an input.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::Error;

/// Whether both paths lead to one regular file, through any links. Opening a pipe would block.
fn is_same_file(left: &Path, right: &Path) -> bool {
    left.is_file() && right.is_file() && same_file::is_same_file(left, right).unwrap_or(false)
}

/// Whether `path` leads to a blob of the Hugging Face cache, which is named for its contents and shared with others.
pub fn is_download(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|path| path.parent().is_some_and(|folder| folder.ends_with("blobs")))
}

fn listing(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The prefix and the count in a name such as `x-00001-of-00003.gguf`.
fn shard_name(path: &Path) -> Option<(&str, &str)> {
    let (rest, count) = path.file_stem()?.to_str()?.rsplit_once("-of-")?;
    Some((rest.rsplit_once('-')?.0, count))
}

/// The files that are named as shards of `prefix`, in sets of any size.
pub fn shards_of(prefix: &Path) -> impl Iterator<Item = PathBuf> {
    let name = prefix.file_name().and_then(|name| name.to_str());
    listing(prefix.parent().unwrap_or(prefix))
        .filter(move |path| shard_name(path).is_some_and(|(own, _)| Some(own) == name))
}

/// The files that reading `input` may read: itself, its fellow shards, or what a folder holds besides GGUF files.
fn parts(input: &Path) -> Vec<PathBuf> {
    let is_gguf = |path: &PathBuf| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"));
    match shard_name(input) {
        _ if input.is_dir() => listing(input).filter(|path| !is_gguf(path)).collect(),
        Some(name) => listing(input.parent().unwrap_or(input)).filter(|path| shard_name(path) == Some(name)).collect(),
        None => vec![input.into()],
    }
}

/// Refuses an `output` that is one of `inputs` or a part of one, by any path or link.
pub fn protect(inputs: impl IntoIterator<Item = impl AsRef<Path>>, output: &Path) -> Result<(), Error> {
    let same = inputs.into_iter().flat_map(|input| parts(input.as_ref())).find(|part| is_same_file(part, output));
    match same {
        Some(input) => Err(Error::OutputIsInput { output: output.into(), input }),
        None => Ok(()),
    }
}
