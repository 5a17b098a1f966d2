//! Puts each module's source together from the files in `kernels/`, and the sizes and structs that they share with the
//! host.
//!
//! Only a weight's format makes variants. All other sizes and options are a launch's parameters.

use std::fmt;

use ingle_graph::{Delta, PAGE_TOKENS};
use ingle_lowering::{MAX_EXPERTS, MAX_HEAD_SIZE, MAX_STACKED, RECORD_WORDS, declare_in_cuda};
use ingle_quant::{Format, codebooks};

use crate::{
    Unavailable, args,
    compiler::Compiler,
    weights::{TILE_ROWS, block_len, piece_len},
};

/// The columns of an input that a warp takes at once.
pub const STRETCH: usize = 256;
/// The most warps that divide a row among them.
pub const STRETCH_WARPS: usize = 8;
/// The unrouted items that a block of `gemv.cu` takes.
pub const GEMV_ITEMS: usize = 4;
/// The items that a block of `gemm.cu` takes.
pub const BATCH_ITEMS: usize = 64;
/// The warps in a block of `gemm.cu`, each of which takes a tile of rows.
pub const GEMM_WARPS: usize = 4;
/// The positions that decode attention is split by.
pub const CHUNK: usize = 64;
/// The most prefill rows in a query tile.
pub const PREFILL_ROWS: usize = 64;
/// The items that a block of `attend.cu` takes.
pub const ATTEND_ITEMS: usize = 64;
/// The columns of its items' output that a block of `attend.cu` takes.
pub const SLAB: usize = 128;
/// The threads that share a column of the delta rule's state.
pub const DELTA_LANES: usize = 8;
const MAX_KEY_SIZE: usize = Delta::MAX_KEY_SIZE;

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        /// Each file's name and text.
        pub const FILES: [(&str, &str); [$($name),*].len()] = [$(($name, include_str!(concat!("kernels/", $name)))),*];
    };
}

files! {
    "arithmetic.cuh", "attend.cu", "attention.cuh", "elementwise.cu", "embed.cu", "experts.cu", "formats.cuh",
    "formats_codebook.cuh", "formats_k.cuh", "formats_plain.cuh", "functions.cuh", "gemm.cu", "gemv.cu", "inputs.cuh",
    "instructions.cuh", "kv_append.cu", "matmul.cuh", "merge.cu", "metadata.cuh", "mma.cuh", "pieces.cuh", "prepare.cu",
    "recurrent.cu",
}

macro_rules! constants {
    ($($name:ident),*) => {
        [$((stringify!($name).to_uppercase(), $name)),*]
            .map(|(name, value)| format!("[[maybe_unused]] constexpr unsigned {name} = {value};\n"))
            .concat()
    };
}

/// Kernels that are compiled together, when a graph first needs one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Module {
    /// The ops that have neither weights nor a cache.
    Rows,
    /// Attention, for all heads and types of cache.
    Attention,
    /// Matmuls and embeddings, for one weight format.
    Weights(Format),
}

impl Module {
    /// Every module.
    pub fn all() -> impl Iterator<Item = Self> {
        [Self::Rows, Self::Attention].into_iter().chain(Format::ALL.iter().map(|&format| Self::Weights(format)))
    }

    /// The cubin for a compute capability, such as 75 or 90, or PTX for one that NVRTC does not know. It needs NVRTC,
    /// but no driver.
    pub fn compile(self, capability: u32) -> Result<Vec<u8>, Unavailable> {
        Compiler::new(capability, None)?.compile(self)
    }

    pub(crate) fn source(self) -> String {
        let (own, files): (String, &[&str]) = match self {
            Self::Rows => (
                constants!(MAX_EXPERTS, MAX_KEY_SIZE, DELTA_LANES),
                &["elementwise", "prepare", "experts", "recurrent"],
            ),
            Self::Attention => (
                constants!(PAGE_TOKENS, MAX_HEAD_SIZE, CHUNK, PREFILL_ROWS, ATTEND_ITEMS, SLAB),
                &["kv_append", "attend", "merge"],
            ),
            Self::Weights(format) => {
                let block_len = block_len(format);
                let piece_len = piece_len(format);
                let block_bytes = format.row_bytes(block_len);
                let sizes =
                    constants!(TILE_ROWS, MAX_STACKED, GEMV_ITEMS, GEMM_WARPS, block_len, block_bytes, piece_len);
                let words: String = codebook(format).iter().map(|word| format!("{word}u,")).collect();
                let own =
                    format!("#define FORMAT {format}\n{sizes}__device__ const unsigned CODEBOOK[] = {{{words}}};\n");
                (own, &["embed", "gemv", "gemm"])
            }
        };
        let includes: String = files.iter().map(|file| format!("#include \"{file}.cu\"\n")).collect();
        constants!(RECORD_WORDS, STRETCH, STRETCH_WARPS, BATCH_ITEMS) + &declare_in_cuda(&args::ALL) + &own + &includes
    }
}

impl fmt::Display for Module {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Rows => formatter.write_str("rows"),
            Self::Attention => formatter.write_str("attention"),
            Self::Weights(format) => format.fmt(formatter),
        }
    }
}

/// What `formats_codebook.cuh` looks a format's codes up in. Every module parses that file, and so has one.
fn codebook(format: Format) -> Vec<u32> {
    let levels = |levels: &[i8; 16]| bytemuck::pod_read_unaligned::<[u32; 4]>(bytemuck::bytes_of(levels));
    let fp4 = |scale: fn(u8) -> f32| levels(&codebooks::FP4).into_iter().chain((0..=255).map(scale).map(f32::to_bits));
    match format {
        Format::IQ1_S | Format::IQ1_M => bytemuck::cast_slice(&codebooks::IQ1).to_vec(),
        Format::IQ2_XXS => bytemuck::cast_slice(&codebooks::IQ2_XXS).to_vec(),
        Format::IQ2_XS => bytemuck::cast_slice(&codebooks::IQ2_XS).to_vec(),
        Format::IQ2_S => bytemuck::cast_slice(&codebooks::IQ2_S).to_vec(),
        Format::IQ3_XXS => codebooks::IQ3_XXS.to_vec(),
        Format::IQ3_S => codebooks::IQ3_S.to_vec(),
        Format::MXFP4 => fp4(codebooks::mxfp4_scale).collect(),
        Format::NVFP4 => fp4(codebooks::nvfp4_scale).collect(),
        _ => levels(&codebooks::IQ4).to_vec(),
    }
}
