// The parameters and the epilogue that GEMV and GEMM share. An item is one token's product with one matrix:
// `row × top_k + slot`.

struct Params {
    // The weights of a stack: where each one's rows end, and where its output starts.
    ends: vec4u,
    outputs: vec4u,
    // The step's rows that this kernel takes.
    list: u32,
    count: u32,
    // The stack's rows that are in the bound shard.
    first_row: u32,
    rows: u32,
    row_words: u32,
    groups: u32,
    // Zero if the matmul is not routed.
    experts: u32,
    top_k: u32,
    // Whether the input has a part for each item, or one for each token.
    has_parts: u32,
    has_bias: u32,
    epilogue: u32,
    factor: f32,
    function: u32,
    limit: f32,
}

// The kinds of `EpilogueParams`.
const ADD = 1u;
const GATED_PAIRS = 2u;
const GATED_BY_OUTPUT = 3u;

var<immediate> params: Params;
// Floats, or int8 as `norm.wgsl` writes it.
@group(0) @binding(3) var<storage> input: array<vec4u>;
@group(0) @binding(5) var<storage> residual: array<f32>;
@group(0) @binding(6) var<storage> bias: array<f32>;
@group(0) @binding(7) var<storage, read_write> output: array<f32>;

// Where an item's input starts, counted in groups of 32 elements.
fn input_start(item: u32) -> u32 {
    return select(item / params.top_k, item, params.has_parts != 0u) * params.groups;
}

// A row past the shard's end reads its last one.
fn weights_start(expert: u32, row: u32) -> u32 {
    let first = expert * div_ceil(params.rows, TILE_ROWS) * TILE_ROWS;
    return row_start(first + min(row, params.rows - 1u), params.row_words);
}

// Applies the epilogue to the product with one of the shard's rows, and writes it. `sums` has the next row's too.
fn apply_epilogue(item: u32, shard_row: u32, sums: vec2f) {
    var row = params.first_row + shard_row;
    var result = sums;
    if params.has_bias != 0u {
        result += vec2(bias[row], bias[row | 1u]);
    }
    if params.epilogue == GATED_PAIRS {
        row /= 2u;
    }
    let is_past = vec4u(vec4(row) >= params.ends);
    let weight = is_past.x + is_past.y + is_past.z;
    let start = vec4(0u, params.ends.xyz)[weight];
    let place = item * (params.ends[weight] - start) + row - start;
    let at = params.outputs[weight] + place;
    if params.epilogue == GATED_BY_OUTPUT {
        result = vec2(output[at], result.x);
    }
    if params.epilogue >= GATED_PAIRS {
        result.x = gated(result.x, result.y, params.function, params.limit);
    } else if params.epilogue == ADD {
        result.x = fma(result.x, params.factor, residual[place]);
    }
    output[at] = result.x;
}

fn dot16(left: vec4u, right: vec4u) -> i32 {
    return dot4I8Packed(left.x, right.x) + dot4I8Packed(left.y, right.y) + dot4I8Packed(left.z, right.z)
        + dot4I8Packed(left.w, right.w);
}
