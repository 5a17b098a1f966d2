//! Maps the tensors of a folder's safetensors file, or of all its shards.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use ingle_gguf::{Bytes, Tensor};
use safetensors::{SafeTensors, tensor::TensorInfo};

use super::{
    config::read_json,
    damaged,
    packed::{self, Raw},
};
use crate::{Error, ModelError};

const SINGLE: &str = "model.safetensors";

pub fn read(folder: &Path) -> Result<BTreeMap<String, Raw>, Error> {
    let index = folder.join("model.safetensors.index.json");
    if folder.join(SINGLE).exists() {
        return read_raw(&folder.join(SINGLE));
    } else if !index.exists() {
        return Err(ModelError::NotInFolder(SINGLE).at(folder));
    }
    let listing = read_json(&index)?;
    let is_in_folder = |name: &&str| Path::new(name).file_name().is_some_and(|file| file == *name);
    let shards: Option<BTreeSet<_>> = listing["weight_map"]
        .as_object()
        .and_then(|map| map.values().map(|shard| shard.as_str().filter(is_in_folder)).collect());
    let shards =
        shards.ok_or_else(|| ModelError::Damaged("not a list of the shards in its folder".into()).at(&index))?;
    if let Some(&shard) = shards.iter().find(|shard| !folder.join(shard).exists()) {
        return Err(ModelError::MissingShard(shard.into()).at(folder));
    }
    let tensors: Result<Vec<_>, _> = shards.iter().map(|shard| read_raw(&folder.join(shard))).collect();
    Ok(tensors?.into_iter().flatten().collect())
}

/// Maps the tensors of one safetensors file, which must all be floats.
pub fn read_file(path: &Path) -> Result<Vec<Tensor>, Error> {
    read_raw(path)?.into_iter().map(|(name, raw)| packed::plain(name, raw).map_err(|error| error.at(path))).collect()
}

fn read_raw(path: &Path) -> Result<BTreeMap<String, Raw>, Error> {
    let bytes = Bytes::map(path)?;
    let (header, metadata) = SafeTensors::read_metadata(&bytes)
        .map_err(|error| damaged(path, &bytes, format!("truncated, or not a safetensors file ({error})")))?;
    let start = size_of::<u64>() + header;
    let raw = |(name, info): (String, &TensorInfo)| {
        let data = bytes.slice(start + info.data_offsets.0..start + info.data_offsets.1);
        (name, Raw { kind: info.dtype, shape: info.shape.iter().rev().copied().collect(), data })
    };
    // Older checkpoints store the numbers from 0 up, as integers.
    Ok(metadata.tensors().into_iter().filter(|(name, _)| !name.ends_with(".position_ids")).map(raw).collect())
}
