//! Models split over files named `x-00001-of-00003.gguf`.
//!
//! The first shard holds the metadata. Every shard says which one it is (from zero), how many there are, and how
//! many tensors they hold together.

use std::path::{Path, PathBuf};

use crate::metadata::ALIGNMENT;
use crate::{Error, Gguf, Metadata, OutputFile, Tensor, Writer, tensor};

const INDEX: &str = "split.no";
const COUNT: &str = "split.count";
const TENSORS: &str = "split.tensors.count";

/// The most that one shard may hold. A shard always takes at least one tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShardLimit {
    /// A number of tensors.
    Tensors(usize),
    /// Bytes of padded tensor data; the header is not counted.
    Bytes(usize),
}

/// What a shard says about itself and its set.
#[derive(PartialEq)]
struct Label {
    index: usize,
    count: usize,
    tensors: Option<usize>,
}

impl Label {
    fn take(metadata: &mut Metadata) -> Result<Self, Error> {
        let label = Self {
            index: metadata.optional::<u32>(INDEX)?.unwrap_or(0) as usize,
            count: metadata.optional(COUNT)?.unwrap_or(1),
            tensors: metadata.optional(TENSORS)?,
        };
        for key in [INDEX, COUNT, TENSORS] {
            metadata.remove(key);
        }
        Ok(label)
    }
}

/// Adds to `model`, read from `path`, the tensors of the shards that follow it.
pub(crate) fn join(mut model: Gguf, path: &Path) -> Result<Gguf, Error> {
    let label = Label::take(&mut model.metadata)?;
    let count = label.count;
    // llama.cpp leaves a count of zero in a file that it has merged.
    if count <= 1 {
        return Ok(model);
    }
    let sibling = |index| sibling(path, &label, index).ok_or(Error::ShardName { count });
    if label.index != 0 {
        return Err(Error::LaterShard { number: label.index.saturating_add(1), count, first: sibling(0)? });
    }
    for index in 1..count {
        let path = sibling(index)?;
        let number = index + 1;
        if !path.exists() {
            return Err(Error::MissingShard { number, count }.in_file(&path));
        }
        let mut shard = Gguf::open_one(&path)?;
        if Label::take(&mut shard.metadata).ok() != Some(Label { index, ..label }) {
            return Err(Error::ForeignShard { number, count }.in_file(&path));
        }
        model.tensors.append(&mut shard.tensors);
    }
    if let Some(expected) = label.tensors
        && expected != model.tensors.len()
    {
        return Err(Error::ShardTensors { found: model.tensors.len(), expected });
    }
    tensor::check_all(model.tensors.iter().map(|tensor| &tensor.info))?;
    Ok(model)
}

fn numbering(index: usize, count: usize) -> String {
    format!("-{:05}-of-{count:05}", index.saturating_add(1))
}

/// The path of shard `index`, if `path` is named as its label says.
fn sibling(path: &Path, label: &Label, index: usize) -> Option<PathBuf> {
    let prefix = path.file_stem()?.to_str()?.strip_suffix(&numbering(label.index, label.count))?;
    Some(path.with_file_name(format!("{prefix}{}.{}", numbering(index, label.count), path.extension()?.to_str()?)))
}

/// Writes `model` as `PREFIX-00001-of-0000N.gguf` and so on, and returns the paths.
///
/// No shard replaces an older file until all of them have been written.
pub fn write_shards(
    model: &Gguf,
    prefix: &Path,
    limit: ShardLimit,
    progress: &mut dyn FnMut(usize),
) -> Result<Vec<PathBuf>, Error> {
    tensor::check_all(model.tensors.iter().map(|tensor| &tensor.info))?;
    let groups = group(&model.tensors, model.metadata.alignment()?, limit);
    let count = u16::try_from(groups.len()).map_err(|_| Error::TooManyShards(groups.len()))?;
    let mut written = Vec::new();
    for (index, tensors) in (0..count).zip(groups) {
        let mut metadata = if index == 0 { model.metadata.clone() } else { Metadata::default() };
        if let Some(alignment) = model.metadata.get(ALIGNMENT) {
            metadata.set(ALIGNMENT, alignment.clone());
        }
        metadata.set(INDEX, index);
        metadata.set(COUNT, count);
        metadata.set(TENSORS, model.tensors.len() as i32);

        let mut path = prefix.to_owned();
        path.as_mut_os_string().push(numbering(index.into(), count.into()) + ".gguf");
        written.push((write_file(&path, &metadata, tensors, progress)?, path));
    }
    written.into_iter().map(|(file, path)| file.commit().map(|()| path)).collect()
}

fn group(tensors: &[Tensor], alignment: usize, limit: ShardLimit) -> Vec<&[Tensor]> {
    let mut groups = Vec::new();
    let mut start = 0;
    let mut used = 0;
    for (index, tensor) in tensors.iter().enumerate() {
        let (cost, most) = match limit {
            ShardLimit::Tensors(most) => (1, most),
            ShardLimit::Bytes(most) => (tensor.data.len().next_multiple_of(alignment), most),
        };
        if index > start && used + cost > most {
            groups.push(&tensors[start..index]);
            start = index;
            used = 0;
        }
        used += cost;
    }
    groups.push(&tensors[start..]);
    groups
}

/// Writes `tensors` as one file, ready to be committed. `progress` is called with the size of each piece written.
pub fn write_file(
    path: &Path,
    metadata: &Metadata,
    tensors: &[Tensor],
    progress: &mut dyn FnMut(usize),
) -> Result<OutputFile, Error> {
    let infos: Vec<_> = tensors.iter().map(|tensor| tensor.info.clone()).collect();
    let mut write = || {
        let mut writer = Writer::new(OutputFile::create(path)?, metadata, &infos)?;
        for Tensor { data, .. } in tensors {
            for piece in data.chunks(1 << 22) {
                let written = writer.write(piece);
                data.check_unchanged()?;
                written?;
                data.release();
                progress(piece.len());
            }
        }
        writer.finish()
    };
    write().map_err(|error| error.in_file(path))
}
