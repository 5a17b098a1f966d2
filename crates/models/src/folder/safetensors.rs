//! Maps the tensors of a folder's safetensors file, or of all its shards.

use std::{collections::BTreeSet, path::Path};

use ingle_gguf::{Bytes, Tensor, TensorInfo};
use ingle_quant::Format;
use safetensors::{Dtype, SafeTensors};

use super::{config::read_json, damaged};
use crate::{Error, Fault};

const SINGLE: &str = "model.safetensors";

pub fn read(folder: &Path) -> Result<Vec<Tensor>, Error> {
    let index = folder.join("model.safetensors.index.json");
    if folder.join(SINGLE).exists() {
        return read_file(&folder.join(SINGLE));
    } else if !index.exists() {
        return Err(Fault::NotInFolder(SINGLE).at(folder));
    }
    let listing = read_json(&index)?;
    let is_in_folder = |name: &&str| Path::new(name).file_name().is_some_and(|file| file == *name);
    let shards: Option<BTreeSet<_>> = listing["weight_map"]
        .as_object()
        .and_then(|map| map.values().map(|shard| shard.as_str().filter(is_in_folder)).collect());
    let shards = shards.ok_or_else(|| Fault::Damaged("not a list of the shards in its folder".into()).at(&index))?;
    if let Some(&shard) = shards.iter().find(|shard| !folder.join(shard).exists()) {
        return Err(Fault::MissingShard(shard.into()).at(folder));
    }
    let tensors: Result<Vec<_>, _> = shards.iter().map(|shard| read_file(&folder.join(shard))).collect();
    Ok(tensors?.into_iter().flatten().collect())
}

pub fn read_file(path: &Path) -> Result<Vec<Tensor>, Error> {
    let bytes = Bytes::map(path)?;
    let (header, metadata) = SafeTensors::read_metadata(&bytes)
        .map_err(|error| damaged(path, &bytes, format!("truncated, or not a safetensors file ({error})")))?;
    let start = size_of::<u64>() + header;
    let tensor = |(name, info): (String, &safetensors::tensor::TensorInfo)| {
        let format = match info.dtype {
            Dtype::F32 => Format::F32,
            Dtype::F16 => Format::F16,
            Dtype::BF16 => Format::BF16,
            other => return Err(Fault::TensorType { name, kind: other.to_string() }.at(path)),
        };
        let data = bytes.slice(start + info.data_offsets.0..start + info.data_offsets.1);
        Ok(Tensor { info: TensorInfo { name, format, shape: info.shape.iter().rev().copied().collect() }, data })
    };
    let mut infos: Vec<_> = metadata.tensors().into_iter().collect();
    // Older checkpoints store the numbers from 0 up, as integers.
    infos.retain(|(name, _)| !name.ends_with(".position_ids"));
    infos.sort_by(|left, right| left.0.cmp(&right.0));
    infos.into_iter().map(tensor).collect()
}
