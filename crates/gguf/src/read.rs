//! Parses one file, and says what it is when it is not GGUF.

use std::path::Path;

use ingle_quant::Format;

use crate::wire::Reader;
use crate::{Bytes, Error, MAGIC, Metadata, Tensor, TensorInfo, shards, tensor};

/// A model's metadata and tensors.
#[derive(Clone, Debug, Default)]
pub struct Gguf {
    /// Keys and values, in file order.
    pub metadata: Metadata,
    /// Tensors, in file order.
    pub tensors: Vec<Tensor>,
}

impl Gguf {
    /// Maps a file, or a whole set of shards given its first. A joined set has no `split.*` keys.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        shards::join(Self::open_one(path)?, path).map_err(|error| error.in_file(path))
    }

    /// Maps one file as it stands, even if it is a shard.
    pub fn open_one(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let file = Bytes::map(path)?;
        let parsed = Self::parse(file.clone());
        file.check_unchanged()?;
        parsed.map_err(|error| error.in_file(path))
    }

    /// Parses the contents of one file. The tensors share `file`'s storage.
    pub fn parse(file: Bytes) -> Result<Self, Error> {
        check_magic(&file)?;
        let mut reader = Reader::new(&file);
        reader.take(MAGIC.len())?;
        check_version(reader.read()?)?;
        let (tensor_count, key_count) = reader.read()?;
        let metadata = Metadata::from_entries(reader.list(key_count)?)?;
        let alignment = metadata.alignment()?;
        let placed: Vec<(TensorInfo, usize)> = reader.list(tensor_count)?;
        tensor::check_all(placed.iter().map(|(info, _)| info))?;

        // The header has been copied out, and a large vocabulary would otherwise be resident twice.
        file.slice(0..reader.position()).release();
        let data_start = reader.position().next_multiple_of(alignment);
        check_offsets(&placed, data_start, alignment, file.len())?;
        let tensors = placed.into_iter().map(|(info, offset)| {
            let start = data_start + offset;
            Tensor { data: file.slice(start..start + info.bytes()), info }
        });
        Ok(Self { metadata, tensors: tensors.collect() })
    }
}

fn check_magic(file: &[u8]) -> Result<(), Error> {
    let start = &file[..file.len().min(MAGIC.len())];
    Err(match start {
        [] => Error::Empty,
        _ if MAGIC.starts_with(start) => return Ok(()),
        b"lmgg" | b"fmgg" | b"tjgg" | b"algg" => Error::Ggml,
        // A 64-bit length, then JSON.
        _ if matches!(file, [_, _, _, _, 0, 0, 0, 0, b'{', ..]) => Error::Safetensors,
        _ => Error::failed_download(file).unwrap_or_else(|| Error::NotGguf { start: start.to_vec() }),
    })
}

fn check_version(version: u32) -> Result<(), Error> {
    match version {
        2 | 3 => Ok(()),
        0 | 1 => Err(Error::OldVersion(version)),
        _ if version.swap_bytes() <= 0xff => Err(Error::BigEndian),
        _ => Err(Error::FutureVersion(version)),
    }
}

/// The bytes of a file that one tensor takes.
struct Extent<'a> {
    start: usize,
    end: usize,
    info: &'a TensorInfo,
}

/// Whether a tensor that is given `space` bytes has 128 weights in each 34, as early Ternary Bonsai files do under
/// Q2_0's id.
fn is_forked_q2_0(info: &TensorInfo, space: usize, alignment: usize) -> bool {
    let weights: usize = info.shape.iter().product();
    info.format == Format::Q2_0 && space == (weights / 128 * 34).next_multiple_of(alignment)
}

/// Checks that each tensor is aligned, lies inside the file and has its bytes to itself.
fn check_offsets(placed: &[(TensorInfo, usize)], data_start: usize, alignment: usize, len: usize) -> Result<(), Error> {
    let mut extents = Vec::with_capacity(placed.len());
    for &(ref info, offset) in placed {
        let end = offset.checked_add(info.bytes()).and_then(|end| end.checked_add(data_start));
        let end = end.ok_or_else(|| Error::Overflow(info.name.clone()))?;
        if !offset.is_multiple_of(alignment) {
            return Err(Error::Misaligned { tensor: info.name.clone(), offset, alignment });
        }
        extents.push(Extent { start: data_start + offset, end, info });
    }
    extents.sort_by_key(|extent| (extent.start, extent.end));
    if let Some([first, second]) = extents.windows(2).find(|pair| pair[0].end > pair[1].start) {
        if is_forked_q2_0(first.info, second.start - first.start, alignment) {
            return Err(Error::ForkedQ2_0(first.info.name.clone()));
        }
        return Err(Error::Overlap(first.info.name.clone(), second.info.name.clone()));
    }
    match extents.last() {
        Some(last) if last.end > len => Err(Error::Truncated { len, needed: last.end }),
        _ => Ok(()),
    }
}
