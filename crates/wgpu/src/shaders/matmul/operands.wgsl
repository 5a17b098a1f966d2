// The operands and the epilogue that GEMV and GEMM share.
//
// An item is one token's product with one matrix: `row × parts + part`.

// Where an item's input starts, counted in groups of 32 elements.
fn input_start(item: u32) -> u32 {
    return select(item / params.parts, item, params.has_parts != 0u) * params.groups;
}

// A row past the shard's end reads its last one.
fn weights_start(matrix: u32, row: u32) -> u32 {
    let first = matrix * div_ceil(params.rows, TILE_ROWS) * TILE_ROWS;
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
    let at = params.output_starts[weight] + place;
    if params.epilogue_kind == EpilogueKind_GatedByOutput {
        result = vec2(output[at], result.x);
    }
    if params.epilogue_kind >= EpilogueKind_GatedPairs {
        let activation = params.epilogue_function_activation;
        let parameter = params.epilogue_function_parameter;
        result.x = gated(result.x, result.y, activation, parameter, params.epilogue_function_is_clamped_swiglu);
    } else if params.epilogue_kind == EpilogueKind_Add {
        result.x = fma(result.x, params.epilogue_factor, residual[place]);
    }
    output[at] = result.x;
}

fn dot16(left: vec4u, right: vec4u) -> i32 {
    return dot4I8Packed(left.x, right.x) + dot4I8Packed(left.y, right.y) + dot4I8Packed(left.z, right.z)
        + dot4I8Packed(left.w, right.w);
}
