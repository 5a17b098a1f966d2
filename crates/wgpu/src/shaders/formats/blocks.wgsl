// How a format reads its block, in the layout that `weights.rs` describes.
//
// A quantized format is one function. It is given which `group` of 32 weights in the block is wanted and which `half`
// of that, and gives a `Run`. Offsets in it leave out a scale that is kept apart.

@group(0) @binding(CODEBOOKS_BINDING) var<storage> codebooks: array<u32>;

// Sixteen weights, each `scale × code + offset`. The codes are signed bytes.
struct Run {
    codes: vec4u,
    scale: f32,
    offset: f32,
}

const ONES = 0x01010101u;

var<private> block_start: u32;
var<private> scale_word: u32;
var<private> scale_shift: u32;

fn row_start(row: u32, row_words: u32) -> u32 {
    return row / TILE_ROWS * TILE_ROWS * row_words + row % TILE_ROWS;
}

// Turns to the block that holds one of a row's `groups`, and says which of the block's it is.
fn seek(start: u32, groups: u32, group: u32) -> u32 {
    let block = group / BLOCK_GROUPS;
    block_start = start + block * BLOCK_WORDS * TILE_ROWS;
    scale_word = start + (groups / BLOCK_GROUPS * BLOCK_WORDS + block * SCALE_BYTES / 4u) * TILE_ROWS;
    scale_shift = block * SCALE_BYTES % 4u * 8u;
    return group % BLOCK_GROUPS;
}

fn word(index: u32) -> u32 {
    return weights[block_start + index * TILE_ROWS];
}

fn four_words(index: u32) -> vec4u {
    return vec4(word(index), word(index + 1u), word(index + 2u), word(index + 3u));
}

// `count` bits of the block, from bit `first` on. They lie in one word.
fn field(first: u32, count: u32) -> u32 {
    return (word(first / 32u) >> (first % 32u)) & ((1u << count) - 1u);
}

// The same bits of each of 16 bytes.
fn layer(index: u32, shift: u32, mask: u32) -> vec4u {
    return (four_words(index) >> vec4(shift)) & vec4(mask * ONES);
}

// The low 16 bits, one to a byte.
fn bits_as_bytes(bits: u32) -> vec4u {
    return (((vec4(bits) >> (4u * COUNTING)) & vec4(15u)) * 0x00204081u) & vec4(ONES);
}

fn centred(codes: vec4u, zero: u32) -> vec4u {
    return (codes + (128u - zero) * ONES) ^ vec4(128u * ONES);
}

fn scale_bits() -> u32 {
    return weights[scale_word] >> scale_shift;
}

fn block_scale() -> f32 {
    return unpack2x16float(scale_bits()).x;
}

fn floats_of(run: Run) -> mat4x4f {
    let scale = vec4(run.scale);
    let offset = vec4(run.offset);
    return mat4x4(
        fma(signed_bytes(run.codes.x), scale, offset),
        fma(signed_bytes(run.codes.y), scale, offset),
        fma(signed_bytes(run.codes.z), scale, offset),
        fma(signed_bytes(run.codes.w), scale, offset),
    );
}
