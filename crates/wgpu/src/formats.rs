//! The part of a kernel's source that unpacks its weights, from the files in `shaders/formats/`.

use std::sync::LazyLock;

use ingle_quant::{Format, codebooks};

use crate::{
    shaders::{constants, files},
    weights::Blocks,
};

/// The most groups of 32 weights that a thread holds in registers.
pub const MAX_HELD_GROUPS: usize = 8;
/// A thread holds several blocks if they are together no larger than a block of Q4_K.
const HELD_BYTES: usize = 144;

/// Ways to unpack that give the same weights.
#[derive(Clone, Copy, Default)]
pub struct Method {
    /// Whether a thread loads whole blocks before it unpacks them.
    pub holds_blocks: bool,
    /// Whether codes become floats by conversion, or by way of F16s.
    pub converts_integers: bool,
}

/// Defines `blocks`, `unpack` and `unpack_floats`. A kernel with two `formats` turns to the second with `is_second`.
pub fn unpacking(formats: &[Format], method: Method) -> String {
    let most = |count: fn(Blocks) -> usize| {
        let all = formats.iter().map(|&format| Blocks::of(format));
        all.map(|blocks| held_blocks(blocks) * count(blocks)).fold(1, usize::max)
    };
    let mut source = constants([
        ("HELD_QUADS", most(|blocks| blocks.quads)),
        ("HELD_WORDS", most(|blocks| blocks.spare_words)),
        ("HELD_BLOCKS", most(|_| 1)),
    ]);
    let flags = [
        ("HOLDS_BLOCKS", method.holds_blocks),
        ("CONVERTS_INTEGERS", method.converts_integers),
        ("HAS_SECOND", formats.len() > 1),
    ];
    source.extend(flags.map(|(name, value)| format!("const {name} = {value};\n")));
    source += &CODEBOOKS.starts;
    source += files!("formats/blocks", "formats/runs");
    let mut families = Vec::from_iter(formats.iter().map(|&format| family(format)));
    families.dedup();
    source.extend(families);

    let function = |signature: &str, result: fn(Format) -> String| {
        let second = formats.get(1).map(|&second| format!("if is_second {{ return {}; }} ", result(second)));
        format!("fn {signature} {{ {}return {}; }}\n", second.unwrap_or_default(), result(formats[0]))
    };
    source += &function("blocks() -> Blocks", description);
    source += &function("unpack_floats(group: u32, half: u32) -> FloatRun", |format| {
        if format.is_float() { call(format) } else { format!("in_floats({})", call(format)) }
    });
    if !formats.iter().any(|format| format.is_float()) {
        source += &function("unpack(group: u32, half: u32) -> Run", call);
    }
    source
}

fn held_blocks(blocks: Blocks) -> usize {
    let fitting = (HELD_BYTES / blocks.bytes).clamp(1, MAX_HELD_GROUPS * 32 / blocks.len);
    1 << fitting.ilog2()
}

/// Whether a format's codes index a table.
pub fn has_codebook(format: Format) -> bool {
    family(format) == files!("formats/codebook")
}

fn family(format: Format) -> &'static str {
    use Format::*;
    match format {
        F32 | F16 | BF16 => files!("formats/floats"),
        Q1_0 | Q2_0 | Q4_0 | Q4_1 | Q5_0 | Q5_1 | Q8_0 | TQ1_0 | TQ2_0 => files!("formats/simple"),
        Q2_K | Q3_K | Q4_K | Q5_K | Q6_K => files!("formats/k_quants"),
        IQ1_S | IQ1_M | IQ2_XXS | IQ2_XS | IQ2_S | IQ3_XXS | IQ3_S | IQ4_NL | IQ4_XS | MXFP4 | NVFP4 => {
            files!("formats/codebook")
        }
    }
}

fn call(format: Format) -> String {
    format!("unpack_{}(group, half)", format.name().to_lowercase())
}

/// A format's `Blocks`, as `blocks.wgsl` declares that.
fn description(format: Format) -> String {
    use Format::*;
    let blocks = Blocks::of(format);
    let Blocks { len, bytes, quads, spare_words, leading_words, scale_bytes, .. } = blocks;
    let zero_point = match format {
        Q1_0 | Q2_0 | TQ1_0 | TQ2_0 => 1,
        Q3_K => 4,
        Q4_0 => 8,
        Q5_0 => 16,
        Q6_K => 32,
        _ => 0,
    };
    let sizes = [len / 32, bytes, quads, spare_words, leading_words, scale_bytes, held_blocks(blocks), zero_point];
    let scales_halves = matches!(format, Q2_K | Q3_K | Q6_K | IQ1_M | IQ2_XS | IQ2_S | NVFP4);
    let has_offsets = zero_point != 0 || matches!(format, Q4_1 | Q5_1 | Q2_K | Q4_K | Q5_K);
    format!("Blocks({}, {scales_halves}, {has_offsets})", sizes.map(|size| format!("{size}u")).join(", "))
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
