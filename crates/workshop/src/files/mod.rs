//! Work on GGUF files as they stand: showing, editing, splitting, merging and checking.

mod check;
mod guard;
mod lock;
mod values;

use std::path::{Path, PathBuf};

pub use check::check;
pub(crate) use check::{Piece, count_not_finite};
pub use guard::protect;
pub use ingle_gguf::ShardLimit;
use ingle_gguf::{Gguf, Metadata, Tensor};
use lock::EditLock;
use serde_json::{Map, Value as Json, json};
pub use values::TYPES;

use crate::{Error, Progress};

/// Everything in a model's header: `metadata` has each key's `type` and `value`, and `tensors` each tensor's
/// `name`, `type`, `shape` and `bytes`.
pub fn show(path: &Path) -> Result<Json, Error> {
    let Gguf { metadata, tensors } = Gguf::open(path)?;
    let keys = metadata.iter().map(|(key, value)| {
        let values::Described { kind, json } = values::describe(value);
        (key.to_owned(), json!({ "type": kind, "value": json }))
    });
    let tensors = tensors.iter().map(|Tensor { info, data }| {
        json!({ "name": info.name, "type": info.format.name(), "shape": info.shape, "bytes": data.len() })
    });
    Ok(json!({ "metadata": Map::from_iter(keys), "tensors": Json::from_iter(tensors) }))
}

/// Sets `key` to `text` read as a value of type `kind`, or else of the type that the key has.
///
/// The result goes to `output`, or else replaces `path`, in turn with other edits of it. `progress` counts bytes.
pub fn set(
    path: &Path,
    key: &str,
    text: &str,
    kind: Option<&str>,
    output: Option<&Path>,
    progress: Progress,
) -> Result<(), Error> {
    edit(path, key, output, progress, |metadata| {
        let value = values::parse(text, kind.or_else(|| metadata.get(key).map(|old| values::describe(old).kind)))?;
        metadata.set(key, value);
        Ok(())
    })
}

/// Removes `key`. The result goes to `output`, or else replaces `path`, in turn with other edits of it. `progress`
/// counts bytes.
pub fn remove(path: &Path, key: &str, output: Option<&Path>, progress: Progress) -> Result<(), Error> {
    let missing = || Error::NoSuchKey { path: path.into(), key: key.into() };
    edit(path, key, output, progress, |metadata| metadata.remove(key).map(drop).ok_or_else(missing))
}

fn edit(
    path: &Path,
    key: &str,
    output: Option<&Path>,
    progress: Progress,
    change: impl FnOnce(&mut Metadata) -> Result<(), Error>,
) -> Result<(), Error> {
    if key.starts_with("split.") {
        return Err(Error::ShardKey(key.into()));
    }
    let mut whole = Gguf::open(path)?;
    if let Some(output) = output {
        protect([path], output)?;
        change(&mut whole.metadata)?;
        return copy(whole, output, progress);
    } else if guard::is_download(path) {
        return Err(Error::InCache(path.into()));
    }
    drop(whole);
    let _lock = EditLock::acquire(path).map_err(|error| ingle_gguf::Error::Write(error).in_file(path))?;
    // In place, only the first of several shards is rewritten: it holds all the metadata.
    let mut first = Gguf::open_one(path)?;
    change(&mut first.metadata)?;
    copy(first, path, progress)
}

/// Writes a model as shards named `PREFIX-00001-of-0000N.gguf` and so on, and returns their paths.
pub fn split(path: &Path, prefix: &Path, limit: ShardLimit, progress: Progress) -> Result<Vec<PathBuf>, Error> {
    let has_extension = prefix.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"));
    let model = Gguf::open(path)?;
    let prefix = if has_extension { &prefix.with_extension("") } else { prefix };
    guard::shards_of(prefix).try_for_each(|old| protect([path], &old))?;
    Ok(ingle_gguf::write_shards(&model, prefix, limit, &mut byte_counter(&model, progress))?)
}

/// Writes the shards that start at `first` as one file. `progress` counts bytes.
pub fn merge(first: &Path, output: &Path, progress: Progress) -> Result<(), Error> {
    let model = Gguf::open(first)?;
    protect([first], output)?;
    copy(model, output, progress)
}

fn copy(model: Gguf, output: &Path, progress: Progress) -> Result<(), Error> {
    let written = ingle_gguf::write_file(output, &model.metadata, &model.tensors, &mut byte_counter(&model, progress))?;
    // The output may be the input, and Windows cannot replace a file that is mapped.
    drop(model);
    Ok(written.commit()?)
}

/// A callback that adds up the bytes written, and reports them with the total of `model`'s.
fn byte_counter<'a>(model: &Gguf, progress: Progress<'a>) -> impl FnMut(usize) + use<'a> {
    let mut done = 0;
    let total = model.tensors.iter().map(|tensor| tensor.data.len() as u64).sum();
    move |bytes| {
        done += bytes as u64;
        progress(done, total);
    }
}
