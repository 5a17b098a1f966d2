//! Puts each kernel's source together from the files in `shaders/`.
//!
//! Only formats and optional features make variants. Sizes and options are a dispatch's `params`.

use std::{fmt::Write, sync::LazyLock};

use ingle_graph::PAGE_TOKENS;
use ingle_lowering::{
    ElementwiseParams, FunctionKind, MAX_EXPERTS, MAX_HEAD_SIZE, Param, RECORD_WORDS, RouteParams, Type,
    declare_in_wgsl,
};
use ingle_quant::{Format, codebooks};

use crate::{
    params::{AttentionParams, ConvolutionParams, DeltaParams, EmbedParams, GroupParams, MatMulParams, NormParams},
    weights::{Blocks, TILE_ROWS},
};

/// The words of a kernel's parameters: what Vulkan promises for push constants.
pub const IMMEDIATE_WORDS: usize = 32;
pub const MAX_BINDINGS: usize = 8;
/// Positions that attention takes together.
pub const CHUNK: usize = 128;

#[derive(Clone, Copy, Debug)]
pub struct Features {
    pub subgroups: bool,
    pub integer_dots: bool,
}

impl Features {
    /// Whether a matmul with such weights quantizes its activations to int8.
    pub fn quantizes_input(self, format: Format) -> bool {
        self.integer_dots && !format.is_float()
    }
}

/// A kernel's variant. Attention's kernels have the formats of the keys and the values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    Count,
    Elementwise,
    Norm,
    Route,
    Group,
    Convolution,
    Delta,
    Embed(Format),
    Gemv(Format),
    Gemm(Format),
    KvAppend(Format, Format),
    AttendPrefill(Format, Format),
    AttendDecode(Format, Format),
    Merge(Format),
}

macro_rules! files {
    ($($name:literal),*) => {
        concat!($(include_str!(concat!("shaders/", $name, ".wgsl"))),*)
    };
}

impl Kernel {
    /// The struct that the kernel takes as `params`, if it takes one.
    pub fn params(self) -> Option<Type> {
        Some(match self {
            Self::Count => return None,
            Self::Elementwise => ElementwiseParams::TYPE,
            Self::Norm => NormParams::TYPE,
            Self::Route => RouteParams::TYPE,
            Self::Group => GroupParams::TYPE,
            Self::Convolution => ConvolutionParams::TYPE,
            Self::Delta => DeltaParams::TYPE,
            Self::Embed(_) => EmbedParams::TYPE,
            Self::Gemv(_) | Self::Gemm(_) => MatMulParams::TYPE,
            Self::KvAppend(..) | Self::AttendPrefill(..) | Self::AttendDecode(..) | Self::Merge(_) => {
                AttentionParams::TYPE
            }
        })
    }

    /// Declares `params`, and the kinds of function that `functions.wgsl` needs in every kernel.
    fn declarations(self) -> String {
        match self.params() {
            Some(params @ Type::Struct { name, .. }) => {
                declare_in_wgsl(&[FunctionKind::TYPE, params]) + &format!("var<immediate> params: {name};\n")
            }
            _ => declare_in_wgsl(&[FunctionKind::TYPE]),
        }
    }

    pub fn source(self, features: Features) -> String {
        let matmul = |format: Format, integer: &str, float: &str| {
            unpacking(format)
                + files!("matmul/operands")
                + if features.quantizes_input(format) { integer } else { float }
        };
        let attention = |keys: Format, values: Format, rest: &str| {
            format!("const KEYS = {keys};\nconst VALUES = {values};\n{}{rest}", files!("attention/shape"))
        };
        let own = match self {
            Self::Count => files!("count").to_owned(),
            Self::Elementwise => files!("elementwise").to_owned(),
            Self::Norm => files!("reduce", "norm").to_owned(),
            Self::Route => files!("reduce", "route").to_owned(),
            Self::Group => files!("matmul/group").to_owned(),
            Self::Convolution => files!("spans", "convolution").to_owned(),
            Self::Delta => files!("spans", "delta").to_owned(),
            Self::Embed(format) => unpacking(format) + files!("embed"),
            Self::Gemv(format) => {
                matmul(format, files!("matmul/gemv_integer"), files!("matmul/gemv_float"))
                    + if features.subgroups { files!("matmul/fold_subgroups") } else { files!("matmul/fold_none") }
                    + files!("matmul/gemv")
            }
            Self::Gemm(format) => {
                matmul(format, files!("matmul/gemm_integer"), files!("matmul/gemm_float")) + files!("matmul/gemm")
            }
            Self::KvAppend(keys, values) => {
                attention(keys, values, files!("attention/hadamard", "attention/kv_append"))
            }
            Self::AttendPrefill(keys, values) => {
                attention(keys, values, files!("attention/scores", "attention/prefill"))
            }
            Self::AttendDecode(keys, values) => attention(keys, values, files!("attention/scores", "attention/decode")),
            Self::Merge(values) => attention(Format::F16, values, files!("attention/hadamard", "attention/merge")),
        };
        let sizes = constants([
            ("RECORD_WORDS", RECORD_WORDS),
            ("TILE_ROWS", TILE_ROWS),
            ("PAGE_TOKENS", PAGE_TOKENS),
            ("CHUNK", CHUNK),
            ("MAX_HEAD_SIZE", MAX_HEAD_SIZE),
            ("MAX_EXPERTS", MAX_EXPERTS),
        ]);
        sizes + &self.declarations() + files!("metadata", "functions") + &own
    }
}

