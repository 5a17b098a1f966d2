//! Puts each kernel's source together from the files in `shaders/`.
//!
//! A kernel's constants and the device's optional features make variants. All else is a dispatch's `params`.

use std::fmt::{Display, Write};

use ingle_lowering::{
    Args, Constant, ConvolutionArgs, ElementwiseArgs, EmbedArgs, GroupArgs, Kernel, LinearRecurrenceArgs, PrepareArgs,
    RearrangeArgs, RouteArgs, Signature, TopKArgs, declare_in_wgsl, shared_constants,
};
use ingle_quant::Format;

use crate::{
    args::{AttendArgs, CountArgs, DecodeArgs, KvAppendArgs, MatMulArgs, MergeArgs},
    cooperative::CooperativeMatrices,
    matmul,
    weights::TILE_ROWS,
};

pub const MAX_BINDINGS: usize = 12;
/// Where a kernel that reads weights finds the formats' tables.
pub const CODEBOOKS_BINDING: usize = MAX_BINDINGS - 1;
/// Positions that attention takes together.
pub const CHUNK: usize = 128;
/// The runs of four elements that `attend_decode` has room for, among all the heads that it stages together.
pub const DECODE_QUADS: usize = 640;

#[derive(Clone, Copy, Debug, Default)]
pub struct Features {
    pub subgroups: bool,
    pub integer_dots: bool,
    pub cooperative: Option<CooperativeMatrices>,
}

impl Features {
    /// Whether a matmul with such weights quantizes its activations to int8.
    pub fn quantizes_input(self, format: Format) -> bool {
        self.integer_dots && !format.is_float()
    }
}

macro_rules! files {
    ($($name:literal),*) => {
        concat!($(include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/shaders/", $name, ".wgsl"))),*)
    };
}
pub(crate) use files;

/// One kernel, for all its variants.
pub struct Shader {
    pub name: &'static str,
    pub signature: Signature,
    text: &'static str,
}

const fn shader<A: Args>(name: &'static str, text: &'static str) -> Shader {
    Shader { name, signature: A::SIGNATURE, text }
}

pub static SHADERS: [Shader; 17] = [
    shader::<CountArgs>("count", files!("count")),
    shader::<ElementwiseArgs>("elementwise", files!("elementwise")),
    shader::<RearrangeArgs>("rearrange", files!("metadata", "rearrange")),
    shader::<PrepareArgs>("prepare", files!("reduce", "activations", "prepare")),
    shader::<RouteArgs>("route", files!("reduce", "route")),
    shader::<GroupArgs>("group_by_expert", files!("matmul/group")),
    shader::<ConvolutionArgs>("convolution", files!("metadata", "spans", "convolution")),
    shader::<LinearRecurrenceArgs>("linear_recurrence", files!("metadata", "spans", "linear_recurrence")),
    shader::<TopKArgs>("top_k", files!("top_k")),
    shader::<EmbedArgs>("embed", files!("metadata", "embed")),
    shader::<MatMulArgs>("gemv", files!("reduce", "activations", "matmul/operands", "matmul/gemv")),
    shader::<MatMulArgs>("gemm", files!("matmul/operands", "matmul/batches", "matmul/gemm")),
    shader::<MatMulArgs>("gemm_cooperative", files!("matmul/operands", "matmul/batches", "matmul/gemm_cooperative")),
    shader::<KvAppendArgs>(
        "kv_append",
        files!(
            "metadata",
            "reduce",
            "attention/shape",
            "attention/pages",
            "attention/hadamard",
            "attention/heads",
            "attention/encode",
            "attention/kv_append"
        ),
    ),
    shader::<AttendArgs>(
        "attend_prefill",
        files!("metadata", "reduce", "attention/shape", "attention/pages", "attention/scores", "attention/prefill"),
    ),
    shader::<DecodeArgs>(
        "attend_decode",
        files!(
            "metadata",
            "reduce",
            "attention/shape",
            "attention/pages",
            "attention/hadamard",
            "attention/heads",
            "attention/encode",
            "attention/scores",
            "attention/decode"
        ),
    ),
    shader::<MergeArgs>("merge", files!("metadata", "attention/shape", "attention/hadamard", "attention/merge")),
];

impl Shader {
    pub fn of(kernel: Kernel) -> &'static Self {
        SHADERS.iter().find(|shader| shader.name == kernel.name).expect("every kernel is listed")
    }
}

/// The whole source of a kernel's variant.
pub fn source(kernel: Kernel, features: Features) -> String {
    let shader = Shader::of(kernel);
    let mut source = matmul::source::directives(kernel).to_owned() + &constants(shared_constants());
    source += &constants([
        ("TILE_ROWS", TILE_ROWS),
        ("BATCH_ITEMS", matmul::BATCH_ITEMS),
        ("CHUNK", CHUNK),
        ("DECODE_QUADS", DECODE_QUADS),
        ("CODEBOOKS_BINDING", CODEBOOKS_BINDING),
    ]);
    source += &constants(Format::ALL.iter().map(|format| format!("Format_{format}")).zip(0..));
    for (name, value) in kernel.constants.iter() {
        _ = match value {
            Constant::Word(_) => writeln!(source, "const {name} = {value};"),
            Constant::Format(_) => writeln!(source, "const {name} = Format_{value};"),
        };
    }
    source += &declare_in_wgsl(shader.signature);
    source += files!("arithmetic", "functions");
    source += &matmul::source::for_weights(kernel, features);
    source += shader.text;
    if source.contains("reduce_in_subgroup(") {
        source += if features.subgroups { files!("reduce_subgroups") } else { files!("reduce_plain") };
    }
    source
}

pub fn constants(named: impl IntoIterator<Item = (impl Display, usize)>) -> String {
    named.into_iter().map(|(name, value)| format!("const {name} = {value}u;\n")).collect()
}
