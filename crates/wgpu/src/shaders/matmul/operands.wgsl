// The operands and the epilogue that GEMV and GEMM share.
//
// An item is one token's product with one matrix: `row × top_k + slot`.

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
    if params.epilogue_kind == EpilogueKind_GatedPairs {
        row /= 2u;
    }
    let is_past = vec4u(vec4(row) >= params.ends);
    let weight = is_past.x + is_past.y + is_past.z;
    let start = vec4(0u, params.ends.xyz)[weight];
    let place = item * (params.ends[weight] - start) + row - start;
    let at = params.outputs[weight] + place;
    if params.epilogue_kind == EpilogueKind_GatedByOutput {
        result = vec2(output[at], result.x);
    }
    if params.epilogue_kind >= EpilogueKind_GatedPairs {
        result.x = gated(result.x, result.y, params.epilogue_function_kind, params.epilogue_function_limit);
    } else if params.epilogue_kind == EpilogueKind_Add {
        result.x = fma(result.x, params.epilogue_factor, residual[place]);
    }
    output[at] = result.x;
}

fn dot16(left: vec4u, right: vec4u) -> i32 {
    return dot4I8Packed(left.x, right.x) + dot4I8Packed(left.y, right.y) + dot4I8Packed(left.z, right.z)
        + dot4I8Packed(left.w, right.w);
}
