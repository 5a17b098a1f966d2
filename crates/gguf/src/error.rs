//! What can go wrong with a file, in words for the person who named it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use ingle_quant::Format;

use crate::{MAX_DIMENSIONS, MAX_HEADER_BYTES, MAX_NESTING};

const DAMAGED: &str = "The file is damaged; download or convert it again.";

/// A failure to read or write a model file. Each message includes its cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message documents it")]
pub enum Error {
    #[error("{}: {problem}", path.display())]
    File { path: PathBuf, problem: Box<Error> },
    #[error("no such file. Check the path.")]
    NotFound,
    #[error("this is a folder. Name a file instead.")]
    Folder,
    #[error("this is a pipe or a device. Name a regular file instead.")]
    SpecialFile,
    #[error("cannot read the file: {0}.")]
    Read(io::Error),
    #[error("cannot write the file: {0}.")]
    Write(io::Error),
    #[error(
        "the file was changed while it was in use. Load it again. To replace a file that is in use, write the new one \
         beside it and rename that."
    )]
    Changed,
    #[error("a part of the file could no longer be read from its disk. Check the disk, and load the file again.")]
    Lost,
    #[error("the file is empty. Download or copy it again.")]
    Empty,
    #[error("the file is truncated: it has {len} bytes and needs at least {needed}. Download or copy it again.")]
    Truncated { len: usize, needed: usize },
    #[error("this is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository.")]
    LfsPointer,
    #[error("this is a saved web page, not the file itself. Use the page's download link (`resolve`, not `blob`).")]
    WebPage,
    #[error("this is a safetensors file, not GGUF. Name the folder that holds it and its config.json.")]
    Safetensors,
    #[error("this is in the GGML format that came before GGUF. Download a GGUF version of the model.")]
    Ggml,
    #[error("this is not a GGUF file: it starts with \"{}\". Check the path.", start.escape_ascii())]
    NotGguf { start: Vec<u8> },
    #[error("this GGUF file is big-endian. Download or convert a little-endian one.")]
    BigEndian,
    #[error("GGUF version {0} is obsolete. Download a newer file, or convert the model again.")]
    OldVersion(u32),
    #[error("GGUF version {0} is newer than the versions 2 and 3 that ingle reads. Update ingle.")]
    FutureVersion(u32),
    #[error("the header claims more than the limit of {MAX_HEADER_BYTES} bytes. {DAMAGED}")]
    HeaderTooLarge,
    #[error("the text at byte {0} is not UTF-8. {DAMAGED}")]
    NotUtf8(usize),
    #[error("the boolean at byte {0} is neither 0 nor 1. {DAMAGED}")]
    BadBool(usize),
    #[error("the metadata has a value of unknown type {0}. {DAMAGED}")]
    UnknownValueType(u32),
    #[error("the metadata nests arrays deeper than the limit of {MAX_NESTING}. {DAMAGED}")]
    TooDeep,
    #[error("the metadata key {0:?} appears twice. {DAMAGED}")]
    DuplicateKey(String),
    #[error("the metadata key {0:?} is missing. Download or convert the model again.")]
    MissingKey(String),
    #[error("the metadata key {key:?} should be {expected}, but is {found}. Download or convert the model again.")]
    WrongType { key: String, expected: &'static str, found: String },
    #[error("general.alignment should be a u32 power of two, but is {0}. {DAMAGED}")]
    BadAlignment(String),
    #[error("tensor {0:?} appears twice. {DAMAGED}")]
    DuplicateTensor(String),
    #[error("tensor {tensor:?} has type {id}, which ingle does not know. Use another quantization of the model.")]
    UnknownTensorType { tensor: String, id: u32 },
    #[error("tensor {tensor:?} has {count} dimensions, and the limit is {MAX_DIMENSIONS}. {DAMAGED}")]
    TooManyDimensions { tensor: String, count: usize },
    #[error(
        "tensor {tensor:?} has rows of {row} values, which do not divide into {format} blocks of {}. \
         Convert the model again, to a type whose blocks fit.",
        format.block_len()
    )]
    PartialBlock { tensor: String, row: usize, format: Format },
    #[error("the size or offset of tensor {0:?} overflows. {DAMAGED}")]
    Overflow(String),
    #[error("tensor {tensor:?} is at offset {offset}, not a multiple of the alignment {alignment}. {DAMAGED}")]
    Misaligned { tensor: String, offset: usize, alignment: usize },
    #[error("the data of tensors {0:?} and {1:?} overlap. {DAMAGED}")]
    Overlap(String, String),
    #[error(
        "tensor {0:?} is in the Q2_0 of Prism ML's fork of llama.cpp, whose blocks have 128 weights and not 64. \
         Download the model's file with g64 in its name."
    )]
    ForkedQ2_0(String),
    #[error("this is shard {number} of {count}. Name the first one, {}.", first.display())]
    LaterShard { number: usize, count: usize, first: PathBuf },
    #[error("this is one of {count} shards, but is not named like one. Restore names like x-00001-of-{count:05}.gguf.")]
    ShardName { count: usize },
    #[error("shard {number} of {count} is missing. Download it into the same folder as the first.")]
    MissingShard { number: usize, count: usize },
    #[error("this is not shard {number} of {count} of the same model. Download all the shards from one source.")]
    ForeignShard { number: usize, count: usize },
    #[error("the shards hold {found} tensors, not the {expected} promised. Download them all from one source.")]
    ShardTensors { found: usize, expected: usize },
    #[error("the model would take {0} shards, and the limit is 65535. Allow larger shards.")]
    TooManyShards(usize),
    #[error("more data was written than the tensors in the header hold.")]
    ExcessData,
    #[error("the last {missing} bytes of tensor {tensor:?} were never written.")]
    MissingData { tensor: String, missing: usize },
}

impl Error {
    /// Names the file that this error is about, unless it already names one.
    pub fn in_file(self, path: &Path) -> Self {
        match self {
            Self::File { .. } => self,
            problem => Self::File { path: path.to_owned(), problem: Box::new(problem) },
        }
    }

    /// What a file that failed to parse holds in place of its content, if it is one of the usual failed downloads.
    pub fn failed_download(file: &[u8]) -> Option<Self> {
        match file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file).trim_ascii_start() {
            _ if file.is_empty() => Some(Self::Empty),
            text if text.starts_with(b"version https://git-lfs") => Some(Self::LfsPointer),
            [b'<', b'!' | b'?' | b'h' | b'H', ..] => Some(Self::WebPage),
            _ => None,
        }
    }

    pub(crate) fn unless_regular(found: &fs::Metadata) -> Result<(), Self> {
        match found.file_type() {
            kind if kind.is_file() => Ok(()),
            kind if kind.is_dir() => Err(Self::Folder),
            _ => Err(Self::SpecialFile),
        }
    }
}