fn constants<'a>(named: impl IntoIterator<Item = (&'a str, usize)>) -> String {
    named.into_iter().map(|(name, value)| format!("const {name} = {value}u;\n")).collect()
}

/// Defines `unpack_floats` for a format, and `unpack` too if it is quantized.
fn unpacking(format: Format) -> String {
    use Format::*;
    let family = match format {
        F32 | F16 | BF16 => files!("formats/floats"),
        Q4_0 | Q4_1 | Q5_0 | Q5_1 | Q8_0 | TQ1_0 | TQ2_0 => files!("formats/simple"),
        Q2_K | Q3_K | Q4_K | Q5_K | Q6_K => files!("formats/k_quants"),
        IQ1_S | IQ1_M | IQ2_XXS | IQ2_XS | IQ2_S | IQ3_XXS | IQ3_S | IQ4_NL | IQ4_XS | MXFP4 | NVFP4 => {
            files!("formats/codebook")
        }
    };
    let blocks = Blocks::of(format);
    let sizes = [("BLOCK_GROUPS", blocks.len / 32), ("BLOCK_WORDS", blocks.body / 4), ("SCALE_BYTES", blocks.scale)];
    let mut source = constants(sizes) + &CODEBOOKS.starts + files!("formats/blocks") + family;
    let scales_halves = matches!(format, Q2_K | Q3_K | Q6_K | IQ1_M | IQ2_XS | IQ2_S | NVFP4);
    let has_offsets = matches!(format, Q4_1 | Q5_1 | Q2_K | Q4_K | Q5_K);
    _ = writeln!(source, "const SCALES_HALVES = {scales_halves};\nconst HAS_OFFSETS = {has_offsets};");
    let mut call = format!("unpack_{}(group, half)", format.name().to_lowercase());
    if !format.is_float() {
        _ = writeln!(source, "fn unpack(group: u32, half: u32) -> Run {{ return {call}; }}");
        call = format!("floats_of({call})");
    }
    _ = writeln!(source, "fn unpack_floats(group: u32, half: u32) -> mat4x4f {{ return {call}; }}");
    source
}

/// All the formats' tables, one after another.
pub struct Codebooks {
    pub words: Vec<u32>,
    /// A WGSL constant for each one's start.
    starts: String,
}

pub static CODEBOOKS: LazyLock<Codebooks> = LazyLock::new(|| {
    let eights = |grid: &[u64]| grid.iter().flat_map(|&entry| [entry as u32, (entry >> 32) as u32]).collect();
    let by_byte = |word: &dyn Fn(u8) -> u32| (0..=255).map(word).collect();
    let pairs = |levels: [i8; 16]| {
        by_byte(&|byte| u16::from_le_bytes([byte & 15, byte >> 4].map(|code| levels[usize::from(code)] as u8)).into())
    };
    let lookups: [(&str, Vec<u32>); 10] = [
        ("IQ1", eights(&codebooks::IQ1)),
        ("IQ2_XXS", eights(&codebooks::IQ2_XXS)),
        ("IQ2_XS", eights(&codebooks::IQ2_XS)),
        ("IQ2_S", eights(&codebooks::IQ2_S)),
        ("IQ3_XXS", codebooks::IQ3_XXS.to_vec()),
        ("IQ3_S", codebooks::IQ3_S.to_vec()),
        ("IQ4", pairs(codebooks::IQ4)),
        ("FP4", pairs(codebooks::FP4)),
        ("MXFP4_SCALES", by_byte(&|byte| codebooks::mxfp4_scale(byte).to_bits())),
        ("NVFP4_SCALES", by_byte(&|byte| codebooks::nvfp4_scale(byte).to_bits())),
    ];
    let mut all = Codebooks { words: Vec::new(), starts: String::new() };
    for (name, words) in lookups {
        all.starts += &constants([(name, all.words.len())]);
        all.words.extend(words);
    }
    all
});
