//! The files of a repo at one commit, as the hub lists them and as the cache remembers them.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

/// Files by path. Every path stays inside the folder that it is joined to.
pub(crate) type Listing = BTreeMap<String, Blob>;

/// A file's contents, by size and hash.
#[derive(Clone, Debug)]
pub(crate) struct Blob {
    pub size: u64,
    /// The contents' hash in lowercase hex, which is also the blob's name in the cache.
    pub hash: String,
    /// Whether the hash is Git LFS's SHA-256 of the contents, rather than git's SHA-1 of a header and the contents.
    pub lfs: bool,
}

impl Blob {
    fn new(size: &Value, git_hash: &Value, lfs_hash: &Value) -> Option<Self> {
        let lfs = !lfs_hash.is_null();
        let (hash, digits) = if lfs { (lfs_hash, 64) } else { (git_hash, 40) };
        Some(Self { size: size.as_u64()?, hash: hash.as_str().filter(|hash| is_hex(hash, digits))?.to_owned(), lfs })
    }

    /// Reads one entry of the hub's tree.
    pub fn from_tree(entry: &Value) -> Option<Self> {
        Self::new(&entry["size"], &entry["oid"], &entry["lfs"]["oid"])
    }
}

pub(crate) fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

pub(crate) fn is_commit(text: &str) -> bool {
    is_hex(text, 40)
}

/// Whether `path` names something below a folder on every platform. Windows ignores trailing dots and spaces.
pub(crate) fn is_contained(path: &str) -> bool {
    !path.contains(|c: char| matches!(c, '\\' | ':') || c.is_control())
        && path.split('/').all(|part| !part.trim_end_matches(['.', ' ']).is_empty())
}

/// Reads a listing saved by [`to_record`] or by `huggingface_hub`, whose field names it shares.
pub(crate) fn from_record(record: &[u8]) -> Option<Listing> {
    let record: Value = serde_json::from_slice(record).ok()?;
    let files = record["files"].as_object()?.iter().filter(|(path, _)| is_contained(path));
    files
        .map(|(path, file)| Some((path.clone(), Blob::new(&file["size"], &file["blob_id"], &file["lfs_sha256"])?)))
        .collect()
}

pub(crate) fn to_record(listing: &Listing) -> String {
    let files = listing.iter().map(|(path, blob)| {
        let hash_field = if blob.lfs { "lfs_sha256" } else { "blob_id" };
        (path.clone(), json!({ "size": blob.size, hash_field: blob.hash }))
    });
    json!({ "files": files.collect::<Map<_, _>>() }).to_string()
}
