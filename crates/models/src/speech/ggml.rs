//! Shows one of whisper.cpp's `.bin` files as a [`Source`].
//!
//! The file has a magic number, eleven sizes, the mel filters, the bytes of each token, and then tensors until it ends.
//! Every number is a little-endian 32-bit word, and nothing is aligned.

use std::{collections::HashSet, path::Path};

use ingle_gguf::{Bytes, Error as FileError, Metadata, Tensor, TensorInfo};
use ingle_quant::Format;

use super::NAME;
use crate::{ModelError, Source, Stored};

const MAGIC: &[u8] = b"lmgg";
/// The last size is the file's type, plus this many times the version of its block formats.
const VERSION_FACTOR: usize = 1000;
const BLOCKS_VERSION: usize = 2;
/// The frequencies that a mel filter weighs.
const FREQUENCIES: u32 = 201;

/// The file's bytes, if it is of this kind. Other models once had the same magic number, but no filters.
pub fn map(path: &Path) -> Option<Bytes> {
    let bytes = Bytes::map(path).ok()?;
    let has_filters = bytes.get(52..56).is_none_or(|word| word == FREQUENCIES.to_le_bytes());
    (bytes.starts_with(MAGIC) && has_filters).then_some(bytes)
}

struct Reader<'a> {
    file: &'a [u8],
    at: usize,
}

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8], FileError> {
        let len = self.file.len();
        let needed = self.at.saturating_add(count);
        let taken = self.file.get(self.at..needed).ok_or(FileError::Truncated { len, needed })?;
        self.at = needed;
        Ok(taken)
    }

    fn words<const N: usize>(&mut self) -> Result<[usize; N], FileError> {
        let words = self.take(4 * N)?.as_chunks().0;
        Ok(std::array::from_fn(|index| u32::from_le_bytes(words[index]) as usize))
    }

    fn word(&mut self) -> Result<usize, FileError> {
        self.words().map(|[word]| word)
    }

    /// A tensor's description, which its data follows.
    fn info(&mut self) -> Result<TensorInfo, ModelError> {
        let [dimensions, length, id] = self.words()?;
        if !(1..=4).contains(&dimensions) || length > 256 {
            return Err(ModelError::Damaged(format!("damaged at byte {}, where a tensor should start", self.at - 12)));
        }
        let shape = (0..dimensions).map(|_| self.word()).collect::<Result<Vec<_>, _>>()?;
        let tensor = String::from_utf8_lossy(self.take(length)?).into_owned();
        let values =
            shape.iter().try_fold(4, |values: usize, &len| if len == 0 { None } else { values.checked_mul(len) });
        Err(ModelError::Metadata(match Format::from_id(id as u32) {
            None => FileError::UnknownTensorType { tensor, id: id as u32 },
            Some(_) if values.is_none() => FileError::Overflow(tensor),
            Some(format) if !shape[0].is_multiple_of(format.block_len()) => {
                FileError::PartialBlock { tensor, row: shape[0], format }
            }
            Some(format) => return Ok(TensorInfo { name: tensor, format, shape }),
        }))
    }
}

pub fn open(path: &Path, bytes: &Bytes) -> Result<Source, ModelError> {
    let mut reader = Reader { file: bytes, at: MAGIC.len() };
    let [_, audio_positions, width, audio_heads, audio_layers] = reader.words()?;
    let [_, _, text_heads, text_layers, mel_bins, kind] = reader.words()?;
    let [filters, frequencies] = reader.words()?;
    reader.take(filters.saturating_mul(4 * frequencies))?;
    let mut pieces = Vec::new();
    for _ in 0..reader.word()? {
        let length = reader.word()?;
        pieces.push(reader.take(length)?);
    }

    let mut tensors = Vec::<Stored>::new();
    let mut seen = HashSet::new();
    while reader.at < bytes.len() {
        let mut info = reader.info()?;
        if !info.format.is_float() && kind / VERSION_FACTOR != BLOCKS_VERSION {
            return Err(ModelError::Damaged("quantized in a way that whisper.cpp gave up in 2023".into()));
        }
        info.name = renamed(&info.name).ok_or_else(|| ModelError::Unsupported(format!("the tensor {}", info.name)))?;
        if !seen.insert(info.name.clone()) {
            return Err(FileError::DuplicateTensor(info.name).into());
        }
        let start = reader.at;
        reader.take(info.bytes())?;
        // A convolution's bias is stored as a column.
        if info.format.is_float() && info.name.ends_with(".bias") {
            info.shape = vec![info.shape.iter().product()];
        }
        tensors.push(Tensor { info, data: bytes.slice(start..reader.at) }.into());
    }

    let rows = |name: &str| {
        let table = tensors.iter().find(|tensor| tensor.weight.name == name);
        table.map(|table| table.weight.rows).ok_or_else(|| ModelError::MissingTensor(name.into()))
    };
    // Converters put the longest text that is generated where the decoder's positions belong.
    let text_positions = rows("position_embd.weight")?;
    let inner = width.saturating_mul(4);
    let mut metadata = Metadata::default();
    metadata.set("general.architecture", NAME);
    for (key, size) in [
        ("encoder.mel_band_count", mel_bins),
        ("encoder.context_length", audio_positions),
        ("encoder.block_count", audio_layers),
        ("encoder.feed_forward_length", inner),
        ("encoder.attention.head_count", audio_heads),
        ("embedding_length", width),
        ("context_length", text_positions),
        ("block_count", text_layers),
        ("feed_forward_length", inner),
        ("attention.head_count", text_heads),
    ] {
        metadata.set(format!("{NAME}.{key}"), u32::try_from(size).unwrap_or(u32::MAX));
    }
    metadata.set(format!("{NAME}.attention.layer_norm_epsilon"), 1e-5_f32);
    metadata.extend(ingle_text::ranked_metadata(&pieces, rows("token_embd.weight")?.max(pieces.len())));
    Ok(Source { path: path.into(), metadata, tensors })
}

/// The GGUF name of a tensor that has OpenAI's name.
fn renamed(name: &str) -> Option<String> {
    let name = name.replace("positional_embedding", "positions.weight");
    let (side, name) = name.split_once('.')?;
    let (module, suffix) = name.rsplit_once('.')?;
    let (layer, module) = match module.strip_prefix("blocks.").and_then(|rest| rest.split_once('.')) {
        Some((layer, module)) => (format!("blk.{layer}."), module),
        None => (String::new(), module),
    };
    let (cross, module) = module.strip_prefix("cross_").map_or(("", module), |module| ("cross_", module));
    let module = match module {
        "conv1" | "conv2" => module,
        "positions" => "position_embd",
        "token_embedding" => "token_embd",
        "ln" | "ln_post" => "output_norm",
        "attn_ln" => "attn_norm",
        "attn.query" => "attn_q",
        "attn.key" => "attn_k",
        "attn.value" => "attn_v",
        "attn.out" => "attn_output",
        "mlp_ln" => "ffn_norm",
        "mlp.0" => "ffn_up",
        "mlp.2" => "ffn_down",
        _ => return None,
    };
    let side = match side {
        "encoder" => "enc.",
        "decoder" => "",
        _ => return None,
    };
    Some(format!("{side}{layer}{cross}{module}.{suffix}"))
}
