//! The GGUF container: mapped reading, writing and shards.
//!
//! A file is a header (magic, version, counts, metadata, tensor descriptions), padding up to the alignment, and then
//! each tensor's data at an aligned offset. All numbers are little-endian.

mod bytes;
mod error;
mod mapping;
mod metadata;
mod output;
mod read;
mod shards;
mod tensor;
mod value;
mod wire;
mod write;

pub use bytes::{Bytes, MappedFiles};
pub use error::Error;
pub use metadata::{FromValue, Metadata};
pub use output::OutputFile;
pub use read::Gguf;
pub use shards::{ShardLimit, write_file, write_shards};
pub use tensor::{Tensor, TensorInfo};
pub use value::{Array, Value};
pub use write::Writer;

const MAGIC: &[u8; 4] = b"GGUF";
/// The most dimensions that a tensor may have.
const MAX_DIMENSIONS: usize = 4;
/// How many arrays may lie one inside another.
const MAX_NESTING: usize = 8;
/// The most bytes of metadata and tensor descriptions. The largest vocabularies take a few tens of megabytes.
const MAX_HEADER_BYTES: usize = 1 << 30;
